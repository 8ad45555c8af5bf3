//! The snapshot file: a header, the items, an empty frame, and a CRC-32 of all the frames' contents.
//!
//! A frame is a 32-bit little-endian length and a protobuf message.

use std::io::{self, BufReader, BufWriter, Read, Write};

use bytes::Bytes;
use openraft::StoredMembership;
use prost::Message;
use quoron_proto::store::{SnapshotHeader, SnapshotItem};

use super::data_dir::{FORMAT, check_format};
use crate::raft::{SnapshotMeta, wire::Wire};

const BUFFER_BYTES: usize = 256 << 10;

pub fn write(file: impl Write, meta: &SnapshotMeta, snapshot: &quoron_core::Snapshot) -> io::Result<()> {
    let header = SnapshotHeader {
        format: FORMAT,
        last: meta.last_log_id.as_ref().map(Wire::to_wire),
        membership_id: meta.last_membership.log_id().as_ref().map(Wire::to_wire),
        membership: Some(meta.last_membership.membership().to_wire()),
        archived: snapshot.archived(),
    };
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file);
    let mut checksum = crc32fast::Hasher::new();
    let items = snapshot.items().map(|item| item.encode_to_vec());
    for frame in [header.encode_to_vec()].into_iter().chain(items).chain([Vec::new()]) {
        checksum.update(&frame);
        writer.write_all(&(frame.len() as u32).to_le_bytes())?;
        writer.write_all(&frame)?;
    }
    writer.write_all(&checksum.finalize().to_le_bytes())?;
    writer.flush()
}

/// Passes each item on. What was passed on is sound only if this returns `Ok`.
pub fn read(file: impl Read, mut accept: impl FnMut(SnapshotItem) -> io::Result<()>) -> io::Result<SnapshotHeader> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, file);
    let mut checksum = crc32fast::Hasher::new();
    let mut next_frame = || read_frame(&mut reader).inspect(|frame| checksum.update(frame));
    let header = SnapshotHeader::decode(next_frame()?)?;
    check_format(header.format)?;
    loop {
        match next_frame()? {
            frame if frame.is_empty() => break,
            frame => accept(SnapshotItem::decode(frame)?)?,
        }
    }
    if read_u32(reader)? != checksum.finalize() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum does not match"));
    }
    Ok(header)
}

pub fn meta_of(header: SnapshotHeader) -> io::Result<SnapshotMeta> {
    let last_membership =
        StoredMembership::new(Wire::optional(header.membership_id)?, Wire::required(header.membership)?);
    Ok(SnapshotMeta { last_log_id: Wire::optional(header.last)?, last_membership })
}

pub(super) fn read_frame(mut reader: impl Read) -> io::Result<Bytes> {
    let length = read_u32(&mut reader)? as usize;
    // A damaged length must not reserve gigabytes.
    let mut frame = Vec::with_capacity(length.min(BUFFER_BYTES));
    if reader.take(length as u64).read_to_end(&mut frame)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame.into())
}

fn read_u32(mut reader: impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    reader.read_exact(&mut bytes)?;
    Ok(u32::from_le_bytes(bytes))
}
