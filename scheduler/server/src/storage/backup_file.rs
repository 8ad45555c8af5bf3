//! The backup file: a line that names it, then [frames](super::frames): a header, the state, and the history.

use std::io::{self, Read, Write};

use quoron_proto::store::{BackupHeader, HistoryPart, SnapshotItem};

use super::{
    data_dir::{FORMAT, check_format},
    frames::{FrameReader, FrameWriter},
};

const FIRST_LINE: &[u8; 14] = b"quoron backup\n";

pub fn write(
    mut file: impl Write,
    header: BackupHeader,
    snapshot: &quoron_core::Snapshot,
    history: impl Iterator<Item = io::Result<HistoryPart>>,
) -> io::Result<()> {
    file.write_all(FIRST_LINE)?;
    let mut frames = FrameWriter::new(file);
    frames.write(&BackupHeader { format: FORMAT, ..header })?;
    frames.write_section(snapshot.items().map(Ok))?;
    frames.write_section(history)?;
    frames.finish()
}

/// The header, and a reader of the two sections.
pub fn open<R: Read>(mut file: R) -> io::Result<(BackupHeader, FrameReader<R>)> {
    let mut first_line = Vec::new();
    file.by_ref().take(FIRST_LINE.len() as u64).read_to_end(&mut first_line)?;
    if first_line != FIRST_LINE {
        return Err(io::Error::other("it is not a backup of Quoron"));
    }
    let mut frames = FrameReader::new(file);
    let header: BackupHeader = frames.read()?.unwrap_or_default();
    check_format(header.format).map(|()| (header, frames))
}

/// Reads a backup to its end, and checks that it is whole.
pub fn verify_backup(file: impl Read) -> io::Result<BackupHeader> {
    let (header, mut frames) = open(file)?;
    while frames.read::<SnapshotItem>()?.is_some() {}
    while frames.read::<HistoryPart>()?.is_some() {}
    frames.finish().map(|()| header)
}
