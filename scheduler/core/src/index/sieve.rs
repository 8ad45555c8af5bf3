//! A few bits beside each job's path, so that a search passes most jobs over without reading them.

use bytes::Bytes;
use prost::Message;

use crate::model::Job;

/// The fields of a `Job` that a search looks in. Decoding them copies nothing.
#[derive(Message)]
struct Texts {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    description: Bytes,
    #[prost(bytes = "bytes", tag = "20")]
    command: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "21")]
    argv: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "22")]
    handler: Bytes,
    #[prost(bytes = "bytes", tag = "30")]
    group: Bytes,
}

fn texts_of(job: &Job) -> impl Iterator<Item = Bytes> + use<> {
    let it = Texts::decode(job.definition.record.spec.clone()).unwrap_or_default();
    [it.name, it.description, it.command, it.handler, it.group].into_iter().chain(it.argv)
}

/// `sought` must not be empty.
pub fn mentions(job: &Job, sought: &[u8]) -> bool {
    let holds_it = |text: &[u8]| text.windows(sought.len()).any(|part| part.eq_ignore_ascii_case(sought));
    holds_it(&job.definition.record.spec) && texts_of(job).any(|text| holds_it(&text))
}

/// One bit says that the job has missed spans. The others are a Bloom filter of each three bytes in a row of its texts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sieve([u64; 2]);

impl Sieve {
    pub const OPEN: Self = Self([u64::MAX; 2]);
    pub const MISSED_SPANS: Self = Self([1, 0]);

    pub fn of_job(job: &Job) -> Self {
        let start = if job.missed.is_empty() { Self::default() } else { Self::MISSED_SPANS };
        texts_of(job).fold(start, |sieve, text| sieve.with(&text))
    }

    pub fn of_text(text: &[u8]) -> Self {
        Self::default().with(text)
    }

    fn with(mut self, text: &[u8]) -> Self {
        for three in text.windows(3) {
            let word = three.iter().fold(0u32, |word, byte| word << 8 | u32::from(byte.to_ascii_lowercase()));
            let bit = (word.wrapping_mul(0x9e37_79b1) >> 25).max(1);
            self.0[bit as usize / 64] |= 1 << (bit % 64);
        }
        self
    }

    pub fn may_hold(self, wanted: Self) -> bool {
        (wanted.0[0] & !self.0[0]) | (wanted.0[1] & !self.0[1]) == 0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_lets_each_part_of_a_text_through_in_any_case(before: String, part: String, after: String) {
            let sieve = Sieve::of_text([&*before, &part, &after].concat().as_bytes());
            prop_assert!(sieve.may_hold(Sieve::of_text(part.to_ascii_uppercase().as_bytes())));
            prop_assert!(!sieve.may_hold(Sieve::MISSED_SPANS));
        }
    }
}
