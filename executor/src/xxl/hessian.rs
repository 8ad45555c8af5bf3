//! As much of Hessian 2 as XXL-JOB 2.1.2 speaks: five calls, and their replies.

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value};

use super::wire::{Call, Reply, Trigger, to_text};

const MAX_DEPTH: usize = 8;
/// In UTF-16 units.
const CHUNK: usize = 0x8000;

enum Item<'a> {
    Int(i32),
    Long(i64),
    Text(&'a str),
    /// With its type.
    Array(&'a str, Vec<Item<'a>>),
    /// With its class.
    Object(&'a str, Vec<(&'a str, Item<'a>)>),
}

use Item::{Array, Int, Long, Object, Text};

const TRIGGER_CLASS: &str = "com.xxl.job.core.biz.model.TriggerParam";

/// The executor refuses a call whose `now` is over three minutes old.
pub fn write_call(call: &Call, token: &str, now: i64) -> Vec<u8> {
    let parameters = match *call {
        Call::Beat {} => vec![],
        Call::IdleBeat { job_id } | Call::Kill { job_id } => vec![("int", Int(job_id))],
        Call::Log { log_date_tim, log_id, from_line_num } => {
            vec![("long", Long(log_date_tim)), ("long", Long(log_id)), ("int", Int(from_line_num))]
        }
        Call::Run(trigger) => vec![(TRIGGER_CLASS, to_item(trigger))],
    };
    let (types, values) = parameters
        .into_iter()
        .map(|(name, value)| (Object("java.lang.Class", vec![("name", Text(name))]), value))
        .unzip();
    let fields = vec![
        ("requestId", Text(call.name())),
        ("createMillisTime", Long(now)),
        ("accessToken", Text(token)),
        ("className", Text("com.xxl.job.core.biz.ExecutorBiz")),
        ("methodName", Text(call.name())),
        ("parameterTypes", Array("[java.lang.Class", types)),
        ("parameters", Array("[object", values)),
    ];
    let mut writer = Writer::default();
    writer.write(&Object("com.xxl.rpc.remoting.net.params.XxlRpcRequest", fields));
    writer.bytes
}

fn to_item<'a>(it: &Trigger<'a>) -> Item<'a> {
    let fields = vec![
        ("jobId", Int(it.job_id)),
        ("executorHandler", Text(it.executor_handler)),
        ("executorParams", Text(it.executor_params)),
        ("executorBlockStrategy", Text(it.executor_block_strategy)),
        ("executorTimeout", Int(it.executor_timeout)),
        ("logId", Long(it.log_id)),
        ("logDateTime", Long(it.log_date_time)),
        ("glueType", Text(it.glue_type)),
        ("glueSource", Text(it.glue_source)),
        ("glueUpdatetime", Long(it.glue_updatetime)),
        ("broadcastIndex", Int(it.broadcast_index)),
        ("broadcastTotal", Int(it.broadcast_total)),
    ];
    Object(TRIGGER_CLASS, fields)
}

/// It writes only the long forms, and defines a class anew for each object. Both are valid.
#[derive(Default)]
struct Writer {
    bytes: Vec<u8>,
    classes: i32,
}

impl Writer {
    fn write(&mut self, item: &Item) {
        match item {
            Int(number) => self.bytes.extend([b'I'].into_iter().chain(number.to_be_bytes())),
            Long(number) => self.bytes.extend([b'L'].into_iter().chain(number.to_be_bytes())),
            Text(text) => self.write_text(text),
            Array(kind, items) => {
                self.bytes.push(b'V');
                [Text(kind), Int(items.len() as i32)].iter().chain(items).for_each(|item| self.write(item));
            }
            Object(class, fields) => {
                self.bytes.push(b'C');
                [Text(class), Int(fields.len() as i32)]
                    .into_iter()
                    .chain(fields.iter().map(|(name, _)| Text(name)))
                    .for_each(|item| self.write(&item));
                self.bytes.push(b'O');
                self.classes += 1;
                [&Int(self.classes - 1)]
                    .into_iter()
                    .chain(fields.iter().map(|(_, value)| value))
                    .for_each(|item| self.write(item));
            }
        }
    }

    /// Java counts UTF-16 units, and writes each on its own as if it were a character.
    fn write_text(&mut self, text: &str) {
        let units: Vec<u16> = text.encode_utf16().collect();
        let (whole, last) = units.as_chunks::<CHUNK>();
        for (tag, chunk) in whole.iter().map(|chunk| (b'R', &chunk[..])).chain([(b'S', last)]) {
            self.bytes.extend([tag].into_iter().chain((chunk.len() as u16).to_be_bytes()));
            for &unit in chunk {
                let tail = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
                match unit {
                    ..0x80 => self.bytes.push(unit as u8),
                    0x80..0x800 => self.bytes.extend([0xc0 | (unit >> 6) as u8, tail(0)]),
                    _ => self.bytes.extend([0xe0 | (unit >> 12) as u8, tail(6), tail(0)]),
                }
            }
        }
    }
}

