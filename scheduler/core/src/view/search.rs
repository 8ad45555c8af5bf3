//! Lists of jobs, and their filters.

use quoron_common::or_default;
use quoron_proto::api::{self, job_status::Condition};

use super::PathRange;
use crate::{
    State, history_key,
    index::{Sieve, mentions},
    model::Job,
};

impl State {
    /// The name of each job that it looks at after `page_token`, in order, with the job if that passes the filters.
    /// So a caller can let go of the state in the middle of a long search.
    pub fn search_jobs<'a>(
        &'a self,
        request: &'a api::ListJobsRequest,
    ) -> impl Iterator<Item = (&'a str, Option<api::Job>)> {
        let (namespace, condition) = (or_default(&request.namespace), request.condition());
        let range = PathRange::new(namespace, &request.name_prefix, &request.page_token);
        let paths = match condition {
            _ if !request.parent.is_empty() => None,
            Condition::Unspecified => Some(&self.index.job_paths),
            _ => self.index.conditions.get(&(history_key(namespace, ""), condition)),
        };
        let parent = self.job_named(namespace, &request.parent);
        let mut children: Vec<_> = parent.into_iter().flat_map(|parent| self.children(&parent.definition)).collect();
        children.retain(|job| range.contains(&job.definition.path) && job.definition.name() > &*request.page_token);
        children.sort_by_key(|job| &job.definition.path);

        let sought = request.search.trim().as_bytes();
        let passes = move |job: &Job| {
            let has_condition = match condition {
                Condition::Unspecified => request.show_deleted || !job.is_deleted(),
                _ => job.conditions().iter().any(|held| held == condition),
            };
            has_condition && (sought.is_empty() || mentions(job, sought))
        };
        let jobs =
            paths.map(|paths| self.jobs_in(paths, range, Sieve::of_text(sought))).into_iter().flatten().chain(children);
        jobs.map(move |job| (job.definition.name(), passes(job).then(|| self.job_view(job))))
    }
}
