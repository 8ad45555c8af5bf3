//! The Raft log, with the vote and the committed id, in one write-ahead log.

use std::{
    fmt::Debug,
    fs::{self, File},
    io::{self, Read},
    ops::{Bound, RangeBounds},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use openraft::{
    EntryPayload, LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
    type_config::TypeConfigExt,
};
use parking_lot::RwLock;
use prometheus_client::metrics::histogram::Histogram;
use prost::Message;
use raft_log::{RaftLog, api::raft_log_writer::RaftLogWriter, codeq};

use super::{DataDir, frames};
use crate::raft::{Entry, LogId, Payload, Types, Vote, wire::Wire};

pub const NAME: &str = "log";
/// Replication sends about this much in one message. openraft itself counts only entries.
const READ_BYTES: u64 = 1 << 20;
/// Only closed chunks leave the cache or the disk, so they are small.
const CHUNK_BYTES: usize = 4 << 20;
const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub struct LogStore(Arc<RwLock<RaftLog<Formats>>>, Option<Histogram>);

impl LogStore {
    pub fn open(directory: &DataDir) -> io::Result<Self> {
        let path = directory.subdirectory(NAME)?;
        let chunks = chunks_in(&path)?;
        // Without its log, a member would go back on its votes and acknowledgements.
        if chunks.is_empty() && directory.cluster_id() != 0 && !directory.is_in_succession() {
            return Err(io::Error::other("it is missing"));
        }
        // What a killed process wrote is read back and acknowledged, so it must be on the disk by then.
        chunks.iter().try_for_each(|chunk| File::open(chunk)?.sync_data())?;
        let mut config = raft_log::Config::new(path.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))?);
        config.log_cache_capacity = Some(CHUNK_BYTES);
        config.wal.chunk_max_size = Some(CHUNK_BYTES);
        config.wal.read_buffer_size = Some(1 << 20);
        // The leader loop has done the batching.
        config.wal.flush_batch_wait = Some(Duration::ZERO);
        let config = Arc::new(config);
        let log = match (RaftLog::open(Arc::clone(&config)), chunks.last()) {
            (Err(_), Some(last)) if cut_unwritten_sectors(last)? => RaftLog::open(config),
            (log, _) => log,
        };
        let explain = |error: io::Error| match error.raw_os_error() {
            None if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) => {
                io::Error::other(format!("it is damaged: {error}"))
            }
            _ => error,
        };
        Ok(Self(Arc::new(RwLock::new(log.map_err(explain)?)), None))
    }

    /// Notes how long each append takes to be synced.
    pub fn timed_by(self, seconds: Histogram) -> Self {
        Self(self.0, Some(seconds))
    }

    /// All of it at once, even through a crash.
    pub fn remove(directory: &DataDir) -> io::Result<()> {
        let doomed = tempfile::tempdir_in(directory.path())?;
        fs::rename(directory.path().join(NAME), doomed.path().join(NAME))?;
        directory.sync()?;
        doomed.close()
    }

    async fn sync(&self) -> io::Result<()> {
        let (done, synced) = Types::oneshot();
        self.0.write().flush(true, Some(Flushed(IOFlushed::signal(done), None)))?;
        synced.await.map_err(io::Error::other)?
    }

    fn read(&self, start: u64, end: u64, max_bytes: u64) -> io::Result<Vec<Entry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in self.0.read().read(start, end.max(start)) {
            let (id, payload) = entry?;
            bytes += <Formats as raft_log::Types>::payload_size(&payload);
            entries.push(Entry { log_id: id.0, payload: payload.0 });
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }
}

/// Oldest first.
fn chunks_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut chunks = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    chunks.retain(|path| path.extension().is_some_and(|extension| extension == "wal"));
    chunks.sort();
    Ok(chunks)
}

