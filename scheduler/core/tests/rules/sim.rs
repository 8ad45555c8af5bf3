//! A leader, its executors and a history, with a clock that moves only when told.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use quoron_common::time::{self, Millis};
pub use quoron_common::time::{DAY, HOUR, MINUTE, SECOND};
use quoron_core::{
    Archived, InstanceId, Outcome, Planner, Rejection, Restorer, State, orders, spec,
    view::{self, InstanceQuery, Outbox, Position},
};
pub use quoron_proto::api::{attempt::Outcome as Ending, instance::State as Is};
use quoron_proto::{
    api,
    store::{self, command::Action, reply},
};

pub fn at(text: &str) -> Millis {
    time::parse_time(text, &TimeZone::UTC).unwrap()
}

pub fn job(name: &str) -> api::Job {
    api::Job { name: name.into(), handler: "work".into(), ..Default::default() }
}

pub fn every(name: &str, period: Millis) -> api::Job {
    api::Job { every: time::to_duration(period), ..job(name) }
}

pub fn cron(name: &str, line: &str) -> api::Job {
    api::Job { cron: line.into(), ..job(name) }
}

pub fn named(job: &str) -> Option<store::JobName> {
    Some(store::JobName { namespace: String::new(), name: job.into() })
}

pub fn restored(state: &State) -> State {
    let mut restorer = Restorer::default();
    state.snapshot().items().for_each(|item| restorer.push(item).unwrap());
    restorer.finish()
}

/// How long an attempt takes, and how it ends.
pub type Behaviour = Box<dyn Fn(&api::Assignment) -> (Millis, Ending)>;

pub struct Worker {
    pub uid: u64,
    pub registration: api::Register,
    outbox: Outbox,
    /// By token: when it ends, and how.
    pub running: BTreeMap<u64, (Millis, Ending)>,
    pub connected: bool,
}

pub struct Start {
    pub time: Millis,
    pub executor: String,
    pub assignment: api::Assignment,
}

pub struct Sim {
    pub now: Millis,
    pub state: State,
    pub planner: Planner,
    pub behaviour: Behaviour,
    /// Every attempt gives these too.
    pub outputs: BTreeMap<String, String>,
    /// Executors on which every attempt fails at once.
    pub broken: BTreeSet<&'static str>,
    pub workers: BTreeMap<String, Worker>,
    pub starts: Vec<Start>,
    pub ended: Vec<api::Instance>,
    /// The same, as they are stored, by id.
    records: BTreeMap<String, store::Instance>,
    pub archived_spans: Vec<api::MissedSpan>,

    /// Every batch, in order.
    pub log: Vec<store::Batch>,
}

impl Sim {
    /// At midnight UTC on Friday 1 January 2027, with no executor.
    pub fn empty() -> Self {
        Self {
            now: at("2027-01-01"),
            state: State::default(),
            planner: Planner::default(),
            behaviour: Box::new(|_| (0, Ending::Succeeded)),
            outputs: BTreeMap::new(),
            broken: BTreeSet::new(),
            workers: BTreeMap::new(),
            starts: Vec::new(),
            ended: Vec::new(),
            records: BTreeMap::new(),
            archived_spans: Vec::new(),

            log: Vec::new(),
        }
    }

    /// With these jobs, and one executor, `a`.
    pub fn with(jobs: impl IntoIterator<Item = api::Job>) -> Self {
        let mut sim = Self::empty();
        sim.connect("a");
        jobs.into_iter().for_each(|job| drop(sim.put(job).unwrap()));
        sim
    }

    pub fn takes(mut self, duration: Millis) -> Self {
        self.behaviour = Box::new(move |_| (duration, Ending::Succeeded));
        self
    }

    pub fn apply(&mut self, batch: store::Batch) -> Vec<Outcome> {
        self.log.push(batch.clone());
        let effects = self.state.apply(batch);
        for archived in effects.archived {
            match archived {
                Archived::Instance(it) => {
                    let view = view::ended_instance(it.definition.namespace(), it.definition.name(), &it, 0);
                    assert!(self.records.insert(view.id.clone(), it.record).is_none(), "{} has ended twice", view.id);
                    self.ended.push(view);
                }
                Archived::Audit(_) => {}
                Archived::Span(job, span) => {
                    self.archived_spans.push(view::missed_span(job.namespace(), job.name(), &span))
                }
            }
        }
        self.deliver();
        effects.outcomes
    }

