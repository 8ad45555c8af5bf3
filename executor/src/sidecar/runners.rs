//! The sidecar's side of its runners. Starting one costs more than a command does, so idle ones are kept a while.

use std::{
    fs::{self, File},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use prost::Message;
use quoron_common::credentials::unique_id;
use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf, pipe},
    },
    process::Command,
    time::Instant,
};

use super::runner::{self, Exit, Order};

const IDLE_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Runners(Arc<Pool>);

struct Pool {
    /// Holds the lock file and the report pipes.
    directory: PathBuf,
    /// Longest idle first, each with the time that it became so.
    idle: Mutex<Vec<(Instant, Runner)>>,
}

/// Dropping it ends the runner, and whatever that runs.
pub struct Runner {
    pub orders: Orders,
    pub answers: Answers,
    pub output: pipe::Receiver,
    pub reports: pipe::Receiver,
    /// `$QUORON_REPORT`. It is a named pipe, so reports arrive at once and take no room.
    pub report_path: tempfile::TempPath,
}

pub struct Orders(OwnedWriteHalf);
pub struct Answers(OwnedReadHalf);

impl Runners {
    /// Returns once the runners of an earlier sidecar in this data directory have killed their commands and ended.
    pub async fn take_over(data_dir: &Path) -> io::Result<Self> {
        let directory = std::path::absolute(data_dir)?.join("runners");
        if let Ok(lock) = File::open(directory.join("lock")) {
            tokio::task::spawn_blocking(move || lock.lock()).await??;
        }
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir(&directory)?;
        File::create(directory.join("lock"))?;
        let pool = Arc::new(Pool { directory, idle: Mutex::default() });
        tokio::spawn(end_idle_runners(Arc::downgrade(&pool)));
        Ok(Self(pool))
    }

    /// Gives the order to an idle runner, or else to a new one.
    pub async fn start(&self, order: impl Fn(&Runner) -> Order) -> io::Result<Runner> {
        loop {
            let idle = self.0.idle.lock().pop();
            let was_idle = idle.is_some();
            let mut runner = idle.map_or_else(|| self.spawn(), |(_, runner)| Ok(runner))?;
            let order = order(&runner);
            match runner.orders.send(&order).await {
                // Somebody killed it while it was idle.
                Err(_) if was_idle => {}
                sent => return sent.map(|()| runner),
            }
        }
    }

    pub fn put_back(&self, runner: Runner) {
        self.0.idle.lock().push((Instant::now(), runner));
    }

    fn spawn(&self) -> io::Result<Runner> {
        let report_path = self.0.directory.join(unique_id());
        mkfifoat(CWD, &report_path, Mode::RUSR | Mode::WUSR)?;
        let report_path = tempfile::TempPath::try_from_path(report_path)?;
        // Open for writing too, so that it has no end when a command closes it.
        let reports = pipe::OpenOptions::new().read_write(true).open_receiver(&report_path)?;
        let ((ours, theirs), (output, printed_to)) = (std::os::unix::net::UnixStream::pair()?, io::pipe()?);

        // This very program, even if an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(runner::ARGUMENT).arg(runner::ARGUMENT).arg(self.0.directory.join("lock"));
        // The executor's own settings, and so its credentials, stay with it.
        let is_own =
            |name: &[u8]| name.starts_with(b"QUORON_") || (name.starts_with(b"OTEL_") && name.ends_with(b"_HEADERS"));
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_own(name.as_encoded_bytes())) {
            command.env_remove(name);
        }
        command.stdin(OwnedFd::from(theirs)).stdout(printed_to).spawn()?;
        ours.set_nonblocking(true)?;
        let (answers, orders) = UnixStream::from_std(ours)?.into_split();
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        Ok(Runner { orders: Orders(orders), answers: Answers(answers), output, reports, report_path })
    }
}

async fn end_idle_runners(pool: Weak<Pool>) {
    while let Some(pool) = pool.upgrade() {
        pool.idle.lock().retain(|(since, _)| since.elapsed() < IDLE_TIME);
        drop(pool);
        tokio::time::sleep(IDLE_TIME).await;
    }
}

impl Orders {
    pub async fn send(&mut self, order: &Order) -> io::Result<()> {
        self.0.write_all(&runner::frame(order)).await
    }
}

impl Answers {
    pub async fn exit(&mut self) -> io::Result<Exit> {
        let mut bytes = vec![0; self.0.read_u32_le().await? as usize];
        self.0.read_exact(&mut bytes).await?;
        Ok(Exit::decode(&*bytes)?)
    }
}