pub fn read_reply(bytes: &[u8]) -> anyhow::Result<Reply> {
    let mut response = Reader { bytes, classes: Vec::new() }.read(0).context("the reply is not Hessian")?;
    let mut take = |field| response.get_mut(field).map(Value::take).unwrap_or_default();
    match take("errorMsg") {
        Value::Null => Ok(serde_json::from_value(take("result"))?),
        refusal => Ok(Reply { code: 500, msg: to_text(refusal).into(), ..Reply::default() }),
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    /// The names of each one's fields.
    classes: Vec<Vec<String>>,
}

impl Reader<'_> {
    /// Big-endian, and unsigned.
    fn number(&mut self, length: usize) -> anyhow::Result<i64> {
        let bytes = self.bytes.split_off(..length).context("it ends early")?;
        Ok(bytes.iter().fold(0, |number, byte| number << 8 | i64::from(*byte)))
    }

    fn count(&mut self, depth: usize) -> anyhow::Result<usize> {
        Ok(self.read(depth)?.as_u64().context("a count is no number")?.try_into()?)
    }

    fn read(&mut self, depth: usize) -> anyhow::Result<Value> {
        ensure!(depth < MAX_DEPTH, "it is nested too deep");
        let (tag, inner) = (self.number(1)?, depth + 1);
        Ok(match tag as u8 {
            b'N' => Value::Null,
            b'T' | b'F' => (tag == i64::from(b'T')).into(),
            0x80..=0xbf => (tag - 0x90).into(),
            0xc0..=0xcf => ((tag - 0xc8) << 8 | self.number(1)?).into(),
            0xd0..=0xd7 => ((tag - 0xd4) << 16 | self.number(2)?).into(),
            b'I' => (self.number(4)? as i32).into(),
            0x00..=0x1f | 0x30..=0x33 | b'R' | b'S' => self.text(tag)?.into(),
            b'C' => {
                self.read(inner)?;
                let count = self.count(inner)?;
                ensure!(count <= 32, "a class has too many fields");
                let names = (0..count).map(|_| self.read(inner).map(to_text)).collect::<Result<_, _>>()?;
                self.classes.push(names);
                self.read(inner)?
            }
            b'O' | 0x60..=0x6f => {
                let class = if tag == i64::from(b'O') { self.count(inner)? } else { tag as usize - 0x60 };
                let names = self.classes.get(class).context("an object has no class")?.clone();
                names
                    .into_iter()
                    .map(|name| Ok((name, self.read(inner)?)))
                    .collect::<anyhow::Result<Map<_, _>>>()?
                    .into()
            }
            other => bail!("it holds the tag {other:#x}, which no reply of XXL-JOB has"),
        })
    }

    fn text(&mut self, mut tag: i64) -> anyhow::Result<String> {
        let mut units = Vec::new();
        loop {
            let length = match tag {
                0x00..=0x1f => tag,
                0x30..=0x33 => (tag - 0x30) << 8 | self.number(1)?,
                _ => self.number(2)?,
            };
            for _ in 0..length {
                let unit = match self.number(1)? {
                    first @ ..0x80 => first,
                    first @ 0x80..0xe0 => (first & 0x1f) << 6 | self.number(1)? & 0x3f,
                    first => (first & 0x0f) << 12 | (self.number(1)? & 0x3f) << 6 | self.number(1)? & 0x3f,
                };
                units.push(unit as u16);
            }
            if tag != i64::from(b'R') {
                return Ok(String::from_utf16_lossy(&units));
            }
            tag = self.number(1)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_text_reads_back(part in ".{0,40}", times in prop::sample::select(vec![1, 2000])) {
            let (text, mut writer) = (part.repeat(times), Writer::default());
            writer.write(&Object("Response", vec![("result", Object("ReturnT", vec![("code", Int(-1)), ("msg", Text(&text))]))]));
            let reply = read_reply(&writer.bytes).expect("a reply");
            prop_assert_eq!((reply.code, reply.msg), (-1, text.into()));
        }

        #[test]
        fn other_bytes_are_an_error(bytes in prop::collection::vec(prop::sample::select(b"CO`aIRSN\x00\x01\x90\x91\xff".to_vec()), 0..60)) {
            prop_assert!(read_reply(&bytes).is_err());
        }
    }
}
