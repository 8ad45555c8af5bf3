//! Creating, changing, pausing and deleting jobs.

use std::collections::BTreeSet;

use prost::Message;
use quoron_proto::{
    api::{self, applied_job::Change},
    store::{self, instance::Cause, put_jobs::Mode, reply},
};

use crate::{Invalid, Rejection, State, limits, model::Job, state::next};

impl State {
    /// All of the jobs or none: every check comes before the first change.
    pub(super) fn put_jobs(&mut self, put: store::PutJobs) -> Result<reply::Result, Rejection> {
        let decode = |put: &store::PutJob| api::Job::decode(&*put.spec).map_err(|error| Invalid::new("job", error));
        let specs = put.jobs.iter().map(decode).collect::<Result<Vec<_>, _>>()?;
        let mut names = BTreeSet::new();
        for (job, spec) in put.jobs.iter().zip(&specs) {
            if !names.insert((&spec.namespace, &spec.name)) {
                return Err(Invalid::new("name", format!("the job {:?} is given twice", spec.name)).into());
            }
            self.check_put(put.mode(), job, spec)?;
        }
        let results = put.jobs.into_iter().zip(&specs).map(|(job, spec)| self.put_job(job, spec)).collect();
        Ok(reply::Result::Applied(api::ApplyJobsResponse { results }))
    }

    fn check_put(&self, mode: Mode, put: &store::PutJob, spec: &api::Job) -> Result<(), Rejection> {
        match self.find_job(&spec.namespace, &spec.name) {
            Ok(_) if mode == Mode::Create => {
                Err(Rejection::AlreadyExists(format!("the job {:?} already exists; update it instead", spec.name)))
            }
            Ok(job) => check_version(job, put.version).and_then(|()| check_room_to_edit(job)),
            Err(missing) if mode == Mode::Update || put.version != 0 => Err(missing),
            Err(_) => Ok(()),
        }
    }

    fn put_job(&mut self, put: store::PutJob, spec: &api::Job) -> api::AppliedJob {
        let now = self.now();
        let known = self.job_named(&spec.namespace, &spec.name);
        let (uid, version) = known.map_or((self.counters.job + 1, 1), |job| (job.uid, job.version + 1));
        let current = known.filter(|job| !job.is_deleted());
        let is_redefined = current.is_none_or(|job| job.definition.record.spec != put.spec);
        let was_paused = current.is_some_and(Job::is_paused);
        let paused = put.paused.unwrap_or(was_paused);
        let (change, previous) = match current {
            None => (Change::Created, None),
            Some(job) if is_redefined || paused != was_paused => (Change::Updated, Some(self.job_view(job))),
            Some(_) => (Change::Unchanged, None),
        };
        if is_redefined {
            let id = next(&mut self.counters.definition);
            let definition =
                self.definitions.build(store::Definition { id, job_version: version, spec: put.spec }, spec);
            if uid > self.counters.job {
                let record = store::Job { uid: next(&mut self.counters.job), ..store::Job::default() };
                self.insert_job(Job { record, definition: definition.clone() });
            }
            self.edit_job(uid, |job| {
                if change == Change::Created {
                    (job.created, job.deleted) = (now, 0);
                }
                if change == Change::Created || job.definition.timing != definition.timing {
                    // A new leader's clock may be behind the state's, and an edit never fires for the past.
                    job.move_cursor_past(now, if put.first_due > now { put.first_due } else { 0 });
                }
                (job.record.definition, job.definition) = (id, definition);
            });
        }
        if change != Change::Unchanged {
            self.revise(uid, |job| job.set_paused(paused, now));
        }
        api::AppliedJob { job: self.jobs.get(uid).map(|job| self.job_view(job)), change: change.into(), previous }
    }

    pub(super) fn pause_job(&mut self, pause: store::PauseJob) -> Result<reply::Result, Rejection> {
        let name = pause.job.unwrap_or_default();
        let job = self.find_job(&name.namespace, &name.name)?;
        let (uid, now) = (job.uid, self.now());
        if job.is_paused() != pause.paused {
            check_room_to_edit(job)?;
            self.revise(uid, |job| job.set_paused(pause.paused, now));
        }
        self.job_reply(uid)
    }

    pub(super) fn delete_job(&mut self, delete: store::DeleteJob) -> Result<reply::Result, Rejection> {
        let name = delete.job.unwrap_or_default();
        let job = self.find_job(&name.namespace, &name.name)?;
        check_version(job, delete.version)?;
        let (uid, now) = (job.uid, self.now());
        self.revise(uid, |job| {
            job.deleted = now;
            job.move_cursor_past(now, 0);
            job.backlog.iter_mut().for_each(|stretch| stretch.abandoned = true);
        });
        let live: Vec<u64> = self.index.lanes.of_job(uid).map(|key| key.serial).collect();
        // From the back, so that ending one does not let the next go.
        live.into_iter().rev().for_each(|serial| self.stop_instance(serial, Cause::JobDeleted));
        self.job_reply(uid)
    }

    /// Makes a change that users see as a new version.
    fn revise(&mut self, uid: u64, change: impl FnOnce(&mut Job)) {
        let now = self.now();
        self.edit_job(uid, |job| {
            change(job);
            job.version += 1;
            job.updated = now;
        });
        self.review_backlog(uid);
    }

    fn job_reply(&self, uid: u64) -> Result<reply::Result, Rejection> {
        Ok(reply::Result::Job(Box::new(self.job_view(self.jobs.get(uid).ok_or(Rejection::Stale)?))))
    }
}

fn check_version(job: &Job, expected: u64) -> Result<(), Rejection> {
    if expected != 0 && expected != job.version {
        return Err(Rejection::VersionConflict {
            job: job.definition.name().to_owned(),
            expected,
            actual: job.version,
        });
    }
    Ok(())
}

/// While a job has a backlog, each edit or pause adds a part to it.
fn check_room_to_edit(job: &Job) -> Result<(), Rejection> {
    if job.backlog.len() + job.pauses.len() >= limits::BACKLOG_PARTS {
        let name = job.definition.name();
        return Err(Rejection::Exhausted(format!(
            "the job {name:?} has been changed too often while it has a backlog"
        )));
    }
    Ok(())
}
