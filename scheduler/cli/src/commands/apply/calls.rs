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
/// So that one is checked while another is committed.
const CALLS_AT_ONCE: usize = 3;

type Name<'a> = (&'a str, &'a str);

pub async fn send(documents: Documents, dry_run: bool, session: &Session) -> anyhow::Result<api::ApplyJobsResponse> {
    let Documents { mut jobs, groups, channels, mut deletions } = documents;
    let bytes: usize =
        jobs.iter().chain(&deletions).map(Message::encoded_len).chain(channels.iter().map(Message::encoded_len)).sum();
    let request = || api::ApplyJobsRequest { request_id: unique_id(), validate_only: dry_run, ..Default::default() };
    if jobs.len() + groups.len() + channels.len() + deletions.len() <= JOBS_IN_ONE_APPLY && bytes <= CALL_BYTES {
        return Ok(call!(
            session.client,
            jobs.apply_jobs,
            api::ApplyJobsRequest { jobs, groups, channels, deletions, ..request() }
        )
        .await?);
    }

    // Parents are made before their children, and deleted after them.
    sort_parents_first(&mut jobs);
    sort_parents_first(&mut deletions);
    deletions.reverse();
    // What the cluster would refuse must be found before anything is applied.
    let mut all = api::ApplyJobsResponse::default();
    let mut previews = stream::iter(previews(&jobs, &channels))
        .map(async |(request, count)| call!(session.client, jobs.apply_jobs, request).await.map(|reply| (reply, count)))
        .buffered(CALLS_AT_ONCE);
    while let Some((reply, count)) = previews.try_next().await? {
        all.results.extend(reply.results.into_iter().take(if dry_run { count } else { 0 }));
    }
    let group_calls =
        groups.chunks(JOBS_IN_ONE_APPLY).map(|groups| api::ApplyJobsRequest { groups: groups.to_vec(), ..request() });
    let channel_calls = channels
        .chunks(CALL_BYTES / CHANNEL_BYTES)
        .map(|channels| api::ApplyJobsRequest { channels: channels.to_vec(), ..request() });
    let (mut jobs, mut deletions) = (&jobs[..], &deletions[..]);
    if dry_run {
        // The cluster would refuse to delete a parent whose children the calls before have not really changed.
        let deleted = |job: &api::Job| api::AppliedJob {
            job: Some(job.clone()),
            change: api::applied_job::Change::Deleted.into(),
            previous: None,
        };
        all.results.extend(deletions.iter().map(deleted));
        (jobs, deletions) = (&[], &[]);
    }
    let job_calls = parts(jobs).map(|jobs| api::ApplyJobsRequest { jobs: jobs.to_vec(), ..request() });
    let deletion_calls = parts(deletions).map(|jobs| api::ApplyJobsRequest { deletions: jobs.to_vec(), ..request() });
    let is_ordered = !groups.is_empty()
        || !channels.is_empty()
        || !deletions.is_empty()
        || jobs.iter().any(|job| !job.after.is_empty());
    let mut replies = stream::iter(group_calls.chain(channel_calls).chain(job_calls).chain(deletion_calls))
        .map(async |request| call!(session.client, jobs.apply_jobs, request).await)
        .buffered(if is_ordered { 1 } else { CALLS_AT_ONCE });
    while let Some(reply) = replies.next().await {
        let reply = reply
            .with_context(|| format!("at least {} jobs were applied; apply again to finish", all.results.len()))?;
        all.results.extend(reply.results);
        all.groups.extend(reply.groups);
        all.channels.extend(reply.channels);
    }
    Ok(all)
}

/// A dry run in parts. Each part brings its ancestors and channels along, because the parts before it have changed nothing.
/// With each comes the number of its own jobs.
fn previews(jobs: &[api::Job], channels: &[api::Channel]) -> impl Iterator<Item = (api::ApplyJobsRequest, usize)> {
    let has_parents = jobs.iter().any(|job| !job.after.is_empty());
    let (by_name, mut rest) = (by_name(if has_parents { jobs } else { &[] }), jobs);
    std::iter::from_fn(move || {
        let mut part = parts(rest).next()?;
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

fn parts(mut jobs: &[api::Job]) -> impl Iterator<Item = &[api::Job]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fit = jobs
            .iter()
            .take(JOBS_IN_ONE_APPLY)
            .take_while(|job| {
                bytes += job.encoded_len();
                bytes <= CALL_BYTES
            })
            .count();
        jobs.split_off(..fit).filter(|part| !part.is_empty())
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