    fn commit(&mut self, actions: Vec<Action>) -> Vec<Outcome> {
        let batch = self.planner.plan(&self.state, self.now, actions.into_iter().map(Into::into).collect());
        self.apply(batch)
    }

    /// Commits one command, and nothing after it.
    pub fn send(&mut self, action: Action) -> Outcome {
        self.commit(vec![action]).pop().unwrap()
    }

    fn deliver(&mut self) {
        for (id, worker) in self.workers.iter_mut().filter(|(_, worker)| worker.connected) {
            while let Ok(response) = worker.outbox.take(&self.state) {
                let is_last = response.assignments.is_empty();
                for assignment in response.assignments {
                    assert!(assignment.token > worker.registration.last_token, "an attempt is sent twice");
                    worker.registration.last_token = assignment.token;
                    let (duration, ending) =
                        if self.broken.contains(&**id) { (0, Ending::Failed) } else { (self.behaviour)(&assignment) };
                    worker.running.insert(assignment.token, (self.now + duration, ending));
                    self.starts.push(Start { time: self.now, executor: id.clone(), assignment });
                }
                for token in response.stop_tokens {
                    if let Some(end) = worker.running.get_mut(&token).filter(|(time, _)| *time > self.now) {
                        *end = (self.now, Ending::Stopped);
                    }
                }
                if is_last {
                    break;
                }
            }
        }
    }

    /// Lets time pass with the cluster up.
    pub fn run(&mut self, duration: Millis) {
        let end = self.now + duration;
        let mut steps_without_time = 0;
        loop {
            let connected = self.workers.values().filter(|worker| worker.connected);
            let results = connected.flat_map(|worker| worker.running.values().map(|(time, _)| *time));
            let Some(next) = results.chain(self.state.next_wake()).min().filter(|next| *next <= end) else { break };
            steps_without_time = if next > self.now { 0 } else { steps_without_time + 1 };
            assert!(steps_without_time < 200_000, "the leader is busy without end");
            self.now = self.now.max(next);
            let mut reports = Vec::new();
            for worker in self.workers.values_mut().filter(|worker| worker.connected) {
                let done = worker.running.extract_if(.., |_, (time, _)| *time <= self.now);
                // For the jobs after it, each attempt says which run it was, and passes its `range` on.
                let outputs = |token| {
                    let start = self.starts.iter().rev().take(1000).find(|start| start.assignment.token == token);
                    let run = start.map(|start| &start.assignment);
                    let range = run
                        .and_then(|run| run.params.get_key_value("range"))
                        .map(|(name, value)| (name.clone(), value.clone()));
                    let from = run.map(|run| ("from".to_owned(), run.instance.clone()));
                    from.into_iter().chain(range).chain(self.outputs.clone()).collect()
                };
                let results = done.map(|(token, (_, ending))| api::AttemptResult {
                    outputs: outputs(token),
                    token,
                    outcome: ending.into(),
                    ..Default::default()
                });
                let reports_of_one = api::Reports { results: results.collect(), progress: Vec::new() };
                if !reports_of_one.results.is_empty() {
                    reports.push(Action::Report(store::Report { executor: worker.uid, reports: Some(reports_of_one) }));
                }
            }
            self.commit(reports);
        }
        self.now = end;
    }

    /// Lets time pass with every node down. Another leader then starts from a snapshot.
    pub fn outage(&mut self, duration: Millis) {
        self.now += duration;
        let state = restored(&self.state);
        assert!(state.is_equal_to(&self.state));
        (self.state, self.planner) = (state, Planner::default());
    }

    pub fn connect(&mut self, id: &str) {
        self.connect_with_slots(id, 100);
    }

