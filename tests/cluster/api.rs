//! The gRPC API, as a generated client sees it.

use quoron_common::{call, time};
use quoron_proto::api::{self, instance::State};
use quoron_tests::{Cluster, Recorder, until};
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_types::StatusExt;

pub fn job(name: &str) -> api::Job {
    api::Job { name: name.into(), handler: "record".into(), ..Default::default() }
}

fn create(job: api::Job) -> api::CreateJobRequest {
    api::CreateJobRequest { job: Some(job), ..Default::default() }
}

#[tokio::test]
async fn every_node_serves_every_job_call() {
    let cluster = Cluster::start(3).await;
    let _recorder = Recorder::start(cluster.executor()).await;
    for node in 0..3 {
        // Each read goes to another node than the write before it, and must see that write.
        let (mut jobs, mut elsewhere) = (cluster.node(node).jobs(), cluster.node((node + 1) % 3).jobs());
        let name = || format!("job-{node}");
        let mut get = async || {
            elsewhere
                .get_job(api::GetJobRequest { name: name(), ..Default::default() })
                .await
                .map(|job| job.into_inner())
        };

        let created =
            jobs.create_job(create(api::Job { cron: "@yearly".into(), ..job(&name()) })).await.unwrap().into_inner();
        assert_eq!((created.version, created.status.unwrap().next_fire_times.len()), (1, 3));
        assert_eq!(jobs.create_job(create(job(&name()))).await.unwrap_err().code(), Code::AlreadyExists);

        let changes =
            api::Job { name: name(), description: "new".into(), group: "ignored".into(), ..Default::default() };
        let update_mask = Some(prost_types::FieldMask { paths: vec!["description".into(), "cron".into()] });
        jobs.update_job(api::UpdateJobRequest { job: Some(changes), update_mask, ..Default::default() }).await.unwrap();
        let updated = get().await.unwrap();
        assert_eq!(
            (&*updated.description, &*updated.cron, &*updated.group, &*updated.handler),
            ("new", "", "", "record")
        );

        jobs.pause_job(api::PauseJobRequest { name: name(), ..Default::default() }).await.unwrap();
        assert!(get().await.unwrap().paused());
        jobs.resume_job(api::ResumeJobRequest { name: name(), ..Default::default() }).await.unwrap();
        assert!(!get().await.unwrap().paused());

        let triggered = jobs.trigger_job(api::TriggerJobRequest { name: name(), ..Default::default() }).await.unwrap();
        assert_eq!(cluster.ended(&triggered.into_inner().instance.unwrap().id).await.state(), State::Succeeded);
        assert_eq!(jobs.list_jobs(api::ListJobsRequest::default()).await.unwrap().into_inner().jobs.len(), 1);

        jobs.delete_job(api::DeleteJobRequest { name: name(), ..Default::default() }).await.unwrap();
        assert_eq!(get().await.unwrap_err().code(), Code::NotFound);
    }
}

#[tokio::test]
async fn health_needs_no_token() {
    let cluster = Cluster::start(1).await;
    let mut health = HealthClient::new(cluster.addresses[0].channel(&Default::default()));
    until("it serves", async || {
        health.check(HealthCheckRequest::default()).await.unwrap().get_ref().status() == ServingStatus::Serving
    })
    .await;
}

#[tokio::test]
async fn a_bad_job_is_refused_with_its_field() {
    let cluster = Cluster::start(1).await;
    let mut jobs = cluster.node(0).jobs();
    let status = jobs.create_job(create(api::Job { cron: "0 0 31 2 *".into(), ..job("never") })).await.unwrap_err();
    assert_eq!(
        (status.code(), &*status.get_details_bad_request().unwrap().field_violations[0].field),
        (Code::InvalidArgument, "cron")
    );
    let huge = api::Job { description: "x".repeat(5 << 20), ..job("huge") };
    assert_eq!(jobs.create_job(create(huge)).await.unwrap_err().code(), Code::OutOfRange);
}

#[tokio::test]
async fn lists_page_through_everything_once() {
    let cluster = Cluster::start(1).await;
    let _recorder = Recorder::start(cluster.executor()).await;
    cluster.apply("[{name: a, handler: record}, {name: b, handler: record}, {name: waits, handler: none}]").await;
    let mut ids = Vec::new();
    for job in ["a", "b", "waits"].into_iter().cycle().take(150) {
        ids.push(cluster.trigger(job).await);
    }
    assert_eq!(cluster.instances("").await.into_iter().map(|instance| instance.id).collect::<Vec<_>>(), ids);

    let middle = cluster.ended(&ids[75]).await;
    let (from_time, to_time) = (middle.scheduled_time, time::to_timestamp(time::now()));
    let request =
        api::ListInstancesRequest { states: vec![State::Waiting.into()], from_time, to_time, ..Default::default() };
    let waiting = cluster.node(0).instances().list_instances(request).await.unwrap().into_inner().instances;
    let from = time::from_timestamp(from_time);
    assert!(
        waiting.len() >= 25
            && waiting.iter().all(|it| it.job == "waits" && time::from_timestamp(it.scheduled_time) >= from)
    );

    let page = async |page_token| {
        let request = api::ListJobsRequest { page_size: 2, page_token, ..Default::default() };
        cluster.node(0).jobs().list_jobs(request).await.unwrap().into_inner()
    };
    let last = page(page(String::new()).await.next_page_token).await;
    assert_eq!((last.jobs.len(), &*last.jobs[0].name, &*last.next_page_token), (1, "waits", ""));
}

#[tokio::test]
async fn an_apply_without_results_still_checks_and_applies() {
    let cluster = Cluster::start(1).await;
    let apply = async |after: &[String], validate_only| {
        let job = api::Job { name: "a".into(), handler: "h".into(), after: after.to_vec(), ..Default::default() };
        let request =
            api::ApplyJobsRequest { jobs: vec![job], validate_only, omit_results: true, ..Default::default() };
        call!(cluster.client, jobs.apply_jobs, request).await
    };
    for validate_only in [true, false] {
        assert!(apply(&["nobody".into()], validate_only).await.unwrap_err().message().contains("nobody"));
        assert_eq!(apply(&[], validate_only).await.unwrap(), api::ApplyJobsResponse::default());
        assert_eq!(cluster.cli("job show a").await.success, !validate_only);
    }
}
