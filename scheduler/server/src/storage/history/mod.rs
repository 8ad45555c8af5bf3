//! Finished instances and the receipts of calls, on disk.
//!
//! Each record that leaves the state machine has a *position*, the same on every node. Records are stored in
//! blocks, in order of position, and found through the index. The history is synced only before a snapshot: up to
//! then the log can replay it, and a position that is already stored is passed over.

mod blocks;
mod copy;
mod index;
mod receipts;
mod segments;
mod tables;
#[cfg(test)]
mod tests;
mod writer;

use std::{io, sync::Arc};

use parking_lot::RwLock;
use prost::Message;
use quoron_common::time::Millis;
use quoron_core::{
    Archived, InstanceId,
    view::{self, InstanceQuery, Position},
};
use quoron_proto::{
    api::{self, instance::State as InstanceState},
    store::{self, archived::Item},
};
use tokio::sync::{mpsc, oneshot};

pub use self::receipts::RECEIPT_LIFE;
use self::{
    index::{Best, Class, Posting},
    receipts::Receipts,
    segments::Segments,
    tables::Tables,
    writer::{Task, Writer},
};
use super::{DataDir, data_dir::Faults};

pub const NAME: &str = "history";
const FINAL_STATES: [InstanceState; 6] = [
    InstanceState::Succeeded,
    InstanceState::Failed,
    InstanceState::TimedOut,
    InstanceState::Cancelled,
    InstanceState::Skipped,
    InstanceState::Expired,
];
const MESSAGE_BYTES: usize = 1 << 20;

/// How much history is kept: whichever of the two is less.
#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Millis,
    pub bytes: u64,
}

#[derive(Clone)]
pub struct History {
    stores: Arc<Stores>,
    tasks: mpsc::Sender<Task>,
}

struct Stores {
    tables: Tables,
    segments: Segments,
    /// The postings of the newest segment that are not yet written, in order of position.
    pending: RwLock<Vec<Posting>>,
    receipts: Receipts,
    faults: Faults,
}

/// Room for one batch's records in the writer's queue.
pub struct Slot<'a>(mpsc::Permit<'a, Task>);

impl Slot<'_> {
    /// `last` is the position of the last record.
    pub fn archive(self, records: Vec<Archived>, last: u64, time: Millis) {
        if !records.is_empty() {
            self.0.send(Task::Archive { first: last + 1 - records.len() as u64, records, time });
        }
    }
}

fn failed(error: fjall::Error) -> io::Error {
    match error {
        fjall::Error::Io(error) => error,
        fjall::Error::Storage(fjall::LsmError::Io(error)) => error,
        fjall::Error::Poisoned => io::Error::other("a write to it has failed"),
        error => io::Error::other(format!("it is damaged: {error}")),
    }
}

fn writer_stopped<E>(_: E) -> io::Error {
    io::Error::other("the history cannot be written")
}

impl History {
    pub fn open(directory: &DataDir, retention: Retention) -> io::Result<Self> {
        Ok(Self::open_at(directory, retention)?.0)
    }

    /// Also returns its last position.
    pub fn open_at(directory: &DataDir, retention: Retention) -> io::Result<(Self, u64)> {
        let tables = Tables::open(directory.subdirectory(NAME)?)?;
        let (segments, receipts) = (Segments::open(&tables)?, Receipts::open(&tables)?);
        let stores = Arc::new(Stores {
            tables,
            segments,
            pending: RwLock::default(),
            receipts,
            faults: directory.faults.clone(),
        });
        let writer = Writer::recover(Arc::clone(&stores), retention)?;
        let ((tasks, queue), last) = (mpsc::channel(256), writer.last);
        std::thread::Builder::new().name("history".to_owned()).spawn(|| writer.run(queue))?;
        Ok((Self { stores, tasks }, last))
    }

    pub async fn prune(&self, now: Millis) -> io::Result<()> {
        self.tasks.send(Task::Prune(now)).await.map_err(writer_stopped)
    }

