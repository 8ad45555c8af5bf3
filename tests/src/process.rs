//! The built binaries, and processes that do not outlive their test.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::LazyLock,
};

use rustix::{
    io::retry_on_intr,
    process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid},
};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

/// Cargo builds only a package's own binaries for its tests, so these are built here, once.
pub fn binary(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cargo = std::process::Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--workspace", "--bins", "--examples"]).current_dir(env!("CARGO_MANIFEST_DIR"));
        if !cfg!(debug_assertions) {
            cargo.arg("--release");
        }
        // Build scripts watch these, and would run again because the test's own values differ.
        for (name, _) in
            env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
        assert!(cargo.status().unwrap().success(), "the binaries do not build");
        env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
    });
    DIRECTORY.join(name)
}

/// A command that sees no setting of whoever runs the tests, and keeps its own state under `home`.
pub fn command(name: &str, home: &Path) -> Command {
    let mut command = Command::new(binary(name));
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("QUORON_") && name != "QUORON_LOG") {
        command.env_remove(name);
    }
    command.env("XDG_STATE_HOME", home).current_dir(home).kill_on_drop(true);
    command
}

#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub async fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that is refused early does not read it.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
        let output = child.wait_with_output().await.unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { success: output.status.success(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success, "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts that the command failed, and said this.
    #[track_caller]
    pub fn fails_with(self, message: &str) {
        assert!(!self.success && self.stderr.contains(message), "expected {message:?} from {self:?}");
    }
}

/// Killed when dropped. Its log is printed if the test has failed.
pub struct Process {
    child: Child,
    pid: Pid,
    log: PathBuf,
    is_quiet: bool,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { pid: Pid::from_raw(child.id().unwrap() as i32).unwrap(), child, log, is_quiet: false }
    }

    /// For a log that is too long to print.
    pub fn quiet(mut self) -> Self {
        self.is_quiet = true;
        self
    }

    pub fn signal(&self, signal: Signal) {
        assert!(self.child.id().is_some(), "it has exited");
        kill_process(self.pid, signal).unwrap();
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        if self.is_running() {
            self.child.kill().await.unwrap();
        }
    }

    pub async fn exit(&mut self) -> ExitStatus {
        crate::eventually("the process exits", async || self.child.try_wait().unwrap()).await
    }

    /// Waits for the process to fail, and asserts that it said this.
    pub async fn fails_with(&mut self, message: &str) {
        assert_eq!(self.exit().await.code(), Some(1));
        let log = self.log();
        assert!(log.rsplit("\nerror: ").next().unwrap().contains(message), "expected {message:?}");
    }

    pub async fn says(&self, message: &str) {
        crate::until(message, async || self.log().contains(message)).await;
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// User and system time so far. Linux only.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).unwrap();
        let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
        let ticks: u64 = fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum();
        ticks as f64 / rustix::param::clock_ticks_per_second() as f64
    }

    /// Files that it has deleted but not closed, which still take room on the disk. Linux only.
    pub fn deleted_files(&self) -> Vec<PathBuf> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).unwrap().flatten();
        let files = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
        files.filter(|file| file.to_string_lossy().ends_with(" (deleted)")).collect()
    }

    /// Resident memory. Linux only.
    pub fn megabytes(&self) -> f64 {
        self.memory("VmRSS:")
    }

    pub fn peak_megabytes(&self) -> f64 {
        self.memory("VmHWM:")
    }

    fn memory(&self, label: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        status.split_whitespace().skip_while(|word| *word != label).nth(1).unwrap().parse::<f64>().unwrap() * 1024.0
            / 1e6
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Until it has gone, it may add files to a directory that is being removed. tokio reaps it.
        if self.child.id().is_some() && self.child.start_kill().is_ok() {
            let _ = retry_on_intr(|| waitid(WaitId::Pid(self.pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
        }
        if std::thread::panicking() && !self.is_quiet {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        }
    }
}
