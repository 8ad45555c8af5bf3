//! One attempt: sent once, and watched until the cluster has its result or nobody can know it.

use std::{
    borrow::Cow,
    convert::Infallible,
    sync::{Arc, OnceLock},
    time::Duration,
};

use quoron_common::time;
use quoron_proto::api;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{
    inbox::Awaited,
    member::Member,
    remote::{Reach, reach_of},
    wire::{Call, SUCCESS, Trigger, log_id, to_text},
};
use crate::{Attempt, Elsewhere, Failure};

const REVIEW_INTERVAL: Duration = Duration::from_secs(2);
/// Java sends a callback that has failed again after 30 seconds.
const TIME_TO_CALL_BACK: Duration = Duration::from_secs(40);
const TRIES_TO_KILL: usize = 30;
/// XXL-JOB's own admin counts from 1, and may still call the executor during a move.
const FIRST_JOB_ID: u64 = 1 << 29;

/// An executor runs one `jobId` at a time, kills by it, and keeps a thread for it. So a job has one of its own, and an attempt
/// that runs beside another of its job gets one for itself alone.
fn job_id(token: u64, facts: &api::GatewayFacts) -> i32 {
    let (first, number) = if facts.has_sibling { (2 * FIRST_JOB_ID, token) } else { (FIRST_JOB_ID, facts.job_uid) };
    (first + number % first) as i32
}

struct Run {
    member: Arc<Member>,
    token: u64,
    job_id: i32,
    began: Instant,
    killed: OnceLock<()>,
}

pub async fn see_through(member: Arc<Member>, attempt: Attempt) -> Result<(), Failure> {
    let (token, facts) = (attempt.fencing_token(), attempt.assignment().gateway.unwrap_or_default());
    let run =
        Arc::new(Run { member, token, job_id: job_id(token, &facts), began: Instant::now(), killed: OnceLock::new() });
    run.member.lanes.lock().entry(run.job_id).and_modify(|latest| *latest = token.max(*latest)).or_insert(token);
    let log_time = time::from_timestamp(facts.start_time);
    let mut reported = run.member.shared.inbox.expect(token, Awaited { member: Arc::clone(&run.member), log_time });
    let watched = async {
        let has_started = !facts.inherited && run.send(attempt.assignment(), &facts).await?;
        Ok::<_, Failure>(run.watch(has_started).await)
    };
    // The kill is a task of its own, because this one is dropped when the job's grace ends.
    let killing = async {
        attempt.stopped().await;
        tokio::spawn(Arc::clone(&run).kill());
        std::future::pending::<Infallible>().await
    };
    let ending = tokio::select! {
        biased;
        _ = &mut reported => Elsewhere::Reported,
        ending = Box::pin(watched) => ending?,
        never = killing => match never {},
    };
    if facts.has_sibling {
        run.member.note_that_a_sibling_ended();
        // It would keep a thread for this `jobId` for a minute and a half. By now it has finished with the callback.
        let (member, job_id) = (Arc::clone(&run.member), run.job_id);
        tokio::spawn(async move {
            tokio::time::sleep(REVIEW_INTERVAL).await;
            member.remote.call(Call::Kill { job_id }).await.ok();
        });
    }
    Err(ending.into())
}

impl Drop for Run {
    fn drop(&mut self) {
        self.member.shared.inbox.forget(self.token);
        let mut lanes = self.member.lanes.lock();
        if lanes.get(&self.job_id) == Some(&self.token) {
            lanes.remove(&self.job_id);
        }
    }
}

