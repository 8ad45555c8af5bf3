//! Attempts that have started, and results that are not yet acknowledged, in sled.
//!
//! It must survive a crash of the process, not of the machine: after that the attempts are lost like any others.
//! One thread writes it, and whatever arrives during one flush shares the next.

use std::{io, path::Path};

use prost::Message;
use quoron_common::credentials::unique_id;
use quoron_proto::store::JournalEntry;
use tokio::sync::{mpsc, oneshot};

/// The version of every format in the data directory.
const FORMAT: &[u8] = b"1";
const QUEUED_WRITES: usize = 4096;

enum Write {
    Put(JournalEntry, Option<oneshot::Sender<Result<(), String>>>),
    Remove(Vec<Vec<u8>>),
}

#[derive(Clone)]
pub struct Journal(mpsc::Sender<Write>);

fn key(cluster_id: &str, token: u64) -> Vec<u8> {
    [b"attempt/", cluster_id.as_bytes(), &token.to_be_bytes()].concat()
}

/// Also returns the id and the lock id that are kept there. A new one takes `new_id`.
pub fn open_database(path: &Path, new_id: &str) -> io::Result<(sled::Db, [String; 2])> {
    let config = sled::Config::new().path(path).cache_capacity(256 << 10).segment_size(64 << 10).flush_every_ms(None);
    let database = config.open().map_err(|error| match error.to_string().contains("could not acquire lock") {
        true => io::Error::other("another process is using it"),
        false => error.into(),
    })?;
    let kept = |name: &str, new: &[u8]| {
        database.update_and_fetch(name, |old| Some(old.unwrap_or(new).to_vec())).map(Option::unwrap_or_default)
    };
    if kept("format", FORMAT)? != FORMAT {
        return Err(io::Error::other("a newer release has written it"));
    }
    let ids = [kept("id", new_id.as_bytes())?, kept("lock", unique_id().as_bytes())?];
    database.flush()?;
    Ok((database, ids.map(|id| String::from_utf8_lossy(&id).into_owned())))
}

impl Journal {
    /// Also returns the executor's id and lock id, and the entries that are there, with those of the latest cluster last.
    pub fn open(path: &Path, new_id: &str) -> io::Result<(Self, [String; 2], Vec<JournalEntry>)> {
        let (database, ids) = open_database(path, new_id)?;
        let entries = database.scan_prefix("attempt/").values().map(|value| Ok(JournalEntry::decode(&*value?)?));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        let latest = database.get("cluster")?.unwrap_or_default();
        entries.sort_by_key(|entry| latest == entry.cluster_id);

        let (writes, queue) = mpsc::channel(QUEUED_WRITES);
        std::thread::Builder::new().name("journal".to_owned()).spawn(move || keep_writing(&database, queue))?;
        Ok((Self(writes), ids, entries))
    }

    pub async fn write_and_flush(&self, entry: JournalEntry) -> Result<(), String> {
        let (done, flushed) = oneshot::channel();
        let _ = self.0.send(Write::Put(entry, Some(done))).await;
        flushed.await.map_err(|error| error.to_string())?
    }

    /// It is flushed as soon as the flush before it has ended.
    pub async fn write(&self, entry: JournalEntry) {
        let _ = self.0.send(Write::Put(entry, None)).await;
    }

    /// If the queue is full they stay. The next process then reports them again, which is harmless, and forgets them.
    pub fn forget(&self, cluster_id: &str, tokens: Vec<u64>) {
        let _ = self.0.try_send(Write::Remove(tokens.into_iter().map(|token| key(cluster_id, token)).collect()));
    }
}

fn keep_writing(database: &sled::Db, mut queue: mpsc::Receiver<Write>) {
    let (mut writes, mut latest_cluster) = (Vec::new(), String::new());
    while queue.blocking_recv_many(&mut writes, QUEUED_WRITES) > 0 {
        let (mut result, mut waiting, mut needs_flush) = (Ok(()), Vec::new(), false);
        for write in writes.drain(..) {
            result = result.and(match write {
                Write::Put(entry, done) => {
                    waiting.extend(done);
                    needs_flush = true;
                    // Only a start tells: an attempt of an earlier cluster may end at any time.
                    let noted = if entry.result.is_none() && entry.cluster_id != latest_cluster {
                        latest_cluster.clone_from(&entry.cluster_id);
                        database.insert("cluster", &*latest_cluster)
                    } else {
                        Ok(None)
                    };
                    noted.and(database.insert(key(&entry.cluster_id, entry.token), entry.encode_to_vec())).map(drop)
                }
                Write::Remove(keys) => keys.into_iter().try_for_each(|key| database.remove(key).map(drop)),
            });
        }
        if needs_flush {
            result = result.and_then(|()| database.flush().map(drop));
        }
        for done in waiting {
            let _ = done.send(result.clone().map_err(|error| error.to_string()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_latest_cluster_is_the_one_whose_attempt_started_last() {
        let directory = tempfile::tempdir().unwrap();
        let (journal, ..) = Journal::open(directory.path(), "id").unwrap();
        for (cluster, has_ended) in [("old", false), ("new", false), ("new", true), ("old", true)] {
            let result = has_ended.then(Default::default);
            let entry = JournalEntry { cluster_id: cluster.into(), token: 1, result, ..Default::default() };
            journal.write_and_flush(entry).await.unwrap();
        }
        drop(journal);
        // Its thread lets go of the lock soon after.
        let mut tries = (0..3000).map(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            Journal::open(directory.path(), "id")
        });
        let (.., entries) = tries.find_map(Result::ok).unwrap();
        assert_eq!(entries.iter().map(|entry| &*entry.cluster_id).collect::<Vec<_>>(), ["old", "new"]);
    }
}
