//! Checks the graph of jobs that run after one another, as a change would leave it.

use std::collections::{BTreeMap, BTreeSet};

use quoron_proto::{api, store::Timing};

use crate::{Invalid, Rejection, State, limits, spec};

/// A namespace and a job's name.
pub type Name = (String, String);

/// Where a job's scheduled times come from. Parents can join on time only if theirs is the same.
#[derive(Clone, PartialEq)]
enum Source {
    Schedule(Timing),
    /// Nothing else has the times of this job.
    Job(String),
}

struct Graph<'a> {
    state: &'a State,
    /// `None` for a deletion.
    changes: &'a BTreeMap<Name, Option<&'a api::Job>>,
    /// Each with the length of the longest chain that ends in it.
    checked: BTreeMap<Name, (Source, usize)>,
    path: Vec<String>,
}

pub fn check(state: &State, changes: &BTreeMap<Name, Option<&api::Job>>) -> Result<(), Rejection> {
    let children_of = |(namespace, name): &Name| {
        let children = state.job_named(namespace, name).into_iter().flat_map(|job| state.children(&job.definition));
        children.map(|child| (namespace.clone(), child.definition.name().to_owned())).collect::<Vec<_>>()
    };
    let dependent = changes.iter().filter(|(_, job)| job.is_some_and(|job| !job.after.is_empty()));
    let mut affected: BTreeSet<Name> = dependent.map(|(name, _)| name.clone()).collect();
    let mut descendants: Vec<Name> =
        changes.keys().take_while(|_| !state.index.children.is_empty()).flat_map(children_of).collect();
    while let Some(name) = descendants.pop() {
        if !changes.contains_key(&name) && affected.insert(name.clone()) {
            descendants.extend(children_of(&name));
        }
    }
    let mut graph = Graph { state, changes, checked: BTreeMap::new(), path: Vec::new() };
    affected.iter().try_for_each(|name| graph.visit(name).map(drop))
}

impl Graph<'_> {
    fn visit(&mut self, name: &Name) -> Result<(Source, usize), Rejection> {
        if let Some(checked) = self.checked.get(name) {
            return Ok(checked.clone());
        }
        let job = self.job(name)?;
        if let Some(start) = self.path.iter().position(|on_path| *on_path == job.name) {
            return Err(refuse(format!(
                "the jobs form a cycle: {} after {}",
                self.path[start..].join(" after "),
                job.name
            )));
        }
        let too_deep = || refuse(format!("{:?} is in a chain of over {} jobs", job.name, limits::DEPENDENCY_DEPTH));
        if self.path.len() >= limits::DEPENDENCY_DEPTH {
            return Err(too_deep());
        }
        self.path.push(job.name.clone());
        let parents = job.after.iter().map(|parent| self.visit(&(name.0.clone(), parent.clone())));
        let parents = parents.collect::<Result<Vec<_>, _>>()?;
        self.path.pop();

        let depth = 1 + parents.iter().map(|(_, depth)| *depth).max().unwrap_or(0);
        let source = match &*parents {
            _ if depth > limits::DEPENDENCY_DEPTH => return Err(too_deep()),
            [] => own_source(&job),
            [_, _, ..] if job.join() == api::job::Join::Latest => Source::Job(job.name.clone()),
            [(first, _), ..] => match parents.iter().position(|(source, _)| source != first) {
                None => first.clone(),
                Some(other) => {
                    let (first, other) = (&job.after[0], &job.after[other]);
                    let cause = format!(
                        "{first:?} and {other:?} do not share a schedule, so {:?} must say `join: latest`",
                        job.name
                    );
                    return Err(refuse(cause));
                }
            },
        };
        self.checked.insert(name.clone(), (source.clone(), depth));
        Ok((source, depth))
    }

    fn job(&self, name: &Name) -> Result<api::Job, Rejection> {
        let (parent, child) = (&name.1, self.path.last().map_or("", String::as_str));
        match self.changes.get(name) {
            Some(Some(job)) => Ok((*job).clone()),
            Some(None) => {
                Err(Rejection::Precondition(format!("{child:?} runs after {parent:?}; change or delete it first")))
            }
            None => (self.state.find_job(&name.0, parent).map(|job| job.definition.spec()))
                .map_err(|_| refuse(format!("{child:?} runs after {parent:?}, and there is no such job"))),
        }
    }
}

fn refuse(cause: String) -> Rejection {
    Invalid::new("after", cause).into()
}

/// Only what places the due times counts. Bounds and exclusions just leave some out.
fn own_source(job: &api::Job) -> Source {
    let timing = spec::timing_of(job);
    if !timing.cron.is_empty() {
        let cron = timing.cron.split_whitespace().collect::<Vec<_>>().join(" ").to_uppercase();
        let dialect = if cron.split(' ').count() > 5 { timing.dialect } else { 0 };
        let timezone = if timing.timezone.is_empty() { "UTC".to_owned() } else { timing.timezone.to_uppercase() };
        Source::Schedule(Timing { cron, dialect, timezone, ..Timing::default() })
    } else if timing.every != 0 {
        Source::Schedule(Timing { every: timing.every, start: timing.start % timing.every, ..Timing::default() })
    } else if timing.at != 0 {
        Source::Schedule(Timing { at: timing.at, ..Timing::default() })
    } else {
        Source::Job(job.name.clone())
    }
}
