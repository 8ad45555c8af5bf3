//! Runs a `command` job, through a runner.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use futures::FutureExt;
use quoron_common::{secrets::Secrets, time::Millis};
use tokio::{io::AsyncReadExt, net::unix::pipe, sync::watch};

use super::{
    facts, processes,
    report::ReportReader,
    runner::Order,
    runners::{Runner, Runners},
};
use crate::{Attempt, Failure, lease::Lease};

const BUFFER_BYTES: usize = 16 << 10;
/// More than a pipe can hold, so that the last read ends even if a process that would not die goes on writing.
const LAST_READS: usize = 128;

pub async fn run(attempt: Attempt, runners: Runners, secrets: Arc<Secrets>) -> Result<(), Failure> {
    let job = attempt.assignment();
    let argv = if job.argv.is_empty() {
        vec!["/bin/sh".to_owned(), "-c".to_owned(), job.command.clone()]
    } else {
        job.argv.clone()
    };
    let mut env = BTreeMap::from_iter(facts::variables(job)?);
    for (name, value) in &job.env {
        env.insert(name.clone(), secrets.resolve(value)?);
    }
    let mut lease_ends = attempt.lease().map(Lease::ends);
    let deadline = lease_ends.as_mut().map_or(0, |ends| *ends.borrow_and_update());
    let order = |runner: &Runner| {
        let mut env = env.clone();
        env.insert("QUORON_REPORT".to_owned(), runner.report_path.display().to_string());
        Order { argv: argv.clone(), env, workdir: job.workdir.clone(), kill: false, deadline }
    };
    let mut runner = runners.start(order).await.map_err(|error| format!("cannot start a runner: {error}"))?;

    let mut reports = ReportReader::of_file(&attempt);
    let exit = supervise(&attempt, &mut runner, &mut reports, lease_ends).await;
    read_the_rest(&runner.output, |bytes| attempt.write(bytes));
    read_the_rest(&runner.reports, |bytes| reports.read(bytes));
    let understood = reports.finish();
    let Ok(exit) = exit else {
        processes::kill_marked(&job.idempotency_key, job.token).await;
        return Err("the process that ran the command was killed".into());
    };
    if exit.has_survivors {
        tracing::warn!(instance = job.instance, "the command has left a process that cannot be killed");
    } else {
        runners.put_back(runner);
    }
    if exit.failure.is_empty() { understood } else { Err(exit.failure.into()) }
}

/// Passes output, reports and stops along until the command and all that it started have ended.
async fn supervise(
    attempt: &Attempt,
    runner: &mut Runner,
    reports: &mut ReportReader<'_>,
    mut lease_ends: Option<watch::Receiver<Millis>>,
) -> std::io::Result<super::runner::Exit> {
    let mut exit = pin!(runner.answers.exit());
    let (mut stopped, mut grace_ended) = (pin!(attempt.stopped().fuse()), pin!(attempt.grace_ended().fuse()));
    let (mut printed, mut reported) = (Vec::with_capacity(BUFFER_BYTES), Vec::with_capacity(BUFFER_BYTES));
    loop {
        let renewed = async {
            let ends = lease_ends.as_mut()?;
            ends.changed().await.ok().map(|()| *ends.borrow())
        };
        tokio::select! {
            exit = &mut exit => return exit,
            Ok(1..) = runner.output.read_buf(&mut printed) => {
                attempt.write(printed.drain(..).as_slice());
                // Heartbeats share this thread, and the pipe of a chatty command is never empty.
                tokio::task::yield_now().await;
            }
            Ok(1..) = runner.reports.read_buf(&mut reported) => reports.read(reported.drain(..).as_slice()),
            Some(deadline) = renewed => runner.orders.send(&Order { deadline, ..Order::default() }).await?,
            () = &mut stopped => runner.orders.send(&Order::default()).await?,
            () = &mut grace_ended => runner.orders.send(&Order { kill: true, ..Order::default() }).await?,
        }
    }
}

/// Asks the pipe itself: the runtime may not have heard yet of what was written last.
fn read_the_rest(pipe: &pipe::Receiver, mut accept: impl FnMut(&[u8])) {
    let mut buffer = [0; BUFFER_BYTES];
    for _ in 0..LAST_READS {
        let Ok(length @ 1..) = rustix::io::read(pipe, &mut buffer) else { return };
        accept(&buffer[..length]);
    }
}
