//! Output. Executors keep it, and give it by lines, where the cluster asks by bytes.

use std::{collections::VecDeque, sync::Arc};

use anyhow::ensure;
use parking_lot::Mutex;
use quoron_common::{
    OUTPUT_CHUNK_BYTES, OUTPUT_TAIL_BYTES,
    time::{self, Millis},
};
use quoron_proto::api;

use super::{
    inbox::Awaited,
    member::Member,
    wire::{Call, SUCCESS, log_id},
};

/// Readers of one executor's logs who go on where they were. Others start from the first line.
const CURSORS: usize = 4;

#[derive(Default)]
pub struct Cursors(Mutex<VecDeque<Cursor>>);

/// The part of a log that was fetched last.
struct Cursor {
    token: u64,
    offset: u64,
    text: String,
    next_line: i32,
}

impl Cursor {
    fn new(token: u64) -> Self {
        Self { token, offset: 0, text: String::new(), next_line: 1 }
    }

    fn end(&self) -> u64 {
        self.offset + self.text.len() as u64
    }

    /// Returns whether there was more.
    async fn advance(&mut self, member: &Member, log_time: Millis) -> anyhow::Result<bool> {
        let reply = member
            .remote
            .call(Call::Log { log_date_tim: log_time, log_id: log_id(self.token), from_line_num: self.next_line })
            .await?;
        let log = if reply.content.is_null() { reply.data } else { reply.content };
        ensure!(reply.code == SUCCESS && log.is_object(), "the executor serves no logs");
        let (text, last_line) =
            (log["logContent"].as_str().unwrap_or_default(), log["toLineNum"].as_i64().unwrap_or(0));
        // `isEnd` cannot be believed. And what does not end in a line break is half a line, or says that there is no log.
        let whole = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
        ensure!(self.next_line > 1 || !whole.is_empty(), "there is no log");
        let next_line = i32::try_from(last_line + i64::from(whole.len() == text.len()))?;
        if whole.is_empty() || next_line <= self.next_line {
            return Ok(false);
        }
        // Java's own lines have their breaks as HTML.
        *self = Self { token: self.token, offset: self.end(), text: whole.replace("<br>", "\n"), next_line };
        Ok(true)
    }
}

pub async fn read(member: Arc<Member>, wanted: api::ReadOutput) -> api::OutputChunk {
    let (token, offset) = (wanted.token, wanted.offset);
    let kept = {
        let mut cursors = member.cursors.0.lock();
        cursors
            .iter()
            .position(|it| it.token == token && it.offset <= offset)
            .and_then(|position| cursors.remove(position))
    };
    let mut cursor = kept.unwrap_or_else(|| Cursor::new(token));
    while cursor.end() <= offset {
        match cursor.advance(&member, time::from_timestamp(wanted.start_time)).await {
            Ok(true) => {}
            Ok(false) => break,
            Err(_) => return api::OutputChunk { missing: true, ..Default::default() },
        }
    }
    let data = cursor.text.bytes().skip((offset - cursor.offset) as usize).take(OUTPUT_CHUNK_BYTES).collect();
    let mut cursors = member.cursors.0.lock();
    cursors.push_front(cursor);
    cursors.truncate(CURSORS);
    api::OutputChunk { offset, data, ..Default::default() }
}

pub async fn add_tail(Awaited { member, log_time }: Awaited, result: &mut api::AttemptResult) {
    let mut cursor = Cursor::new(result.token);
    while cursor.advance(&member, log_time).await.unwrap_or(false) {
        result.output_tail.extend(cursor.text.as_bytes());
        result.output_tail.drain(..result.output_tail.len().saturating_sub(OUTPUT_TAIL_BYTES));
        result.output_bytes = cursor.end();
    }
}
