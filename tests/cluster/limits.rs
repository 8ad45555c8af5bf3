//! The table of limits: each is reached, and one more is refused. And clients that are slow or silent.

use quoron_common::call;
use quoron_core::limits;
use quoron_proto::api::{self, work_request::Message};
use quoron_tests::{Cluster, Recorder, eventually, until};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::Code;

/// A limit, the input of a given size, and the refusal of one that is larger.
type Case<'a, Input, Refusal> = (usize, &'a dyn Fn(usize) -> Input, Refusal);

#[tokio::test]
async fn a_job_file_may_reach_each_limit_and_not_pass_it() {
    let cluster = Cluster::start(1).await;
    let list = |count: usize, item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(",");
    let job = |keys: String| format!("{{name: a, handler: h, {keys}}}");
    let cases: [Case<String, &str>; 8] = [
        (limits::NAME_BYTES, &|size| format!("{{name: {}, handler: h}}", "n".repeat(size)), "over 128 bytes"),
        (limits::JOB_BYTES - 20, &|size| job(format!("description: {}", "d".repeat(size))), "larger than 256 KiB"),
        (limits::PARAMS_BYTES - 1, &|size| job(format!("params: {{p: {}}}", "v".repeat(size))), "over 64 KiB"),
        (limits::SHARDS as usize, &|count| job(format!("shards: {count}")), "1 to 100000"),
        (limits::ATTEMPTS as usize, &|count| job(format!("retry: {{attempts: {count}}}")), "1 to 100"),
        (
            limits::LABELS,
            &|count| job(format!("selector: {{{}}}", list(count, |n| format!("l{n}: v")))),
            "over 100 labels",
        ),
        (
            limits::EXCLUSIONS,
            &|count| job(format!("every: 1h, exclude: [{}]", list(count, |_| "2030-01-01".into()))),
            "over 1000",
        ),
        (3650, &|days| job(format!("timeout: {days}d")), "to 3650d"),
    ];
    for (limit, file, refusal) in cases {
        cluster.apply(&file(limit)).await;
        cluster.cli_with_input("apply -f -", &file(limit + 1)).await.fails_with(refusal);
    }
    let aliases = (1..60).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    for (file, refusal) in
        [("[".repeat(1 << 20), "deep"), (format!("a0: &a0 x\n{}", aliases.collect::<String>()), "aliases")]
    {
        cluster.cli_with_input("apply -f -", &file).await.fails_with(refusal);
    }
}

#[tokio::test]
async fn a_call_may_reach_each_limit_and_not_pass_it() {
    let cluster = Cluster::start(1).await;
    cluster.apply("{name: a, handler: h}").await;
    let triggers = |triggers| api::BatchTriggerJobRequest { name: "a".into(), triggers, ..Default::default() };
    let with_key = |size| triggers(vec![api::Trigger { key: "k".repeat(size), ..Default::default() }]);
    let with_param =
        |size: usize| api::Trigger { params: [("p".into(), "v".repeat(size))].into(), ..Default::default() };
    let cases: [Case<api::BatchTriggerJobRequest, Code>; 5] = [
        (limits::KEY_BYTES, &with_key, Code::InvalidArgument),
        (limits::PARAMS_BYTES - 1, &|size| triggers(vec![with_param(size)]), Code::InvalidArgument),
        (
            256,
            &|size| api::BatchTriggerJobRequest { request_id: "r".repeat(size), ..with_key(0) },
            Code::InvalidArgument,
        ),
        (limits::TRIGGERS_IN_ONE_CALL, &|count| triggers(vec![api::Trigger::default(); count]), Code::InvalidArgument),
        (64, &|count| triggers(vec![with_param(65_000); count]), Code::OutOfRange),
    ];
    let send = async |request| call!(cluster.client, jobs.batch_trigger_job, request).await;
    for (limit, request, refusal) in cases {
        send(request(limit)).await.unwrap();
        assert_eq!(send(request(limit + 1)).await.unwrap_err().code(), refusal);
    }

    let mut room = limits::DEFAULT_QUOTA.instances as usize - 10_067;
    while room > 0 {
        room -= send(triggers(vec![api::Trigger::default(); room.min(10_000)])).await.unwrap().instance_ids.len();
    }
    assert_eq!(send(with_key(0)).await.unwrap_err().code(), Code::ResourceExhausted);
    let jobs = vec![crate::api::job("a"); limits::JOBS_IN_ONE_APPLY + 1];
    let refusal = call!(cluster.client, jobs.apply_jobs, api::ApplyJobsRequest { jobs, ..Default::default() }).await;
    assert!(refusal.unwrap_err().message().contains("at most 1000"));

    let results = |count| api::ReportResultsRequest { results: vec![Default::default(); count], ..Default::default() };
    let report = async |count| call!(cluster.client, executors.report_results, results(count)).await;
    report(quoron_common::RESULTS_IN_ONE_CALL).await.unwrap();
    assert_eq!(report(quoron_common::RESULTS_IN_ONE_CALL + 1).await.unwrap_err().code(), Code::InvalidArgument);

    let group = |number| format!("--- {{kind: Group, name: g{number}, max_running: 1}}\n");
    cluster.apply(&(0..limits::GROUPS).map(group).collect::<String>()).await;
    cluster.cli_with_input("apply -f -", &group(limits::GROUPS)).await.fails_with("at most 10000 groups");

    // A file that needs several calls is refused whole, too.
    let file: String = (0..limits::JOBS_IN_ONE_APPLY).map(|n| format!("--- {{name: j{n}, handler: h}}\n")).collect();
    cluster
        .cli_with_input("apply -f -", &format!("{file}--- {{name: a, handler: h, version: 9}}"))
        .await
        .fails_with("version");
    cluster.cli("job show j0").await.fails_with("j0");
}

