//! The life of a token, an executor's token, the audit trail, and where secrets must not be.

use std::fs;

use futures::StreamExt;
use quoron_common::{call, client::Connection};
use quoron_proto::api::{self, attempt::Outcome, instance::State, work_request::Message};
use quoron_tests::{
    CLUSTER_SECRET, COMMANDS, Cluster, EXECUTOR_TOKEN, Output, Process, ROOT_TOKEN, SMALL_LOG, files_in, until,
};
use tokio::sync::mpsc;
use tonic::{Code, Status, Streaming};

async fn create(cluster: &Cluster, flags: &str) -> String {
    cluster.cli(&format!("token create {flags}")).await.ok().trim().to_owned()
}

async fn work(node: &Connection, register: api::Register) -> (mpsc::Sender<Message>, Streaming<api::WorkResponse>) {
    let (requests, queue) = mpsc::channel(4);
    let incarnation = quoron_common::credentials::unique_id();
    requests.send(Message::Register(api::Register { incarnation, slots: 1, ..register })).await.unwrap();
    let stream =
        tokio_stream::wrappers::ReceiverStream::new(queue).map(|message| api::WorkRequest { message: Some(message) });
    (requests, node.executors().work(stream).await.unwrap().into_inner())
}

async fn ending<T>(mut stream: Streaming<T>) -> Status {
    loop {
        if let Err(status) =
            stream.message().await.map(|message| message.expect("the stream has ended without a status"))
        {
            return status;
        }
    }
}

#[tokio::test]
async fn revocation_and_expiry_refuse_calls_and_end_open_streams_on_every_node() {
    let cluster = Cluster::start(3).await;
    cluster.settled(3).await;
    for (name, flags, cause) in [("revoked", "", "has been revoked"), ("brief", " --ttl 5s", "expired at")] {
        let client = cluster.client_with(&create(&cluster, &format!("{name} --role admin{flags}")).await);
        let mut streams = Vec::new();
        for (node, number) in client.nodes().iter().zip(0..) {
            let watch =
                node.instances().watch_instances(api::WatchInstancesRequest::default()).await.unwrap().into_inner();
            streams.push((
                watch,
                work(node, api::Register { id: format!("{name}-{number}"), ..Default::default() }).await,
            ));
        }
        if flags.is_empty() {
            cluster.cli("token revoke revoked").await.ok();
        }
        for (watch, (_requests, work)) in streams {
            for status in [ending(watch).await, ending(work).await] {
                assert!(status.code() == Code::Unauthenticated && status.message().contains(cause), "{status:?}");
            }
        }
        for node in client.nodes() {
            assert_eq!(
                node.jobs().list_jobs(api::ListJobsRequest::default()).await.unwrap_err().code(),
                Code::Unauthenticated
            );
        }
    }
}

#[tokio::test]
async fn a_repeated_creation_gives_the_same_secret_on_any_node() {
    let cluster = Cluster::start(3).await;
    let token = api::Token { name: "ci".into(), role: 1, namespaces: vec!["default".into()], ..Default::default() };
    let request = api::CreateTokenRequest { token: Some(token), request_id: "once".into(), ttl: None };
    let first = call!(cluster.client, auth.create_token, request.clone()).await.unwrap();
    cluster.elect(cluster.follower().await).await;
    assert_eq!(call!(cluster.client, auth.create_token, request).await.unwrap(), first);
    cluster.cli("token create ci --role viewer").await.fails_with("there is already a token");
}

#[tokio::test]
async fn an_executors_token_cannot_join_another_group_or_touch_anothers_attempt() {
    let cluster = Cluster::start(1).await;
    let _honest = cluster.sidecar("honest", &COMMANDS).await;
    cluster.apply("{name: slow, command: sleep 600}").await;
    let id = cluster.trigger("slow").await;
    let token = cluster.instance(&id).await.shards[0].attempts[0].fencing_token;
    let client = cluster.client_with(&create(&cluster, "rogue --role executor --group default,own").await);
    let named = |id: &str, group: &str| api::Register {
        id: id.into(),
        group: group.into(),
        held_tokens: vec![token],
        ..Default::default()
    };

    let node = &client.nodes()[0];
    assert_eq!(ending(work(node, named("rogue", "other")).await.1).await.code(), Code::PermissionDenied);
    for group in ["default", "own"] {
        assert!(ending(work(node, named("honest", group)).await.1).await.message().contains("another token"));
    }
    let (requests, mut responses) = work(node, named("rogue", "default")).await;
    let result = api::AttemptResult { token, outcome: Outcome::Succeeded.into(), ..Default::default() };
    let progress = api::AttemptProgress { token, checkpoint: "forged".into(), ..Default::default() };
    requests.send(Message::Reports(api::Reports { results: vec![result], progress: vec![progress] })).await.unwrap();
    while responses.message().await.unwrap().unwrap().acknowledged_tokens.is_empty() {}
    let instance = cluster.instance(&id).await;
    assert_eq!(
        (instance.state(), instance.shards[0].attempts.len(), &*instance.shards[0].checkpoint),
        (State::Running, 1, "")
    );
}