    pub fn connect_with_slots(&mut self, id: &str, slots: u32) {
        self.connect_as(api::Register { id: id.into(), slots, ..Default::default() });
    }

    /// As a new process.
    pub fn connect_as(&mut self, register: api::Register) {
        let incarnation = format!("incarnation {}", self.log.len());
        let handlers = if register.handlers.is_empty() { vec!["work".into()] } else { register.handlers.clone() };
        self.register(api::Register { incarnation, handlers, ..register }, BTreeMap::new()).unwrap();
    }

    /// The same process, with what it holds. Returns the tokens that it is told to stop.
    pub fn reconnect(&mut self, id: &str) -> Vec<u64> {
        let worker = self.workers.remove(id).unwrap();
        self.register(worker.registration, worker.running).unwrap()
    }

    pub fn register(
        &mut self,
        register: api::Register,
        running: BTreeMap<u64, (Millis, Ending)>,
    ) -> Result<Vec<u64>, Rejection> {
        let registration =
            spec::check_registration(api::Register { held_tokens: running.keys().copied().collect(), ..register })?;
        let reply = self.send(Action::Register(Box::new(registration.clone())))?;
        let Some(reply::Result::Registered(registered)) = reply.result else { panic!("not a registration") };
        let outbox = Outbox::new(registered.executor, &registration);
        self.workers.insert(
            registration.id.clone(),
            Worker { uid: registered.executor, registration, outbox, running, connected: true },
        );
        self.deliver();
        Ok(registered.stale_tokens)
    }

    pub fn report_progress(&mut self, id: &str, progress: api::AttemptProgress) {
        let reports = Some(api::Reports { progress: vec![progress], results: Vec::new() });
        self.send(Action::Report(store::Report { executor: self.workers[id].uid, reports })).unwrap();
    }

    pub fn drain(&mut self, id: &str, drained: bool) {
        self.send(Action::Drain(api::DrainExecutorRequest { id: id.into(), undo: !drained, ..Default::default() }))
            .unwrap();
    }

    pub fn executor(&self, id: &str) -> api::Executor {
        self.state.list_executors("", "").find(|executor| executor.id == id).unwrap()
    }

    /// The executor of each attempt, in order, joined. Their ids are mostly one letter.
    pub fn placements(&self) -> String {
        self.starts.iter().map(|start| &*start.executor).collect()
    }

    /// The executor is cut off, and the cluster does not know yet.
    pub fn cut_off(&mut self, id: &str) {
        self.workers.get_mut(id).unwrap().connected = false;
    }

    pub fn end_lease(&mut self, id: &str) {
        self.cut_off(id);
        let _ =
            self.send(Action::Deregister(store::Deregister { executor: self.workers[id].uid, ..Default::default() }));
    }

    pub fn put(&mut self, job: api::Job) -> Result<api::AppliedJob, Rejection> {
        let reply =
            self.send(Action::PutJobs(store::PutJobs { jobs: vec![spec::check_job(job)?], ..Default::default() }))?;
        let Some(reply::Result::Applied(mut applied)) = reply.result else { panic!("not an apply") };
        Ok(applied.results.remove(0))
    }

    pub fn pause(&mut self, job: &str, paused: bool) {
        self.send(Action::PauseJob(store::PauseJob { job: named(job), paused })).unwrap();
    }

    pub fn trigger(&mut self, job: &str) -> String {
        self.trigger_with(job, api::Trigger::default()).unwrap().id
    }

    pub fn trigger_with(&mut self, job: &str, trigger: api::Trigger) -> Result<api::Instance, Rejection> {
        let runs = vec![spec::check_trigger(trigger)?];
        self.send(Action::Trigger(store::Trigger { job: named(job), runs, single: true, ..Default::default() }))
            .map(instance_in)
    }

    pub fn delete(&mut self, job: &str) -> Outcome {
        let deletions = vec![store::DeleteJob { job: named(job), version: 0 }];
        self.send(Action::PutJobs(store::PutJobs { deletions, ..Default::default() }))
    }

