//! The API as JSON over HTTP.

use quoron_tests::{Cluster, ROOT_TOKEN};
use serde_json::{Value, json};

async fn answer(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), serde_json::from_str(&response.text().await.unwrap()).unwrap())
}

fn post(cluster: &Cluster, node: usize, path: &str) -> reqwest::RequestBuilder {
    reqwest::Client::new().post(format!("http://{}{path}", cluster.addresses[node]))
}

#[tokio::test]
async fn every_unary_method_is_served_behind_the_same_checks() {
    let cluster = Cluster::start(3).await;
    let (follower, viewer) =
        (cluster.follower().await, cluster.cli("token create v --role viewer -n other").await.ok());
    for method in quoron_proto::api_pool().services().flat_map(|service| service.methods().collect::<Vec<_>>()) {
        let call = || post(&cluster, follower, &format!("/{}/{}", method.parent_service().full_name(), method.name()));
        let statuses = [call(), call().bearer_auth(viewer.trim())].map(async |call| answer(call).await.0);
        let expected = match method.name() {
            _ if method.is_server_streaming() => [501, 501],
            "GetClusterStatus" | "ListNamespaces" | "GetOwnToken" => [401, 200],
            _ => [401, 403],
        };
        // An empty ApplyJobs names no namespace, but still needs an operator.
        assert_eq!(futures::future::join_all(statuses).await, expected, "{}", method.name());
    }
}

#[tokio::test]
async fn curl_makes_and_triggers_a_job_and_is_told_what_is_wrong() {
    let cluster = Cluster::start(3).await;
    let follower = cluster.follower().await;
    let call = async |method: &str, body: String| {
        answer(post(&cluster, follower, &format!("/quoron.v1.JobService/{method}")).bearer_auth(ROOT_TOKEN).body(body))
            .await
    };
    let (status, job) =
        call("CreateJob", "\u{feff}{\"job\": {\"name\": \"a\", \"handler\": \"h\", \"timeout\": \"1.5s\"}}\r\n".into())
            .await;
    assert!(status == 200 && job["timeout"] == "1.500s", "{job}");
    let trigger = json!({"name": "a", "params": {"to": "<all>"}, "request_id": "once"}).to_string();
    let (first, again) = (call("TriggerJob", trigger.clone()).await, call("TriggerJob", trigger).await);
    assert!(
        first == again && cluster.instance(first.1["instance"]["id"].as_str().unwrap()).await.params["to"] == "<all>"
    );
    for (method, body, status, words) in [
        ("TriggerJob", r#"{"nmae": "a"}"#.to_owned(), 400, "nmae"),
        ("TriggerJob", r#"{"name": "a"} {}"#.to_owned(), 400, "trailing"),
        ("TriggerJob", r#"{"name": "b"}"#.to_owned(), 404, "there is no job"),
        ("TriggerJob", " ".repeat((4 << 20) + 1), 400, "4096 KiB"),
        ("Trigger", String::new(), 404, "ListJobs"),
    ] {
        let reply = call(method, body).await;
        assert!(reply.0 == status && reply.1["message"].as_str().unwrap().contains(words), "{reply:?}");
    }

    let hook = |password| post(&cluster, follower, "/hooks/default/a?branch=main").basic_auth("", Some(password));
    assert_eq!(answer(hook("wrong")).await.0, 401);
    for _ in 0..2 {
        let (_, reply) = answer(hook(ROOT_TOKEN).header("idempotency-key", "delivery-1").body("{\"any\": 1}")).await;
        assert_eq!(reply["instance"]["params"], json!({"body": "{\"any\": 1}", "branch": "main"}));
    }
    assert_eq!(cluster.instances("a").await.len(), 2);
}

#[tokio::test]
async fn a_search_through_many_jobs_finds_each_match_once() {
    let cluster = Cluster::start(1).await;
    cluster.apply(&(0..9000).map(|n| format!("- {{name: j{n:04}, handler: h{}}}\n", n % 5)).collect::<String>()).await;
    let listed = cluster.cli("job list --search H0").await.ok();
    let names = listed.lines().skip(1).map(|line| line[..5].to_owned());
    assert!(names.eq((0..9000).step_by(5).map(|n| format!("j{n:04}"))));
    assert_eq!(cluster.cli("job list --search j8999").await.ok().lines().count(), 2);
}

#[tokio::test]
async fn the_cli_prints_each_list_as_the_api_returns_it() {
    let cluster = Cluster::start(1).await;
    cluster.apply("[{name: a, handler: h}, {name: b, handler: h}]").await;
    for line in ["run a", "run b", "token create v --role viewer"] {
        cluster.cli(line).await.ok();
    }
    for (line, method) in [
        ("job list", "JobService/ListJobs"),
        ("missed", "JobService/ListMissedSpans"),
        ("instance list", "InstanceService/ListInstances"),
        ("audit", "AuthService/ListAuditEvents"),
        ("token list", "AuthService/ListTokens"),
    ] {
        let (_, reply) = answer(post(&cluster, 0, &format!("/quoron.v1.{method}")).bearer_auth(ROOT_TOKEN)).await;
        assert_eq!(cluster.cli(&format!("{line} -o json")).await.ok(), format!("{reply:#}\n"), "{line}");
    }
}