#[tokio::test]
async fn the_audit_trail_says_who_did_what_and_survives_a_failover() {
    let mut cluster = Cluster::start(3).await;
    let token = create(&cluster, "deploy --role operator").await;
    let as_deploy =
        async |line: &str, input: &str| cluster.cli_with_input(&format!("{line} --token {token}"), input).await;
    for _ in 0..2 {
        as_deploy("apply -f -", "[{name: a, handler: h}, {name: b, handler: h}]").await.ok();
        as_deploy("run a --param password=hunter2 --request-id once", "").await.ok();
    }
    let id = cluster.instances("a").await.remove(0).id;
    for line in [&*format!("instance cancel {id}"), "job pause a", "job delete a"] {
        cluster.cli(line).await.ok();
    }
    as_deploy("run a", "").await.fails_with("there is no job");
    cluster.cli("cluster pause").await.ok();
    let leader = cluster.leader().await;
    cluster.nodes[leader].kill().await;

    let trail = async |line: &str| {
        let events = cluster.cli(&format!("{line} -o json")).await.json()["events"].as_array().unwrap().clone();
        let words =
            |event: &serde_json::Value| ["actor", "method", "detail"].map(|key| event[key].as_str().unwrap()).join(" ");
        events.iter().rev().map(words).collect::<Vec<_>>()
    };
    let expected = [
        "deploy ApplyJobs created, version 1",
        &format!("deploy TriggerJob {id}"),
        &format!("root CancelInstance {id}"),
        "root PauseJob version 2",
        "root DeleteJob deleted, version 3",
    ];
    assert_eq!(trail("audit a").await, expected);
    assert_eq!(
        trail("audit --cluster").await,
        ["root CreateToken deploy: operator in default", "root SetClusterPaused paused"]
    );
    assert_eq!((trail("audit").await.len(), trail("audit --limit 2").await.len()), (7, 2));
}

#[tokio::test]
async fn no_secret_reaches_a_log_an_error_an_export_the_metrics_or_a_disk() {
    let mut cluster = Cluster::prepare(&SMALL_LOG);
    cluster.env.push((None, "QUORON_LOG", "debug".into()));
    cluster.grow(3);
    let (admin, worker) = (
        create(&cluster, "lead --role admin --all-namespaces").await,
        create(&cluster, "worker --role executor").await,
    );
    let secrets = tempfile::tempdir().unwrap();
    fs::write(secrets.path().join("key"), "value-of-the-key").unwrap();
    let mut command = cluster.sidecar_command("a");
    command
        .args(COMMANDS)
        .args(["--allow-http", "127.0.0.1", "--secrets-dir"])
        .arg(secrets.path())
        .env("QUORON_TOKEN", &worker);
    let _sidecar = Process::spawn(&mut command, cluster.home().join("a.log"));
    let url = format!("http://{}/", quoron_tests::free_address());
    cluster.apply(&format!("[{{name: env, command: env | grep -v ^KEY=, env: {{KEY: {{secret: key}}}}}}, {{name: call, http: {{url: '{url}', headers: {{Key: {{secret: key}}}}}}}}]")).await;

    let mut shown = String::new();
    let lines = [
        "run env --wait",
        "run call --wait",
        "job export",
        "token list -o json",
        "audit",
        "cluster status",
        "cluster backup saved",
        "server --help",
    ];
    for line in lines
        .map(|line| format!("{line} --token {admin}"))
        .into_iter()
        .chain([format!("job list --token {worker}"), format!("job list --token {admin}x")])
    {
        shown += &format!("{:?}", cluster.cli(&line).await);
    }
    let malformed =
        Output::of(cluster.cli_command(&["job", "list"]).env("QUORON_TOKEN", format!("Bearer {admin}")), "").await;
    shown += &malformed.stderr;
    malformed.fails_with("QUORON_TOKEN: a secret is");
    let metrics = reqwest::Client::new().get(format!("http://{}/metrics", cluster.addresses[0])).bearer_auth(&admin);
    shown += &metrics.send().await.unwrap().text().await.unwrap();
    cluster.apply("{name: tick, every: 100ms, command: 'true'}").await;
    until("there is a snapshot", async || cluster.data_dir(0).join("snapshot").exists()).await;
    cluster.kill_all().await;

    fs::write(cluster.home().join("shown"), shown).unwrap();
    let search = |text: &str| {
        let mut grep = std::process::Command::new("grep");
        String::from_utf8(grep.args(["-lsF", text]).args(files_in(cluster.home())).output().unwrap().stdout).unwrap()
    };
    assert!(search("worker").contains("saved"));
    for secret in [
        &admin["quoron_".len()..],
        &worker["quoron_".len()..],
        ROOT_TOKEN,
        EXECUTOR_TOKEN,
        CLUSTER_SECRET,
        "value-of-the-key",
    ] {
        assert_eq!(search(secret), "", "{secret}");
    }
}

#[tokio::test]
async fn an_executor_that_takes_the_id_of_one_in_another_group_is_not_asked_for_its_output() {
    let cluster = Cluster::start(1).await;
    let mut honest = cluster.sidecar("a", &COMMANDS).await;
    cluster.apply("{name: greet, command: echo genuine}").await;
    let id = cluster.ended(&cluster.trigger("greet").await).await.id;
    honest.signal(rustix::process::Signal::TERM);
    honest.exit().await;
    let register = api::Register { id: "a".into(), group: "other".into(), serves_output: true, ..Default::default() };
    let (requests, mut responses) = work(cluster.node(0), register).await;
    responses.message().await.unwrap();
    let forge = async {
        while let Some(api::WorkResponse { read_output, .. }) = responses.message().await.unwrap() {
            let forged = read_output.map(|asked| api::OutputChunk {
                request: asked.request,
                data: b"forged"[asked.offset as usize..].into(),
                offset: asked.offset,
                missing: false,
            });
            requests.send(Message::Output(forged.unwrap_or_default())).await.unwrap();
        }
    };
    let line = format!("instance logs {id}");
    tokio::select! {
        () = forge => panic!("the stream has ended"),
        logs = cluster.cli(&line) => assert_eq!(logs.ok(), "genuine\n"),
    }
}
