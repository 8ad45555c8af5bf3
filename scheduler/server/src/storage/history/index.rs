//! Finds records by job or namespace, state and scheduled time.
//!
//! New postings gather in memory and are written many to a row, in one sorted pass. After a crash the unwritten
//! ones are read again from the blocks.
//!
//! A row's key is its owner (8 bytes), class (1), bucket of scheduled time (4) and first position (8), big-endian.
//! Its value is three varints for each record: the time within the bucket, the serial, and the step in position.

use std::{collections::BTreeMap, io};

use prost::encoding::{decode_varint, encode_varint};
use quoron_common::time::{END_OF_TIME, MINUTE, Millis, SECOND};
use quoron_core::{
    history_key,
    view::{InstanceQuery, Position},
};
use quoron_proto::api::instance::State as InstanceState;

use super::{failed, tables::Table};

/// Sorts after every row. Its value is the last position whose postings are written.
const WRITTEN_THROUGH: [u8; 22] = [0xff; 22];

/// A final state, or a kind of record that is not an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class(u8);

impl Class {
    pub const SPAN: Self = Self(100);
    pub const AUDIT: Self = Self(101);

    pub fn of_state(state: InstanceState) -> Self {
        Self(state as u8)
    }
}

#[derive(Clone, Copy)]
pub struct Posting {
    pub job: u64,
    pub namespace: u64,
    pub class: Class,
    pub order: Position,
    pub position: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Job(u64),
    Namespace(u64),
}

/// The written postings of one segment.
pub struct Index {
    by_job: Rows,
    by_namespace: Rows,
}

struct Rows {
    table: Table,
    /// A search reads whole buckets, so they are narrower where there are more records.
    bucket_width: Millis,
    owner_of: fn(&Posting) -> u64,
}

/// A search, with the greatest entries that it has seen so far.
pub struct Best<'a> {
    owner: Owner,
    classes: &'a [Class],
    query: &'a InstanceQuery,
    /// Positions on disk, by their place in the list.
    pub found: BTreeMap<Position, u64>,
}

impl<'a> Best<'a> {
    pub fn new(query: &'a InstanceQuery, classes: &'a [Class]) -> Self {
        let key = history_key(&query.namespace, &query.job);
        let owner = if query.job.is_empty() { Owner::Namespace(key) } else { Owner::Job(key) };
        Self { owner, classes, query, found: BTreeMap::new() }
    }

    pub fn search_pending(&mut self, postings: &[Posting]) {
        for posting in postings.iter().rev() {
            let is_owned = self.owner == Owner::Job(posting.job) || self.owner == Owner::Namespace(posting.namespace);
            if is_owned && self.classes.contains(&posting.class) {
                self.offer(posting.order, posting.position);
            }
        }
    }

    /// Nothing at or below this can be among them.
    fn floor(&self) -> Option<Position> {
        self.found.first_key_value().map(|(order, _)| *order).filter(|_| self.found.len() >= self.query.limit)
    }

    fn offer(&mut self, order: Position, position: u64) {
        if self.query.covers(order) && self.floor().is_none_or(|floor| order > floor) {
            self.found.insert(order, position);
            if self.found.len() > self.query.limit {
                self.found.pop_first();
            }
        }
    }
}

impl Index {
    pub fn new(by_job: Table, by_namespace: Table) -> Self {
        Self {
            by_job: Rows { table: by_job, bucket_width: MINUTE, owner_of: |posting| posting.job },
            by_namespace: Rows { table: by_namespace, bucket_width: SECOND, owner_of: |posting| posting.namespace },
        }
    }

    pub fn written_through(&self) -> io::Result<u64> {
        let value = self.by_namespace.table.get(WRITTEN_THROUGH).map_err(failed)?;
        Ok(value.map(|value| decode_varint(&mut &*value)).transpose()?.unwrap_or(0))
    }

    /// `postings` are in order of position, and their blocks are durable. Returns the number of rows by job.
    pub fn write(&self, postings: &[Posting]) -> io::Result<usize> {
        let rows = self.by_job.write(postings)?;
        self.by_namespace.write(postings)?;
        Ok(rows)
    }

