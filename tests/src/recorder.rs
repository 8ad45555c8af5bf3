//! An executor that notes each run, so that a test can judge them afterwards.

use std::sync::Arc;

use parking_lot::Mutex;
use quoron_common::time::{self, Millis};
use quoron_executor::{Attempt, Executor};
use quoron_proto::api::{self, instance::State};
use tokio_util::task::AbortOnDropHandle;

use crate::{Cluster, until};

#[derive(Clone, Debug)]
pub struct Run {
    pub scheduled: Millis,
    pub started: Millis,
    pub assignment: api::Assignment,
}

/// Serves the handler `record`. Dropping it is like killing its process.
pub struct Recorder {
    runs: Arc<Mutex<Vec<Run>>>,
    _task: AbortOnDropHandle<()>,
}

impl Recorder {
    /// Records on a cluster that gets a job `tick`, and returns once that has run.
    pub async fn ticking(cluster: &Cluster, period: Millis) -> Self {
        let recorder = Self::start(cluster.executor()).await;
        cluster.apply(&format!("{{name: tick, every: {period}ms, handler: record}}")).await;
        recorder.catch_up("tick").await;
        recorder
    }

    pub async fn start(executor: Executor) -> Self {
        let runs = Arc::<Mutex<Vec<Run>>>::default();
        let noted = Arc::clone(&runs);
        let executor = executor.handler("record", move |attempt: Attempt| {
            let scheduled = attempt.scheduled_time().as_millisecond();
            noted.lock().push(Run { scheduled, started: time::now(), assignment: attempt.assignment().clone() });
            std::future::ready(Ok(()))
        });
        let status = executor.status();
        let task = tokio::spawn(async { executor.run_until(std::future::pending()).await.unwrap() });
        until("the executor is connected", async || matches!(*status.borrow(), quoron_executor::Status::Connected(_)))
            .await;
        Self { runs, _task: AbortOnDropHandle::new(task) }
    }

    pub fn runs(&self, job: &str) -> Vec<Run> {
        self.runs.lock().iter().filter(|run| run.assignment.job == job).cloned().collect()
    }

    /// Everything since the last call.
    pub fn take(&self) -> Vec<Run> {
        std::mem::take(&mut self.runs.lock())
    }

    /// Waits for a run of the job that is due after this call.
    pub async fn catch_up(&self, job: &str) {
        let now = time::now();
        until("the job is up to date", async || self.runs(job).last().is_some_and(|run| run.scheduled > now)).await;
    }

    /// Asserts that every due time so far has started once, in order, and is one successful instance in the cluster.
    pub async fn assert_unbroken(&self, cluster: &Cluster, job: &str, period: Millis) {
        self.catch_up(job).await;
        let started: Vec<_> = self.runs(job).iter().map(|run| run.scheduled).collect();
        let expected: Vec<_> = (0..started.len() as i64).map(|step| started[0] + step * period).collect();
        assert_eq!(started, expected);

        self.catch_up(job).await;
        let instances = cluster.instances(job).await;
        let recorded =
            instances.iter().map(|instance| (time::from_timestamp(instance.scheduled_time), instance.state()));
        let expected: Vec<_> = expected.into_iter().map(|time| (time, State::Succeeded)).collect();
        assert_eq!(recorded.take(expected.len()).collect::<Vec<_>>(), expected);
    }
}
