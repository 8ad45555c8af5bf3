//! A runner: a small helper process that runs one command at a time, and owns all that it starts.
//!
//! It is a subreaper, so a process stays below it however it forks or detaches. It kills them all when the command
//! exits, and when its line to the sidecar closes, which it does even if the sidecar is killed outright.
//!
//! Its standard input is that line. On it, each message is a 32-bit length and a protobuf. Its standard output is
//! the pipe that commands print to.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command, ExitCode, Stdio},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::{Duration, Instant},
};

use prost::Message;
use quoron_common::time::{self, Millis};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, Signal, WaitOptions, getpid, set_child_subreaper, setsid, wait},
};

use super::processes::signal_descendants;

/// The first argument of a runner. The second is the file that runners hold a shared lock on.
pub const ARGUMENT: &str = "quoron-runner";
/// A process may belong to another user, or be stuck in the kernel.
const TIME_TO_DIE: Duration = Duration::from_secs(5);

/// From SIGTERM until the order to kill. A shell dies at once, but the processes below it may need their time.
static IN_GRACE: AtomicBool = AtomicBool::new(false);

/// With a program, it starts that. Without, it moves the deadline, or else stops what runs.
#[derive(Message)]
pub struct Order {
    #[prost(string, repeated, tag = "1")]
    pub argv: Vec<String>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub env: std::collections::BTreeMap<String, String>,
    #[prost(string, tag = "3")]
    pub workdir: String,
    /// With SIGKILL rather than SIGTERM.
    #[prost(bool, tag = "4")]
    pub kill: bool,
    /// The monotonic time at which the runner kills the command, even if the sidecar is frozen. Zero for none.
    #[prost(int64, tag = "5")]
    pub deadline: Millis,
}

/// The answer to each start, once no process of it is left.
#[derive(Message)]
pub struct Exit {
    /// Empty for success.
    #[prost(string, tag = "1")]
    pub failure: String,
    /// Some process would not die, so the runner must not be used again.
    #[prost(bool, tag = "2")]
    pub has_survivors: bool,
}

pub fn frame(message: &impl Message) -> Vec<u8> {
    [&(message.encoded_len() as u32).to_le_bytes()[..], &message.encode_to_vec()].concat()
}

/// If this process was started as a runner, acts as one and returns how it ended.
pub fn serve_if_runner() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|argument| argument == ARGUMENT)?;
    let served =
        arguments.next().ok_or_else(|| io::ErrorKind::InvalidInput.into()).and_then(File::open).and_then(|lock| {
            lock.lock_shared()?;
            serve()
        });
    Some(
        served
            .inspect_err(|error| eprintln!("error: a runner has failed: {error}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
    )
}

fn serve() -> io::Result<()> {
    // Out of the terminal's reach: Ctrl-C asks the sidecar to drain, and must not kill what it waits for.
    setsid()?;
    set_child_subreaper(Some(getpid()))?;
    let mut line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (started, to_wait_for) = mpsc::sync_channel::<Result<Started, String>>(1);
    let mut answers = line.try_clone()?;
    let (is_waiting, waiter_ended) = mpsc::sync_channel::<()>(0);
    std::thread::spawn(move || {
        let _is_waiting = is_waiting;
        for command in to_wait_for {
            let failure = command.and_then(wait_for).err().unwrap_or_default();
            let _ = answers.write_all(&frame(&Exit { failure, has_survivors: !kill_the_rest() }));
        }
    });
    let mut deadline = 0;
    loop {
        if deadline != 0 && !has_order_before(&line, deadline) {
            stop(Signal::KILL);
            deadline = 0;
        }
        let Ok(order) = read_order(&mut line) else { break };
        if !order.argv.is_empty() {
            IN_GRACE.store(false, Ordering::SeqCst);
            deadline = order.deadline;
            let is_late = (1..=time::monotonic()).contains(&deadline);
            started
                .send(if is_late { Err("its lease has ended".to_owned()) } else { start(order) })
                .map_err(io::Error::other)?;
        } else if order.deadline != 0 {
            deadline = order.deadline;
        } else {
            stop(if order.kill { Signal::KILL } else { Signal::TERM });
        }
    }
    drop(started);
    stop(Signal::KILL);
    // The next sidecar waits for this runner's lock, so a command that will not die must not keep it.
    match waiter_ended.recv_timeout(TIME_TO_DIE) {
        Err(mpsc::RecvTimeoutError::Timeout) => Err(io::Error::other("its command cannot be killed")),
        _ => Ok(()),
    }
}

fn stop(signal: Signal) {
    IN_GRACE.store(signal == Signal::TERM, Ordering::SeqCst);
    signal_descendants(signal);
}

fn has_order_before(line: &UnixStream, deadline: Millis) -> bool {
    // In short steps, because a timeout stands still through a suspend.
    while let left @ 1.. = deadline - time::monotonic() {
        let step = Timespec { tv_sec: 0, tv_nsec: left.min(500) * 1_000_000 };
        if poll(&mut [PollFd::new(line, PollFlags::IN)], Some(&step)) == Ok(1) {
            return true;
        }
    }
    false
}

fn read_order(line: &mut UnixStream) -> io::Result<Order> {
    let mut length = [0; 4];
    line.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    line.read_exact(&mut bytes)?;
    Ok(Order::decode(&*bytes)?)
}

struct Started {
    command: Pid,
    watchdog: Option<Child>,
}

/// For an exclusive command. It leads the command's process group, and kills that if the runner itself is killed.
fn start_watchdog() -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", "trap '' TERM HUP INT; read -r _ || kill -s KILL 0"])
        .stdin(Stdio::piped())
        .process_group(0)
        .spawn()
}

