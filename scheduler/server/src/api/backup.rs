//! Streaming a backup. It is read from a frozen view of the state, so the cluster works on meanwhile.

use std::{
    cell::Cell,
    io::{self, Write},
};

use prost::Message;
use quoron_proto::{
    api,
    store::{self, BackupHeader, HistoryPart},
};
use tokio::sync::mpsc;
use tonic::Status;

use super::streams::Stream;
use crate::{
    node::Node,
    storage::{History, backup_file},
};

const MESSAGE_BYTES: usize = 1 << 20;

pub async fn open(node: &Node, request: api::BackupRequest) -> Result<Stream<api::BackupResponse>, Status> {
    let header = BackupHeader { cluster: node.directory.cluster_id(), time: node.now(), ..Default::default() };
    let snapshot = node.read().await?.snapshot();
    let through = snapshot.archived();
    let mut copy = if request.without_history { None } else { Some(node.history.copy(0, through).await?) };

    let (responses, stream) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        let (fraction, mut oldest) = (Cell::new(0.0), None);
        // The receipt of a later call would answer for something that the backup does not hold.
        let is_covered =
            |receipt: &bytes::Bytes| store::Receipt::decode(&**receipt).is_ok_and(|it| it.time <= snapshot.now());
        let parts = std::iter::from_fn(|| copy.as_mut()?.blocking_recv()).filter_map(|mut part| {
            part.iter_mut().for_each(|part| part.receipts.retain(is_covered));
            // The history is most of any backup that takes a while.
            if let Some(block) = part.as_ref().ok().and_then(|part| part.blocks.first()) {
                let oldest = *oldest.get_or_insert(block.first);
                fraction.set((block.first - oldest) as f64 / (through + 1 - oldest).max(1) as f64);
            }
            Some(part).filter(|part| !part.as_ref().is_ok_and(|part| part.encoded_len() == 0))
        });
        let end = HistoryPart { blocks: vec![History::end_of_copy(through)], ..Default::default() };
        if let Err(error) =
            backup_file::write(Messages(&responses, &fraction), header, &snapshot, parts.chain([Ok(end)]))
        {
            let _ = responses.blocking_send(Err(error.into()));
        }
    });
    Ok(Stream::new(stream))
}

struct Messages<'a>(&'a mpsc::Sender<Result<api::BackupResponse, Status>>, &'a Cell<f64>);

impl Write for Messages<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = &bytes[..bytes.len().min(MESSAGE_BYTES)];
        self.0
            .blocking_send(Ok(api::BackupResponse { data: data.to_vec(), fraction: self.1.get() }))
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
