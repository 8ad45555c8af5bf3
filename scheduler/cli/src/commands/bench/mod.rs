//! `quoron bench`: jobs that do nothing, each due every second, counted where they start.

mod tally;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use quoron_common::{
    credentials::unique_id,
    process::stop_signal,
    time::{self, Millis, SECOND},
};
use quoron_executor::{Attempt, Executor, Status};
use quoron_proto::api::{self, instance::State};

use self::tally::Tally;
use super::{apply, cluster, instance};
use quoron_jobfile::Documents;

use crate::{
    output::{self, Format},
    session::Session,
};

const WARM_UP: Millis = 2 * SECOND;
/// How long the last runs get to arrive, and then to be recorded, before they count as missing.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// How many jobs are due each second
    #[arg(long, env = "QUORON_JOBS", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    jobs: u32,
    /// How long to measure, in whole seconds
    #[arg(long, env = "QUORON_DURATION", default_value = "10s", value_parser = time::parse_duration)]
    duration: Millis,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<()> {
    let seconds = args.duration / SECOND;
    ensure!(
        seconds >= 1 && seconds * i64::from(args.jobs) <= 1 << 30,
        "--duration is at least 1s, and a billion runs at most"
    );
    let stop = stop_signal()?;
    // A namespace of its own keeps it apart from real jobs, and from other benchmarks.
    let session = Session { namespace: format!("bench-{}", &unique_id()[..8]), ..session.clone() };
    let tally = Arc::new(Mutex::new(Tally::default()));
    let counted = Arc::clone(&tally);
    let count = move |attempt: Attempt| {
        counted.lock().record(attempt.job(), attempt.scheduled_time(), jiff::Timestamp::now());
        std::future::ready(Ok(()))
    };
    let executor = Executor::new(session.servers.clone(), session.token.clone())
        .tls(session.tls.clone())
        .namespace(&session.namespace);
    let executor = executor.slots(args.jobs.clamp(64, 32_768)).handler("noop", count);
    let mut status = executor.status();
    let (finish, finished) = tokio::sync::oneshot::channel::<()>();
    let executor = tokio::spawn(executor.run_until(async { _ = finished.await }));

    cluster::status(&session).await?;
    let connected = tokio::time::timeout(PATIENCE, status.wait_for(|status| matches!(status, Status::Connected(_))));
    connected.await.context("the benchmark's executor could not connect")?.map(drop)?;
    let figures = tokio::select! {
        figures = measure(&session, args.jobs, seconds, &tally) => figures,
        () = stop => Err(anyhow::anyhow!("interrupted")),
    };
    let deletions = (0..args.jobs).map(|number| job(number, &session)).collect();
    let cleaned = apply::send(Documents { deletions, ..Documents::default() }, false, &session, drop).await;
    drop(finish);
    let _ = tokio::time::timeout(PATIENCE, executor).await;
    let figures = figures?;
    output::print(&match session.format {
        Format::Json => format!("{:#}", serde_json::Value::Object(figures.clone())),
        Format::Table => output::details(figures.iter().map(|(name, value)| (&**name, value.to_string()))),
    })?;
    cleaned.with_context(|| format!("the jobs in the namespace {} could not be deleted", session.namespace))?;
    ensure!(
        ["missing", "doubled", "unsuccessful"].iter().all(|name| figures[*name] == 0),
        "not every run arrived once and succeeded"
    );
    Ok(())
}

fn job(number: u32, session: &Session) -> api::Job {
    api::Job {
        name: format!("job-{number}"),
        namespace: session.namespace.clone(),
        handler: "noop".to_owned(),
        ..Default::default()
    }
}

async fn measure(
    session: &Session,
    jobs: u32,
    seconds: i64,
    tally: &Mutex<Tally>,
) -> anyhow::Result<serde_json::Map<String, serde_json::Value>> {
    let schedule = async |line: &str| {
        let jobs = (0..jobs).map(|number| api::Job { cron: line.to_owned(), ..job(number, session) }).collect();
        apply::send(Documents { jobs, ..Documents::default() }, false, session, drop).await
    };
    schedule("* * * * * *").await?;
    let first = (time::now() + WARM_UP) / SECOND * SECOND + SECOND;
    let last = first + (seconds - 1) * SECOND;
    *tally.lock() = Tally::new(jobs, first, seconds);
    eprintln!("measuring the runs due from {} to {}", time::format_utc(first), time::format_utc(last));
    let term = cluster::status(session).await?.term;
    tokio::time::sleep(time::until(last + SECOND)).await;
    while tally.lock().missing() > 0 && time::until(last + PATIENCE.as_millis() as Millis) > Duration::ZERO {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let elections = cluster::status(session).await?.term - term;
    // Without a schedule they stop firing, and what is live runs to its end.
    schedule("").await?;
    let succeeded = count_succeeded(session, jobs, first, last).await?;

    let tally = tally.lock();
    let figures = [
        ("jobs", jobs.into()),
        ("seconds", seconds.into()),
        ("runsPerSecond", tally.rate().into()),
        ("latenessP50Ms", tally.lateness_ms(0.5).into()),
        ("latenessP99Ms", tally.lateness_ms(0.99).into()),
        ("latenessMaxMs", tally.lateness_ms(1.0).into()),
        ("missing", tally.missing().into()),
        ("doubled", tally.doubled().into()),
        ("unsuccessful", tally.due().abs_diff(succeeded).into()),
        ("elections", elections.into()),
    ];
    Ok(figures.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// Reads every measured instance back from the history.
async fn count_succeeded(session: &Session, jobs: u32, first: Millis, last: Millis) -> anyhow::Result<u64> {
    let between = |from, to| instance::Filter { from: Some(from), to: Some(to), ..Default::default() };
    let live = instance::Filter { states: vec![State::Waiting, State::Running], limit: 1, ..between(first, last) };
    let began = tokio::time::Instant::now();
    while began.elapsed() < PATIENCE && !instance::list(session, &live).await?.instances.is_empty() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let count_second = async |due| {
        let filter = instance::Filter { states: vec![State::Succeeded], limit: jobs as usize + 1, ..between(due, due) };
        instance::list(session, &filter).await.map(|page| page.instances.len() as u64)
    };
    let counts = futures::stream::iter((first..=last).step_by(SECOND as usize)).map(count_second).buffer_unordered(2);
    Ok(counts.try_fold(0, async |sum, count| Ok(sum + count)).await?)
}
