//! The thread that writes blocks and their postings, so that apply does not wait for the disk.

use std::{io, sync::Arc};

use bytes::BytesMut;
use prost::Message;
use quoron_common::time::{self, Millis};
use quoron_core::{Archived, Definition, history_key, prefetch, view::Position};
use quoron_proto::store::{self, Block, archived::Item};
use tokio::sync::{mpsc, oneshot};

use super::{
    Retention, Stores,
    blocks::last_position,
    failed,
    index::{Class, Posting},
    segments::Segment,
};

const BLOCK_BYTES: usize = 16 << 10;
/// The history is dropped in about this many parts.
const SEGMENTS: i64 = 16;
/// Postings are written once there are about this many for each row that they will fill, within these bounds.
const POSTINGS_IN_A_ROW: usize = 8;
const MIN_PENDING: usize = if cfg!(test) { 64 } else { 1 << 16 };
const MAX_PENDING: usize = 1 << 20;

pub enum Task {
    Archive {
        first: u64,
        records: Vec<Archived>,
        time: Millis,
    },
    Copy(Vec<Block>),
    /// With the time.
    Prune(Millis),
    /// Answers with the last position.
    Barrier(oneshot::Sender<u64>),
}

pub struct Writer {
    stores: Arc<Stores>,
    pub last: u64,
    flush_at: usize,
    retention: Retention,
    /// The segment that is being written.
    segment: Arc<Segment>,
}

impl Writer {
    pub fn recover(stores: Arc<Stores>, retention: Retention) -> io::Result<Self> {
        let segment = stores.segments.newest(&stores.tables)?;
        let last = segment.blocks.last()?.as_ref().map_or(segment.first - 1, last_position);
        let written = segment.index.written_through()?;
        let mut reached = written.max(segment.first - 1);
        for block in segment.blocks.after(written) {
            let block = block?;
            if block.first > reached + 1 {
                break;
            }
            reached = last_position(&block);
            stores.pending.write().extend(postings_of(&block)?);
        }
        if reached != last {
            return Err(io::Error::other(format!("it is damaged: records near {} are missing", reached.min(last))));
        }
        Ok(Self { stores, last, flush_at: MIN_PENDING, retention, segment })
    }

    pub fn run(mut self, mut queue: mpsc::Receiver<Task>) {
        while let Some(task) = queue.blocking_recv() {
            let result = match task {
                Task::Archive { first, records, time } => self.archive(first, records, time),
                Task::Copy(blocks) => self
                    .start_segment_if_due(blocks.first().map_or(0, |block| block.time))
                    .and_then(|()| blocks.into_iter().try_for_each(|block| self.copy(block))),
                Task::Prune(now) => self.prune(now),
                Task::Barrier(reply) => {
                    let _ = reply.send(self.last);
                    Ok(())
                }
            };
            if let Err(error) = result {
                return self.stores.fail(&error);
            }
        }
    }

    fn archive(&mut self, first: u64, records: Vec<Archived>, time: Millis) -> io::Result<()> {
        let mut stored = store::Archived::default();
        let mut buffer = BytesMut::new();
        let (mut block, mut bytes) = (Block { time, ..Block::default() }, 0);
        let mut postings = Vec::with_capacity(records.len());
        let already_stored = self.last;
        let records = prefetch::ahead(records, prefetch::archived);
        for (record, position) in records.zip(first..).filter(|(_, position)| *position > already_stored) {
            let mut file_under = |definition: &Definition| {
                definition.namespace().clone_into(&mut stored.namespace);
                definition.name().clone_into(&mut stored.job);
                (definition.history_key, definition.namespace_key())
            };
            let (keys, item) = match record {
                Archived::Instance(instance) => (file_under(&instance.definition), Item::Instance(instance.record)),
                Archived::Span(definition, span) => (file_under(&definition), Item::Span(*span)),
                Archived::Audit(event) => {
                    (stored.namespace, stored.job) = (event.namespace.clone(), event.job.clone());
                    (keys_of(&stored), Item::Audit(event))
                }
            };
            postings.push(posting(keys, &item, position));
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
        // The sender has pruned what lies between, so here too the history now begins after the gap.
        if block.first > self.last + 1 {
            self.start_segment(block.first)?;
            while self.stores.segments.drop_oldest()? {}
        }
        self.write(&block)?;
        self.post(postings_of(&block)?)
    }

    fn write(&mut self, block: &Block) -> io::Result<()> {
        if !block.records.is_empty() {
            self.segment.blocks.insert(block)?;
            self.last = last_position(block);
        }
        Ok(())
    }

    fn post(&mut self, postings: Vec<Posting>) -> io::Result<()> {
        self.stores.pending.write().extend(postings);
        if self.stores.pending.read().len() >= self.flush_at { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stores.tables.sync()?;
        let rows = self.segment.index.write(&self.stores.pending.read())?;
        self.stores.pending.write().clear();
        self.flush_at = (rows * POSTINGS_IN_A_ROW).clamp(MIN_PENDING, MAX_PENDING);
        Ok(())
    }

    fn start_segment(&mut self, first: u64) -> io::Result<()> {
        self.flush()?;
        // Its last blocks would otherwise stay in memory for as long as it is kept, and not count towards its size.
        self.segment.blocks.0.rotate_memtable_and_wait().map_err(failed)?;
        self.segment = self.stores.segments.start(&self.stores.tables, first)?;
        self.last = first - 1;
        Ok(())
    }

    fn start_segment_if_due(&mut self, now: Millis) -> io::Result<()> {
        let Retention { age, bytes } = self.retention;
        if let Some(oldest) = self.segment.blocks.after(0).next().transpose()?
            && (now - oldest.time > age / SEGMENTS || self.segment.bytes() > bytes / SEGMENTS as u64)
        {
            self.start_segment(self.last + 1)?;
        }
        Ok(())
    }

    fn prune(&mut self, now: Millis) -> io::Result<()> {
        self.start_segment_if_due(now)?;
        let Retention { age, bytes } = self.retention;
        let Stores { tables, segments, receipts, .. } = &*self.stores;
        while let all @ [oldest, _, ..] = &*segments.all()
            && (all.iter().map(|segment| segment.bytes()).sum::<u64>() > bytes
                || oldest.blocks.last()?.is_none_or(|block| now - block.time > age))
        {
            segments.drop_oldest()?;
        }
        receipts.prune(now)?;
        tables.remove_spent_databases()
    }
}

fn postings_of(block: &Block) -> io::Result<Vec<Posting>> {
    let mut postings = Vec::new();
    for (record, position) in block.records.iter().zip(block.first..) {
        let record = store::Archived::decode(record.clone())?;
        postings.extend(record.item.as_ref().map(|item| posting(keys_of(&record), item, position)));
    }
    Ok(postings)
}

fn keys_of(record: &store::Archived) -> (u64, u64) {
    (history_key(&record.namespace, &record.job), history_key(&record.namespace, ""))
}

fn posting((job, namespace): (u64, u64), item: &Item, position: u64) -> Posting {
    let (class, order) = match item {
        Item::Instance(instance) => (Class::of_state(instance.state()), Position::of(instance)),
        Item::Span(span) => (Class::SPAN, Position { scheduled: span.first, serial: 0 }),
        Item::Audit(event) => {
            (Class::AUDIT, Position { scheduled: time::from_timestamp(event.time), serial: position })
        }
    };
    Posting { job, namespace, class, order, position }
}
