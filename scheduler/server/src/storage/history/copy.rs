//! The history as a series of parts, for a backup or for another node.

use std::{io, sync::Arc};

use prost::Message;
use quoron_proto::store::{self, Block, HistoryPart};
use tokio::sync::mpsc;

use super::{History, MESSAGE_BYTES, Stores, writer::Task, writer_stopped};

impl History {
    /// The blocks between two positions, then every receipt. No part is empty.
    pub async fn copy(&self, after: u64, through: u64) -> io::Result<mpsc::Receiver<io::Result<HistoryPart>>> {
        self.last_position().await?;
        let (stores, (sender, parts)) = (Arc::clone(&self.stores), mpsc::channel(2));
        tokio::task::spawn_blocking(move || {
            if let Err(error) = stores.copy(after, through, |part| sender.blocking_send(Ok(part)).is_ok()) {
                stores.fail(&error);
                let _ = sender.blocking_send(Err(error));
            }
        });
        Ok(parts)
    }

    /// Tells the receiver that the history has come this far, even if none of it is kept.
    pub fn end_of_copy(through: u64) -> Block {
        Block { first: through + 1, ..Block::default() }
    }

    pub async fn store_copy(&self, part: HistoryPart) -> io::Result<()> {
        self.tasks.send(Task::Copy(part.blocks)).await.map_err(writer_stopped)?;
        let receipts = part.receipts.into_iter().map(store::Receipt::decode).collect::<Result<_, _>>()?;
        self.when_caught_up(|stores| stores.receipts.store(&stores.tables, receipts)).await
    }
}

impl Stores {
    /// `send` returns whether the receiver is still there.
    fn copy(&self, after: u64, through: u64, send: impl Fn(HistoryPart) -> bool) -> io::Result<()> {
        let (mut part, mut bytes) = (HistoryPart::default(), 0);
        let mut grow = |part: &mut HistoryPart, by: usize| {
            bytes += by;
            bytes < MESSAGE_BYTES || {
                bytes = 0;
                send(std::mem::take(part))
            }
        };
        for block in self.segments.blocks_after(after) {
            let block = block?;
            if block.first > through {
                break;
            }
            let size = block.encoded_len();
            part.blocks.push(block);
            if !grow(&mut part, size) {
                return Ok(());
            }
        }
        for receipt in self.receipts.all() {
            let receipt = receipt?;
            let size = receipt.len();
            part.receipts.push(receipt);
            if !grow(&mut part, size) {
                return Ok(());
            }
        }
        part.blocks.push(History::end_of_copy(through));
        send(part);
        Ok(())
    }
}
