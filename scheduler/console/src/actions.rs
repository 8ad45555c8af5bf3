//! The buttons: each makes one call, and leads to the page that shows its effect.

use axum::response::{IntoResponse, Redirect, Response};
use quoron_common::{parse_pair, range, time};
use quoron_proto::api;
use tonic::Status;

use crate::{
    http::Fields,
    layout,
    visit::{Change, Visit, ask},
};

pub async fn perform(Change(v, fields): Change) -> Response {
    match call(&v, &fields).await {
        Ok(next) => Redirect::to(&next).into_response(),
        Err(status) => layout::refusal(&v, status).await,
    }
}

/// What the action before this page did, where the page would not show it.
pub fn confirmation(v: &Visit) -> Option<String> {
    let (made, passed_over) = v.query["done"].split_once('-')?;
    let (made, passed_over): (u64, u64) = (made.parse().ok()?, passed_over.parse().ok()?);
    Some(say!(v, "Runs made: {made}. Passed over: {passed_over}.", "已创建 {made} 次运行，跳过 {passed_over} 次。"))
}

pub fn invalid(field: &str, cause: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("{field}: {cause}"))
}

/// Reads a field, unless it is empty.
pub fn read<T, E: std::fmt::Display>(
    fields: &Fields,
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Status> {
    Some(fields[name].trim())
        .filter(|text| !text.is_empty())
        .map(parse)
        .transpose()
        .map_err(|cause| invalid(name, cause))
}

async fn call(v: &Visit, fields: &Fields) -> Result<String, Status> {
    let (name, job_page) = (fields.text("name"), v.job_link(&fields.text("name")));
    let with_runs = |runs: api::RunsMade| format!("{job_page}?done={}-{}", runs.made, runs.passed_over);
    let zone = time::zone(&fields["zone"]).map_err(|cause| invalid("zone", cause))?;
    let moment =
        |name| read(fields, name, |text| time::parse_time(text, &zone)).map(|it| it.and_then(time::to_timestamp));
    let (from_time, to_time) = (moment("from")?, moment("to")?);
    Ok(match &*v.name {
        "run" => {
            let lines = fields["params"].lines().filter(|line| !line.trim().is_empty());
            let params = lines.map(parse_pair).collect::<Result<_, _>>().map_err(|cause| invalid("params", cause))?;
            let trigger = ask!(
                v,
                jobs.trigger_job,
                TriggerJobRequest {
                    name,
                    params,
                    key: fields.text("key"),
                    range: read(fields, "range", range::parse)?,
                    force: fields.has("force"),
                    request_id: fields.text("request_id"),
                }
            );
            v.instance_link(&trigger.await?.instance.unwrap_or_default().id)
        }
        "pause" => ask!(v, jobs.pause_job, PauseJobRequest { name }).await.map(|_| job_page.clone())?,
        "resume" => ask!(v, jobs.resume_job, ResumeJobRequest { name }).await.map(|_| job_page.clone())?,
        "delete" => ask!(v, jobs.delete_job, DeleteJobRequest { name }).await.map(|_| job_page.clone())?,
        "restore" => ask!(v, jobs.restore_job, RestoreJobRequest { name }).await.map(|_| job_page.clone())?,
        "replay" => with_runs(ask!(v, jobs.replay_job, ReplayJobRequest { name, from_time, to_time }).await?),
        "backfill" => {
            let parallel = read(fields, "parallel", str::parse)?.unwrap_or_default();
            let (rerun, downstream) = (fields.has("rerun"), fields.has("downstream"));
            with_runs(
                ask!(
                    v,
                    jobs.backfill_job,
                    BackfillJobRequest { name, from_time, to_time, parallel, rerun, downstream }
                )
                .await?,
            )
        }
        "cancel-backfill" => with_runs(ask!(v, jobs.cancel_backfill, CancelBackfillRequest { name }).await?),
        "cancel" => v.instance_link(&ask!(v, instances.cancel_instance, CancelInstanceRequest { id: name }).await?.id),
        "retry" => {
            let retry = ask!(v, instances.retry_instance, RetryInstanceRequest { id: name }).await?;
            v.instance_link(&retry.instance.unwrap_or_default().id)
        }
        "drain" | "undrain" => {
            ask!(v, executors.drain_executor, DrainExecutorRequest { id: name, undo: v.name == "undrain" }).await?;
            v.link("/executors")
        }
        "revoke" => {
            v.services.auth().revoke_token(api::RevokeTokenRequest { name, ..Default::default() }).await?;
            v.link("/tokens")
        }
        _ => return Err(Status::not_found("there is no such action")),
    })
}