/// A power cut can leave a file's new length without its data. raft-log repairs that only between two records.
fn cut_unwritten_sectors(chunk: &Path) -> io::Result<bool> {
    let bytes = fs::read(chunk)?;
    let written = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1).next_multiple_of(SECTOR_BYTES);
    if written < bytes.len() {
        File::options().write(true).open(chunk)?.set_len(written as u64)?;
    }
    Ok(written < bytes.len())
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end + 1,
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start, end, u64::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start, end, READ_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.read().log_state().vote().map(|vote| vote.0))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.0.read();
        let state = log.log_state();
        Ok(LogState { last_purged_log_id: state.purged().map(|id| id.0), last_log_id: state.last().map(|id| id.0) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.write().save_vote(Stored(*vote))?;
        self.sync().await
    }

    /// It only speeds a restart up, so it reaches the disk with the next append.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let mut log = self.0.write();
        // A snapshot can commit what this log has never held, which raft-log refuses to record.
        match committed.map(Stored).filter(|committed| Some(committed) <= log.log_state().last()) {
            Some(committed) => log.commit(committed).map(drop),
            None => Ok(()),
        }
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.0.read().log_state().committed().map(|id| id.0))
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        callback: IOFlushed<Types>,
    ) -> io::Result<()> {
        let mut log = self.0.write();
        log.append(entries.into_iter().map(|entry| (Stored(entry.log_id), Stored(entry.payload))))?;
        let timer = self.1.clone().map(|seconds| (seconds, Instant::now()));
        log.flush(true, Some(Flushed(callback, timer)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |id| id.index + 1);
        if self.0.read().log_state().last().is_none_or(|last| last.0.index < from) {
            return Ok(());
        }
        self.0.write().truncate(from)?;
        self.sync().await
    }

    async fn purge(&mut self, through: LogId) -> io::Result<()> {
        let mut log = self.0.write();
        log.purge(Stored(through))?;
        log.flush(true, None)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Formats;

impl raft_log::Types for Formats {
    type LogId = Stored<LogId>;
    type LogPayload = Stored<Payload>;
    type Vote = Stored<Vote>;
    type Callback = Flushed;
    /// Never set. A string would have a length without a check.
    type UserData = Stored<LogId>;

    fn log_index(id: &Stored<LogId>) -> u64 {
        id.0.index
    }

    fn payload_size(payload: &Stored<Payload>) -> u64 {
        // The constant stands for the entry's place in the cache, which outweighs a small batch.
        200 + if let EntryPayload::Normal(batch) = &payload.0 { batch.0.len() as u64 } else { 0 }
    }
}

struct Flushed(IOFlushed<Types>, Option<(Histogram, Instant)>);

impl raft_log::Callback for Flushed {
    fn send(self, result: io::Result<()>) {
        if let Some((seconds, began)) = self.1 {
            seconds.observe(began.elapsed().as_secs_f64());
        }
        self.0.io_completed(result);
    }
}

/// On disk, a 32-bit length, its complement and the protobuf form. raft-log adds the checksum.
///
/// Without the complement, a damaged length would pass for a torn tail, and cost every entry after it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Stored<T>(T);

impl<T: Wire> codeq::Encode for Stored<T> {
    fn encode<W: io::Write>(&self, mut writer: W) -> io::Result<usize> {
        let bytes = self.0.to_wire().encode_to_vec();
        writer.write_all(&(bytes.len() as u32).to_le_bytes())?;
        writer.write_all(&(!(bytes.len() as u32)).to_le_bytes())?;
        writer.write_all(&bytes)?;
        Ok(8 + bytes.len())
    }
}

impl<T: Wire> codeq::Decode for Stored<T> {
    fn decode<R: Read>(mut reader: R) -> io::Result<Self> {
        let length = frames::read_u32(&mut reader)?;
        if frames::read_u32(&mut reader)? != !length {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a record has a wrong length"));
        }
        Ok(Self(T::from_wire(T::Message::decode(frames::read_bytes(reader, length)?)?)?))
    }
}
