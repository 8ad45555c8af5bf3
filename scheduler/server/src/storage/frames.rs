//! Files of frames: each a 32-bit little-endian length and a protobuf message. An empty frame ends a section, and a
//! CRC-32 of all the frames' contents ends the file.

use std::io::{self, BufReader, BufWriter, Read, Write};

use bytes::Bytes;
use prost::Message;

const BUFFER_BYTES: usize = 256 << 10;

pub struct FrameWriter<W: Write> {
    writer: BufWriter<W>,
    checksum: crc32fast::Hasher,
}

impl<W: Write> FrameWriter<W> {
    pub fn new(file: W) -> Self {
        Self { writer: BufWriter::with_capacity(BUFFER_BYTES, file), checksum: crc32fast::Hasher::new() }
    }

    pub fn write(&mut self, message: &impl Message) -> io::Result<()> {
        let frame = message.encode_to_vec();
        self.checksum.update(&frame);
        self.writer.write_all(&(frame.len() as u32).to_le_bytes())?;
        self.writer.write_all(&frame)
    }

    /// No message may be empty.
    pub fn write_section<M: Message>(&mut self, mut messages: impl Iterator<Item = io::Result<M>>) -> io::Result<()> {
        messages.try_for_each(|message| self.write(&message?))?;
        self.write(&())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.writer.write_all(&self.checksum.finalize().to_le_bytes())?;
        self.writer.flush()
    }
}

/// What it has read is sound only once `finish` returns `Ok`.
pub struct FrameReader<R> {
    reader: BufReader<R>,
    checksum: crc32fast::Hasher,
}

impl<R: Read> FrameReader<R> {
    pub fn new(file: R) -> Self {
        Self { reader: BufReader::with_capacity(BUFFER_BYTES, file), checksum: crc32fast::Hasher::new() }
    }

    /// `None` at the end of a section.
    pub fn read<M: Message + Default>(&mut self) -> io::Result<Option<M>> {
        let frame =
            read_u32(&mut self.reader).and_then(|length| read_bytes(&mut self.reader, length)).map_err(damaged)?;
        self.checksum.update(&frame);
        (!frame.is_empty()).then(|| M::decode(frame).map_err(|error| damaged(error.into()))).transpose()
    }

    pub fn finish(self) -> io::Result<()> {
        if read_u32(self.reader).map_err(damaged)? == self.checksum.finalize() {
            return Ok(());
        }
        Err(damaged(io::Error::new(io::ErrorKind::InvalidData, "its checksum does not match")))
    }
}

fn damaged(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::new(io::ErrorKind::InvalidData, "it is damaged or cut short"),
        io::ErrorKind::InvalidData => io::Error::new(error.kind(), format!("it is damaged: {error}")),
        _ => error,
    }
}

pub fn read_bytes(reader: impl Read, length: u32) -> io::Result<Bytes> {
    // A damaged length must not reserve gigabytes.
    let mut bytes = Vec::with_capacity((length as usize).min(BUFFER_BYTES));
    if reader.take(length.into()).read_to_end(&mut bytes)? < length as usize {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes.into())
}

pub fn read_u32(mut reader: impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    reader.read_exact(&mut bytes)?;
    Ok(u32::from_le_bytes(bytes))
}
