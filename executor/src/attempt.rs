//! What a handler gets, and how its ending becomes a result.

use std::{
    any::Any,
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use quoron_common::{DEFAULT_KILL_GRACE, OUTPUT_TAIL_BYTES, time};
use quoron_proto::api::{self, attempt::Outcome};
use tokio_util::sync::CancellationToken;

/// Why an attempt failed. `?` makes one from any error, and `.into()` from a string.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Handler = Arc<dyn Fn(Attempt) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// One try of one shard of one instance. Clones are cheap, and are the same attempt.
#[derive(Clone)]
pub struct Attempt(Arc<Shared>);

struct Shared {
    assignment: api::Assignment,
    stop: CancellationToken,
    tail: Mutex<VecDeque<u8>>,
    outputs: Mutex<BTreeMap<String, String>>,
}

impl Attempt {
    pub(crate) fn new(assignment: api::Assignment) -> Self {
        Self(Arc::new(Shared {
            assignment,
            stop: CancellationToken::new(),
            tail: Mutex::default(),
            outputs: Mutex::default(),
        }))
    }

    /// Everything that the cluster sent.
    pub fn assignment(&self) -> &api::Assignment {
        &self.0.assignment
    }

    pub fn job(&self) -> &str {
        &self.0.assignment.job
    }

    pub fn instance(&self) -> &str {
        &self.0.assignment.instance
    }

    /// When the instance was due, which is in the past if it is being caught up.
    pub fn scheduled_time(&self) -> Timestamp {
        time::to_jiff(time::from_timestamp(self.0.assignment.scheduled_time))
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.0.assignment.params.get(name).map(String::as_str)
    }

    /// The trigger's key. Empty if it had none.
    pub fn key(&self) -> &str {
        &self.0.assignment.key
    }

    /// Sets an output. If the attempt succeeds, it becomes a parameter of the jobs that run after this one.
    pub fn output(&self, name: impl Into<String>, value: impl Display) {
        self.0.outputs.lock().insert(name.into(), value.to_string());
    }

    /// The same in every attempt of this shard. Give it to whatever must take effect only once.
    pub fn idempotency_key(&self) -> &str {
        &self.0.assignment.idempotency_key
    }

    /// Larger in each later attempt. A store that refuses smaller ones shuts out an attempt that has been replaced.
    pub fn fencing_token(&self) -> u64 {
        self.0.assignment.token
    }

    /// Resolves when the cluster asks the attempt to stop. A handler that runs on is dropped after a grace period.
    pub async fn stopped(&self) {
        self.0.stop.cancelled().await;
    }

    pub fn is_stopped(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    /// Adds a line to the attempt's output.
    pub fn log(&self, line: impl Display) {
        self.write(format!("{line}\n").as_bytes());
    }

    /// Adds bytes to the attempt's output.
    pub fn write(&self, bytes: &[u8]) {
        let mut tail = self.0.tail.lock();
        tail.extend(&bytes[bytes.len().saturating_sub(OUTPUT_TAIL_BYTES)..]);
        let excess = tail.len().saturating_sub(OUTPUT_TAIL_BYTES);
        tail.drain(..excess);
    }

    pub(crate) fn stop(&self) {
        self.0.stop.cancel();
    }

    pub(crate) async fn run(self, handler: Option<Handler>) -> api::AttemptResult {
        let work = async { handler.ok_or("this executor cannot run the job")?(self.clone()).await };
        let overdue = async {
            self.stopped().await;
            let grace =
                self.0.assignment.kill_grace.map_or(DEFAULT_KILL_GRACE, |grace| time::from_duration(Some(grace)));
            tokio::time::sleep(Duration::from_millis(grace.max(0) as u64)).await;
        };
        let (outcome, message) = tokio::select! {
            biased;
            ending = AssertUnwindSafe(work).catch_unwind() => match ending {
                // A handler that returns because it was asked to has not done its work, whatever it returns.
                _ if self.is_stopped() => (Outcome::Stopped, String::new()),
                Ok(Ok(())) => (Outcome::Succeeded, String::new()),
                Ok(Err(failure)) => (Outcome::Failed, with_causes(&*failure)),
                Err(panic) => (Outcome::Failed, format!("the handler panicked: {}", panic_text(&*panic))),
            },
            () = overdue => (Outcome::Stopped, "killed after the grace period".to_owned()),
        };
        let output_tail = std::mem::take(&mut *self.0.tail.lock()).into();
        let mut result = api::AttemptResult {
            token: self.fencing_token(),
            outcome: outcome.into(),
            message,
            output_tail,
            outputs: std::mem::take(&mut self.0.outputs.lock()),
        };
        quoron_common::trim_result(&mut result);
        result
    }
}

fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    panic
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message")
}
