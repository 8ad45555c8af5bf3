//! The directory itself: its lock, its format version, and the ids of its node and cluster.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use prost::Message;
use quoron_common::credentials::random_bytes;
use quoron_proto::store::Identity;

/// The version of every format in the directory.
pub const FORMAT: u32 = 1;
const IDENTITY: &str = "identity";

pub struct DataDir {
    path: PathBuf,
    identity: Mutex<Identity>,
    /// Locked for as long as the node runs.
    handle: File,
}

/// Never zero, which stands for none.
pub fn random_id() -> u64 {
    u64::from_le_bytes(random_bytes()).max(1)
}

pub fn check_format(format: u32) -> io::Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "it has format {format}, and this release reads format {FORMAT}; use a newer release"
    )))
}

impl DataDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let handle = File::open(path)?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another process is using it"),
            TryLockError::Error(error) => error,
        })?;
        let directory = Self { path: path.to_owned(), identity: Mutex::default(), handle };
        let identity = match fs::read(path.join(IDENTITY)) {
            Ok(bytes) => Identity::decode(&*bytes).ok().filter(|identity| identity.node != 0),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(_) if path.join("log").exists() => None,
            Err(_) => {
                let identity = Identity { format: FORMAT, node: random_id(), cluster: 0 };
                directory.save(identity)?;
                Some(identity)
            }
        };
        let identity = identity.ok_or_else(|| io::Error::other("its identity file is damaged or missing"))?;
        check_format(identity.format)?;
        *directory.identity.lock() = identity;
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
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
        self.replace(IDENTITY, |file| file.write_all(&identity.encode_to_vec()))
    }
}
