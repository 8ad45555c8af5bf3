//! What a handler gets, and how its ending becomes a result.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    ops::Range,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use quoron_common::{CHECKPOINT_BYTES, DEFAULT_KILL_GRACE, time};
use quoron_common::{OUTPUT_BYTES, output_size};
use quoron_proto::api::{self, attempt::Outcome};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{Elsewhere, lease::Lease, storage::Output};

/// Why an attempt failed. `?` makes one from any error, and `.into()` from a string.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Handler = Arc<dyn Fn(Attempt) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// A command is not dropped when its grace ends: it gets this long to kill its processes and see them gone.
const TIME_TO_KILL: Duration = Duration::from_secs(10);

/// The attempts that have progress to send.
#[derive(Default)]
pub(crate) struct Progressed {
    pub tokens: Mutex<BTreeSet<u64>>,
    pub added: Notify,
}

/// One try of one shard of one instance. Clones are cheap, and are the same attempt.
#[derive(Clone)]
pub struct Attempt(Arc<Shared>);

struct Shared {
    assignment: api::Assignment,
    stop: CancellationToken,
    output: Mutex<Output>,
    reports: Mutex<Reports>,
    progressed: Arc<Progressed>,
    /// Set if it is exclusive.
    lease: Option<Lease>,
}

#[derive(Default)]
struct Reports {
    outputs: BTreeMap<String, String>,
    output_bytes: usize,
    progress: Option<api::AttemptProgress>,
    is_announced: bool,
}

/// An attempt's result, and its last progress, which a retry resumes from. Without an outcome, nothing is to be sent.
pub(crate) type Ending = (api::AttemptResult, Option<api::AttemptProgress>);

impl Attempt {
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

    /// This shard's index, from 0, and the number of shards.
    pub fn shard(&self) -> (u32, u32) {
        (self.0.assignment.shard_index, self.0.assignment.shard_total)
    }

    /// This shard's part of the instance's range. Empty if it has none.
    pub fn range(&self) -> Range<i64> {
        self.0.assignment.range.map_or(0..0, |range| range.start..range.end)
    }

    /// The same in every attempt of this shard. Give it to whatever must take effect only once.
    pub fn idempotency_key(&self) -> &str {
        &self.0.assignment.idempotency_key
    }

    /// Larger in each later attempt. A store that refuses smaller ones shuts out an attempt that has been replaced.
    pub fn fencing_token(&self) -> u64 {
        self.0.assignment.token
    }

    /// The W3C trace context for the handler's own spans and calls. Empty if there is none.
    pub fn traceparent(&self) -> &str {
        &self.0.assignment.traceparent
    }

    /// The last checkpoint that reached the cluster from an earlier attempt of this shard.
    pub fn resumed_from(&self) -> Option<&str> {
        Some(&*self.0.assignment.checkpoint).filter(|checkpoint| !checkpoint.is_empty())
    }

    /// Marks how far the work has safely come. It is sent in the background, so it is cheap to call often.
    pub fn checkpoint(&self, checkpoint: impl Display) -> Result<(), Failure> {
        let checkpoint = checkpoint.to_string();
        if checkpoint.len() > CHECKPOINT_BYTES || checkpoint.contains('\0') {
            return Err(format!("a checkpoint is at most {CHECKPOINT_BYTES} bytes long, and holds no NUL").into());
        }
        self.report(|progress| progress.checkpoint = checkpoint);
        Ok(())
    }

    /// Says how much of this shard is done, for people and for the estimate of the end.
    pub fn progress(&self, done: u64, total: u64) {
        self.report(|progress| (progress.done, progress.total) = (done, total));
    }

    /// Sets an output. If the attempt succeeds, it becomes a parameter of the jobs that run after this one.
    pub fn output(&self, name: impl Into<String>, value: impl Display) {
        let (name, value, mut reports) = (name.into(), value.to_string(), self.0.reports.lock());
        // Once over, they stay over, and fail the attempt when it ends.
        if reports.output_bytes <= OUTPUT_BYTES {
            reports.output_bytes += output_size(&name, &value);
            reports.output_bytes -= reports.outputs.get(&name).map_or(0, |earlier| output_size(&name, earlier));
            reports.outputs.insert(name, value);
        }
    }

    /// Adds a line to what `quoron instance logs` prints.
    pub fn log(&self, line: impl Display) {
        self.write(format!("{line}\n").as_bytes());
    }

    /// Like [`Self::log`], for any bytes.
    pub fn write(&self, bytes: &[u8]) {
        self.0.output.lock().write(&self.0.assignment, bytes);
    }

    /// Resolves when the cluster asks the attempt to stop. A handler that runs on is dropped after the job's grace.
    pub async fn stopped(&self) {
        self.0.stop.cancelled().await;
    }

    pub fn is_stopped(&self) -> bool {
        self.0.stop.is_cancelled()
    }

