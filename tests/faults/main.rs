//! The fault suite: real processes under load and seeded faults, and a checker that judges them afterwards.
//!
//! It needs root, iproute2, nftables, vde-switch and vde-wirefilter, and the other programs built beside it.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod account;
mod checker;
mod load;
mod nemesis;
mod network;
mod power;
mod recording;
mod world;

use std::{
    fs,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, ExitCode},
    time::{Duration, Instant},
};

use checker::{Absence, Answer, Ledger, Operation, PERIOD, Verdict};
use clap::Parser;
use fastrand::Rng;
use futures::future::join_all;
use nemesis::{Nemesis, Nodes};
use network::HOSTS;
use quoron_common::{call, credentials::unique_id, time};
use quoron_proto::api;
use quoron_tests::{eventually, until};
use rustix::{
    io::Errno,
    process::{WaitOptions, wait},
};
use tokio_util::sync::CancellationToken;
use world::{EXECUTORS, World};

const TIME_TO_RECOVER: Duration = Duration::from_secs(90);

#[derive(Parser)]
struct Args {
    /// It fixes which faults come, though not their timing against the cluster's [default: at random]
    #[arg(long)]
    seed: Option<u64>,
    /// At least this many, and each kind at least once
    #[arg(long, default_value_t = 60)]
    faults: usize,
    /// Scheduled jobs, each due every second
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(20..))]
    jobs: u32,
    /// Fewer runs than this fail the test
    #[arg(long, default_value_t = 5000)]
    runs: usize,
    /// The nodes' only fault is a power cut of all at once
    #[arg(long)]
    blackouts: bool,
    /// Be one of the executors
    #[arg(long, hide = true)]
    record_to: Option<PathBuf>,
}

/// What the clients and the nemesis have noted.
struct Notes {
    triggers: Vec<(i64, bool)>,
    operations: Vec<Operation>,
    absences: Vec<Absence>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = Args::parse();
    if let Some(path) = &args.record_to {
        recording::record_to(path).await;
        return ExitCode::SUCCESS;
    }
    // In namespaces of its own it reaches no other network, and nothing that it starts can outlive it.
    if std::process::id() != 1 {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--mount-proc", "--pid", "--kill-child"]).arg(std::env::current_exe().unwrap());
        panic!("cannot run unshare: {}", unshare.args(std::env::args().skip(1)).exec());
    }
    let (seed, home) = (args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000)), tempfile::tempdir().unwrap().keep());
    println!("seed {seed}; logs and records are in {} unless the run passes", home.display());
    let verdict =
        run(&args, Rng::with_seed(seed), World::build(home.clone(), 200 * u64::from(args.jobs).max(1000)).await).await;
    for (kind, (count, case)) in &verdict.0 {
        println!("VIOLATION: {kind}, {count} times, such as {case}");
    }
    if !verdict.0.is_empty() {
        return ExitCode::FAILURE;
    }
    println!("no violation: 0 lost, 0 doubled");
    until("every process has ended", async || is_alone()).await;
    fs::remove_dir_all(home).unwrap();
    ExitCode::SUCCESS
}

/// As process 1 it inherits the sidecars' commands, which write for a moment after their sidecar is killed.
fn is_alone() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_ended)) => {}
            outcome => return matches!(outcome, Err(Errno::CHILD)),
        }
    }
}

async fn run(args: &Args, random: Rng, world: World) -> Verdict {
    let mut nodes = Nodes::start(&world);
    let mut verdict = trouble_and_judge(args, random, &world, &mut nodes).await;
    nodes.stops.into_iter().for_each(|stop| verdict.note("node stopped by itself", stop));
    verdict
}

