//! The jobs before and after a job, drawn from left to right.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use maud::{Markup, html};
use quoron_proto::api::{self, instance::State};
use tonic::Status;

use crate::{
    visit::{Visit, ask},
    widgets::describe_state,
};

/// In each direction. The others are a click away.
const JOBS_SHOWN: usize = 12;
const NAME_CHARS: usize = 20;
const BOX: (usize, usize) = (180, 44);
const GAP: (usize, usize) = (50, 14);

/// Empty for a job that has no parent and no child.
pub async fn around(v: &Visit, job: &api::Job) -> Result<Markup, Status> {
    let (mut shown, mut is_cut) = (BTreeMap::from([(job.name.clone(), job.clone())]), false);
    for goes_up in [true, false] {
        let (mut frontier, limit) = (vec![job.clone()], shown.len() + JOBS_SHOWN);
        while !frontier.is_empty() {
            let mut found = try_join_all(frontier.iter().map(|job| neighbours(v, job, goes_up))).await?.concat();
            found.retain(|job| {
                is_cut |= shown.len() == limit && !shown.contains_key(&job.name);
                shown.len() < limit && shown.insert(job.name.clone(), job.clone()).is_none()
            });
            frontier = found;
        }
    }
    Ok(html! {
        @if shown.len() > 1 {
            h2 { (v.t("Dependencies", "依赖关系")) }
            div .panel.scroll { (draw(v, &shown)) }
            @if is_cut {
                p { (v.t("Only the nearest are drawn.", "只画出了最近的任务。")) " " a href={ (v.link("/jobs?parent=")) (job.name) } { (v.t("All that run after it", "全部下游任务")) } }
            }
        }
    })
}

async fn neighbours(v: &Visit, job: &api::Job, goes_up: bool) -> Result<Vec<api::Job>, Status> {
    if goes_up {
        // A deleted job's parents may be gone.
        let parents = job.after.iter().map(|name| ask!(v, jobs.get_job, GetJobRequest { name: name.clone() }));
        return Ok(futures::future::join_all(parents).await.into_iter().flatten().collect());
    }
    Ok(ask!(v, jobs.list_jobs, ListJobsRequest { parent: job.name.clone(), page_size: JOBS_SHOWN as u32 + 1 })
        .await?
        .jobs)
}

fn draw(v: &Visit, jobs: &BTreeMap<String, api::Job>) -> Markup {
    // Each job goes one column to the right of its furthest parent.
    let mut columns: BTreeMap<&String, usize> = jobs.keys().map(|name| (name, 0)).collect();
    for (name, job) in jobs.iter().cycle().take(jobs.len() * jobs.len()) {
        columns.insert(
            name,
            job.after.iter().filter_map(|parent| columns.get(parent)).max().map_or(0, |column| column + 1),
        );
    }
    let (mut heights, mut corners) = (BTreeMap::<usize, usize>::new(), BTreeMap::new());
    for (name, column) in columns {
        let row = heights.entry(column).or_default();
        corners.insert(name, (1 + column * (BOX.0 + GAP.0), 1 + *row * (BOX.1 + GAP.1)));
        *row += 1;
    }
    let (width, height) = corners
        .values()
        .fold((0, 0), |size, (x, y)| (size.0.max(x + BOX.0 + 1), size.1.max(y + BOX.1 + GAP.1 / 2 + 1)));
    let edge = |from: &(usize, usize), to: (usize, usize)| {
        let ((x, y), (end_x, end_y)) = ((from.0 + BOX.0, from.1 + BOX.1 / 2), (to.0, to.1 + BOX.1 / 2));
        // One that passes over a column keeps to the lane below its row.
        let (lane, last_gap) = (from.1 + BOX.1 + GAP.1 / 2, end_x.saturating_sub(GAP.0));
        let (start, y) = if last_gap > x {
            (format!("M{x} {y}L{} {lane}H{last_gap}", x + GAP.0 / 2), lane)
        } else {
            (format!("M{x} {y}"), y)
        };
        let bend = last_gap + GAP.0 / 2;
        format!("{start}C{bend} {y} {bend} {end_y} {end_x} {end_y}m-6 -4l6 4l-6 4")
    };
    html! {
        svg .graph width=(width) height=(height) {
            @for (name, job) in jobs { @for from in job.after.iter().filter_map(|parent| corners.get(parent)) { path d=(edge(from, corners[name])) {} } }
            @for (name, job) in jobs {
                @let ((x, y), last) = (corners[name], job.status.as_ref().map(|status| status.last_state()).unwrap_or_default());
                @let (tone, state) = if last == State::Unspecified { ("idle", v.t("no runs yet", "尚未运行")) } else { describe_state(v, last) };
                a .(tone) href=(v.job_link(name)) aria-current=[(*name == v.name).then_some("page")] {
                    title { (name) }
                    rect x=(x) y=(y) width=(BOX.0) height=(BOX.1) rx="6" {}
                    text x=(x + 10) y=(y + 19) { (name[..name.floor_char_boundary(NAME_CHARS)]) @if name.len() > NAME_CHARS { "…" } }
                    text .state x=(x + 10) y=(y + 35) { (state) }
                }
            }
        }
    }
}
