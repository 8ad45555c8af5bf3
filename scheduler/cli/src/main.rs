//! `quoron`: a node, a local cluster, and the client for both.

mod commands;
mod examples;
mod moment;
mod output;
mod session;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use commands::{
    apply, audit, bench, channel, cluster, dev, executor, health, import, instance, job, missed, namespace, next, run,
    server, token,
};
use session::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
/// Giving smaller ranges back to the system at once costs more in page faults than it saves.
const PURGE_AT_ONCE_KIB: std::ffi::c_long = 128;

/// A job scheduler cluster that neither loses nor doubles a run.
#[derive(Parser)]
#[command(name = "quoron", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run a local cluster with an executor. The other commands find it by themselves
    Dev(dev::Args),
    /// Run one node of a cluster
    Server(server::Args),
    /// Create or update the jobs in job files
    Apply(apply::Args),
    /// Look at jobs, and pause, resume, delete, restore or export them
    #[command(subcommand)]
    Job(job::Command),
    /// Run a job now, or later
    Run(run::Args),
    /// Look at the runs of jobs, and cancel or retry them
    #[command(subcommand)]
    Instance(instance::Command),
    /// List the due times that did not run, and why
    Missed(missed::Args),
    /// Run a job's missed due times and expired instances. Each is replayed once
    Replay(missed::ReplayArgs),
    /// Run a job for times in the past, behind all on-time work
    Backfill(missed::BackfillArgs),
    /// Pause a namespace, or look at and set its quotas
    #[command(subcommand)]
    Namespace(namespace::Command),
    /// Look at executors, and drain them
    #[command(subcommand)]
    Executor(executor::Command),
    /// Look after the nodes, pause everything, or back up and restore
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// List, test and delete the channels that jobs notify
    #[command(subcommand)]
    Channel(channel::Command),
    /// Succeed if a node is ready for calls. It needs no token
    Health(health::Args),
    /// Make, list and revoke tokens
    #[command(subcommand)]
    Token(token::Command),
    /// List who changed or triggered what
    Audit(audit::Args),
    /// Print another scheduler's jobs as a job file. It needs no server
    #[command(subcommand)]
    Import(import::Command),
    /// Print when a cron line fires. It needs no server
    Next(next::Args),
    /// Measure a running cluster with jobs that do nothing
    Bench(bench::Args),
    /// Print the script that completes commands in a shell, such as for `source <(quoron completions bash)`
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    // The executor of `quoron dev` starts this program again to run commands.
    if let Some(code) = quoron_executor::sidecar::serve_if_runner() {
        return code;
    }
    let matches = examples::add_to(Cli::command(), "quoron").get_matches();
    let Cli { command, options } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match execute(command, &options) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has what it wanted.
        Err(error) if error.downcast_ref().is_some_and(output::is_closed_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::explain(&error));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command, options: &Options) -> anyhow::Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    if matches!(command, Command::Server(_)) {
        // By default, what a burst frees is kept for seconds, and so past the next burst.
        mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, PURGE_AT_ONCE_KIB);
        builder = tokio::runtime::Builder::new_multi_thread();
        // While one thread applies an entry, another carries Raft's heartbeats.
        builder.worker_threads(std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8)));
    }
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Dev(args) => dev::run(args, &options.tls).await,
            Command::Server(args) => server::run(args, options.tls.clone()).await,
            Command::Apply(args) => apply::run(args, &options.connect()?).await,
            Command::Job(command) => job::run(command, &options.connect()?).await,
            Command::Run(args) => run::run(args, &options.connect()?).await,
            Command::Instance(command) => instance::run(command, &options.connect()?).await,
            Command::Missed(args) => missed::run(args, &options.connect()?).await,
            Command::Replay(args) => missed::replay(args, &options.connect()?).await,
            Command::Backfill(args) => missed::backfill(args, &options.connect()?).await,
            Command::Namespace(command) => namespace::run(command, &options.connect()?).await,
            Command::Executor(command) => executor::run(command, &options.connect()?).await,
            Command::Cluster(command) => cluster::run(command, options).await,
            Command::Channel(command) => channel::run(command, &options.connect()?).await,
            Command::Health(args) => health::run(args, options).await,
            Command::Token(command) => token::run(command, &options.connect()?).await,
            Command::Audit(args) => audit::run(args, &options.connect()?).await,
            Command::Import(command) => import::run(&command),
            Command::Next(args) => next::run(&args, options.output),
            Command::Bench(args) => bench::run(args, &options.connect()?).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "quoron", &mut script);
                output::print(&String::from_utf8(script)?)
            }
        }
    });
    runtime.shutdown_background();
    result
}
