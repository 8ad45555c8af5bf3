//! Sends changes of any size, in as many calls as they need. The cluster takes each call whole or not at all.

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use quoron_common::{call, credentials::unique_id};
use quoron_core::limits::{CHANNEL_BYTES, DEPENDENCY_DEPTH, JOBS_IN_ONE_APPLY};
use quoron_proto::api;

use quoron_jobfile::Documents;

use crate::session::Session;

const CALL_BYTES: usize = 1 << 20;
/// So that some are checked while others are committed, several to an entry.
const CALLS_AT_ONCE: usize = 6;

type Name<'a> = (&'a str, &'a str);

/// Passes each reply on as it comes.
pub async fn send(
    documents: Documents,
    dry_run: bool,
    session: &Session,
    mut accept: impl FnMut(api::ApplyJobsResponse),
) -> anyhow::Result<()> {
    let Documents { mut jobs, groups, channels, mut deletions } = documents;
    let bytes = || {
        jobs.iter()
            .chain(&deletions)
            .map(Message::encoded_len)
            .chain(channels.iter().map(Message::encoded_len))
            .sum::<usize>()
    };
    let request = || api::ApplyJobsRequest { request_id: unique_id(), validate_only: dry_run, ..Default::default() };
    if jobs.len() + groups.len() + channels.len() + deletions.len() <= JOBS_IN_ONE_APPLY && bytes() <= CALL_BYTES {
        let request = api::ApplyJobsRequest { jobs, groups, channels, deletions, ..request() };
        accept(call!(session.client, jobs.apply_jobs, request).await?);
        return Ok(());
    }

    // Parents are made before their children, and deleted after them.
    sort_parents_first(&mut jobs);
    sort_parents_first(&mut deletions);
    deletions.reverse();
    // What the cluster would refuse must be found before anything is applied.
    let mut previews = stream::iter(previews(&jobs, &channels))
        .map(async |(request, count)| {
            let request = api::ApplyJobsRequest { omit_results: !dry_run, ..request };
            call!(session.client, jobs.apply_jobs, request).await.map(|reply| (reply.results, count))
        })
        .buffered(CALLS_AT_ONCE);
    while let Some((mut results, count)) = previews.try_next().await? {
        results.truncate(count);
        accept(api::ApplyJobsResponse { results, ..Default::default() });
    }
    drop(previews);
    let group_calls =
        groups.chunks(JOBS_IN_ONE_APPLY).map(|groups| api::ApplyJobsRequest { groups: groups.to_vec(), ..request() });
    let channel_calls = channels
        .chunks(CALL_BYTES / CHANNEL_BYTES)
        .map(|channels| api::ApplyJobsRequest { channels: channels.to_vec(), ..request() });
    if dry_run {
        // The cluster would refuse to delete a parent whose children the calls before have not really changed.
        let deleted =
            |job| api::AppliedJob { job: Some(job), change: api::applied_job::Change::Deleted.into(), previous: None };
        accept(api::ApplyJobsResponse { results: deletions.drain(..).map(deleted).collect(), ..Default::default() });
        jobs.clear();
    }
    let is_ordered = !groups.is_empty()
        || !channels.is_empty()
        || !deletions.is_empty()
        || jobs.iter().any(|job| !job.after.is_empty());
    let job_calls = parts(jobs).map(|jobs| api::ApplyJobsRequest { jobs, ..request() });
    let deletion_calls = parts(deletions).map(|deletions| api::ApplyJobsRequest { deletions, ..request() });
    let mut replies = stream::iter(group_calls.chain(channel_calls).chain(job_calls).chain(deletion_calls))
        .map(async |request| call!(session.client, jobs.apply_jobs, request).await)
        .buffered(if is_ordered { 1 } else { CALLS_AT_ONCE });
    let mut applied = 0;
    while let Some(reply) = replies.next().await {
        let reply = reply.with_context(|| format!("at least {applied} jobs were applied; apply again to finish"))?;
        applied += reply.results.len();
        accept(reply);
    }
    Ok(())
}

