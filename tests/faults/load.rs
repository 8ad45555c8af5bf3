//! The jobs, and the clients that call the cluster while it is troubled and note what they are told.

use std::time::{Duration, Instant};

use fastrand::Rng;
use quoron_common::{
    call,
    client::{Client, Connection},
    credentials::unique_id,
    time::{self, Millis},
};
use quoron_proto::api;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Response, Status};

use crate::checker::{Answer, Operation, PERIOD, shards_of};

pub const REGISTERS: usize = 2;
pub const EXCLUSIVE_JOBS: usize = 4;
const TRIGGERS_IN_A_CALL: i64 = 10;
/// The first jobs are paused now and then, and those after them skip what they miss.
pub const PAUSED_JOBS: u32 = 4;
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn define_jobs(client: &Client, scheduled: u32, start: Millis) {
    let named = |name: String| api::Job { name, handler: "record".into(), ..Default::default() };
    let scheduled = (0..scheduled).map(|job| api::Job {
        every: time::to_duration(PERIOD),
        start: time::to_timestamp(start),
        shards: Some(shards_of(job).into()),
        missed: if job / PAUSED_JOBS == 1 { api::job::Missed::Skip.into() } else { 0 },
        ..named(format!("job-{job}"))
    });
    // Each outlasts a lease, and writes its fencing token all the while.
    let exclusive = (0..EXCLUSIVE_JOBS).map(|job| api::Job {
        name: format!("exclusive-{job}"),
        command: "trap '' TERM; for step in $(seq 75); do echo $QUORON_FENCING_TOKEN >>$QUORON_JOB; sleep 0.2; done"
            .into(),
        delay: time::to_duration(100),
        exclusive: true,
        ..Default::default()
    });
    let registers = (0..REGISTERS).map(|register| named(format!("register-{register}")));
    let triggered = api::Job { overlap: api::job::Overlap::Allow.into(), ..named("triggered".into()) };
    let jobs: Vec<_> = scheduled.chain(exclusive).chain(registers).chain([triggered]).collect();
    for jobs in jobs.chunks(1000) {
        let request = api::ApplyJobsRequest { jobs: jobs.to_vec(), request_id: unique_id(), ..Default::default() };
        call!(client, jobs.apply_jobs, request).await.unwrap();
    }
    assert!(time::now() < start, "the jobs were defined too late");
}

/// One try on any node. Silence is an unknown outcome.
async fn try_once<R>(
    client: &Client,
    random: &mut Rng,
    call: impl AsyncFnOnce(&Connection) -> Result<Response<R>, Status>,
) -> Result<R, Code> {
    tokio::time::sleep(Duration::from_millis(random.u64(1..30))).await;
    let reply = tokio::time::timeout(PATIENCE, call(&client.nodes()[random.usize(..client.nodes().len())])).await;
    reply.map_err(|_| Code::DeadlineExceeded)?.map(Response::into_inner).map_err(|status| status.code())
}

/// Returns each trigger's number, and whether it was acknowledged. A call is repeated a few times, and then given up.
pub async fn trigger(client: &Client, mut random: Rng, first: i64, stop: &CancellationToken) -> Vec<(i64, bool)> {
    let mut sent = Vec::new();
    while !stop.is_cancelled() {
        let numbers = (first + sent.len() as i64..).take(TRIGGERS_IN_A_CALL as usize);
        let trigger =
            |number: i64| api::Trigger { params: [("number".into(), number.to_string())].into(), ..Default::default() };
        let triggers = numbers.clone().map(trigger).collect();
        let request = api::BatchTriggerJobRequest {
            name: "triggered".into(),
            request_id: unique_id(),
            triggers,
            ..Default::default()
        };
        let mut is_acknowledged = false;
        for _ in 0..4 {
            let request = request.clone();
            is_acknowledged |=
                try_once(client, &mut random, async |node| node.jobs().batch_trigger_job(request).await).await.is_ok();
            // Even a call that has succeeded is repeated now and then.
            if is_acknowledged && random.u8(..10) != 0 {
                break;
            }
        }
        sent.extend(numbers.map(|number| (number, is_acknowledged)));
    }
    sent
}

/// Reads, writes and compares-and-swaps the description of a job. Each write has a value of its own.
pub async fn use_register(
    client: &Client,
    mut random: Rng,
    register: usize,
    stop: &CancellationToken,
) -> Vec<Operation> {
    let (mut operations, mut last_seen) = (Vec::new(), 1);
    while !stop.is_cancelled() {
        let (written, expected) = match random.u8(..4) {
            0 => (Some(unique_id()), 0),
            1 => (Some(unique_id()), last_seen),
            _ => (None, 0),
        };
        let mut began = Instant::now();
        let reply = try_once(client, &mut random, async |node| {
            began = Instant::now();
            access(node, register, written.clone(), expected).await
        });
        let answer = match reply.await {
            Ok(job) => {
                last_seen = job.version;
                Answer::Saw { version: job.version, value: job.description }
            }
            Err(Code::Aborted) if expected != 0 => Answer::Refused,
            Err(Code::NotFound) => Answer::Saw { version: 0, value: "no such job".into() },
            Err(_) => Answer::Unknown,
        };
        operations.push(Operation { register, began, ended: Instant::now(), written, expected, answer });
    }
    operations
}

pub async fn access(
    node: &Connection,
    register: usize,
    written: Option<String>,
    version: u64,
) -> Result<Response<api::Job>, Status> {
    let name = format!("register-{register}");
    let Some(description) = written else {
        return node.jobs().get_job(api::GetJobRequest { name, ..Default::default() }).await;
    };
    let job = Some(api::Job { name, description, version, ..Default::default() });
    node.jobs().update_job(api::UpdateJobRequest { job, ..Default::default() }).await
}

/// So that some due times end in missed spans.
pub async fn pause_and_resume(client: &Client, mut random: Rng, stop: &CancellationToken) {
    while !stop.is_cancelled() {
        let (name, pauses) = (format!("job-{}", random.u32(..PAUSED_JOBS)), random.u8(..3) == 0);
        let _ = try_once(client, &mut random, async |node| match pauses {
            true => node.jobs().pause_job(api::PauseJobRequest { name, ..Default::default() }).await,
            false => node.jobs().resume_job(api::ResumeJobRequest { name, ..Default::default() }).await,
        })
        .await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Returns the first job that the cluster no longer knows.
pub async fn resume_all(client: &Client) -> Result<(), String> {
    for job in 0..PAUSED_JOBS {
        let request = api::ResumeJobRequest { name: format!("job-{job}"), ..Default::default() };
        let is_known = quoron_tests::eventually("the job is resumed", async || {
            match call!(client, jobs.resume_job, request.clone()).await {
                Ok(_) => Some(true),
                Err(status) => (status.code() == Code::NotFound).then_some(false),
            }
        });
        if !is_known.await {
            return Err(request.name);
        }
    }
    Ok(())
}