async fn trouble_and_judge(args: &Args, mut random: Rng, world: &World, nodes: &mut Nodes) -> Verdict {
    let client = &world.client;
    let start = |kind| {
        EXECUTORS.filter(|host| HOSTS[*host].starts_with(kind)).map(|host| (host, world.start_executor(host))).collect()
    };
    let (recorders, sidecars) = (start('e'), start('s'));
    eventually("the cluster is up", async || world.settled_leader(&nodes.members()).await).await;
    let first = (time::now() + 3000 + i64::from(args.jobs / 5)) / PERIOD * PERIOD;
    load::define_jobs(client, args.jobs, first).await;
    tokio::time::sleep(time::until(first)).await;

    let (nemesis, stop) = (Nemesis::new(world, args.faults, args.blackouts), CancellationToken::new());
    let [for_nodes, for_recorders, for_sidecars, for_pauses] = std::array::from_fn(|_| random.fork());
    let faults = async {
        let ((), recorders, sidecars) = tokio::join!(
            nemesis.trouble_nodes(nodes, for_nodes),
            nemesis.trouble_executors(recorders, for_recorders),
            nemesis.trouble_executors(sidecars, for_sidecars)
        );
        stop.cancel();
        (recorders, sidecars, Instant::now())
    };
    let (((_recorders, absences), _sidecars, healed), triggers, operations, ()) = tokio::join!(
        faults,
        join_all((0..3).map(|worker| load::trigger(client, random.fork(), worker << 40, &stop))),
        join_all((0..4 * load::REGISTERS).map(|worker| load::use_register(client, random.fork(), worker / 4, &stop))),
        load::pause_and_resume(client, for_pauses, &stop),
    );
    let mut notes =
        Notes { triggers: triggers.concat(), operations: operations.into_iter().flatten().collect(), absences };
    let dealt = nemesis.dealt.lock().clone();
    println!("{} faults in {} s: {dealt:?}", dealt.values().sum::<usize>(), (time::now() - first) / 1000);

    let recovery = async {
        loop {
            nodes.tidy(world).await;
            match world.settled_leader(&nodes.members()).await {
                Some(leader) => return leader,
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    let mut verdict = Verdict::default();
    let Ok(leader) = tokio::time::timeout(TIME_TO_RECOVER, recovery).await else {
        verdict.note("no recovery", nodes.members());
        judge_registers(&notes, &mut verdict);
        return verdict;
    };
    if let Err(job) = load::resume_all(client).await {
        verdict.note("write lost", job);
        judge_registers(&notes, &mut verdict);
        return verdict;
    }
    let last = time::now() / PERIOD * PERIOD + PERIOD;
    account::catch_up(client, last).await;
    println!("recovered and caught up {:.1} s after the last fault", healed.elapsed().as_secs_f64());
    let request = api::SetClusterPausedRequest { paused: true, request_id: unique_id() };
    call!(client, namespaces.set_cluster_paused, request).await.unwrap();
    for register in 0..load::REGISTERS {
        let began = Instant::now();
        let job = load::access(&client.nodes()[leader], register, None, 0).await.unwrap().into_inner();
        let answer = Answer::Saw { version: job.version, value: job.description };
        notes.operations.push(Operation { register, began, ended: Instant::now(), written: None, expected: 0, answer });
    }

    let mut ledger = Ledger::new(args.jobs, first, last);
    println!("{} due times are in missed spans", account::enter_missed(client, &mut ledger, &mut verdict).await);
    for node in nodes.members() {
        let request = api::TransferLeadershipRequest { to: world::address(node).to_string() };
        until("the node leads", async || {
            call!(client, cluster.transfer_leadership, request.clone()).await.is_ok_and(|it| it.leader == request.to)
        })
        .await;
        account::judge_history(client, ledger.clone(), last, &mut verdict).await;
    }
    nodes.tidy(world).await;
    judge_records(args, world, notes, ledger, &mut verdict);
    verdict
}

fn judge_registers(notes: &Notes, verdict: &mut Verdict) {
    for register in 0..load::REGISTERS {
        checker::judge_register(
            &notes.operations.iter().filter(|it| it.register == register).collect::<Vec<_>>(),
            verdict,
        );
    }
}

fn judge_records(args: &Args, world: &World, notes: Notes, ledger: Ledger, verdict: &mut Verdict) {
    judge_registers(&notes, verdict);
    let recorders = EXECUTORS.filter(|host| HOSTS[*host].starts_with('e'));
    let starts =
        recorders.flat_map(|host| recording::read(&world.home.join(format!("{}.starts", HOSTS[host])), host as u8));
    let acknowledged = notes.triggers.iter().filter(|(_, is_acknowledged)| *is_acknowledged).count();
    let runs =
        checker::judge_starts(starts.collect(), ledger, notes.triggers.into_iter().collect(), &notes.absences, verdict);

    let mut exclusive_attempts = 0;
    for job in 0..load::EXCLUSIVE_JOBS {
        let written = fs::read_to_string(world.home.join(format!("exclusive-{job}"))).unwrap_or_default();
        let tokens: Vec<u64> = written.lines().map(|token| token.parse().unwrap()).collect();
        exclusive_attempts += checker::judge_exclusive(&tokens, verdict);
    }
    let answered = notes.operations.iter().filter(|it| matches!(it.answer, Answer::Saw { .. }));
    let (writes, reads): (Vec<_>, Vec<_>) = answered.partition(|it| it.written.is_some());
    for (what, count, least) in [
        ("runs", runs.scheduled + runs.triggered, args.runs),
        ("acknowledged triggers", acknowledged, 20 * args.faults),
        ("acknowledged writes of jobs", writes.len(), 2 * args.faults),
        ("answered reads of jobs", reads.len(), 2 * args.faults),
        ("exclusive attempts", exclusive_attempts, 2 * load::EXCLUSIVE_JOBS),
    ] {
        println!("{count} {what}");
        if count < least {
            verdict.note("too little traffic", (what, count, least));
        }
    }
    println!("{} shards ran again, each because its executor was away", runs.after_a_loss);
}
