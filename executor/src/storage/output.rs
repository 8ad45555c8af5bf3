//! One attempt's output: to its file, to the executor's own log, and its tail for the result.

use std::collections::VecDeque;

use quoron_common::OUTPUT_TAIL_BYTES;
use quoron_proto::api;

use super::outputs::{ATTEMPT_BYTES, OutputFile};

/// A longer line is logged in parts.
const LOGGED_LINE_BYTES: usize = 4096;

pub struct Output {
    file: Option<OutputFile>,
    tail: VecDeque<u8>,
    length: u64,
    /// Not yet logged.
    line: Vec<u8>,
}

impl Output {
    pub fn new(file: Option<OutputFile>) -> Self {
        Self { file, tail: VecDeque::new(), length: 0, line: Vec::new() }
    }

    pub fn write(&mut self, of: &api::Assignment, bytes: &[u8]) {
        if let Some(Err(error)) = self.file.as_mut().map(|file| file.write(self.length, bytes)) {
            tracing::warn!(instance = of.instance, "cannot keep the output, so only its tail will be: {error}");
            self.file = None;
        }
        if self.length < ATTEMPT_BYTES && tracing::enabled!(target: "output", tracing::Level::INFO) {
            for part in bytes.split_inclusive(|byte| *byte == b'\n').flat_map(|line| line.chunks(LOGGED_LINE_BYTES)) {
                self.line.extend(part);
                if part.ends_with(b"\n") || self.line.len() >= LOGGED_LINE_BYTES {
                    self.log_line(of);
                }
            }
        }
        self.length += bytes.len() as u64;
        self.tail.extend(&bytes[bytes.len().saturating_sub(OUTPUT_TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(OUTPUT_TAIL_BYTES));
    }

    pub fn read_tail(&self, offset: u64) -> api::OutputChunk {
        let start = self.length - self.tail.len() as u64;
        let offset = offset.max(start);
        api::OutputChunk {
            offset,
            data: self.tail.iter().skip((offset - start) as usize).copied().collect(),
            ..Default::default()
        }
    }

    /// The tail, and the whole length.
    pub fn finish(&mut self, of: &api::Assignment) -> (Vec<u8>, u64) {
        if !self.line.is_empty() {
            self.log_line(of);
        }
        (self.tail.iter().copied().collect(), self.length)
    }

    /// In quotes and escaped, so that output cannot pass for a line of the executor's.
    fn log_line(&mut self, of: &api::Assignment) {
        let text = String::from_utf8_lossy(self.line.strip_suffix(b"\n").unwrap_or(&self.line));
        tracing::info!(target: "output", instance = of.instance, shard = of.shard_index, line = &*text);
        self.line.clear();
    }
}
