//! The history in consecutive parts, each with its own blocks and index.
//!
//! Pruning drops a whole segment, which frees its files at once and rewrites nothing.

use std::{io, sync::Arc};

use parking_lot::RwLock;
use quoron_proto::store::Block;

use super::{
    blocks::Blocks,
    index::Index,
    tables::{Table, Tables},
};

pub struct Segment {
    /// The position that it starts at.
    pub first: u64,
    pub blocks: Blocks,
    pub index: Index,
}

impl Segment {
    /// The blocks' table is made first and dropped last, so after a crash it tells of the others.
    fn open(tables: &Tables, first: u64) -> io::Result<Arc<Self>> {
        let open = |name| tables.get(&format!("{name}-{first}"));
        Ok(Arc::new(Self {
            first,
            blocks: Blocks(open("blocks")?),
            index: Index::new(open("by_job")?, open("by_namespace")?),
        }))
    }

    pub fn bytes(&self) -> u64 {
        self.tables().map(|table| table.disk_space()).sum()
    }

    fn tables(&self) -> impl Iterator<Item = &Table> {
        self.index.tables().into_iter().chain([&self.blocks.0])
    }
}

/// Oldest first. Only the writer changes the list.
pub struct Segments(RwLock<Vec<Arc<Segment>>>);

impl Segments {
    pub fn open(tables: &Tables) -> io::Result<Self> {
        let segments = tables.numbered("blocks").into_iter().map(|first| Segment::open(tables, first));
        Ok(Self(RwLock::new(segments.collect::<io::Result<_>>()?)))
    }

    pub fn all(&self) -> Vec<Arc<Segment>> {
        self.0.read().clone()
    }

    pub fn newest(&self, tables: &Tables) -> io::Result<Arc<Segment>> {
        self.all().pop().map_or_else(|| self.start(tables, 1), Ok)
    }

    pub fn start(&self, tables: &Tables, first: u64) -> io::Result<Arc<Segment>> {
        Segment::open(tables, first).inspect(|segment| self.0.write().push(Arc::clone(segment)))
    }

    /// The newest always stays, because it says how far the history has come. Returns whether one was dropped.
    pub fn drop_oldest(&self) -> io::Result<bool> {
        if self.0.read().len() < 2 {
            return Ok(false);
        }
        let oldest = self.0.write().remove(0);
        oldest.tables().try_for_each(Table::delete)?;
        Ok(true)
    }

    /// The blocks that hold a position after `position`, in order.
    pub fn blocks_after(&self, position: u64) -> impl Iterator<Item = io::Result<Block>> + use<> {
        let segments = self.0.read();
        let start = segments.partition_point(|segment| segment.first - 1 <= position).saturating_sub(1);
        let later = segments[start..].to_vec();
        later.into_iter().flat_map(move |segment| segment.blocks.after(position))
    }
}
