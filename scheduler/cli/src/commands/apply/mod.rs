//! `quoron apply`.

mod calls;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
};

use clap::builder::BoolishValueParser;
use quoron_proto::api::{self, applied_job::Change};

pub use self::calls::send;
use super::job;
use quoron_jobfile::{Difference, Documents};

use crate::{output, session::Session};

#[derive(clap::Args)]
pub struct Args {
    /// A job file, a directory of them, or - for standard input. It may be repeated
    #[arg(short, long = "file", env = "QUORON_FILE", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Show what would change, and change nothing
    #[arg(long, env = "QUORON_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    /// In the namespaces that the files name, delete the jobs and group limits that they do not hold
    #[arg(long, env = "QUORON_PRUNE", value_parser = BoolishValueParser::new())]
    prune: bool,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<()> {
    let mut documents = quoron_jobfile::load(&args.files, &session.namespace)?;
    if args.prune {
        prune(&mut documents, session).await?;
    }
    let response = send(documents, args.dry_run, session).await?;
    if args.dry_run {
        session
            .show(&response, |response| format!("{}\n{}\nnothing was applied", summary(response), diff(response)))?;
        warn(&response);
        return Ok(());
    }
    report(&response, session)
}

pub fn report(response: &api::ApplyJobsResponse, session: &Session) -> anyhow::Result<()> {
    session.show(response, summary)?;
    warn(response);
    Ok(())
}

async fn prune(documents: &mut Documents, session: &Session) -> anyhow::Result<()> {
    let Documents { jobs, groups, deletions, .. } = documents;
    let namespaces = jobs.iter().map(|job| &job.namespace).chain(groups.iter().map(|group| &group.namespace));
    let kept: HashSet<_> = jobs.iter().map(|job| (&job.namespace, &job.name)).collect();
    for namespace in namespaces.cloned().collect::<BTreeSet<_>>() {
        let existing = job::list(session, &namespace).await?;
        deletions.extend(existing.into_iter().filter(|job| !kept.contains(&(&job.namespace, &job.name))));
        for group in job::groups(session, &namespace).await? {
            if !groups.iter().any(|kept| (&kept.namespace, &kept.name) == (&group.namespace, &group.name)) {
                groups.push(api::Group { max_running: 0, ..group });
            }
        }
    }
    Ok(())
}

fn summary(response: &api::ApplyJobsResponse) -> String {
    let jobs = response.results.iter().filter_map(|result| {
        let job = result.job.as_ref()?;
        let change = match &result.previous {
            Some(previous) => {
                let keys: Vec<_> =
                    quoron_jobfile::differences(previous, job).into_iter().map(|difference| difference.key).collect();
                format!("updated: {}", keys.join(", "))
            }
            None => result.change().as_str_name().to_lowercase(),
        };
        Some([
            job.name.clone(),
            change,
            if result.change() == Change::Deleted { String::new() } else { job::next_times(job) },
        ])
    });
    let groups = response.groups.iter().filter_map(|result| {
        let (group, limit) =
            (result.group.as_ref()?, |most: u32| if most == 0 { "none".to_owned() } else { most.to_string() });
        let change = match result.previous_max_running {
            previous if previous == group.max_running => "unchanged".to_owned(),
            previous => format!("max_running: {} to {}", limit(previous), limit(group.max_running)),
        };
        Some([format!("group {}", group.name), change, String::new()])
    });
    let channels = response.channels.iter().filter_map(|result| {
        Some([
            format!("channel {}", result.channel.as_ref()?.name),
            result.change().as_str_name().to_lowercase(),
            String::new(),
        ])
    });
    output::table(["JOB", "CHANGE", "NEXT"], groups.chain(channels).chain(jobs))
}

fn diff(response: &api::ApplyJobsResponse) -> String {
    let (nothing, mut text) = (api::Job::default(), String::new());
    for (result, job) in response.results.iter().filter_map(|result| Some((result, result.job.as_ref()?))) {
        let (before, after) = match result.change() {
            Change::Created | Change::Updated => (result.previous.as_ref().unwrap_or(&nothing), job),
            Change::Deleted => (job, &nothing),
            Change::Unchanged | Change::Unspecified => continue,
        };
        text += &format!("@@ {}/{}\n", job.namespace, job.name);
        for Difference { key, before, after } in quoron_jobfile::differences(before, after) {
            text.extend(
                before
                    .map(|value| format!("- {key}: {value}\n"))
                    .into_iter()
                    .chain(after.map(|value| format!("+ {key}: {value}\n"))),
            );
        }
    }
    text
}

/// One line for each cause, however many jobs share it.
fn warn(response: &api::ApplyJobsResponse) {
    let mut warnings: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    let kept = response.results.iter().filter(|result| result.change() != Change::Deleted);
    for job in kept.filter_map(|result| result.job.as_ref()).filter(|job| !job.paused()) {
        if let Some(status) = job.status.as_ref().filter(|status| !status.notice.is_empty()) {
            warnings.entry(&status.notice).or_default().push(&job.name);
        }
    }
    for (notice, jobs) in warnings {
        let others = if jobs.len() > 3 { format!(" and {} more", jobs.len() - 3) } else { String::new() };
        eprintln!("warning: {}{others}: {}", jobs[..jobs.len().min(3)].join(", "), output::plain(notice));
    }
}
