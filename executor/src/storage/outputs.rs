//! The directory of outputs, one file for each attempt that printed anything.
//!
//! A position in a file is a position in the output. Past the cap, the start of a file becomes a hole.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, RecvTimeoutError, SyncSender},
    },
    time::{Duration, SystemTime},
};

use quoron_common::OUTPUT_CHUNK_BYTES;
use quoron_proto::api;
use rustix::fs::{FallocateFlags, fallocate};

/// The end of each attempt's output that is kept.
pub const ATTEMPT_BYTES: u64 = 16 << 20;
const TOTAL_BYTES: u64 = 1 << 30;
const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// Holes are made in steps of this size.
const HOLE_BYTES: u64 = 1 << 20;
/// What a file takes on disk, however short it is.
const BLOCK_BYTES: u64 = 4096;

#[derive(Clone)]
pub struct Outputs(Arc<Directory>);

struct Directory {
    path: PathBuf,
    /// Since the last pruning.
    written: AtomicU64,
    prune_now: SyncSender<()>,
}

/// Made at the first write, because most attempts print nothing.
pub struct OutputFile {
    outputs: Outputs,
    path: PathBuf,
    file: Option<File>,
    hole_end: u64,
}

impl Outputs {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let (prune_now, asked) = mpsc::sync_channel(1);
        let directory = path.clone();
        std::thread::Builder::new().name("pruning".to_owned()).spawn(move || {
            loop {
                if let Err(error) = prune(&directory, SystemTime::now() - MAX_AGE, TOTAL_BYTES) {
                    tracing::warn!("cannot prune old output: {error}");
                }
                if asked.recv_timeout(PRUNE_INTERVAL) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        })?;
        Ok(Self(Arc::new(Directory { path, written: 0.into(), prune_now })))
    }

    pub fn file_for(&self, cluster_id: &str, token: u64) -> OutputFile {
        OutputFile { outputs: self.clone(), path: self.path_of(cluster_id, token), file: None, hole_end: 0 }
    }

    pub fn read(&self, cluster_id: &str, token: u64, offset: u64) -> io::Result<api::OutputChunk> {
        let file = File::open(self.path_of(cluster_id, token))?;
        let length = file.metadata()?.len();
        let offset = offset.max(length.saturating_sub(ATTEMPT_BYTES));
        let mut data = vec![0; length.saturating_sub(offset).min(OUTPUT_CHUNK_BYTES as u64) as usize];
        file.read_exact_at(&mut data, offset)?;
        Ok(api::OutputChunk { offset, data, ..Default::default() })
    }

    fn path_of(&self, cluster_id: &str, token: u64) -> PathBuf {
        let cluster_id: String = cluster_id.chars().filter(char::is_ascii_alphanumeric).collect();
        self.0.path.join(format!("{cluster_id}-{token}"))
    }

    fn count(&self, bytes: u64) {
        if self.0.written.fetch_add(bytes, Ordering::Relaxed) > TOTAL_BYTES / 16 {
            self.0.written.store(0, Ordering::Relaxed);
            let _ = self.0.prune_now.try_send(());
        }
    }
}

impl OutputFile {
    /// After an error the file is removed, so that readers fall back on the tail and do not take a part for the whole.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.try_write(offset, bytes).inspect_err(|_| drop(fs::remove_file(&self.path)))
    }

    fn try_write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            unopened => {
                self.outputs.count(BLOCK_BYTES);
                unopened.insert(File::create(&self.path)?)
            }
        };
        file.write_all_at(bytes, offset)?;
        self.outputs.count(bytes.len() as u64);
        // A step behind the readers, which may be between finding the length and reading.
        let hole_end = offset.saturating_sub(ATTEMPT_BYTES + HOLE_BYTES) / HOLE_BYTES * HOLE_BYTES;
        if hole_end > self.hole_end {
            fallocate(
                &*file,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                self.hole_end,
                hole_end - self.hole_end,
            )?;
            self.hole_end = hole_end;
        }
        Ok(())
    }
}

/// Removes what was last written before `oldest`, and then the oldest files until the rest fit.
fn prune(directory: &Path, oldest: SystemTime, max_bytes: u64) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let Ok(metadata) = entry.metadata() else { continue };
        files.push((metadata.modified()?, (metadata.blocks() * 512).max(BLOCK_BYTES), entry.file_name()));
    }
    files.sort_unstable();
    let mut kept = 0;
    for (modified, bytes, name) in files.into_iter().rev() {
        kept += bytes;
        if modified < oldest || kept > max_bytes {
            fs::remove_file(directory.join(name))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_output_keeps_its_end_and_frees_its_start() {
        let directory = tempfile::tempdir().unwrap();
        let outputs = Outputs::open(directory.path().to_owned()).unwrap();
        let mut file = outputs.file_for("c", 1);
        for part in 0..40 {
            file.write(part * HOLE_BYTES, &vec![part as u8; HOLE_BYTES as usize]).unwrap();
        }
        let chunk = outputs.read("c", 1, 0).unwrap();
        assert_eq!((chunk.offset, chunk.data), (24 << 20, vec![24; OUTPUT_CHUNK_BYTES]));
        assert!(fs::metadata(&file.path).unwrap().blocks() * 512 <= ATTEMPT_BYTES + 3 * HOLE_BYTES);
    }

    #[test]
    fn pruning_removes_the_old_and_then_the_oldest() {
        let (directory, now) = (tempfile::tempdir().unwrap(), SystemTime::now());
        for days in [0, 1, 2, 31] {
            File::create(directory.path().join(days.to_string()))
                .unwrap()
                .set_modified(now - Duration::from_secs(days * 24 * 3600))
                .unwrap();
        }
        let left = || ["0", "1", "2", "31"].map(|name| directory.path().join(name).exists());
        prune(directory.path(), now - MAX_AGE, TOTAL_BYTES).unwrap();
        assert_eq!(left(), [true, true, true, false]);
        prune(directory.path(), now - MAX_AGE, 2 * BLOCK_BYTES).unwrap();
        assert_eq!(left(), [true, true, false, false]);
    }
}