    fn report(&self, change: impl FnOnce(&mut api::AttemptProgress)) {
        let (token, mut reports) = (self.fencing_token(), self.0.reports.lock());
        change(reports.progress.get_or_insert_with(|| api::AttemptProgress { token, ..Default::default() }));
        if !std::mem::replace(&mut reports.is_announced, true) {
            self.0.progressed.tokens.lock().insert(token);
            self.0.progressed.added.notify_one();
        }
    }
}

/// For the executor.
impl Attempt {
    pub(crate) fn new(
        assignment: api::Assignment,
        output: Output,
        progressed: Arc<Progressed>,
        lease: Option<Lease>,
    ) -> Self {
        Self(Arc::new(Shared {
            assignment,
            stop: CancellationToken::new(),
            output: Mutex::new(output),
            reports: Mutex::default(),
            progressed,
            lease,
        }))
    }

    pub(crate) fn stop(&self) {
        self.0.stop.cancel();
    }

    pub(crate) fn take_progress(&self) -> Option<api::AttemptProgress> {
        let mut reports = self.0.reports.lock();
        reports.is_announced = false;
        reports.progress.clone()
    }

    pub(crate) fn read_tail(&self, offset: u64) -> api::OutputChunk {
        self.0.output.lock().read_tail(offset)
    }

    #[cfg(test)]
    pub(crate) fn outputs(&self) -> BTreeMap<String, String> {
        self.0.reports.lock().outputs.clone()
    }

    pub(crate) fn is_command(&self) -> bool {
        self.0.assignment.handler.is_empty() && self.0.assignment.http.is_none()
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        self.0.lease.as_ref()
    }

    fn grace(&self) -> time::Millis {
        self.0.assignment.kill_grace.map_or(DEFAULT_KILL_GRACE, |grace| time::from_duration(Some(grace)))
    }

    /// Resolves when the attempt must be killed.
    pub(crate) async fn grace_ended(&self) {
        let after_stop = async {
            self.stopped().await;
            tokio::time::sleep(time::to_std(self.grace())).await;
        };
        tokio::select! {
            biased;
            () = self.lease_ended() => {}
            () = after_stop => {}
        }
    }

    /// Stops an exclusive attempt as its lease runs out, and resolves when it must be dead.
    async fn lease_ended(&self) {
        let Some(lease) = self.lease() else { return std::future::pending().await };
        let end = lease.running_out(self.grace()).await;
        if !self.is_stopped() {
            tracing::warn!(instance = self.instance(), "stopping an exclusive attempt: its lease has not been renewed");
            self.stop();
        }
        let left = end - time::monotonic();
        if left > 0 {
            tokio::time::sleep(time::to_std(left)).await;
        }
    }

    /// `work` is the handler, or why the attempt cannot start.
    pub(crate) async fn run(self, work: Result<Handler, String>) -> Ending {
        if let Some(lease) = self.lease() {
            self.0.stop.run_until_cancelled(lease.fresh()).await;
        }
        // An inherited attempt may be running already, and only its handler can stop it.
        let is_inherited = self.0.assignment.gateway.is_some_and(|facts| facts.inherited);
        let work = async { if self.is_stopped() && !is_inherited { Ok(()) } else { work?(self.clone()).await } };
        let dropped = || (Outcome::Stopped, "dropped after the grace period".to_owned());
        let overdue = async || {
            self.grace_ended().await;
            if self.is_command() {
                tokio::time::sleep(TIME_TO_KILL).await;
            }
        };
        let (outcome, message) = tokio::select! {
            biased;
            // The lease comes first, so that nothing runs on when the process wakes from a freeze.
            () = overdue(), if self.lease().is_some() => dropped(),
            ending = AssertUnwindSafe(work).catch_unwind() => match ending {
                // A handler that returns because it was asked to has not done its work, whatever it returns.
                _ if self.is_stopped() => (Outcome::Stopped, String::new()),
                Ok(Ok(())) => (Outcome::Succeeded, String::new()),
                Ok(Err(failure)) => match failure.downcast_ref() {
                    Some(Elsewhere::Lost(cause)) => (Outcome::Lost, cause.clone()),
                    Some(Elsewhere::Reported) => (Outcome::Unspecified, String::new()),
                    None => (Outcome::Failed, with_causes(&*failure)),
                },
                Err(panic) => (Outcome::Failed, format!("the handler panicked: {}", panic_text(&*panic))),
            },
            () = overdue() => dropped(),
        };
        let (output_tail, output_bytes) = self.0.output.lock().finish(&self.0.assignment);
        let Reports { outputs, progress, .. } = std::mem::take(&mut *self.0.reports.lock());
        let mut result = api::AttemptResult {
            token: self.fencing_token(),
            outcome: outcome.into(),
            message,
            output_tail,
            outputs,
            output_bytes,
        };
        quoron_common::trim_result(&mut result);
        (result, progress.filter(|_| outcome != Outcome::Succeeded))
    }
}

pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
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
