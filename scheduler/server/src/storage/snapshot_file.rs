//! The snapshot file, in [frames](super::frames): a header, and a section of items.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
};

use openraft::StoredMembership;
use quoron_core::{Restorer, State};
use quoron_proto::store::SnapshotHeader;

use super::{
    data_dir::{FORMAT, check_format},
    frames::{FrameReader, FrameWriter},
};
use crate::raft::{SnapshotMeta, wire::Wire};

pub const NAME: &str = "snapshot";

pub fn write(file: impl Write, meta: &SnapshotMeta, snapshot: &quoron_core::Snapshot) -> io::Result<()> {
    let mut frames = FrameWriter::new(file);
    frames.write(&SnapshotHeader {
        format: FORMAT,
        last: meta.last_log_id.as_ref().map(Wire::to_wire),
        membership_id: meta.last_membership.log_id().as_ref().map(Wire::to_wire),
        membership: Some(meta.last_membership.membership().to_wire()),
        archived: snapshot.archived(),
    })?;
    frames.write_section(snapshot.items().map(Ok))?;
    frames.finish()
}

pub fn read(file: impl Read) -> io::Result<State> {
    let mut frames = FrameReader::new(file);
    read_header(&mut frames)?;
    let state = read_state(&mut frames)?;
    frames.finish().map(|()| state)
}

/// Checks the file, and returns it rewound, with its header.
pub fn verified(mut file: File) -> io::Result<(SnapshotHeader, File)> {
    file.rewind()?;
    let mut frames = FrameReader::new(&file);
    let header = read_header(&mut frames)?;
    while frames.read::<()>()?.is_some() {}
    frames.finish()?;
    file.rewind().map(|()| (header, file))
}

pub fn read_header(frames: &mut FrameReader<impl Read>) -> io::Result<SnapshotHeader> {
    let header: SnapshotHeader = frames.read()?.unwrap_or_default();
    check_format(header.format).map(|()| header)
}

/// Reads a section of items.
pub fn read_state(frames: &mut FrameReader<impl Read>) -> io::Result<State> {
    let mut restorer = Restorer::default();
    while let Some(item) = frames.read()? {
        restorer.push(item).map_err(io::Error::other)?;
    }
    Ok(restorer.finish())
}

pub fn meta_of(header: SnapshotHeader) -> io::Result<SnapshotMeta> {
    let last_membership =
        StoredMembership::new(Wire::optional(header.membership_id)?, Wire::required(header.membership)?);
    Ok(SnapshotMeta { last_log_id: Wire::optional(header.last)?, last_membership })
}
