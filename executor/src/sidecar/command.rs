//! Runs a `command` job as a child process.

use std::{
    io::Read,
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
};

use quoron_common::{param_variable, time};
use quoron_proto::api::{self, value::Source};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::AsyncReadExt, net::unix::pipe, process::Command};

use crate::{Attempt, Failure};

/// Kills the command's process group when the attempt ends, however it does.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

pub async fn run(attempt: Attempt) -> Result<(), Failure> {
    let assignment = attempt.assignment();
    // One pipe for both streams keeps their lines in order.
    let (reader, writer) = std::io::pipe()?;
    let mut command = command_for(assignment)?;
    let report = tempfile::NamedTempFile::new()?;
    command.env("QUORON_REPORT", report.path());
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
    let mut child = command.spawn().map_err(|error| explain(assignment, &error))?;
    drop(command);
    let group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or("the command has no process id")?);

    let mut output = pipe::Receiver::from_owned_fd(reader.into())?;
    let (mut buffer, mut is_open, mut was_asked_to_stop) = (vec![0; 16 << 10], true, false);
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            length = AsyncReadExt::read(&mut output, &mut buffer), if is_open => match length? {
                0 => is_open = false,
                length => attempt.write(&buffer[..length]),
            },
            () = attempt.stopped(), if !was_asked_to_stop => {
                was_asked_to_stop = true;
                let _ = kill_process_group(group.0, Signal::TERM);
            }
        }
    };
    drop(group);
    // The attempt ends with the command, even if something that it left behind holds the pipe open.
    for _ in 0..64 {
        match rustix::io::read(&output, &mut buffer) {
            Ok(length @ 1..) => attempt.write(&buffer[..length]),
            _ => break,
        }
    }
    judge(status)?;
    let lines = std::io::read_to_string(report.reopen()?.take(1 << 20))?;
    for line in lines.lines().filter(|line| !line.trim().is_empty()) {
        let output = line.strip_prefix("output ").and_then(|output| output.split_once('='));
        let (name, value) =
            output.ok_or_else(|| format!("$QUORON_REPORT has the line {line:?}; write `output NAME=VALUE`"))?;
        attempt.output(name.trim(), value);
    }
    Ok(())
}

fn command_for(assignment: &api::Assignment) -> Result<Command, Failure> {
    let mut command = Command::new(assignment.argv.first().map_or("/bin/sh", String::as_str));
    match assignment.argv.split_first() {
        Some((_, arguments)) => command.args(arguments),
        None => command.arg("-c").arg(&assignment.command),
    };
    if !assignment.workdir.is_empty() {
        command.current_dir(&assignment.workdir);
    }
    // The executor's own settings, and so its credentials, stay with it.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"QUORON_")) {
        command.env_remove(name);
    }
    for (name, value) in &assignment.env {
        command.env(name, value.source.as_ref().map_or("", |Source::Text(text)| text));
    }
    let scheduled =
        time::format_time(time::from_timestamp(assignment.scheduled_time), &time::zone(&assignment.timezone)?);
    command
        .env("QUORON_JOB", &assignment.job)
        .env("QUORON_INSTANCE", &assignment.instance)
        .env("QUORON_SCHEDULED_TIME", scheduled)
        .env("QUORON_ATTEMPT", assignment.attempt.to_string())
        .env("QUORON_SHARD_INDEX", assignment.shard_index.to_string())
        .env("QUORON_SHARD_TOTAL", assignment.shard_total.to_string())
        .env("QUORON_KEY", &assignment.key)
        .env("QUORON_IDEMPOTENCY_KEY", &assignment.idempotency_key)
        .env("QUORON_FENCING_TOKEN", assignment.token.to_string())
        .envs(assignment.params.iter().map(|(name, value)| (param_variable(name), value)));
    Ok(command)
}

/// The system gives the same error for a missing directory as for a missing program.
fn explain(assignment: &api::Assignment, error: &std::io::Error) -> String {
    if !assignment.workdir.is_empty() && !std::path::Path::new(&assignment.workdir).is_dir() {
        return format!("the working directory {:?} does not exist", assignment.workdir);
    }
    format!("cannot start {:?}: {error}", assignment.argv.first().map_or("/bin/sh", String::as_str))
}

fn judge(status: ExitStatus) -> Result<(), Failure> {
    match (status.code(), status.signal()) {
        (Some(0), _) => Ok(()),
        (Some(code), _) => Err(format!("exit code {code}").into()),
        (None, signal) => Err(format!("killed by signal {}", signal.unwrap_or_default()).into()),
    }
}
