//! Creating, changing, pausing and deleting jobs.

use quoron_proto::{
    api::{self, applied_job::Change},
    store::{self, reply},
};

use crate::{Rejection, State, edits::check_room_to_edit, model::Job, policy::GroupId, state::next};

impl State {
    /// All of the changes or none: every check comes before the first change.
    pub(super) fn put_jobs(&mut self, put: store::PutJobs) -> Result<reply::Result, Rejection> {
        let specs = self.check_edits(&put)?;
        let mut results: Vec<_> = put.jobs.into_iter().zip(specs).map(|(job, spec)| self.put_job(job, spec)).collect();
        results.extend(put.deletions.iter().map(|deletion| self.delete_job(deletion)));
        let groups = put.groups.iter().map(|group| self.group_result(group)).collect();
        put.groups.into_iter().for_each(|group| self.limit_group(group));
        let channels = put.channels.iter().map(|channel| self.channel_result(channel)).collect();
        put.channels.into_iter().for_each(|channel| self.put_channel(channel));
        Ok(reply::Result::Applied(api::ApplyJobsResponse { results, groups, channels }))
    }

    fn put_job(&mut self, put: store::PutJob, spec: api::Job) -> api::AppliedJob {
        // A job that is made again after its deletion goes on from its old record, and so keeps its ledger.
        let known = self.job_named(&spec.namespace, &spec.name);
        let (change, previous) = self.change_for(&put, known);
        let (now, is_new) = (self.now(), change == Change::Created);
        let (uid, job_version) = known.map_or((self.counters.job + 1, 1), |job| (job.uid, job.version + 1));
        let paused = put.paused.unwrap_or(!is_new && known.is_some_and(Job::is_paused));
        if is_new || known.is_some_and(|job| job.definition.record.spec != put.spec) {
            let id = next(&mut self.counters.definition);
            let definition = self.definitions.build(store::Definition { id, job_version, spec: put.spec }, &spec);
            if uid > self.counters.job {
                let record = store::Job { uid: next(&mut self.counters.job), definition: id, ..store::Job::default() };
                self.insert_job(Job { record, definition: definition.clone() });
            }
            if is_new || self.jobs.get(uid).is_some_and(|job| job.definition.timing != definition.timing) {
                // An edit never fires for the past, even in a batch that was planned long before it was applied.
                self.defer_through(uid, now, if put.first_due > now { put.first_due } else { 0 });
            }
            self.edit_job(uid, |job| {
                if is_new {
                    (job.created, job.deleted) = (now, 0);
                }
                (job.record.definition, job.definition) = (id, definition);
            });
        }
        if change != Change::Unchanged {
            self.revise(uid, |job| job.set_paused(paused, now));
        }
        api::AppliedJob {
            job: self.jobs.get(uid).map(|job| self.job_view_with(job, spec)),
            change: change.into(),
            previous,
        }
    }

    fn delete_job(&mut self, deletion: &store::DeleteJob) -> api::AppliedJob {
        let result = self.deletion_result(deletion);
        let Some(uid) = result.job.as_ref().map(|job| job.uid).filter(|_| result.change() == Change::Deleted) else {
            return result;
        };
        let (now, last_serial) = (self.now(), self.counters.instance);
        self.defer_through(uid, now, 0);
        self.revise(uid, |job| {
            job.deleted = now;
            job.give_backlog_up(store::span::Reason::Deleted);
            // There may be too many instances to cancel in one step, so that is left to the job's upkeep.
            if job.live > 0 {
                job.extras_mut().cancel_through = last_serial;
            }
        });
        api::AppliedJob { job: self.jobs.get(uid).map(|job| self.job_view(job)), ..result }
    }

    pub(super) fn pause_job(&mut self, pause: store::PauseJob) -> Result<reply::Result, Rejection> {
        let name = pause.job.unwrap_or_default();
        let job = self.find_job(&name.namespace, &name.name)?;
        let (uid, now) = (job.uid, self.now());
        if job.is_paused() != pause.paused {
            if pause.paused {
                check_room_to_edit(job)?;
            }
            self.revise(uid, |job| job.set_paused(pause.paused, now));
        }
        Ok(reply::Result::Job(Box::new(self.get_job(&name.namespace, &name.name)?)))
    }

    pub(crate) fn limit_group(&mut self, group: api::Group) {
        let id = GroupId::new(&group.namespace, &group.name);
        self.index.groups.dirty.insert(id);
        if group.max_running == 0 {
            self.group_limits.remove(&id)
        } else {
            self.group_limits.insert(id, group)
        };
    }

    /// Makes a change that users see as a new version.
    fn revise(&mut self, uid: u64, change: impl FnOnce(&mut Job)) {
        let now = self.now();
        self.edit_job(uid, |job| {
            change(job);
            job.version += 1;
            job.updated = now;
        });
        self.review_job(uid);
    }
}
