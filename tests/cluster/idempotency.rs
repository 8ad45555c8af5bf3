//! Request ids, versions, and the watch stream.

use futures::future::join_all;
use quoron_common::call;
use quoron_proto::api::{self, instance::State};
use quoron_tests::{Cluster, Process, Recorder, until};
use tonic::Code;

use crate::api::job;

#[tokio::test]
async fn a_call_repeated_on_three_nodes_at_once_and_across_a_failover_takes_effect_once() {
    let mut cluster = Cluster::start(3).await;
    cluster.apply("{name: manual, handler: record}").await;
    let request = |id: usize| api::TriggerJobRequest {
        name: "manual".into(),
        request_id: format!("request-{id}"),
        ..Default::default()
    };
    let everywhere = |cluster: &Cluster, id| {
        let calls = [0, 1, 2].map(|node| (cluster.node(node).jobs(), request(id)));
        join_all(calls.map(|(mut jobs, request)| async move {
            jobs.trigger_job(request).await.map(|reply| reply.into_inner()).ok()
        }))
    };
    let first = everywhere(&cluster, 0).await;
    assert!(first[0].is_some() && first.iter().all(|reply| *reply == first[0]));

    // These are on their way when the leader dies, so some are committed without an answer.
    let leader = cluster.leader().await;
    let in_flight = tokio::spawn(join_all((1..=50).map(|id| everywhere(&cluster, id))));
    until("some have been committed", async || cluster.instances("manual").await.len() > 1).await;
    cluster.nodes[leader].kill().await;
    for (replies, id) in [first].into_iter().chain(in_flight.await.unwrap()).zip(0..) {
        let again = call!(cluster.client, jobs.trigger_job, request(id)).await.unwrap();
        assert!(replies.iter().flatten().count() >= 2 && replies.iter().flatten().all(|reply| *reply == again));
    }
    cluster.restart(leader);
    cluster.kill_all().await;
    cluster.restart_all();
    call!(cluster.client, jobs.trigger_job, request(7)).await.unwrap();
    assert_eq!(cluster.instances("manual").await.len(), 51);

    let other_body = api::TriggerJobRequest { key: "other".into(), ..request(0) };
    let refusal = call!(cluster.client, jobs.trigger_job, other_body).await.unwrap_err();
    assert!(refusal.code() == Code::InvalidArgument && refusal.message().contains("a different request"));
}

#[tokio::test]
async fn of_two_updates_from_one_version_one_wins_and_without_a_version_both_do() {
    let cluster = Cluster::start(3).await;
    cluster.apply("{name: shared, handler: record}").await;
    let update = async |node: usize, job: api::Job| {
        cluster
            .node(node)
            .jobs()
            .update_job(api::UpdateJobRequest { job: Some(job), ..Default::default() })
            .await
            .map(|job| job.into_inner())
    };
    for version in 1..=10 {
        let edit =
            |node| update(node, api::Job { version, description: format!("{node} at {version}"), ..job("shared") });
        let results = join_all([edit(0), edit(1)]).await;
        let mut codes: Vec<_> =
            results.iter().map(|result| result.as_ref().map_or_else(tonic::Status::code, |_| Code::Ok)).collect();
        codes.sort_by_key(|code| *code as i32);
        assert_eq!(codes, [Code::Ok, Code::Aborted]);
    }
    let edits = [api::Job { priority: 3, ..job("shared") }, api::Job { group: "g".into(), ..job("shared") }];
    let both = join_all(edits.into_iter().zip(0..).map(|(job, node)| update(node, job))).await;
    let last = both.into_iter().map(Result::unwrap).max_by_key(|job| job.version).unwrap();
    assert_eq!((last.version, last.priority, &*last.group), (13, 3, "g"));
}

#[tokio::test]
async fn a_watch_resumes_on_another_node_with_each_ending_once() {
    let mut cluster = Cluster::start(3).await;
    let recorder = Recorder::start(cluster.executor()).await;
    let printed = Process::spawn(
        &mut cluster.cli_command(&["instance", "watch", "--job", "tick"]),
        cluster.home().join("watch.log"),
    );
    let (mut resume_token, mut seen) = (String::new(), Vec::new());
    for round in 1..=3 {
        let (leader, follower) = (cluster.leader().await, cluster.follower().await);
        let request = api::WatchInstancesRequest { resume_token: resume_token.clone(), ..Default::default() };
        let mut changes = cluster.node(follower).instances().watch_instances(request).await.unwrap().into_inner();
        cluster.apply("[{name: tick, every: 100ms, handler: record}, {name: stuck, handler: none}]").await;
        if round == 1 {
            cluster.trigger("stuck").await;
        }
        let mut is_killed = false;
        while let Ok(Some(change)) = changes.message().await {
            seen.extend(change.instances);
            resume_token = change.resume_token;
            if seen.iter().filter(|it| it.end_time.is_some()).count() >= round * 20
                && !std::mem::replace(&mut is_killed, true)
            {
                cluster.nodes[leader].kill().await;
            }
        }
        // Some end while nobody watches.
        recorder.catch_up("tick").await;
        if is_killed {
            cluster.restart(leader);
        }
    }
    let ended: Vec<_> = seen.iter().filter(|it| it.end_time.is_some()).map(|it| it.id.clone()).collect();
    let all: Vec<_> = cluster.instances("tick").await.into_iter().map(|it| it.id).collect();
    assert_eq!(ended, all[..ended.len()]);
    assert!(seen.iter().any(|it| it.job == "stuck" && it.state() == State::Waiting));

    until("the CLI has followed", async || printed.log().contains(&format!("{}  SUCCEEDED", all[all.len() - 1]))).await;
    let log = printed.log();
    let lines: Vec<_> = log.lines().filter_map(|line| line.strip_suffix("  SUCCEEDED  completed")).collect();
    let from = all.iter().position(|id| id == lines[0]).unwrap();
    assert_eq!(lines[..all.len() - from], all[from..]);
}
