//! Pushes a message to a range of user ids, in shards, and checks that each id arrives.
//!
//! It starts a counting receiver and its own executors, and needs only a cluster: `QUORON_SERVER` and `QUORON_TOKEN`.
//! docs/shards.md says how to use it.

mod receiver;
mod sender;

use std::{net::SocketAddr, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use clap::Parser;
use parking_lot::Mutex;
use quoron_common::{call, client::Client, credentials::unique_id, time};
use quoron_executor::{Address, Secret};
use quoron_proto::api::{self, attempt::Outcome, instance::State};
use receiver::Tally;
use tokio::{
    net::TcpListener,
    process::{Child, Command},
};

const NAME: &str = "push";

#[derive(Parser)]
struct Args {
    #[arg(long, env = "QUORON_SERVER", value_delimiter = ',', required = true)]
    server: Vec<Address>,
    #[arg(long, env = "QUORON_TOKEN", hide_env_values = true)]
    token: Secret,
    /// The size of the audience
    #[arg(long, default_value_t = 10_000_000)]
    ids: i64,
    #[arg(long, default_value_t = 1000)]
    shards: u32,
    /// Ids a second, for each executor
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// [default: as many as the cluster says are desired]
    #[arg(long)]
    executors: Option<u32>,
    #[arg(long, default_value = "1m", value_parser = time::parse_duration)]
    finish_within: i64,
    /// Midway, kill one executor and add two
    #[arg(long)]
    churn: bool,
    /// Be an executor that sends to this receiver
    #[arg(long, hide = true)]
    send_to: Option<SocketAddr>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    if let Some(receiver) = args.send_to {
        sender::run(receiver, args.rate).await?;
        // The runtime would wait for its read of standard input.
        std::process::exit(0);
    }
    let (listener, tally) = (TcpListener::bind("127.0.0.1:0").await?, Arc::new(Mutex::new(Tally::new(args.ids))));
    let mut push = Push {
        client: Client::new(&args.server, &args.token, &Default::default()),
        receiver: listener.local_addr()?,
        executors: Vec::new(),
        args,
    };
    tokio::spawn(receiver::serve(listener, Arc::clone(&tally)));

    // A push that is soon due is what makes the cluster ask for executors. This one is started by hand instead.
    push.define(Some(time::now() + 5 * time::MINUTE)).await?;
    let desired = push.executors().await?.groups.first().map_or(0, |group| group.desired_executors);
    push.define(None).await?;
    let executors = push.args.executors.unwrap_or(desired);
    push.add_executors(executors).await?;
    let (instance, killed) = push.run().await?;

    let lost = push.ranges_lost_on(&instance.id, killed.as_deref()).await?;
    // `wait` closes its input, and it leaves the cluster before the next push could count on it.
    for (_, executor) in &mut push.executors {
        executor.wait().await?;
    }
    let tally = tally.lock();
    let is_explained = |(id, resumed_from): &&(i64, i64)| {
        id >= resumed_from && lost.iter().any(|range| (range.start..range.end).contains(id))
    };
    let unexplained = tally.repeats.len() - tally.repeats.iter().filter(is_explained).count();
    let seconds =
        (time::from_timestamp(instance.end_time) - time::from_timestamp(instance.scheduled_time)) as f64 / 1000.0;
    let (missing, unrecognisable) = (push.args.ids as u64 - tally.arrived, tally.unrecognisable);
    let figures = serde_json::json!({
        "ids": push.args.ids, "desired": desired, "executors": executors, "seconds": seconds, "missing": missing,
        "shardsMoved": lost.len(), "repeats": tally.repeats.len(), "unexplained": unexplained, "unrecognisable": unrecognisable,
    });
    println!("{figures}");
    ensure!(
        instance.state() == State::Succeeded,
        "the push ended as {}: {}",
        instance.state().as_str_name(),
        instance.reason
    );
    ensure!((missing, unexplained, unrecognisable) == (0, 0, 0), "the receiver's count is wrong");
    Ok(())
}

struct Push {
    args: Args,
    client: Client,
    receiver: SocketAddr,
    /// With their ids.
    executors: Vec<(String, Child)>,
}

impl Push {
    async fn define(&self, at: Option<i64>) -> anyhow::Result<()> {
        let job = api::Job {
            name: NAME.into(),
            namespace: NAME.into(),
            handler: NAME.into(),
            at: at.and_then(time::to_timestamp),
            shards: Some(self.args.shards),
            range: Some(api::Range { start: 0, end: self.args.ids }),
            finish_within: time::to_duration(self.args.finish_within),
            ..Default::default()
        };
        let request = api::ApplyJobsRequest { jobs: vec![job], request_id: unique_id(), ..Default::default() };
        Ok(call!(self.client, jobs.apply_jobs, request).await.map(drop)?)
    }

    async fn executors(&self) -> Result<api::ListExecutorsResponse, tonic::Status> {
        call!(
            self.client,
            executors.list_executors,
            api::ListExecutorsRequest { namespace: NAME.into(), page_size: 1000, ..Default::default() }
        )
        .await
    }

    async fn instance(&self, id: &str, first_shard: u32) -> Result<api::Instance, tonic::Status> {
        call!(
            self.client,
            instances.get_instance,
            api::GetInstanceRequest { id: id.into(), namespace: NAME.into(), first_shard }
        )
        .await
    }

    /// Returns once they are registered.
    async fn add_executors(&mut self, count: u32) -> anyhow::Result<()> {
        for _ in 0..count {
            let id = format!("sender-{}", &unique_id()[..6]);
            let servers = self.args.server.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["--send-to", &self.receiver.to_string(), "--rate", &self.args.rate.to_string()]);
            command.env("QUORON_SERVER", servers).env("QUORON_TOKEN", self.args.token.expose());
            command.env("QUORON_NAMESPACE", NAME).env("QUORON_ID", &id).stdin(Stdio::piped()).stdout(Stdio::null());
            self.executors.push((id, command.spawn()?));
        }
        for _ in 0..600 {
            let registered = self.executors().await?.executors;
            if self.executors.iter().all(|(id, _)| registered.iter().any(|executor| executor.id == *id)) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        anyhow::bail!("the executors did not register")
    }

    /// Returns the ended instance, and the id of the executor that was killed.
    async fn run(&mut self) -> anyhow::Result<(api::Instance, Option<String>)> {
        let request = api::TriggerJobRequest {
            name: NAME.into(),
            namespace: NAME.into(),
            request_id: unique_id(),
            ..Default::default()
        };
        let mut instance = call!(self.client, jobs.trigger_job, request).await?.instance.unwrap_or_default();
        let (mut killed, mut tenths_shown) = (None, 0);
        while instance.end_time.is_none() {
            tokio::time::sleep(Duration::from_millis(100)).await;
            instance = self.instance(&instance.id, u32::MAX).await?;
            let api::Progress { fraction, estimated_end_time, .. } = instance.progress.unwrap_or_default();
            if (fraction * 10.0) as u32 > tenths_shown && estimated_end_time.is_some() {
                tenths_shown = (fraction * 10.0) as u32;
                eprintln!(
                    "{:.0}% done; estimated end {}",
                    fraction * 100.0,
                    time::format_utc(time::from_timestamp(estimated_end_time))
                );
            }
            if self.args.churn && killed.is_none() && fraction >= 0.4 {
                let (id, mut executor) = self.executors.pop().context("there is no executor to kill")?;
                executor.kill().await?;
                eprintln!("midway: killed {id}; adding two executors");
                killed = Some(id);
                self.add_executors(2).await?;
            }
        }
        Ok((instance, killed))
    }

    /// The ranges of the shards that the cluster says were lost with that executor.
    async fn ranges_lost_on(&self, id: &str, executor: Option<&str>) -> anyhow::Result<Vec<api::Range>> {
        let was_lost =
            |attempt: &api::Attempt| attempt.outcome() == Outcome::Lost && Some(&*attempt.executor) == executor;
        let (mut ranges, mut first_shard) = (Vec::new(), 0);
        loop {
            let page = self.instance(id, first_shard).await?;
            ranges.extend(
                page.shards.iter().filter(|shard| shard.attempts.iter().any(was_lost)).filter_map(|shard| shard.range),
            );
            first_shard = page.next_shard;
            if first_shard == 0 {
                return Ok(ranges);
            }
        }
    }
}