    pub fn update_namespace(&mut self, name: &str, paused: Option<bool>, quota: Option<api::Quota>) {
        self.send(Action::UpdateNamespace(store::UpdateNamespace { name: name.into(), paused, quota })).unwrap();
    }

    pub fn retry(&mut self, id: &str) -> api::Instance {
        let mut instance = self.records[id].clone();
        instance.shards.iter_mut().for_each(|shard| shard.attempts.clear());
        self.instance_from(Action::Retry(store::Retry {
            job: named(InstanceId::parse(id).unwrap().job),
            instance: Some(instance),
        }))
    }

    pub fn replay(&mut self, job: &str, from: Millis, to: Millis) -> Result<api::RunsMade, Rejection> {
        self.order(self.state.missed_runs("", job)?.replay(from, to))
    }

    pub fn backfill(
        &mut self,
        job: &str,
        from: Millis,
        to: Millis,
        options: api::BackfillJobRequest,
    ) -> Result<api::RunsMade, Rejection> {
        let request =
            api::BackfillJobRequest { from_time: time::to_timestamp(from), to_time: time::to_timestamp(to), ..options };
        self.order(orders::backfill(&self.state.get_job("", job)?, &request, self.now)?)
    }

    pub fn order(&mut self, order: store::PlaceOrder) -> Result<api::RunsMade, Rejection> {
        let Some(reply::Result::Runs(runs)) = self.send(Action::PlaceOrder(order))?.result else {
            panic!("not an order")
        };
        Ok(runs)
    }

    /// The final states of a job's instances, in the order of their ends.
    pub fn endings(&self, job: &str) -> Vec<Is> {
        self.ended.iter().filter(|instance| instance.job == job).map(api::Instance::state).collect()
    }

    /// When each attempt of a job started.
    pub fn start_times(&self, job: &str) -> Vec<Millis> {
        self.starts.iter().filter(|start| start.assignment.job == job).map(|start| start.time).collect()
    }

    pub fn cancel(&mut self, id: &str) -> api::Instance {
        self.instance_from(Action::Cancel(store::Cancel { namespace: String::new(), id: id.into() }))
    }

    pub fn instance_from(&mut self, action: Action) -> api::Instance {
        instance_in(self.send(action).unwrap())
    }

    pub fn instance(&self, id: &str) -> api::Instance {
        let ended = || self.ended.iter().find(|instance| instance.id == id).cloned();
        self.state.get_instance("default", InstanceId::parse(id).unwrap(), 0).or_else(ended).unwrap()
    }

    /// Oldest first.
    pub fn live(&self) -> Vec<api::Instance> {
        let below = Position { scheduled: Millis::MAX, serial: 0 };
        let states = vec![Is::Waiting, Is::Running];
        let query = InstanceQuery {
            namespace: "default".into(),
            job: String::new(),
            states,
            from: 0,
            below,
            limit: usize::MAX,
        };
        self.state.list_instances(&query).into_iter().rev().map(|(_, instance)| instance).collect()
    }

    /// The scheduled time of each attempt of a job, in the order of their starts.
    pub fn started(&self, job: &str) -> Vec<Millis> {
        let starts = self.starts.iter().filter(|start| start.assignment.job == job);
        starts.map(|start| time::from_timestamp(start.assignment.scheduled_time)).collect()
    }

    /// Each span's first and last time, and its count.
    pub fn missed(&self, job: &str) -> Vec<(Millis, Millis, u64)> {
        let spans = self.state.missed_spans("default", job).unwrap().into_iter();
        spans
            .map(|span| (time::from_timestamp(span.from_time), time::from_timestamp(span.to_time), span.count))
            .collect()
    }
}

/// `count` times, `period` apart.
pub fn series(first: Millis, period: Millis, count: i64) -> Vec<Millis> {
    (0..count).map(|step| first + step * period).collect()
}

fn instance_in(reply: store::Reply) -> api::Instance {
    let Some(reply::Result::Instance(instance)) = reply.result else { panic!("not an instance") };
    *instance
}

pub fn span(duration: Millis) -> Option<prost_types::Duration> {
    time::to_duration(duration)
}
