//! The faults. Those of nodes come in rounds of up to three at once, and those of executors run beside them.

use std::{collections::BTreeMap, fs, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use quoron_common::{
    call,
    credentials::unique_id,
    time::{self, SECOND},
};
use quoron_proto::api;
use rustix::process::Signal;
use tokio::task::JoinHandle;

use crate::{
    checker::Absence,
    network::{HOSTS, Rule},
    power,
    world::{EXECUTORS, NODES, Processes, World, address},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Terminate,
    Freeze,
    FullPartition,
    OneWayPartition,
    PartialPartition,
    Loss,
    Delay,
    PowerCut,
    RestartAll,
    NewAddressesForAll,
    PowerCutOfAll,
    WipedDisk,
    Grow,
    Shrink,
    ExecutorKilled,
    ExecutorFrozen,
    ExecutorCutOff,
}

use Fault::*;

/// Each comes once before any comes again, so a short run has them all.
const OF_NODES: [Fault; 17] = [
    Kill,
    Kill,
    Terminate,
    Freeze,
    Freeze,
    FullPartition,
    OneWayPartition,
    PartialPartition,
    Loss,
    Delay,
    PowerCut,
    RestartAll,
    NewAddressesForAll,
    PowerCutOfAll,
    WipedDisk,
    Grow,
    Shrink,
];

enum Cure {
    Restart(usize),
    Thaw(usize),
    Lift(Rule),
    Hasten(usize),
}

pub struct Nemesis<'a> {
    world: &'a World,
    wanted: usize,
    has_only_blackouts: bool,
    pub dealt: Mutex<BTreeMap<Fault, usize>>,
}

/// The nodes, as their faults leave them.
pub struct Nodes {
    pub processes: Processes,
    /// The last words of those that stopped by themselves, which none may.
    pub stops: Vec<String>,
    /// One whose removal has been asked for.
    leaving: Option<(usize, JoinHandle<()>)>,
}

impl Nodes {
    pub fn start(world: &World) -> Self {
        let processes = (0..3).map(|node| (node, world.start_node(node, &[0, 1, 2]))).collect();
        Self { processes, stops: Vec::new(), leaving: None }
    }

    pub fn members(&self) -> Vec<usize> {
        self.processes.keys().copied().collect()
    }

    /// Switches off a node that has been removed. Any other that has stopped is noted and started again, so that
    /// the checker still learns what was lost.
    pub async fn tidy(&mut self, world: &World) {
        if let Some((node, _)) = self.leaving.take_if(|(_, removal)| removal.is_finished()) {
            self.processes.remove(&node).unwrap().kill().await;
            fs::remove_dir_all(world.data_dir(node)).unwrap();
        }
        let members = self.members();
        for (node, process) in &mut self.processes {
            if !process.is_running() && self.leaving.as_ref().is_none_or(|it| it.0 != *node) {
                self.stops.push(format!("{}: {}", HOSTS[*node], process.log().lines().last().unwrap_or_default()));
                *process = world.start_node(*node, &members);
            }
        }
    }
}

async fn pause(random: &mut Rng, millis: std::ops::Range<u64>) {
    tokio::time::sleep(Duration::from_millis(random.u64(millis))).await;
}

impl<'a> Nemesis<'a> {
    pub fn new(world: &'a World, wanted: usize, has_only_blackouts: bool) -> Self {
        Self { world, wanted, has_only_blackouts, dealt: Mutex::default() }
    }

    fn wants_more(&self) -> bool {
        let dealt = self.dealt.lock();
        dealt.values().sum::<usize>() < self.wanted
            || (dealt.len() <= ExecutorCutOff as usize && !self.has_only_blackouts)
    }

    fn note(&self, fault: Fault, host: usize) {
        *self.dealt.lock().entry(fault).or_default() += 1;
        eprintln!("{} {fault:?} {}", time::format_utc(time::now()), HOSTS[host]);
    }

