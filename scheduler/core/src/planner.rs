//! The leader's half of scheduling: everything that needs a calendar or zone data.
//!
//! Due times travel in commands, so replicas agree even if their zone databases do not.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use prost::Message;
use quoron_common::{
    schedule::{Run, Schedule},
    time::Millis,
};
use quoron_proto::{
    api,
    store::{self, command::Action},
};

use crate::{State, apply::ledger::Fate, limits, model::Job, prefetch, spec};

const MAX_CACHED_SCHEDULES: usize = 20_000;

#[derive(Default)]
pub struct Planner {
    /// By encoded timing.
    schedules: HashMap<Bytes, Parsed>,
}

/// Jobs that share a schedule mostly ask it the same question in a row, so it keeps its last answers.
struct Parsed {
    schedule: Option<Schedule>,
    last_next: Option<(Millis, Millis)>,
    last_count: Option<(Millis, Run)>,
}

impl Parsed {
    /// Zero if there is none.
    fn next_after(&mut self, after: Millis) -> Millis {
        let search = || self.schedule.as_ref().and_then(|schedule| schedule.next_after(after)).unwrap_or(0);
        let next = self.last_next.filter(|(asked, _)| *asked == after).map_or_else(search, |(_, next)| next);
        self.last_next = Some((after, next));
        next
    }

    fn count(&mut self, first: Millis, until: Millis, searches: &mut u64) -> Run {
        if let Some((_, run)) = self.last_count.filter(|(asked, run)| *asked == first && run.last <= until) {
            return run;
        }
        let single = Run { last: first, count: 1, following: None };
        let run = self
            .schedule
            .as_ref()
            .map_or(single, |schedule| schedule.count_from(first, until, limits::SEARCHES_IN_A_BATCH));
        *searches = searches.saturating_sub(run.count);
        self.last_count = Some((first, run));
        run
    }
}

impl Planner {
    /// Builds the next batch: what is due at `now`, and then `requests`, which are its last commands.
    pub fn plan(&mut self, state: &State, now: Millis, requests: Vec<store::Command>) -> store::Batch {
        let now = now.max(state.now());
        let mut actions = self.fires(state, now);
        let mut searches = limits::SEARCHES_IN_A_BATCH;
        for job in due(state, &state.index.draws, now).take(limits::DRAWS_IN_A_BATCH) {
            actions.extend(self.draw(state, job, now, &mut searches).map(Action::Draw));
            if searches == 0 {
                break;
            }
        }
        let planned = actions.into_iter().map(store::Command::from);
        let commands = planned.chain(requests.into_iter().map(|command| Self::complete(command, now))).collect();
        store::Batch { now, planned_at: state.counters.definition, commands }
    }

    /// The batch with which a new cluster takes over the state of `predecessor`, and fires nothing for the past.
    pub fn plan_succession(&mut self, state: &State, now: Millis, predecessor: u64) -> store::Batch {
        let now = now.max(state.now());
        let defer = |job: &Job| {
            let next = self.parse(&job.definition.timing).next_after(now);
            Action::Defer(store::Defer { job: job.uid, cursor: job.cursor, next })
        };
        let actions = due(state, &state.index.fires, now).map(defer).chain([Action::Succeed(predecessor)]);
        store::Batch { now, planned_at: state.counters.definition, commands: actions.map(Into::into).collect() }
    }

    fn fires(&mut self, state: &State, now: Millis) -> Vec<Action> {
        let mut actions = Vec::new();
        for job in due(state, &state.index.fires, now).take(limits::FIRES_IN_A_BATCH) {
            let parsed = self.parse(&job.definition.timing);
            let (due, next) = (job.cursor, parsed.next_after(job.cursor));
            match actions.last_mut() {
                _ if (1..=now).contains(&next) => {
                    actions.push(Action::Defer(store::Defer {
                        job: job.uid,
                        cursor: due,
                        next: parsed.next_after(now),
                    }));
                }
                Some(Action::Fire(fire)) if (fire.due, fire.next) == (due, next) => fire.jobs.push(job.uid),
                _ => actions.push(Action::Fire(store::Fire { due, next, jobs: vec![job.uid] })),
            }
        }
        actions
    }

    fn draw(&mut self, state: &State, job: &Job, now: Millis, searches: &mut u64) -> Option<store::Draw> {
        let head = job.backlog.first()?;
        let parsed = self.parse(&head.timing);
        let (due, next) = (head.next, parsed.next_after(head.next));
        let Fate::Missed { reason, through, but_latest } = state.fate(job, head, next, now) else {
            return Some(store::Draw { job: job.uid, due, next, miss: None });
        };
        let mut run = parsed.count(due, through, searches);
        if but_latest && run.following.is_none_or(|following| following > through) {
            run = parsed.count(due, run.last - 1, searches);
        }
        let miss = store::Miss { last: run.last, count: run.count, reason: reason.into() };
        Some(store::Draw { job: job.uid, due, next: run.following.unwrap_or(0), miss: Some(miss) })
    }

    /// Fills in the due times that a request needs as of its own batch.
    fn complete(mut command: store::Command, now: Millis) -> store::Command {
        if let Some(Action::PutJobs(put)) = &mut command.action {
            // These may not be due for long, and must not push out the schedules that are.
            let mut planner = Self::default();
            for job in &mut put.jobs {
                let timing = spec::timing_of(&api::Job::decode(&*job.spec).unwrap_or_default());
                job.first_due = planner.parse(&timing.encode_to_vec().into()).next_after(now);
            }
        }
        command
    }

    fn parse(&mut self, timing: &Bytes) -> &mut Parsed {
        if self.schedules.len() >= MAX_CACHED_SCHEDULES {
            self.schedules.clear();
        }
        self.schedules.entry(timing.clone()).or_insert_with(|| {
            let schedule = store::Timing::decode(&**timing).ok().and_then(|timing| Schedule::new(&timing).ok());
            Parsed { schedule, last_next: None, last_count: None }
        })
    }
}

fn due<'a>(state: &'a State, timers: &'a BTreeSet<(Millis, u64)>, now: Millis) -> impl Iterator<Item = &'a Job> {
    let uids = timers.range(..=(now, u64::MAX)).map(|(_, uid)| *uid);
    prefetch::ahead(uids, |uids| state.prefetch_jobs(uids)).filter_map(|uid| state.jobs.get(uid))
}
