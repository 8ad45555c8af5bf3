//! Hosts, each in a network namespace of its own, on a bridge that reaches nothing else.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use quoron_tests::{Output, Process, until};
use tokio::{net::TcpStream, process::Command};

/// Nodes, then executors with handlers, then sidecars.
pub const HOSTS: [&str; 10] = ["n0", "n1", "n2", "n3", "n4", "e0", "e1", "e2", "s0", "s1"];
/// Each way, and as much again at random.
const DELAY: Duration = Duration::from_millis(20);

/// Runs a command line that is split at spaces.
pub async fn run(line: &str, input: &str) {
    let mut words = line.split(' ');
    let output = Output::of(Command::new(words.next().unwrap()).args(words), input).await;
    assert!(output.success, "{line}: {}", output.stderr);
}

pub struct Network {
    hosts_file: PathBuf,
    /// The last byte of each host's address, 10.77.HOST+1.BYTE.
    endings: Mutex<[u8; HOSTS.len()]>,
    _delay_line: [Process; 2],
}

/// A rule in one host's firewall.
pub struct Rule(usize, String);

impl Network {
    pub async fn build(home: &Path) -> Self {
        let hosts_file = home.join("hosts");
        fs::write(&hosts_file, "").unwrap();
        run(&format!("mount --bind {} /etc/hosts", hosts_file.display()), "").await;
        run("mount -t tmpfs tmpfs /run", "").await;
        // A host is delayed by moving it to the second bridge, which reaches the first through wirefilter.
        let mut script = "link set lo up
            link add fast address 02:00:00:00:00:01 up type bridge
            link add slow up type bridge
            address add 10.77.0.1/16 dev fast
            tuntap add near mode tap
            tuntap add far mode tap
            link set near master fast up
            link set far master slow up\n"
            .to_owned();
        for host in HOSTS {
            script += &format!("netns add {host}\nlink add {host} type veth peer eth0 netns {host}\n");
            script += &format!("link set {host} master fast up\n");
        }
        run("ip -batch -", &script).await;
        let start = |line: String| {
            let words: Vec<_> = line.split(' ').collect();
            Process::spawn(Command::new(words[0]).args(&words[1..]), home.join("delay.log"))
        };
        let hub = start("vde_switch --hub --tap far --sock /run/hub".to_owned());
        until("the hub is up", async || Path::new("/run/hub/ctl").exists()).await;
        let millis = DELAY.as_millis();
        let filter = start(format!("wirefilter -v /run/hub:tap://near -d {}+{}", millis * 3 / 2, millis / 2));

        let network = Self { hosts_file, endings: Mutex::default(), _delay_line: [hub, filter] };
        for host in 0..HOSTS.len() {
            network.renumber(host).await;
        }
        network.prove().await;
        network
    }

    /// A fault that does nothing would let every run pass.
    async fn prove(&self) {
        let round_trip = async || {
            let began = Instant::now();
            let refused = tokio::time::timeout(Duration::from_millis(500), TcpStream::connect("n0:1")).await;
            refused.ok().map(|_| began.elapsed())
        };
        self.delay(0, true).await;
        until("a host can be delayed", async || round_trip().await.is_some_and(|took| took >= 2 * DELAY)).await;
        self.delay(0, false).await;
        let rule = self.lose(0, 100).await;
        assert_eq!(round_trip().await, None, "a host cannot be cut off");
        self.lift(rule).await;
        until("the host is back", async || round_trip().await.is_some()).await;
    }

    /// Gives a host the next address, under the same name.
    pub async fn renumber(&self, host: usize) {
        let endings = {
            let mut endings = self.endings.lock();
            endings[host] = endings[host] % 250 + 1;
            *endings
        };
        let address = |host: usize| format!("10.77.{}.{}", host + 1, endings[host]);
        let script = format!(
            "link set lo up\nlink set eth0 up\naddress flush eth0\naddress add {}/16 dev eth0\n",
            address(host)
        );
        run(&format!("ip -n {} -batch -", HOSTS[host]), &script).await;
        let lines = HOSTS.iter().enumerate().map(|(host, name)| format!("{} {name}\n", address(host)));
        fs::write(&self.hosts_file, lines.collect::<String>()).unwrap();
    }

    pub fn command(&self, host: usize, program: &Path) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", HOSTS[host]]).arg(program);
        command
    }

    /// `host` no longer hears these. They still hear it.
    pub async fn deafen(&self, host: usize, to: &[usize]) -> Rule {
        let sources: Vec<_> = to.iter().map(|source| format!("10.77.{}.0/24", source + 1)).collect();
        self.filter(host, &format!("ip saddr {{ {} }} drop", sources.join(", "))).await
    }

    /// Of the packets that reach `host`.
    pub async fn lose(&self, host: usize, percent: u32) -> Rule {
        self.filter(host, &format!("iif eth0 numgen random mod 101 <= {percent} drop")).await
    }

    async fn filter(&self, host: usize, rule: &str) -> Rule {
        let table = format!("t{}", fastrand::u64(..));
        let script = format!("table ip {table} {{\nchain c {{\ntype filter hook input priority 0\n{rule}\n}}\n}}\n");
        run(&format!("ip netns exec {} nft -f -", HOSTS[host]), &script).await;
        Rule(host, table)
    }

    pub async fn lift(&self, Rule(host, table): Rule) {
        run(&format!("ip netns exec {} nft delete table ip {table}", HOSTS[host]), "").await;
    }

    pub async fn delay(&self, host: usize, is_delayed: bool) {
        run(&format!("ip link set {} master {}", HOSTS[host], if is_delayed { "slow" } else { "fast" }), "").await;
        // The bridges would go on looking for the host where it was.
        run("ip -batch -", "link set fast type bridge fdb_flush\nlink set slow type bridge fdb_flush\n").await;
    }
}