    pub async fn trouble_nodes(&self, nodes: &mut Nodes, mut random: Rng) {
        let (mut deck, mut rounds_unsettled) = (Vec::new(), 0);
        while self.wants_more() {
            nodes.tidy(self.world).await;
            let (members, mut cures) = (nodes.members(), Vec::new());
            let leader = self.world.settled_leader(&members).await.filter(|_| nodes.leaving.is_none());
            rounds_unsettled = if leader.is_some() { 0 } else { rounds_unsettled + 1 };
            assert!(rounds_unsettled < 300, "the members do not settle");
            // A node that copies a long history needs a calm moment to finish.
            if rounds_unsettled % 4 >= 2 {
                pause(&mut random, 500..1000).await;
                continue;
            }
            let mut untouched: Vec<_> =
                members.iter().copied().filter(|node| nodes.leaving.as_ref().is_none_or(|it| it.0 != *node)).collect();
            random.shuffle(&mut untouched);
            if random.bool() {
                untouched.sort_by_key(|node| Some(*node) == leader);
            }
            // One change of members at a time, from a settled cluster: two lost disks may be a lost majority.
            let mut may_change = leader.is_some();
            for _ in 0..random.usize(1..=3) {
                let is_possible = |fault: &Fault| match fault {
                    WipedDisk => may_change,
                    Grow => may_change && members.len() < NODES.len(),
                    Shrink => may_change && members.len() > 3,
                    RestartAll | NewAddressesForAll | PowerCutOfAll => cures.is_empty(),
                    _ => true,
                };
                if !deck.iter().any(is_possible) {
                    let kinds = if self.has_only_blackouts { &[PowerCutOfAll][..] } else { &OF_NODES };
                    let mut fresh: Vec<_> = kinds.iter().copied().filter(|fault| !deck.contains(fault)).collect();
                    random.shuffle(&mut fresh);
                    deck.extend(fresh);
                }
                let Some(node) = untouched.pop() else { break };
                let fault = deck.remove(deck.iter().position(is_possible).unwrap());
                may_change &= !matches!(fault, WipedDisk | Grow | Shrink);
                self.note(fault, node);
                cures.extend(self.deal(fault, node, nodes, &mut random).await);
                if matches!(fault, RestartAll | NewAddressesForAll | PowerCutOfAll) {
                    break;
                }
                pause(&mut random, 0..300).await;
            }
            // Now and then for longer than it takes due times to count as missed.
            let longest = if random.u8(..40) == 0 { 7000 } else { 1500 };
            pause(&mut random, 100..longest).await;
            for cure in cures {
                self.cure(cure, nodes).await;
            }
            pause(&mut random, 500..1500).await;
        }
    }

