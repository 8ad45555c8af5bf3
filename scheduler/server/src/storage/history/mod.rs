//! Finished instances and the receipts of calls, on disk.
//!
//! Each record that leaves the state machine has a *position*, the same on every node. Records are stored in
//! blocks, in order of position, and found through the index. The history is synced only before a snapshot: up to
//! then the log can replay it, and a position that is already stored is passed over.

mod blocks;
mod index;
mod receipts;
mod writer;

use std::{io, sync::Arc};

use fjall::{Database, KeyspaceCreateOptions};
use futures::Stream;
use prost::Message;
use quoron_common::time::Millis;
use quoron_core::{
    Archived, InstanceId, history_key,
    view::{self, InstanceQuery, Position},
};
use quoron_proto::{
    api::{self, instance::State as InstanceState},
    peer::CopyHistoryResponse,
    store::{self, archived::Item},
};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use self::{
    blocks::Blocks,
    index::{Class, Index, Owner},
    receipts::Receipts,
    writer::{Task, Writer},
};
use super::DataDir;

const FINAL_STATES: [InstanceState; 6] = [
    InstanceState::Succeeded,
    InstanceState::Failed,
    InstanceState::TimedOut,
    InstanceState::Cancelled,
    InstanceState::Skipped,
    InstanceState::Expired,
];
const COPY_MESSAGE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct History {
    stores: Arc<Stores>,
    tasks: mpsc::Sender<Task>,
}

struct Stores {
    database: Database,
    blocks: Blocks,
    index: Index,
    receipts: Receipts,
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
        error => io::Error::other(error),
    }
}

fn writer_stopped<E>(_: E) -> io::Error {
    io::Error::other("the history cannot be written; the cause is logged above")
}

impl History {
    pub fn open(directory: &DataDir) -> io::Result<Self> {
        let builder = Database::builder(directory.path().join("history"));
        let builder = builder.cache_size(8 << 20).worker_threads(1).max_journaling_size(64 << 20);
        let database = builder.open().map_err(failed)?;
        let keyspace = |name| {
            database.keyspace(name, || KeyspaceCreateOptions::default().max_memtable_size(8 << 20)).map_err(failed)
        };
        let stores = Arc::new(Stores {
            blocks: Blocks(keyspace("blocks")?),
            index: Index::new(keyspace("by_job")?, keyspace("by_namespace")?),
            receipts: Receipts(keyspace("receipts")?),
            database,
        });
        let writer = Writer::recover(Arc::clone(&stores))?;
        let (tasks, queue) = mpsc::channel(256);
        std::thread::Builder::new().name("history".to_owned()).spawn(|| writer.run(queue))?;
        Ok(Self { stores, tasks })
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
        self.when_caught_up(|stores| stores.database.persist(fjall::PersistMode::SyncAll).map_err(failed)).await
    }

    pub fn store_receipts(&self, receipts: Vec<store::Receipt>) -> io::Result<()> {
        self.stores.receipts.store(&self.stores.database, receipts)
    }

    pub fn receipt(&self, key: &[u8]) -> io::Result<Option<store::Receipt>> {
        self.stores.receipts.get(key)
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
            let view = view::ended_instance(&record.namespace, &record.job, &instance);
            Some((Position::of(&instance), api::Instance { shards: Vec::new(), ..view }))
        })
        .await
    }

    /// A job's missed spans that no longer fit in memory, latest first. A span's position is its first due time.
    pub async fn spans(&self, query: InstanceQuery) -> io::Result<Vec<api::MissedSpan>> {
        self.when_caught_up(move |stores| {
            stores.find(&query, &[Class::SPAN], |record| {
                let Some(Item::Span(span)) = record.item else { return None };
                Some(view::missed_span(&record.namespace, &record.job, &span))
            })
        })
        .await
    }

    async fn find<T: Send + 'static>(
        &self,
        query: InstanceQuery,
        pick: impl Fn(store::Archived) -> Option<T> + Send + 'static,
    ) -> io::Result<Vec<T>> {
        let states = FINAL_STATES.into_iter().filter(|state| query.states.contains(state));
        let classes: Vec<Class> = states.map(Class::of_state).collect();
        self.when_caught_up(move |stores| stores.find(&query, &classes, pick)).await
    }

    /// For another node: the blocks between two positions, then every receipt.
    pub async fn copy(
        &self,
        after: u64,
        through: u64,
    ) -> io::Result<impl Stream<Item = io::Result<CopyHistoryResponse>> + use<>> {
        self.last_position().await?;
        let (stores, (sender, parts)) = (Arc::clone(&self.stores), mpsc::channel(2));
        tokio::task::spawn_blocking(move || {
            let send = |part| sender.blocking_send(Ok(part)).map_err(|_| io::ErrorKind::BrokenPipe.into());
            if let Err(error) = stores.copy(after, through, send) {
                let _ = sender.blocking_send(Err(error));
            }
        });
        Ok(ReceiverStream::new(parts))
    }

    pub async fn store_copy(&self, part: CopyHistoryResponse) -> io::Result<()> {
        self.tasks.send(Task::Copy(part.blocks)).await.map_err(writer_stopped)?;
        let receipts = part.receipts.into_iter().map(store::Receipt::decode).collect::<Result<_, _>>()?;
        self.when_caught_up(|stores| stores.receipts.store(&stores.database, receipts)).await
    }

    async fn when_caught_up<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Stores) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.last_position().await?;
        let stores = Arc::clone(&self.stores);
        tokio::task::spawn_blocking(move || work(&stores)).await?
    }
}

impl Stores {
    fn find<T>(
        &self,
        query: &InstanceQuery,
        classes: &[Class],
        pick: impl Fn(store::Archived) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let key = history_key(&query.namespace, &query.job);
        let owner = if query.job.is_empty() { Owner::Namespace(key) } else { Owner::Job(key) };
        let mut reader = self.blocks.reader();
        let mut found = Vec::new();
        for position in self.index.search(owner, classes, query)? {
            // The key is only a digest of the names.
            let is_owned = |record: &store::Archived| {
                record.namespace == query.namespace && (query.job.is_empty() || record.job == query.job)
            };
            found.extend(reader.record(position)?.filter(is_owned).and_then(&pick));
        }
        Ok(found)
    }

    fn copy(&self, after: u64, through: u64, send: impl Fn(CopyHistoryResponse) -> io::Result<()>) -> io::Result<()> {
        let (mut part, mut bytes) = (CopyHistoryResponse::default(), 0);
        let mut grow = |part: &mut CopyHistoryResponse, by: usize| {
            bytes += by;
            if bytes < COPY_MESSAGE_BYTES {
                return Ok(());
            }
            bytes = 0;
            send(std::mem::take(part))
        };
        for block in self.blocks.after(after) {
            let block = block?;
            if block.first > through {
                break;
            }
            let size = block.encoded_len();
            part.blocks.push(block);
            grow(&mut part, size)?;
        }
        for receipt in self.receipts.all() {
            let receipt = receipt?;
            let size = receipt.len();
            part.receipts.push(receipt);
            grow(&mut part, size)?;
        }
        send(part)
    }
}
