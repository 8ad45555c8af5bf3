//! The thread that writes blocks and their postings, so that apply does not wait for the disk.

use std::{io, sync::Arc};

use bytes::BytesMut;
use prost::Message;
use quoron_common::time::Millis;
use quoron_core::{Archived, history_key, view::Position};
use quoron_proto::store::{self, Block, archived::Item};
use tokio::sync::{mpsc, oneshot};

use super::{
    Stores,
    blocks::last_position,
    failed,
    index::{Class, Posting},
};

const BLOCK_BYTES: usize = 16 << 10;
/// Postings are written once there are about this many for each row that they will fill, within these bounds.
const POSTINGS_IN_A_ROW: usize = 8;
const MIN_PENDING: usize = if cfg!(test) { 64 } else { 1 << 17 };
const MAX_PENDING: usize = 1 << 20;

pub enum Task {
    Archive {
        first: u64,
        records: Vec<Archived>,
        time: Millis,
    },
    Copy(Vec<Block>),
    /// Answers with the last position.
    Barrier(oneshot::Sender<u64>),
}

pub struct Writer {
    stores: Arc<Stores>,
    last: u64,
    flush_at: usize,
}

impl Writer {
    pub fn recover(stores: Arc<Stores>) -> io::Result<Self> {
        let last = stores.blocks.last()?.as_ref().map_or(0, last_position);
        let writer = Self { stores, last, flush_at: MIN_PENDING };
        for block in writer.stores.blocks.after(writer.stores.index.written_through()?) {
            writer.stores.index.add(postings_of(&block?)?);
        }
        Ok(writer)
    }

    pub fn run(mut self, mut queue: mpsc::Receiver<Task>) {
        while let Some(task) = queue.blocking_recv() {
            let result = match task {
                Task::Archive { first, records, time } => self.archive(first, records, time),
                Task::Copy(blocks) => blocks.into_iter().try_for_each(|block| self.copy(block)),
                Task::Barrier(reply) => {
                    let _ = reply.send(self.last);
                    Ok(())
                }
            };
            if let Err(error) = result {
                return tracing::error!("cannot write the history: {error}");
            }
        }
    }

    fn archive(&mut self, first: u64, records: Vec<Archived>, time: Millis) -> io::Result<()> {
        let mut stored = store::Archived::default();
        let mut buffer = BytesMut::new();
        let (mut block, mut bytes) = (Block { time, ..Block::default() }, 0);
        let mut postings = Vec::with_capacity(records.len());
        let already_stored = self.last;
        for (record, position) in records.into_iter().zip(first..).filter(|(_, position)| *position > already_stored) {
            let (definition, item) = match record {
                Archived::Instance(instance) => (instance.definition, Item::Instance(instance.record)),
                Archived::Span(definition, span) => (definition, Item::Span(*span)),
            };
            postings.push(posting(definition.history_key, definition.namespace_key(), &item, position));
            definition.namespace().clone_into(&mut stored.namespace);
            definition.name().clone_into(&mut stored.job);
            stored.item = Some(item);
            if buffer.capacity() < 1024 {
                buffer.reserve(BLOCK_BYTES);
            }
            stored.encode(&mut buffer)?;
            bytes += buffer.len();
            if block.records.is_empty() {
                block.first = position;
            }
            block.records.push(buffer.split().freeze());
            if bytes >= BLOCK_BYTES {
                self.write(&block)?;
                block.records.clear();
                bytes = 0;
            }
        }
        self.write(&block)?;
        self.post(postings)
    }

    fn copy(&mut self, mut block: Block) -> io::Result<()> {
        let already_stored = ((self.last + 1).saturating_sub(block.first) as usize).min(block.records.len());
        block.records.drain(..already_stored);
        block.first += already_stored as u64;
        self.write(&block)?;
        self.post(postings_of(&block)?)
    }

    fn write(&mut self, block: &Block) -> io::Result<()> {
        if !block.records.is_empty() {
            self.stores.blocks.insert(block)?;
            self.last = last_position(block);
        }
        Ok(())
    }

    fn post(&mut self, postings: Vec<Posting>) -> io::Result<()> {
        if self.stores.index.add(postings) >= self.flush_at {
            self.stores.database.persist(fjall::PersistMode::SyncAll).map_err(failed)?;
            self.flush_at = (self.stores.index.flush()? * POSTINGS_IN_A_ROW).clamp(MIN_PENDING, MAX_PENDING);
        }
        Ok(())
    }
}

fn postings_of(block: &Block) -> io::Result<Vec<Posting>> {
    let mut postings = Vec::new();
    for (record, position) in block.records.iter().zip(block.first..) {
        let store::Archived { namespace, job, item } = store::Archived::decode(record.clone())?;
        postings.extend(
            item.map(|item| posting(history_key(&namespace, &job), history_key(&namespace, ""), &item, position)),
        );
    }
    Ok(postings)
}

fn posting(job: u64, namespace: u64, item: &Item, position: u64) -> Posting {
    let (class, order) = match item {
        Item::Instance(instance) => (Class::of_state(instance.state()), Position::of(instance)),
        Item::Span(span) => (Class::SPAN, Position { scheduled: span.first, serial: 0 }),
    };
    Posting { job, namespace, class, order, position }
}