    pub async fn reserve(&self) -> io::Result<Slot<'_>> {
        self.tasks.reserve().await.map(Slot).map_err(writer_stopped)
    }

    /// Waits until everything archived so far can be read.
    pub async fn last_position(&self) -> io::Result<u64> {
        let (reply, position) = oneshot::channel();
        self.tasks.send(Task::Barrier(reply)).await.map_err(writer_stopped)?;
        position.await.map_err(writer_stopped)
    }

    pub async fn sync(&self) -> io::Result<()> {
        self.when_caught_up(|stores| stores.tables.sync()).await
    }

    pub fn store_receipts(&self, receipts: Vec<store::Receipt>) -> io::Result<()> {
        self.stores.receipts.store(&self.stores.tables, receipts)
    }

    pub fn receipt(&self, key: &[u8]) -> io::Result<Option<store::Receipt>> {
        self.stores.receipts.get(key).inspect_err(|error| self.stores.fail(error))
    }

    /// The stored record of a finished instance.
    pub async fn instance(&self, namespace: &str, id: InstanceId<'_>) -> io::Result<Option<store::Instance>> {
        let (scheduled, serial) = (id.scheduled, id.serial);
        let query = InstanceQuery {
            namespace: namespace.to_owned(),
            job: id.job.to_owned(),
            states: FINAL_STATES.to_vec(),
            from: scheduled,
            below: Position { scheduled, serial: serial.map_or(u64::MAX, |serial| serial.saturating_add(1)) },
            limit: if serial.is_some() { 1 } else { usize::MAX },
        };
        let matching = move |record: store::Archived| match record.item {
            Some(Item::Instance(it)) if InstanceId::of("", &it).serial == serial => Some(it),
            _ => None,
        };
        Ok(self.find(query, matching).await?.pop())
    }

    /// In list order, without their shards.
    pub async fn instances(&self, query: InstanceQuery) -> io::Result<Vec<(Position, api::Instance)>> {
        self.find(query, |record| {
            let Some(Item::Instance(instance)) = record.item else { return None };
            Some((Position::of(&instance), view::ended_summary(&record.namespace, &record.job, &instance)))
        })
        .await
    }

    /// Just the scheduled times, latest first, which the index alone knows.
    pub async fn times(&self, query: InstanceQuery) -> io::Result<Vec<Millis>> {
        self.when_caught_up(move |stores| {
            Ok(stores.search(&query, &classes_of(&query))?.map(|(order, _)| order.scheduled).collect())
        })
        .await
    }

    /// The instances that ended after the position `after`, up to about `limit` records on, and the position reached.
    /// `None` if that part of the history is gone. An empty `job` stands for any.
    pub async fn endings(
        &self,
        after: u64,
        limit: u64,
        namespace: String,
        job: String,
    ) -> io::Result<Option<(Vec<api::Instance>, u64)>> {
        self.when_caught_up(move |stores| {
            if stores.segments.all().first().is_some_and(|oldest| oldest.first - 1 > after) {
                return Ok(None);
            }
            let (mut ended, mut reached, mut bytes) = (Vec::new(), after, 0);
            for block in stores.segments.blocks_after(after) {
                let block = block?;
                for (record, position) in
                    block.records.into_iter().zip(block.first..).filter(|(_, position)| *position > after)
                {
                    let record = store::Archived::decode(record)?;
                    if let Some(Item::Instance(instance)) = &record.item
                        && is_owned(&record, &namespace, &job)
                    {
                        ended.push(view::ended_summary(&record.namespace, &record.job, instance));
                        bytes += ended.last().map_or(0, Message::encoded_len);
                    }
                    reached = position;
                }
                if reached - after >= limit || bytes >= MESSAGE_BYTES {
                    break;
                }
            }
            Ok(Some((ended, reached)))
        })
        .await
    }

    /// A job's missed spans that no longer fit in memory, latest first. A span's position is its first due time.
    pub async fn spans(&self, query: InstanceQuery) -> io::Result<Vec<api::MissedSpan>> {
        self.when_caught_up(move |stores| {
            stores.find(&query, &[Class::SPAN], |_, record| {
                let Some(Item::Span(span)) = record.item else { return None };
                Some(api::MissedSpan { archived: true, ..view::missed_span(&record.namespace, &record.job, &span) })
            })
        })
        .await
    }

    /// Latest first.
    pub async fn audit_events(&self, query: InstanceQuery) -> io::Result<Vec<(Position, api::AuditEvent)>> {
        self.when_caught_up(move |stores| {
            stores.find(&query, &[Class::AUDIT], |order, record| {
                if let Some(Item::Audit(event)) = record.item { Some((order, *event)) } else { None }
            })
        })
        .await
    }

    async fn find<T: Send + 'static>(
        &self,
        query: InstanceQuery,
        pick: impl Fn(store::Archived) -> Option<T> + Send + 'static,
    ) -> io::Result<Vec<T>> {
        self.when_caught_up(move |stores| stores.find(&query, &classes_of(&query), |_, record| pick(record))).await
    }

    async fn when_caught_up<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Stores) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.last_position().await?;
        let stores = Arc::clone(&self.stores);
        tokio::task::spawn_blocking(move || work(&stores)).await?.inspect_err(|error| self.stores.fail(error))
    }
}

fn classes_of(query: &InstanceQuery) -> Vec<Class> {
    FINAL_STATES.into_iter().filter(|state| query.states.contains(state)).map(Class::of_state).collect()
}

fn is_owned(record: &store::Archived, namespace: &str, job: &str) -> bool {
    record.namespace == namespace && (job.is_empty() || record.job == job)
}

impl Stores {
    /// A node must not go on answering from a history that it cannot read or write.
    fn fail(&self, error: &io::Error) {
        self.faults.raise(format!("the history has failed: {error}"));
    }

    /// The first records of a list: each one's place in it, and its position on disk.
    fn search(
        &self,
        query: &InstanceQuery,
        classes: &[Class],
    ) -> io::Result<impl Iterator<Item = (Position, u64)> + use<>> {
        let mut best = Best::new(query, classes);
        // Memory first: a posting that is written in between is then seen twice, not missed.
        best.search_pending(&self.pending.read());
        self.segments.all().iter().rev().try_for_each(|segment| segment.index.search(&mut best))?;
        Ok(best.found.into_iter().rev())
    }

    fn find<T>(
        &self,
        query: &InstanceQuery,
        classes: &[Class],
        pick: impl Fn(Position, store::Archived) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let (mut found, mut block) = (Vec::new(), store::Block::default());
        for (order, position) in self.search(query, classes)? {
            let record_in =
                |block: &store::Block| block.records.get(position.checked_sub(block.first)? as usize).cloned();
            // Neighbours in a list are often neighbours on disk.
            if record_in(&block).is_none() {
                block = self.segments.blocks_after(position - 1).next().transpose()?.unwrap_or_default();
            }
            let record = record_in(&block).map(store::Archived::decode).transpose()?;
            // The index has only a digest of the names.
            found.extend(
                record
                    .filter(|record| is_owned(record, &query.namespace, &query.job))
                    .and_then(|record| pick(order, record)),
            );
        }
        Ok(found)
    }
}
