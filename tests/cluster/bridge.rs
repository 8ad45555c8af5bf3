//! The XXL-JOB bridge, through restarts, elections and takeovers.

use quoron_proto::api::instance::State;
use quoron_tests::{
    Cluster, Output, command, free_address, until,
    xxl::{Bridge, FakeExecutor, XXL_TOKEN},
};
use serde_json::json;

const JOB: &str = "{name: a, group: my-app, handler: work, overlap: allow, params: {param: 'x y'}}";

async fn assert_succeeds_at_once(cluster: &Cluster, id: &str) {
    let instance = cluster.ended(id).await;
    assert!(instance.state() == State::Succeeded && instance.shards[0].attempts.len() == 1, "{instance:?}");
}

#[tokio::test]
async fn a_restart_of_the_bridge_or_of_the_cluster_sends_nothing_twice_and_loses_no_result() {
    let mut cluster = Cluster::start(3).await;
    let (mut bridge, executor) = (Bridge::start(&cluster, &[]).await, FakeExecutor::start().await);
    assert_eq!(bridge.register(&executor.url).await, "");
    cluster.apply(JOB).await;
    let ids = [cluster.trigger("a").await, cluster.trigger("a").await, cluster.trigger("a").await];
    executor.nth("/run", 2).await;
    let mut runs = executor.calls("/run");
    runs.sort_by_key(|run| run["logId"].as_i64());
    assert!(
        runs[0]["executorParams"] == "x y"
            && runs[0]["jobId"] != runs[1]["jobId"]
            && runs[1]["jobId"] != runs[2]["jobId"]
    );

    cluster.kill_all().await;
    bridge.succeed(&runs[0]).await;
    bridge.process.kill().await;
    cluster.restart_all();
    let mut bridge = Bridge::start_at(&cluster, bridge.address, &[]).await;
    assert_succeeds_at_once(&cluster, &ids[0]).await;

    // This time it stays away for longer than its lease.
    bridge.process.kill().await;
    until("the lease has ended", async || cluster.executors().await.is_empty()).await;
    let bridge = Bridge::start_at(&cluster, bridge.address, &[]).await;
    let old_form =
        json!([{"logId": runs[1]["logId"], "executeResult": {"code": 200}}, {"logId": 7, "handleCode": 500}]);
    assert_eq!(bridge.post("callback", XXL_TOKEN, old_form).await, "");
    assert_succeeds_at_once(&cluster, &ids[1]).await;
    cluster.cli(&format!("instance cancel {}", ids[2])).await.ok();
    until("the third is killed", async || executor.calls("/kill").contains(&json!({"jobId": runs[2]["jobId"]}))).await;
    assert_eq!(executor.calls("/run").len(), 3);
}

#[tokio::test]
async fn two_bridges_count_an_executor_once_take_each_others_callbacks_and_take_over() {
    let (cluster, executor) = (Cluster::start(1).await, FakeExecutor::start().await);
    let mut first = Bridge::start(&cluster, &[]).await;
    first.register(&executor.url).await;
    cluster.apply(JOB).await;
    let id = cluster.trigger("a").await;
    let run = executor.nth("/run", 0).await;
    let second = Bridge::start(&cluster, &[]).await;
    let relay = Bridge::start(&cluster, &["--other-bridges", &format!("http://{}", second.address)]).await;
    relay.register(&executor.url).await;
    drop(relay);
    second.process.says("stands by").await;
    assert_eq!(cluster.executors().await.len(), 1);
    second.succeed(&run).await;
    assert_succeeds_at_once(&cluster, &id).await;

    let id = cluster.trigger("a").await;
    let next = executor.nth("/run", 1).await;
    first.process.kill().await;
    second.process.says("INFO connected").await;
    second.succeed(&next).await;
    assert_succeeds_at_once(&cluster, &id).await;
    assert!(next["jobId"] == run["jobId"] && executor.calls("/run").len() == 2 && executor.calls("/kill").is_empty());

    second.post("registryRemove", XXL_TOKEN, json!({"registryKey": "my.app", "registryValue": executor.url})).await;
    until("it has left", async || cluster.executors().await.is_empty()).await;
}

#[tokio::test]
async fn it_needs_its_token_keeps_to_its_networks_and_sends_scripts_only_if_allowed() {
    let (cluster, executor) = (Cluster::start(1).await, FakeExecutor::start().await);
    for (tokens, refusal) in [
        (&[("QUORON_TOKEN", "a")][..], "--xxl-token"),
        (&[("QUORON_TOKEN", "a"), ("QUORON_XXL_TOKEN", "b")], "not valid"),
    ] {
        let mut bridge = command("quoron-executor", cluster.home());
        bridge.args([
            "xxl-bridge",
            "--server",
            &cluster.servers(),
            "--listen",
            &free_address().to_string(),
            "--data-dir",
            "d",
        ]);
        Output::of(bridge.envs(tokens.iter().copied()), "").await.fails_with(refusal);
    }
    let narrow = Bridge::start(&cluster, &["--allow-networks", "127.0.9.0/24"]).await;
    for call in ["registry", "registryRemove", "callback"] {
        assert!(narrow.post(call, "", json!([])).await.contains("token is wrong"));
    }
    for url in [
        executor.url.clone(),
        executor.url.replace("127.0.0.1", "localhost"),
        executor.url.replace("127.0.0.1", "2130706433"),
    ] {
        assert!(narrow.register(&url).await.contains("--allow-networks"), "{url}");
    }
    assert!(executor.calls("/beat").is_empty());

    cluster.apply("{name: script, group: my-app, command: [GLUE_PYTHON, 'print(1)']}").await;
    let mut bridge = Bridge::start(&cluster, &[]).await;
    bridge.register(&executor.url).await;
    until("it is ready", async || cluster.cli("executor list").await.ok().contains("READY")).await;
    assert!(cluster.instance(&cluster.trigger("script").await).await.reason.contains("runs commands"));
    bridge.process.kill().await;
    let _bridge = Bridge::start_at(&cluster, bridge.address, &["--allow-glue"]).await;
    let run = executor.nth("/run", 0).await;
    assert!(run["glueType"] == "GLUE_PYTHON" && run["glueSource"] == "print(1)", "{run}");
}

#[tokio::test]
async fn executors_that_differ_by_path_are_two_and_a_cancel_without_grace_still_kills() {
    let (cluster, executor) = (Cluster::start(1).await, FakeExecutor::start().await);
    let bridge = Bridge::start(&cluster, &[]).await;
    bridge.register(&executor.url).await;
    cluster.apply("{name: a, group: my-app, handler: work, kill_grace: 0s}").await;
    let id = cluster.trigger("a").await;
    let job_id = executor.nth("/run", 0).await["jobId"].clone();
    assert!(job_id.as_u64() > Some(1_000_000), "an id of XXL-JOB's own admin: {job_id}");
    cluster.cli(&format!("instance cancel {id}")).await.ok();
    assert_eq!(executor.nth("/kill", 0).await["jobId"], job_id);

    bridge.register(&format!("{}other/", executor.url)).await;
    until("both are there", async || cluster.executors().await.len() == 2).await;
}
