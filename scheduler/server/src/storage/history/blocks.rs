//! The records themselves. One row holds many, because a row costs more than a run may.

use std::io;

use bytes::Bytes;
use fjall::Guard;
use prost::Message;
use quoron_proto::store::Block;

use super::{failed, tables::Table};

/// Keyed by the position of a block's last record.
pub struct Blocks(pub Table);

pub fn last_position(block: &Block) -> u64 {
    (block.first + block.records.len() as u64).saturating_sub(1)
}

fn decode(row: Guard) -> io::Result<Block> {
    Ok(Block::decode(Bytes::from_owner(row.value().map_err(failed)?))?)
}

impl Blocks {
    pub fn insert(&self, block: &Block) -> io::Result<()> {
        self.0.insert(last_position(block).to_be_bytes(), block.encode_to_vec()).map_err(failed)
    }

    pub fn last(&self) -> io::Result<Option<Block>> {
        self.0.last_key_value().map(decode).transpose()
    }

    /// The blocks that hold a position after `position`, in order.
    pub fn after(&self, position: u64) -> impl Iterator<Item = io::Result<Block>> + use<> {
        self.0.held_by(self.0.range(position.saturating_add(1).to_be_bytes()..)).map(decode)
    }
}
