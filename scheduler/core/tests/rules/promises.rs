//! Random edits, pauses, outages, results and stale commands, judged against the five promises.
//!
//! The judge shares no code with the core. It knows only when each job had which period, and what executors saw.
//! A failure prints its seed. `QUORON_SEEDS=FIRST..LAST` runs others.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use quoron_common::time::{END_OF_TIME, Millis, from_timestamp};
use quoron_core::{State, limits};
use quoron_proto::{
    api::{self, instance::Kind, job::Overlap},
    store::{self, command::Action},
};

use crate::sim::*;

const JOBS: [&str; 3] = ["a", "b", "c"];
const EXECUTORS: [&str; 2] = ["x", "y"];
const QUOTA: u64 = 20;

/// Each job's periods, with the time from which each held. Zero is no schedule.
#[derive(Default)]
struct Model(BTreeMap<&'static str, Vec<(Millis, Millis)>>);

impl Model {
    fn due_times(&self, job: &str) -> Vec<Millis> {
        let eras =
            self.0[job].windows(2).map(|pair| (pair[0].0, pair[1].0, pair[0].1)).filter(|(.., period)| *period != 0);
        eras.flat_map(|(since, until, period)| (since / period + 1..=until / period).map(move |step| step * period))
            .collect()
    }
}

struct Run {
    sim: Sim,
    rng: Rng,
    model: Model,
    /// Fixed for the run, so that the judge knows which jobs may overlap.
    overlaps: BTreeMap<&'static str, Overlap>,
    acknowledged: Vec<String>,
    /// Planned, but committed only later.
    stale: Vec<store::Batch>,
}

impl Run {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn edit(&mut self, name: &'static str, period: Millis) {
        let job = api::Job {
            overlap: self.overlaps[name].into(),
            missed: if period == 0 { 0 } else { self.rng.i32(0..=3) },
            max_wait: span(self.pick(&[0, 0, 8 * SECOND, 70 * SECOND])),
            timeout: span(self.pick(&[0, 0, 2 * SECOND])),
            deadline: span(self.pick(&[0, 0, 9 * SECOND])),
            jitter: span(if period == 0 { 0 } else { self.pick(&[0, 0, 4 * SECOND]) }),
            retry: self.rng.bool().then_some(api::Retry { attempts: 3, backoff: span(SECOND), max_backoff: None }),
            on_lost: self.rng.i32(0..=2),
            priority: self.rng.i32(-1..=1),
            max_parallel: self.pick(&[None, None, Some(1), Some(2)]),
            rate: self.pick(&[None, None, Some(0.7), Some(30.0)]),
            route: if name == "c" { 0 } else { self.rng.i32(0..=10) },
            broadcast: name == "c" && self.rng.bool(),
            shards: if name == "b" { Some(self.rng.u32(1..=4)) } else { None },
            range: self.rng.bool().then_some(api::Range { start: 0, end: 10 }),
            ..every(name, period)
        };
        self.sim.put(job).unwrap();
        self.model.0.entry(name).or_default().push((self.sim.now, period));
    }

    fn step(&mut self) {
        let (name, executor, now) = (self.pick(&JOBS), self.pick(&EXECUTORS), self.sim.now);
        let exists = self.sim.state.get_job("", name).is_ok();
        match self.rng.u32(..20) {
            0 | 1 => {
                let period = self.pick(&[0, 700, SECOND, 3 * SECOND, 10 * SECOND]);
                self.edit(name, period);
            }
            2 if exists => self.sim.pause(name, self.rng.u32(..3) == 0),
            3 => {
                let scope = self.pick(&["", "default"]);
                self.sim.update_namespace(scope, Some(self.rng.u32(..4) == 0), None);
            }
            4 => self.outage(),
            5 => self.sim.cut_off(executor),
            6 => self.sim.end_lease(executor),
            7 | 8 => drop(self.sim.reconnect(executor)),
            9 => self.sim.connect_as(api::Register {
                id: executor.into(),
                slots: self.rng.u32(1..4),
                ..Default::default()
            }),
            10 | 11 => {
                let trigger = api::Trigger {
                    key: self.pick(&["", "k"]).into(),
                    delay: span(self.pick(&[0, 5 * SECOND])),
                    ..Default::default()
                };
                self.acknowledged.extend(self.sim.trigger_with(name, trigger).map(|instance| instance.id));
            }
            // A fire in the same batch may end it first.
            12 => {
                let id = self.rng.choice(self.sim.live()).unwrap_or_default().id;
                let _ = self.sim.send(Action::Cancel(store::Cancel { namespace: String::new(), id }));
            }
            13 => drop(self.sim.replay(name, now - self.rng.i64(..).rem_euclid(MINUTE), END_OF_TIME)),
            14 => {
                let options = api::BackfillJobRequest { downstream: self.rng.bool(), ..Default::default() };
                let _ = self.sim.backfill(name, now - 5 * SECOND, now, options);
            }
            15 if exists && name == "c" => {
                self.sim.delete(name).unwrap();
                self.model.0.entry(name).or_default().push((now, 0));
            }
            16 => {
                self.sim.now += self.rng.i64(0..2 * SECOND);
                self.stale.push(self.sim.planner.plan(&self.sim.state, self.sim.now, Vec::new()));
            }
            17 => self.commit_stale(),
            _ => {}
        }
        if self.rng.u32(..4) > 0 {
            self.sim.run(self.rng.i64(0..6 * SECOND));
        }
    }

    /// Promise 4.
    fn outage(&mut self) {
        let running = |sim: &Sim| {
            sim.live().into_iter().filter(|it| it.state() == Is::Running).map(|it| it.id).collect::<Vec<_>>()
        };
        let before = running(&self.sim);
        let duration = self.pick(&[400, 7 * SECOND, 90 * SECOND]);
        self.sim.outage(duration);
        self.sim.apply(store::Batch { now: self.sim.now, ..Default::default() });
        let after = running(&self.sim);
        for instance in before.iter().filter(|id| !after.contains(id)).map(|id| self.sim.instance(id)) {
            let was_idle = instance
                .shards
                .iter()
                .flat_map(|shard| &shard.attempts)
                .all(|attempt| attempt.end_time != instance.end_time);
            assert!(was_idle, "an outage has ended running work: {instance:?}");
        }
    }

    /// An old plan, or the fires, draws and results of any batch so far, once more.
    fn commit_stale(&mut self) {
        let mut batch = self.stale.pop().unwrap_or_else(|| self.sim.log[self.rng.usize(..self.sim.log.len())].clone());
        batch.commands.retain(|command| {
            matches!(command.action, Some(Action::Fire(_) | Action::Defer(_) | Action::Draw(_) | Action::Report(_)))
        });
        self.sim.apply(batch);
    }

    /// Promise 5.
    fn assert_bounded(&self) {
        let live = self.sim.live();
        let waiting = live.iter().filter(|it| it.kind() == Kind::Scheduled && it.state() == Is::Waiting).count();
        assert!(
            waiting <= 30 && live.len() <= 3 * QUOTA as usize + 30,
            "{waiting} scheduled instances wait, of {}",
            live.len()
        );
        for worker in self.sim.workers.values() {
            let held = self.sim.state.list_executors("", "").find(|executor| executor.id == worker.registration.id);
            assert!(
                held.is_none_or(|executor| executor.running <= 3),
                "an executor has more attempts than it ever had slots"
            );
        }
    }

    /// Ends every pause and schedule, and lets all work finish.
    fn settle(&mut self) {
        JOBS.into_iter().for_each(|name| self.edit(name, 0));
        JOBS.into_iter().for_each(|name| self.sim.pause(name, false));
        ["", "default"].into_iter().for_each(|scope| self.sim.update_namespace(scope, Some(false), None));
        EXECUTORS.into_iter().for_each(|executor| drop(self.sim.reconnect(executor)));
        self.sim.run(3 * DAY);
        assert_eq!(self.sim.live(), []);
    }

    /// Promise 1.
    fn assert_ledger(&self, job: &str) {
        let due = self.model.due_times(job);
        let of_kind = |kind| self.sim.ended.iter().filter(move |it| it.job == job && it.kind() == kind);
        let mut accounted: Vec<_> = of_kind(Kind::Scheduled).map(|it| from_timestamp(it.scheduled_time)).collect();
        let mut replayable: BTreeSet<_> = of_kind(Kind::Scheduled)
            .filter(|it| it.state() == Is::Expired)
            .map(|it| from_timestamp(it.scheduled_time))
            .collect();
        for (first, last, count) in self.sim.missed(job) {
            let inside: Vec<_> = due.iter().copied().filter(|time| (first..=last).contains(time)).collect();
            assert_eq!((inside.first(), inside.last(), inside.len() as u64), (Some(&first), Some(&last), count));
            replayable.extend(&inside);
            accounted.extend(inside);
        }
        accounted.sort_unstable();
        assert_eq!(accounted, due, "job {job}");
        assert!(
            of_kind(Kind::Replay).all(|it| replayable.remove(&from_timestamp(it.scheduled_time))),
            "a replay of what was not missed, or a second"
        );
    }

    /// Promise 3, and the overlap rule.
    fn assert_attempts(&self) {
        let (mut tokens, mut keys, mut owners) = (BTreeSet::new(), BTreeMap::new(), BTreeMap::new());
        for Start { assignment: run, .. } in &self.sim.starts {
            assert!(tokens.insert(run.token), "an attempt has started twice");
            assert_eq!(
                *keys.entry((&run.instance, run.shard_index)).or_insert(&run.idempotency_key),
                &run.idempotency_key
            );
            let shard = (&run.instance, run.shard_index);
            assert_eq!(*owners.entry(&run.idempotency_key).or_insert(shard), shard);
        }
        let mut busy_until = BTreeMap::new();
        let mut ran: Vec<_> = self.sim.ended.iter().filter(|instance| instance.start_time.is_some()).collect();
        ran.sort_by_key(|instance| {
            instance.shards.iter().flat_map(|shard| &shard.attempts).map(|attempt| attempt.fencing_token).min()
        });
        for instance in ran {
            for attempts in instance.shards.iter().map(|shard| &shard.attempts) {
                for pair in attempts.windows(2) {
                    assert!(pair[0].fencing_token < pair[1].fencing_token && pair[0].outcome() != Ending::Succeeded);
                    assert!(from_timestamp(pair[0].end_time) <= from_timestamp(pair[1].start_time));
                }
                assert!(attempts.len() <= 3 + limits::RETRIES_AFTER_LOSS);
            }
            let last_tries = instance.shards.iter().filter_map(|shard| shard.attempts.last());
            let succeeded = last_tries.filter(|attempt| attempt.outcome() == Ending::Succeeded).count();
            assert_eq!(instance.state() == Is::Succeeded, succeeded == instance.shard_total as usize);
            assert!(from_timestamp(instance.start_time) >= from_timestamp(instance.scheduled_time));
            let earlier_end = busy_until.insert((&instance.job, &instance.key), from_timestamp(instance.end_time));
            let may_overlap = self.overlaps.get(&*instance.job) == Some(&Overlap::Allow);
            assert!(
                may_overlap || earlier_end.is_none_or(|end| end <= from_timestamp(instance.start_time)),
                "{} overlaps",
                instance.id
            );
        }
        assert!(self.sim.ended.iter().all(|instance| !instance.reason.is_empty()));
    }

    /// Promise 2: the log alone gives the same state, whether or not a replica passes through snapshots on the way.
    fn assert_replicas(&mut self) {
        let (mut plain, mut restarted) = (State::default(), State::default());
        for batch in &self.sim.log {
            let (a, b) = (plain.apply(batch.clone()), restarted.apply(batch.clone()));
            assert_eq!(a.outcomes, b.outcomes);
            if self.rng.u32(..10) == 0 {
                restarted = restored(&restarted);
                assert!(restarted.is_equal_to(&plain));
            }
        }
        assert!(plain.is_equal_to(&self.sim.state) && restarted.is_equal_to(&self.sim.state));
        assert!(self.acknowledged.iter().all(|id| self.sim.instance(id).end_time.is_some()));
    }
}

/// Returns how many attempts there were.
fn play(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let overlaps = JOBS.map(|job| (job, Overlap::try_from(rng.i32(1..=5)).unwrap())).into();
    let mut run =
        Run { sim: Sim::empty(), rng, model: Model::default(), overlaps, acknowledged: Vec::new(), stale: Vec::new() };
    run.sim.behaviour = Box::new(move |attempt| {
        let mut rng = Rng::with_seed(seed << 32 | attempt.token);
        ([0, 300, 1500, 6000][rng.usize(..4)], if rng.u32(..4) == 0 { Ending::Failed } else { Ending::Succeeded })
    });
    run.sim.update_namespace("default", None, Some(api::Quota { instances: QUOTA, ..Default::default() }));
    EXECUTORS.into_iter().for_each(|id| run.sim.connect_with_slots(id, 3));
    JOBS.into_iter().for_each(|name| run.edit(name, SECOND));
    run.sim
        .put(api::Job { after: vec!["a".into(), "b".into()], join: api::job::Join::Latest.into(), ..job("child") })
        .unwrap();
    for _ in 0..120 {
        run.step();
        run.assert_bounded();
    }
    run.settle();
    JOBS.into_iter().for_each(|job| run.assert_ledger(job));
    run.assert_attempts();
    run.assert_replicas();
    run.sim.starts.len()
}

#[test]
fn the_five_promises_hold() {
    let seeds = std::env::var("QUORON_SEEDS").unwrap_or_else(|_| "0..60".to_owned());
    let (first, last) =
        seeds.split_once("..").map(|(first, last)| (first.parse::<u64>().unwrap(), last.parse().unwrap())).unwrap();
    let attempts: usize = (first..=last)
        .map(|seed| std::panic::catch_unwind(|| play(seed)).unwrap_or_else(|_| panic!("seed {seed} failed")))
        .sum();
    assert!(attempts as u64 > 30 * (last - first), "too little happened to prove anything: {attempts} attempts");
}
