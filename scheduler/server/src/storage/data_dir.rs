//! The directory itself: its lock, its format version, and the ids of its node and cluster.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use quoron_common::{credentials::random_bytes, time::Millis};
use quoron_proto::store::Identity;
use tokio::sync::watch;

use super::frames::{FrameReader, FrameWriter};

/// The version of every format in the directory.
pub const FORMAT: u32 = 1;
const IDENTITY: &str = "identity";

pub struct DataDir {
    path: PathBuf,
    identity: Mutex<Identity>,
    /// Locked for as long as the node runs.
    handle: File,
    pub faults: Faults,
}

/// Why the node must stop, wherever that was noticed. The first cause is kept.
#[derive(Clone, Default)]
pub struct Faults(watch::Sender<Option<String>>);

impl Faults {
    pub fn raise(&self, cause: String) {
        self.0.send_if_modified(|first| first.is_none() && first.replace(cause).is_none());
    }

    pub async fn first(&self) -> String {
        self.0.subscribe().wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()).unwrap_or_default()
    }
}

/// Never zero, which stands for none.
pub fn random_id() -> u64 {
    u64::from_le_bytes(random_bytes()).max(1)
}

pub fn check_format(format: u32) -> io::Result<()> {
    match format {
        FORMAT => Ok(()),
        0 => Err(io::Error::other("it is damaged: it names no format")),
        _ => Err(io::Error::other(format!(
            "it has format {format}, and this release reads format {FORMAT}; use a newer release"
        ))),
    }
}

impl DataDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let handle = File::open(path)?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another process is using it"),
            TryLockError::Error(error) => error,
        })?;
        let directory = Self { path: path.to_owned(), identity: Mutex::default(), handle, faults: Faults::default() };
        if Self::is_used(path) {
            let identity =
                read_identity(path).map_err(|error| io::Error::other(format!("its identity file: {error}")))?;
            check_format(identity.format)?;
            *directory.identity.lock() = identity;
        } else {
            directory.set_identity(Identity { node: random_id(), ..Identity::default() })?;
        }
        Ok(directory)
    }

    pub fn is_used(path: &Path) -> bool {
        [IDENTITY, super::log::NAME, super::snapshot_file::NAME].iter().any(|name| path.join(name).exists())
    }

    pub fn unusable(path: &Path) -> String {
        format!("cannot use the data directory {}", path.display())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes it if it is not there. One that is there is synced too, because a killed process may have made it.
    pub fn subdirectory(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        fs::create_dir_all(&path)?;
        self.sync().map(|()| path)
    }

    pub fn node_id(&self) -> u64 {
        self.identity.lock().node
    }

    /// Zero until the node is part of a cluster.
    pub fn cluster_id(&self) -> u64 {
        self.identity.lock().cluster
    }

    /// Becomes part of `cluster`, unless it already has one. Returns the one that it has.
    pub fn join(&self, cluster: u64) -> io::Result<u64> {
        let mut identity = self.identity.lock();
        if identity.cluster == 0 {
            self.save(Identity { cluster, ..*identity })?;
            identity.cluster = cluster;
        }
        Ok(identity.cluster)
    }

    pub fn set_identity(&self, identity: Identity) -> io::Result<()> {
        self.save(identity).map(|()| *self.identity.lock() = identity)
    }

    pub fn is_removed(&self) -> bool {
        self.identity.lock().removed
    }

    pub fn mark_removed(&self) -> io::Result<()> {
        let identity = *self.identity.lock();
        self.set_identity(Identity { removed: true, ..identity })
    }

    /// Deletes the stores, and then takes a new id.
    pub fn start_afresh(&self) -> io::Result<()> {
        for path in
            [super::log::NAME, super::snapshot_file::NAME, super::history::NAME].map(|name| self.path.join(name))
        {
            match path.is_dir() {
                true => fs::remove_dir_all(path)?,
                false if path.exists() => fs::remove_file(path)?,
                false => {}
            }
        }
        self.sync()?;
        self.set_identity(Identity { node: random_id(), ..Identity::default() })
    }

    pub fn is_in_succession(&self) -> bool {
        self.identity.lock().succession != 0
    }

    /// Returns when it began, which is earlier if it was cut short before.
    pub fn begin_succession(&self, now: Millis) -> io::Result<Millis> {
        let identity = *self.identity.lock();
        let succession = if self.is_in_succession() { identity.succession } else { now };
        self.set_identity(Identity { succession, ..identity }).map(|()| succession)
    }

    /// The bytes that it takes, and those that are left on its disk.
    pub fn usage(&self) -> io::Result<(u64, u64)> {
        let disk = rustix::fs::fstatvfs(&self.handle)?;
        Ok((bytes_in(&self.path), disk.f_bavail * disk.f_frsize))
    }

    /// Replaces a file so that a crash leaves either the old one or the new one. Callers take turns.
    pub fn replace(&self, name: &str, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let draft = self.path.join(format!("{name}.new"));
        let mut file = File::create(&draft)?;
        write(&mut file)?;
        file.sync_all()?;
        fs::rename(draft, self.path.join(name))?;
        self.sync()
    }

    /// Makes new entries of the directory durable.
    pub fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn save(&self, identity: Identity) -> io::Result<()> {
        self.replace(IDENTITY, |file| {
            let mut frames = FrameWriter::new(file);
            frames.write(&Identity { format: FORMAT, ..identity })?;
            frames.finish()
        })
    }
}

fn read_identity(directory: &Path) -> io::Result<Identity> {
    let mut frames = FrameReader::new(File::open(directory.join(IDENTITY))?);
    let identity = frames.read()?.unwrap_or_default();
    frames.finish().map(|()| identity)
}

/// Files come and go meanwhile, and one that is gone counts as nothing.
fn bytes_in(directory: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => bytes_in(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.blocks() * 512),
    };
    fs::read_dir(directory).into_iter().flatten().flatten().map(size).sum()
}