impl Run {
    /// Returns whether it is known to have started. An error means that it has not.
    async fn send(&self, assignment: &api::Assignment, facts: &api::GatewayFacts) -> Result<bool, Failure> {
        let (glue_type, glue_source) = glue_of(assignment)?;
        let params = match (assignment.params.get("param"), assignment.params.is_empty()) {
            (Some(param), _) => Cow::from(param),
            (None, true) => Cow::from(""),
            (None, false) => serde_json::to_string(&assignment.params)?.into(),
        };
        let trigger = Trigger {
            job_id: self.job_id,
            executor_handler: &assignment.handler,
            executor_params: &params,
            // Nothing else has this `jobId`, so nothing is covered. But xxljob-sdk-rs would queue it behind its handler's other runs.
            executor_block_strategy: if facts.has_sibling { "COVER_EARLY" } else { "SERIAL_EXECUTION" },
            executor_timeout: 0,
            log_id: log_id(self.token),
            log_date_time: time::from_timestamp(facts.start_time),
            glue_type,
            glue_source,
            // An executor reads a script anew only when this changes.
            glue_updatetime: if glue_source.is_empty() {
                0
            } else {
                Sha256::digest(glue_source)[..5].iter().fold(0, |sum, byte| sum << 8 | i64::from(*byte))
            },
            broadcast_index: assignment.shard_index as i32,
            broadcast_total: assignment.shard_total as i32,
        };
        let _share = self.member.sending.read().await;
        match self.member.remote.call(Call::Run(&trigger)).await {
            Ok(reply) if reply.code == SUCCESS => Ok(true),
            Ok(reply) => Err(to_text(reply.msg).into()),
            Err(error) if reach_of(&error) == Reach::Unknown => Ok(false),
            Err(error) => {
                self.member.note_failure(&error);
                Err(Elsewhere::Lost(format!("it could not be sent: {}", error.root_cause())).into())
            }
        }
    }

    /// The cluster gives its `jobId` to another only when it has ended, through a callback to another bridge.
    fn is_superseded(&self) -> bool {
        self.member.lanes.lock().get(&self.job_id) != Some(&self.token)
    }

    async fn kill(self: Arc<Self>) {
        for _ in 0..TRIES_TO_KILL {
            let all = self.member.sending.write().await;
            let is_over = self.is_superseded() || self.member.shared.inbox.has_result(self.token);
            if is_over || self.member.remote.call(Call::Kill { job_id: self.job_id }).await.is_ok() {
                return *self.killed.get_or_init(|| ());
            }
            drop(all);
            tokio::time::sleep(REVIEW_INTERVAL).await;
        }
    }

    /// For as long as no result comes.
    async fn watch(&self, has_started: bool) -> Elsewhere {
        let (member, job_id) = (&self.member, self.job_id);
        let (mut last_busy, mut idle_since, mut is_masked) = (has_started.then_some(self.began), None, false);
        loop {
            let was_connected = member.is_connected();
            tokio::time::sleep(REVIEW_INTERVAL).await;
            if member.shared.inbox.has_result(self.token) {
                return std::future::pending().await;
            } else if self.is_superseded() {
                return Elsewhere::Reported;
            } else if !was_connected || !member.is_connected() {
                // Another bridge may hold its result, and must be able to report that first.
                idle_since = None;
                continue;
            } else if member.has_died_since(self.began) {
                return Elsewhere::Lost("the executor has stopped or restarted".to_owned());
            } else if member.has_outlasted_its_lease() {
                return Elsewhere::Lost("the executor does not answer".to_owned());
            }
            let is_killed = self.killed.get().is_some();
            let Ok(reply) = member.remote.call(Call::IdleBeat { job_id }).await else { continue };
            if reply.code != SUCCESS {
                (last_busy, idle_since, is_masked) = (Some(Instant::now()), None, false);
                continue;
            }
            let idle = idle_since.get_or_insert_with(Instant::now).elapsed();
            // xxljob-sdk-rs calls all of a handler's runs idle as soon as the one that started last has ended.
            is_masked |= idle < 2 * REVIEW_INTERVAL && last_busy.is_some_and(|it| member.has_a_sibling_ended_since(it));
            let is_believed = !is_masked || member.has_failed_since(self.began);
            if (is_killed || (is_believed && idle > TIME_TO_CALL_BACK)) && !member.shared.inbox.has_result(self.token) {
                return Elsewhere::Lost("the executor does not run it, and has sent no result".to_owned());
            }
        }
    }
}

/// The type and the source. A script is in the job's definition, where no trigger or parent can override it.
fn glue_of(assignment: &api::Assignment) -> Result<(&str, &str), &'static str> {
    match &*assignment.argv {
        _ if !assignment.handler.is_empty() => Ok(("BEAN", "")),
        _ if !assignment.env.is_empty() || !assignment.workdir.is_empty() => {
            Err("an XXL-JOB executor takes no env or workdir")
        }
        [] => Ok(("GLUE_SHELL", &assignment.command)),
        [kind, source] if kind.starts_with("GLUE_") => Ok((kind, source)),
        _ => Err("an XXL-JOB executor takes a shell line, or a list such as [GLUE_PYTHON, SOURCE]"),
    }
}