#[tokio::test]
async fn a_token_that_has_all_of_its_streams_open_is_refused_one_more_and_others_are_not() {
    let cluster = Cluster::start(1).await;
    let greedy = cluster.client_with(cluster.cli("token create greedy --role viewer").await.ok().trim());
    let open = async |client: &quoron_common::client::Client| {
        call!(client, instances.watch_instances, api::WatchInstancesRequest::default()).await
    };
    let mut streams = Vec::new();
    for _ in 0..1000 {
        streams.push(open(&greedy).await.unwrap());
    }
    assert_eq!(open(&greedy).await.unwrap_err().code(), Code::ResourceExhausted);
    open(&cluster.client).await.unwrap();
    streams.pop();
    eventually("there is room again", async || open(&greedy).await.ok()).await;
}

#[tokio::test]
async fn slow_and_silent_clients_and_executors_hold_up_nobody() {
    let cluster = Cluster::start(3).await;
    let recorder = Recorder::ticking(&cluster, 100).await;
    let (mut silent, mut stalled, mut held) = (Vec::new(), Vec::new(), Vec::new());
    for (address, node) in cluster.addresses.iter().zip(0..) {
        for _ in 0..50 {
            silent.push(TcpStream::connect(address.to_string()).await.unwrap());
            stalled.push(TcpStream::connect(address.to_string()).await.unwrap());
            stalled.last_mut().unwrap().write_all(b"PRI * HTTP/2").await.unwrap();
        }
        // On a connection of their own: an executor that never reads or beats, and a watcher that never reads.
        let client = cluster.client_with(quoron_tests::ROOT_TOKEN);
        let handlers = vec!["deaf".to_owned()];
        let register = api::Register {
            id: format!("deaf-{node}"),
            incarnation: "1".into(),
            slots: 1000,
            handlers,
            ..Default::default()
        };
        let requests = futures::stream::iter([api::WorkRequest { message: Some(Message::Register(register)) }]);
        let work = client.nodes()[node]
            .executors()
            .work(futures::StreamExt::chain(requests, futures::stream::pending()))
            .await;
        held.push((
            work.unwrap(),
            client.nodes()[node].instances().watch_instances(api::WatchInstancesRequest::default()).await.unwrap(),
        ));
    }
    cluster.apply("{name: flood, handler: deaf, overlap: allow}").await;
    for _ in 0..10 {
        let trigger = api::Trigger { params: [("p".into(), "v".repeat(60_000))].into(), ..Default::default() };
        let request =
            api::BatchTriggerJobRequest { name: "flood".into(), triggers: vec![trigger; 50], ..Default::default() };
        call!(cluster.client, jobs.batch_trigger_job, request).await.unwrap();
    }
    recorder.assert_unbroken(&cluster, "tick", 100).await;
    until("the silent executors are gone", async || cluster.executors().await.len() == 1).await;
    assert_eq!(silent[0].read(&mut [0]).await.unwrap(), 0);
    recorder.assert_unbroken(&cluster, "tick", 100).await;
}

#[tokio::test]
async fn a_flood_of_connections_leaves_a_node_the_files_that_it_needs() {
    let mut cluster = Cluster::start_with(1, &quoron_tests::SMALL_LOG).await;
    cluster.nodes[0].kill().await;
    let node = cluster.node_command(0);
    let mut limited = tokio::process::Command::new("sh");
    limited
        .args(["-c", "ulimit -n 200; exec \"$@\"", "sh"])
        .arg(node.as_std().get_program())
        .args(node.as_std().get_args());
    limited.envs(node.as_std().get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(cluster.home());
    cluster.nodes[0] = quoron_tests::Process::spawn(&mut limited, cluster.home().join("limited.log"));
    let recorder = Recorder::ticking(&cluster, 100).await;
    cluster.settled(1).await;
    let mut flood = Vec::new();
    for _ in 0..250 {
        flood.push(TcpStream::connect(cluster.addresses[0].to_string()).await.unwrap());
    }
    let snapshot = async || cluster.status_from(0).await.unwrap().nodes[0].snapshot_index;
    let before = snapshot().await;
    until("it has written another snapshot", async || snapshot().await > before).await;
    recorder.assert_unbroken(&cluster, "tick", 100).await;
}