fn start(order: Order) -> Result<Started, String> {
    let watchdog = (order.deadline != 0).then(start_watchdog).transpose();
    let watchdog = watchdog.map_err(|error| format!("an exclusive command needs /bin/sh: {error}"))?;
    let mut command = Command::new(&order.argv[0]);
    command.args(&order.argv[1..]).envs(&order.env).stdin(Stdio::null()).stderr(io::stdout());
    // Not the runner's group, so that `kill 0` in a script spares the runner.
    command.process_group(watchdog.as_ref().map_or(0, |watchdog| watchdog.id() as i32));
    if !order.workdir.is_empty() {
        command.current_dir(&order.workdir);
    }
    command.spawn().map(|child| Started { command: Pid::from_child(&child), watchdog }).map_err(|error| {
        // The system gives the same error for a missing directory as for a missing program.
        match order.workdir.is_empty() || std::path::Path::new(&order.workdir).is_dir() {
            true => format!("cannot start {:?}: {error}", order.argv[0]),
            false => format!("the working directory {:?} does not exist", order.workdir),
        }
    })
}

/// Reaps the orphans that end meanwhile too.
fn wait_for(Started { command, watchdog }: Started) -> Result<(), String> {
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == command => {
                // The rest of the group may still be using its grace.
                let _ = watchdog.and_then(|watchdog| watchdog.stdin).map(|mut line| line.write_all(b"\n"));
                return match (status.exit_status(), status.terminating_signal()) {
                    (Some(0), _) => Ok(()),
                    (Some(code), _) => Err(format!("exit code {code}")),
                    (None, signal) => Err(format!("killed by signal {}", signal.unwrap_or_default())),
                };
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(format!("cannot wait for the command: {error}")),
        }
    }
}

/// Returns whether no process is left.
fn kill_the_rest() -> bool {
    let mut began = Instant::now();
    while began.elapsed() < TIME_TO_DIE {
        match wait(WaitOptions::NOHANG) {
            Err(_) => return true,
            Ok(Some(_)) => {}
            Ok(None) if IN_GRACE.load(Ordering::SeqCst) => {
                std::thread::sleep(Duration::from_millis(10));
                began = Instant::now();
            }
            Ok(None) => {
                signal_descendants(Signal::KILL);
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
    false
}
