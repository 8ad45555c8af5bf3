//! `quoron apply`.

mod calls;
mod report;

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
};

use clap::builder::BoolishValueParser;
use quoron_jobfile::Documents;
use quoron_proto::api;

pub use self::calls::send;
use self::report::Report;
use super::job;
use crate::session::Session;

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
    apply(documents, args.dry_run, session).await
}

/// Sends the documents, and prints what they change.
pub async fn apply(documents: Documents, dry_run: bool, session: &Session) -> anyhow::Result<()> {
    let mut report = Report::new(session.format, dry_run);
    send(documents, dry_run, session, |reply| report.add(reply)).await?;
    report.print(session)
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