/// A dry run in parts. Each part brings its ancestors and channels along, because the parts before it have changed nothing.
/// With each comes the number of its own jobs.
fn previews(jobs: &[api::Job], channels: &[api::Channel]) -> impl Iterator<Item = (api::ApplyJobsRequest, usize)> {
    let has_parents = jobs.iter().any(|job| !job.after.is_empty());
    let (by_name, mut rest) = (by_name(if has_parents { jobs } else { &[] }), jobs);
    std::iter::from_fn(move || {
        let mut part = first_part(rest)?;
        let mut family = with_ancestors(part, &by_name);
        let named_by = |family: &[&api::Job]| {
            let names: HashSet<Name> =
                family.iter().flat_map(|job| job.notify.iter().map(|name| (&*job.namespace, &**name))).collect();
            channels.iter().filter(|it| names.contains(&(&*it.namespace, &*it.name))).cloned().collect::<Vec<_>>()
        };
        while family.len() + named_by(&family).len() > JOBS_IN_ONE_APPLY && part.len() > 1 {
            part = &part[..part.len() / 2];
            family = with_ancestors(part, &by_name);
        }
        let request = api::ApplyJobsRequest {
            channels: named_by(&family),
            jobs: family.into_iter().cloned().collect(),
            validate_only: true,
            ..Default::default()
        };
        rest = &rest[part.len()..];
        Some((request, part.len()))
    })
}

/// As many as fit in one call.
fn first_part(jobs: &[api::Job]) -> Option<&[api::Job]> {
    let mut bytes = 0;
    let fit = jobs.iter().take(JOBS_IN_ONE_APPLY).take_while(|job| {
        bytes += job.encoded_len();
        bytes <= CALL_BYTES
    });
    Some(&jobs[..fit.count()]).filter(|part| !part.is_empty())
}

fn parts(jobs: Vec<api::Job>) -> impl Iterator<Item = Vec<api::Job>> {
    let mut jobs = jobs.into_iter();
    std::iter::from_fn(move || {
        first_part(jobs.as_slice()).map(<[_]>::len).map(|count| jobs.by_ref().take(count).collect())
    })
}

fn by_name(jobs: &[api::Job]) -> HashMap<Name<'_>, &api::Job> {
    jobs.iter().map(|job| ((&*job.namespace, &*job.name), job)).collect()
}

fn parents(job: &api::Job) -> impl Iterator<Item = Name<'_>> {
    job.after.iter().map(|parent| (&*job.namespace, &**parent))
}

fn with_ancestors<'a>(part: &'a [api::Job], by_name: &HashMap<Name, &'a api::Job>) -> Vec<&'a api::Job> {
    let mut family: Vec<&api::Job> = part.iter().collect();
    let mut known: HashSet<Name> = part.iter().map(|job| (&*job.namespace, &*job.name)).collect();
    let mut next = 0;
    while let Some(&job) = family.get(next) {
        family.extend(
            parents(job).filter(|parent| known.insert(*parent)).filter_map(|parent| by_name.get(&parent).copied()),
        );
        next += 1;
    }
    family
}

/// By the length of the longest chain above each job. The count stops at the cluster's limit, so a cycle ends it too.
fn sort_parents_first(jobs: &mut [api::Job]) {
    let mut depths: HashMap<Name, usize> = HashMap::new();
    for _ in 0..DEPENDENCY_DEPTH {
        let mut has_changed = false;
        for job in jobs.iter().filter(|job| !job.after.is_empty()) {
            let depth = 1 + parents(job).filter_map(|parent| depths.get(&parent)).max().unwrap_or(&0);
            has_changed |= depths.insert((&job.namespace, &job.name), depth) != Some(depth);
        }
        if !has_changed {
            break;
        }
    }
    let depths: HashMap<_, _> =
        depths.into_iter().map(|((namespace, name), depth)| ((namespace.to_owned(), name.to_owned()), depth)).collect();
    if !depths.is_empty() {
        jobs.sort_by_cached_key(|job| depths.get(&(job.namespace.clone(), job.name.clone())).copied());
    }
}