    async fn deal(&self, fault: Fault, node: usize, nodes: &mut Nodes, random: &mut Rng) -> Vec<Cure> {
        let (World { network, client, .. }, members) = (self.world, nodes.members());
        let others: Vec<_> = members.iter().copied().filter(|other| *other != node).collect();
        let process = nodes.processes.get_mut(&node).unwrap();
        let cut = async |ours: &[usize], theirs: &[usize], both_ways: bool| {
            let mut cures = Vec::new();
            for (deaf, to) in [(ours, theirs), (theirs, ours)].into_iter().take(1 + usize::from(both_ways)) {
                for host in deaf {
                    cures.push(Cure::Lift(network.deafen(*host, to).await));
                }
            }
            cures
        };
        match fault {
            Kill | PowerCut | WipedDisk => {
                process.kill().await;
                match fault {
                    PowerCut => power::cut(&self.world.data_dir(node), random),
                    WipedDisk => fs::remove_dir_all(self.world.data_dir(node)).unwrap(),
                    _ => {}
                }
                vec![Cure::Restart(node)]
            }
            Terminate => {
                process.signal(Signal::TERM);
                process.exit().await;
                vec![Cure::Restart(node)]
            }
            Freeze => {
                process.signal(Signal::STOP);
                vec![Cure::Thaw(node)]
            }
            FullPartition => {
                // The largest minority, with or without the executors on its side.
                let (allies, rest) = others.split_at((members.len() - 1) / 2 - 1);
                let rest: Vec<_> = rest.iter().copied().chain(EXECUTORS.filter(|_| random.bool())).collect();
                cut(&[&[node], allies].concat(), &rest, true).await
            }
            OneWayPartition if random.bool() => cut(&[node], &others, false).await,
            OneWayPartition => cut(&others, &[node], false).await,
            PartialPartition => cut(&[node], &[others[random.usize(..others.len())]], true).await,
            Loss => vec![Cure::Lift(network.lose(node, random.u32(5..40)).await)],
            Delay => {
                network.delay(node, true).await;
                vec![Cure::Hasten(node)]
            }
            RestartAll | NewAddressesForAll | PowerCutOfAll => {
                nodes
                    .processes
                    .values_mut()
                    .filter_map(|it| it.is_running().then_some(it))
                    .for_each(|it| it.signal(Signal::KILL));
                for (node, process) in &mut nodes.processes {
                    process.kill().await;
                    match fault {
                        PowerCutOfAll => power::cut(&self.world.data_dir(*node), random),
                        NewAddressesForAll => network.renumber(*node).await,
                        _ => {}
                    }
                }
                members.into_iter().map(Cure::Restart).collect()
            }
            Grow => {
                let new = NODES.into_iter().find(|node| !members.contains(node)).unwrap();
                nodes.processes.insert(new, self.world.start_node(new, &[&members[..], &[new]].concat()));
                Vec::new()
            }
            Shrink => {
                let (client, request) = (
                    client.clone(),
                    api::RemoveNodeRequest { node: address(node).to_string(), request_id: unique_id() },
                );
                let removal = tokio::spawn(async move {
                    while call!(client, cluster.remove_node, request.clone()).await.is_err() {
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                });
                nodes.leaving = Some((node, removal));
                Vec::new()
            }
            ExecutorKilled | ExecutorFrozen | ExecutorCutOff => unreachable!("not a fault of a node"),
        }
    }

    async fn cure(&self, cure: Cure, nodes: &mut Nodes) {
        match cure {
            Cure::Restart(node) => drop(nodes.processes.insert(node, self.world.start_node(node, &nodes.members()))),
            Cure::Thaw(node) => nodes.processes[&node].signal(Signal::CONT),
            Cure::Lift(rule) => self.world.network.lift(rule).await,
            Cure::Hasten(node) => self.world.network.delay(node, false).await,
        }
    }

    /// Troubles the executors of one kind, one at a time. Returns when each was away.
    pub async fn trouble_executors(&self, mut processes: Processes, mut random: Rng) -> (Processes, Vec<Absence>) {
        let (mut absences, hosts) = (Vec::new(), processes.keys().copied().collect::<Vec<_>>());
        let mut faults = [ExecutorKilled, ExecutorFrozen, ExecutorCutOff].into_iter().cycle().skip(random.usize(..3));
        while self.wants_more() {
            pause(&mut random, 1000..4000).await;
            let (host, fault, from) = (hosts[random.usize(..hosts.len())], faults.next().unwrap(), time::now());
            let process = processes.get_mut(&host).unwrap();
            assert!(process.is_running(), "{} has stopped", HOSTS[host]);
            self.note(fault, host);
            // Half of them outlast its lease.
            let lasts = if absences.len() % 2 == 0 { 12_000..13_000 } else { 100..4000 };
            if fault == ExecutorKilled {
                process.kill().await;
                pause(&mut random, lasts).await;
                *process = self.world.start_executor(host);
            } else if fault == ExecutorFrozen {
                process.signal(Signal::STOP);
                pause(&mut random, lasts).await;
                process.signal(Signal::CONT);
            } else {
                let rule = self.world.network.lose(host, 100).await;
                pause(&mut random, lasts).await;
                self.world.network.lift(rule).await;
            }
            absences.push(Absence { executor: host as u8, from, to: time::now() + SECOND });
        }
        (processes, absences)
    }
}
