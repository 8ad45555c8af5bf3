//! One version of a job, in the form that apply reads.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use bytes::Bytes;
use prost::Message;
use quoron_common::{
    or_default,
    time::{self, Millis},
};
use quoron_proto::{api, store};
use sha2::{Digest, Sha256};

use crate::{policy::Policy, spec};

pub struct Definition {
    pub(crate) record: store::Definition,
    /// `namespace/name`.
    pub(crate) path: Arc<str>,
    /// The job's [`history_key`].
    pub history_key: u64,
    /// An encoded [`store::Timing`].
    pub(crate) timing: Bytes,
    pub(crate) policy: Arc<Policy>,
    /// How long after its due time a scheduled instance starts.
    pub(crate) jitter: Millis,
}

/// What the history files a job's instances under. With an empty `job`, a whole namespace's.
pub fn history_key(namespace: &str, job: &str) -> u64 {
    digest([namespace, job])[0]
}

/// An id that is cheap to compare, the same on every replica, and not open to a chosen collision.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> [u64; 2] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    let hash = hasher.finalize();
    let (words, _) = hash.as_chunks();
    [u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1])]
}

pub(crate) fn path_of(namespace: &str, name: &str) -> String {
    [or_default(namespace), "/", name].concat()
}

impl Definition {
    pub fn namespace(&self) -> &str {
        &self.policy.namespace
    }

    pub fn name(&self) -> &str {
        &self.path[self.policy.namespace.len() + 1..]
    }

    pub fn namespace_key(&self) -> u64 {
        self.policy.namespace_key
    }

    pub(crate) fn spec(&self) -> api::Job {
        api::Job::decode(&*self.record.spec).expect("the definition was built by decoding these bytes")
    }
}

/// Makes definitions that share their equal parts.
#[derive(Default)]
pub(crate) struct Definitions {
    policies: Interner<Arc<Policy>>,
    timings: Interner<Bytes>,
}

impl Definitions {
    /// `job` is `record.spec`, decoded.
    pub fn build(&mut self, mut record: store::Definition, job: &api::Job) -> Arc<Definition> {
        // A slice would keep the whole log entry alive.
        record.spec = Bytes::copy_from_slice(&record.spec);
        let history_key = history_key(or_default(&job.namespace), &job.name);
        Arc::new(Definition {
            record,
            path: path_of(&job.namespace, &job.name).into(),
            history_key,
            jitter: history_key.checked_rem(time::from_duration(job.jitter) as u64).unwrap_or(0) as Millis,
            timing: self.timing(&spec::timing_of(job).encode_to_vec()),
            policy: self.policies.intern(Arc::new(Policy::new(job)), |policy| Arc::strong_count(policy) > 1),
        })
    }

    pub fn timing(&mut self, encoded: &[u8]) -> Bytes {
        self.timings.intern(Bytes::copy_from_slice(encoded), |timing| !timing.is_unique())
    }
}

struct Interner<T> {
    values: HashSet<T>,
    sweep_at: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_at: 0 }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    fn intern(&mut self, value: T, is_used: impl Fn(&T) -> bool) -> T {
        if let Some(shared) = self.values.get(&value) {
            return shared.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(is_used);
            self.sweep_at = 2 * self.values.len() + 64;
        }
        self.values.insert(value.clone());
        value
    }
}
