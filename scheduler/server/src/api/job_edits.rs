//! The commands for calls that change jobs, and the finishing of their replies.

use std::collections::HashMap;

use quoron_common::{schedule::Schedule, time};
use quoron_core::spec;
use quoron_proto::{
    api,
    store::{self, command::Action, put_jobs::Mode},
};
use tonic::Status;

use super::{Api, to_status};

const FIRE_TIMES_SHOWN: usize = 3;

pub fn put_one(mode: Mode, job: api::Job) -> Result<Action, Status> {
    let jobs = vec![spec::check_job(job).map_err(to_status)?];
    Ok(Action::PutJobs(store::PutJobs { mode: mode.into(), jobs, ..Default::default() }))
}

impl Api {
    pub(super) async fn prepare_update(&self, request: &api::UpdateJobRequest) -> Result<Action, Status> {
        let changes = request.job.clone().unwrap_or_default();
        let current = self.0.read().await?.get_job(&changes.namespace, &changes.name).map_err(to_status)?;
        let paths = request.update_mask.as_ref().map_or(&[][..], |mask| &mask.paths);
        put_one(Mode::Update, spec::merge(&current, &changes, paths).map_err(to_status)?)
    }

    pub(super) async fn prepare_restore(&self, request: &api::RestoreJobRequest) -> Result<Action, Status> {
        put_one(
            Mode::Restore,
            self.0.read().await?.get_deleted_job(&request.namespace, &request.name).map_err(to_status)?,
        )
    }
}

pub fn only_job(mut response: api::ApplyJobsResponse) -> api::Job {
    with_fire_times(response.results.pop().and_then(|result| result.job).unwrap_or_default())
}

pub fn with_fire_times(mut job: api::Job) -> api::Job {
    add_fire_times([&mut job]);
    job
}

/// The state machine knows the next due time. Those after it need zone data. A dry run's job has no uid, and no time.
pub fn add_fire_times<'a>(jobs: impl IntoIterator<Item = &'a mut api::Job>) {
    let (now, mut found) = (time::now(), HashMap::<_, Vec<_>>::new());
    for job in jobs {
        let (timing, is_previewed) = (spec::timing_of(job), job.uid == 0 && !job.paused());
        let Some(times) = job.status.as_mut().map(|status| &mut status.next_fire_times) else { continue };
        if is_previewed || !times.is_empty() {
            let after = if is_previewed { now } else { time::from_timestamp(times.last().copied()) };
            let count = FIRE_TIMES_SHOWN - times.len();
            times.extend(&*found.entry((timing, after, count)).or_insert_with_key(|(timing, ..)| {
                let schedule = Schedule::new(timing);
                schedule
                    .iter()
                    .flat_map(|it| it.times_after(after))
                    .take(count)
                    .filter_map(time::to_timestamp)
                    .collect()
            }));
        }
    }
}