    pub fn search(&self, best: &mut Best) -> io::Result<()> {
        let (rows, owner) = match best.owner {
            Owner::Job(key) => (&self.by_job, key),
            Owner::Namespace(key) => (&self.by_namespace, key),
        };
        best.classes.iter().try_for_each(|class| rows.search(owner, *class, best))
    }

    pub fn tables(&self) -> [&Table; 2] {
        [&self.by_job.table, &self.by_namespace.table]
    }
}

impl Rows {
    fn bucket(&self, time: Millis) -> u32 {
        (time.clamp(0, END_OF_TIME) / self.bucket_width) as u32
    }

    fn write(&self, postings: &[Posting]) -> io::Result<usize> {
        let row_of = |(posting, index): (&Posting, u32)| {
            ((self.owner_of)(posting), posting.class, self.bucket(posting.order.scheduled), index)
        };
        let mut sorted: Vec<_> = postings.iter().zip(0..).map(row_of).collect();
        sorted.sort_unstable();

        let mut ingestion = self.table.start_ingestion().map_err(failed)?;
        let (mut rows, mut value) = (0, Vec::new());
        for row in sorted.chunk_by(|a, b| (a.0, a.1, a.2) == (b.0, b.1, b.2)) {
            let (owner, class, bucket, first) = row[0];
            let first = postings[first as usize].position;
            let mut previous = first;
            value.clear();
            for posting in row.iter().map(|entry| &postings[entry.3 as usize]) {
                encode_varint((posting.order.scheduled % self.bucket_width) as u64, &mut value);
                encode_varint(posting.order.serial, &mut value);
                encode_varint(posting.position - previous, &mut value);
                previous = posting.position;
            }
            ingestion.write(key(owner, class, bucket, first), &*value).map_err(failed)?;
            rows += 1;
        }
        value.clear();
        encode_varint(postings.last().map_or(0, |posting| posting.position), &mut value);
        ingestion.write(WRITTEN_THROUGH, value).map_err(failed)?;
        ingestion.finish().map_err(failed)?;
        Ok(rows)
    }

    fn search(&self, owner: u64, class: Class, best: &mut Best) -> io::Result<()> {
        let (from, to) = (self.bucket(best.query.from), self.bucket(best.query.below.scheduled));
        if from > to {
            return Ok(());
        }
        let mut entries = Vec::new();
        for row in self.table.range(key(owner, class, from, 0)..=key(owner, class, to, u64::MAX)).rev() {
            let (key, value) = row.into_inner().map_err(failed)?;
            let (bucket, mut position) =
                parse_key(&key).ok_or_else(|| io::Error::other("a key of the history is damaged"))?;
            if best.floor().is_some_and(|floor| self.bucket(floor.scheduled) > bucket) {
                break;
            }
            let mut value = &*value;
            while !value.is_empty() {
                let scheduled = Millis::from(bucket) * self.bucket_width + decode_varint(&mut value)? as Millis;
                let order = Position { scheduled, serial: decode_varint(&mut value)? };
                position += decode_varint(&mut value)?;
                entries.push((order, position));
            }
            // Latest first, so that most of them fall below the floor at once.
            entries.drain(..).rev().for_each(|(order, position)| best.offer(order, position));
        }
        Ok(())
    }
}

fn key(owner: u64, class: Class, bucket: u32, first: u64) -> [u8; 21] {
    let mut key = [0; 21];
    key[..8].copy_from_slice(&owner.to_be_bytes());
    key[8] = class.0;
    key[9..13].copy_from_slice(&bucket.to_be_bytes());
    key[13..].copy_from_slice(&first.to_be_bytes());
    key
}

/// The bucket and the first position.
fn parse_key(key: &[u8]) -> Option<(u32, u64)> {
    Some((u32::from_be_bytes(key.get(9..13)?.try_into().ok()?), u64::from_be_bytes(key.get(13..)?.try_into().ok()?)))
}
