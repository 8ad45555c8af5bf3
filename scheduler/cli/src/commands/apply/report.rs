//! What `apply` prints. It is gathered reply by reply, because the replies are far larger than the text.

use std::collections::BTreeMap;

use quoron_jobfile::{Difference, differences};
use quoron_proto::api::{self, applied_job::Change};

use crate::{
    commands::job,
    output::{self, Format},
    session::Session,
};

const JOBS_NAMED_IN_A_WARNING: usize = 3;

#[derive(Default)]
pub struct Report {
    /// Only for JSON.
    whole: Option<api::ApplyJobsResponse>,
    /// Only for a dry run.
    diff: Option<String>,
    /// The rows of groups and channels.
    settings: Vec<[String; 3]>,
    jobs: Vec<[String; 3]>,
    /// Each cause, with its first jobs and the number of further ones.
    warnings: BTreeMap<String, (Vec<String>, usize)>,
}

impl Report {
    pub fn new(format: Format, dry_run: bool) -> Self {
        Self {
            whole: (format == Format::Json).then(Default::default),
            diff: dry_run.then(String::new),
            ..Self::default()
        }
    }

    pub fn add(&mut self, reply: api::ApplyJobsResponse) {
        let jobs = || reply.results.iter().filter_map(|result| Some((result, result.job.as_ref()?)));
        jobs()
            .filter(|(result, job)| result.change() != Change::Deleted && !job.paused())
            .for_each(|(_, job)| self.warn(job));
        if let Some(whole) = &mut self.whole {
            whole.results.extend(reply.results);
            whole.groups.extend(reply.groups);
            whole.channels.extend(reply.channels);
            return;
        }
        self.settings
            .extend(reply.groups.iter().filter_map(group_row).chain(reply.channels.iter().filter_map(channel_row)));
        self.jobs.extend(jobs().map(|(result, job)| job_row(result, job)));
        if let Some(diff) = &mut self.diff {
            diff.extend(jobs().filter_map(|(result, job)| diff_of(result, job)));
        }
    }

    fn warn(&mut self, job: &api::Job) {
        if let Some(status) = job.status.as_ref().filter(|status| !status.notice.is_empty()) {
            let (named, others) = self.warnings.entry(status.notice.clone()).or_default();
            if named.len() < JOBS_NAMED_IN_A_WARNING { named.push(job.name.clone()) } else { *others += 1 }
        }
    }

    pub fn print(self, session: &Session) -> anyhow::Result<()> {
        session.show(&self.whole.unwrap_or_default(), |_| {
            let table = output::table(["JOB", "CHANGE", "NEXT"], self.settings.into_iter().chain(self.jobs));
            match self.diff {
                Some(diff) => format!("{table}\n{diff}\nnothing was applied"),
                None => table,
            }
        })?;
        for (notice, (named, others)) in self.warnings {
            let others = if others > 0 { format!(" and {others} more") } else { String::new() };
            eprintln!("warning: {}{others}: {}", named.join(", "), output::plain(&notice));
        }
        Ok(())
    }
}

fn job_row(result: &api::AppliedJob, job: &api::Job) -> [String; 3] {
    let change = match &result.previous {
        Some(previous) => {
            let keys: Vec<_> = differences(previous, job).into_iter().map(|difference| difference.key).collect();
            format!("updated: {}", keys.join(", "))
        }
        None => result.change().as_str_name().to_lowercase(),
    };
    [job.name.clone(), change, if result.change() == Change::Deleted { String::new() } else { job::next_times(job) }]
}

fn group_row(result: &api::AppliedGroup) -> Option<[String; 3]> {
    let (group, limit) =
        (result.group.as_ref()?, |most: u32| if most == 0 { "none".to_owned() } else { most.to_string() });
    let change = match result.previous_max_running {
        previous if previous == group.max_running => "unchanged".to_owned(),
        previous => format!("max_running: {} to {}", limit(previous), limit(group.max_running)),
    };
    Some([format!("group {}", group.name), change, String::new()])
}

fn channel_row(result: &api::AppliedChannel) -> Option<[String; 3]> {
    Some([
        format!("channel {}", result.channel.as_ref()?.name),
        result.change().as_str_name().to_lowercase(),
        String::new(),
    ])
}

fn diff_of(result: &api::AppliedJob, job: &api::Job) -> Option<String> {
    let nothing = api::Job::default();
    let (before, after) = match result.change() {
        Change::Created | Change::Updated => (result.previous.as_deref().unwrap_or(&nothing), job),
        Change::Deleted => (job, &nothing),
        Change::Unchanged | Change::Unspecified => return None,
    };
    let mut text = format!("@@ {}/{}\n", job.namespace, job.name);
    for Difference { key, before, after } in differences(before, after) {
        text.extend(before.map(|value| format!("- {key}: {value}\n")));
        text.extend(after.map(|value| format!("+ {key}: {value}\n")));
    }
    Some(text)
}
