//! Metrics, health, logs and traces.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use quoron_tests::{COMMANDS, Cluster, Output, Receiver, Recorder, eventually, free_address, until};

async fn get(url: String, token: &str) -> Result<String, u16> {
    let response = reqwest::Client::new().get(url).bearer_auth(token).send().await.map_err(|_| 0_u16)?;
    if response.status().is_success() { Ok(response.text().await.unwrap()) } else { Err(response.status().as_u16()) }
}

/// Of the series whose lines begin so.
fn sum(text: &str, series: &str) -> f64 {
    text.lines()
        .filter(|line| line.starts_with(series))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

#[tokio::test]
async fn the_nodes_together_count_each_run_once_and_an_executor_counts_its_own() {
    let cluster = Cluster::start_with(3, &["--metrics-token", "scraper"]).await;
    let address = free_address().to_string();
    let _sidecar = cluster.sidecar("a", &["--allow-commands", "--metrics-listen", &address]).await;
    cluster.apply("[{name: good, command: 'true'}, {name: bad, command: 'false'}, {name: stuck, every: 100ms, handler: h, group: empty}]").await;
    cluster.apply("{name: paused, every: 100ms, paused: true, handler: h}").await;
    for job in ["good", "bad", "good"] {
        cluster.ended(&cluster.trigger(job).await).await;
        cluster.elect(cluster.follower().await).await;
    }
    let scrape = async || {
        let scrapes = cluster.addresses.iter().map(|address| get(format!("http://{address}/metrics"), "scraper"));
        futures::future::try_join_all(scrapes).await.unwrap().concat()
    };
    let text = eventually("there is a backlog", async || {
        Some(scrape().await).filter(|text| sum(text, "quoron_backlog_jobs") == 3.0)
    })
    .await;
    for (series, expected) in [
        (r#"quoron_instances_ended_total{namespace="default",state="succeeded"}"#, 2.0),
        (r#"quoron_instances_ended_total{namespace="default",state="failed"}"#, 1.0),
        (r#"quoron_group_executors{namespace="default",group="default",state="ready"}"#, 3.0),
        (r#"quoron_group_waiting_instances{namespace="default",group="empty"}"#, 3.0),
        ("quoron_raft_leading", 1.0),
        ("quoron_raft_voters ", 9.0),
    ] {
        assert_eq!(sum(&text, series), expected, "{series} in {text}");
    }
    for series in [
        "log_sync_seconds_count",
        "missed_total",
        "backlog_age_seconds",
        r#"job_last_success_timestamp_seconds{namespace="default",name="good"}"#,
    ] {
        assert!(sum(&text, &format!("quoron_{series}")) > 0.0, "{series} in {text}");
    }
    cluster.cli("job list --token scraper").await.fails_with("not valid");

    let text = get(format!("http://{address}/metrics"), "").await.unwrap();
    let figures = [r#"attempts_total{outcome="succeeded"}"#, "attempt_seconds_count", "running_attempts", "slots"];
    assert_eq!(figures.map(|series| sum(&text, &format!("quoron_executor_{series}"))), [2.0, 3.0, 0.0, 64.0]);
}

#[tokio::test]
async fn the_number_of_series_is_bounded() {
    let cluster = Cluster::start_with(1, &["--metrics-jobs", "5"]).await;
    let _recorder = Recorder::start(cluster.executor()).await;
    let mut lengths = Vec::new();
    for round in 0..2 {
        let paused = (0..150)
            .map(|n| format!("- {{name: a, namespace: n{round}-{n}, every: 100ms, paused: true, handler: h}}\n"));
        let running = (0..20).map(|n| format!("- {{name: j{round}-{n}, every: 100ms, handler: record}}\n"));
        cluster.apply(&paused.chain(running).collect::<String>()).await;
        until("they have run", async || cluster.instances(&format!("j{round}-19")).await.len() > 2).await;
        let text = get(format!("http://{}/metrics", cluster.addresses[0]), quoron_tests::ROOT_TOKEN).await.unwrap();
        assert!(
            text.matches("quoron_job_last_success_timestamp_seconds{").count() == 5
                && sum(&text, "quoron_series_left_out") == 1.0
        );
        assert!(sum(&text, r#"quoron_missed_total{namespace="(other)""#) > 0.0);
        lengths.push(text.lines().count());
    }
    assert_eq!(lengths[0], lengths[1]);
}

#[tokio::test]
async fn without_a_quorum_a_node_is_alive_but_not_ready_and_nor_is_an_executor() {
    let (mut cluster, address) = (Cluster::start(3).await, free_address().to_string());
    let _sidecar = cluster.sidecar("a", &["--allow-commands", "--metrics-listen", &address]).await;
    let ask = |node: usize, flags: &str| format!("health --server {}{flags}", cluster.addresses[node]);
    let (leader, readiness) = (cluster.leader().await, async || get(format!("http://{address}/readyz"), "").await);
    let [follower, down] = [1, 2].map(|step| (leader + step) % 3);
    let lines = [follower, down].map(|node| ["", " --alive", " --wait 1m"].map(|flags| ask(node, flags)));
    cluster.cli(&lines[0][2]).await.ok();
    readiness().await.unwrap();
    for node in [leader, down] {
        cluster.nodes[node].kill().await;
    }
    until("it is not ready", async || cluster.cli(&lines[0][0]).await.stderr.contains("has no leader")).await;
    until("the executor is not ready", async || readiness().await == Err(503)).await;
    cluster.cli(&lines[0][1]).await.ok();
    cluster.cli(&lines[1][1]).await.fails_with("refused");
}

#[tokio::test]
async fn logs_can_be_json_and_have_no_line_for_a_run() {
    let mut cluster = Cluster::prepare(&[]);
    cluster.env.push((None, "QUORON_LOG_FORMAT", "json".into()));
    cluster.grow(1);
    let sidecar =
        quoron_tests::Process::spawn(cluster.sidecar_command("a").args(COMMANDS), cluster.home().join("a.log"));
    cluster.settled(1).await;
    cluster
        .apply(r#"[{name: greet, command: 'printf "say \"hi\"\n"'}, {name: many, command: 'false', shards: 300}]"#)
        .await;
    for job in ["many", "greet"] {
        cluster.ended(&cluster.trigger(job).await).await;
    }
    sidecar.says("greet.").await;
    let lines: Vec<serde_json::Value> =
        (cluster.nodes[0].log() + &sidecar.log()).lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(
        lines.len() < 15 && lines.iter().all(|line| line["level"].is_string() && line["timestamp"].is_string()),
        "{lines:?}"
    );
    assert!(lines.iter().any(|line| line["line"] == "say \"hi\""), "{lines:?}");
}

#[tokio::test]
async fn a_bad_setting_stops_the_start_and_is_named() {
    let mut cluster = Cluster::prepare(&[]);
    cluster.addresses.push(free_address());
    for (name, value, message) in [
        ("QUORON_LOG", "verbose", "QUORON_LOG"),
        ("QUORON_LOG_FORMAT", "xml", "--log-format"),
        ("QUORON_HISTORY_AGE", "30", "--history-age"),
        ("QUORON_HISTORY_BYTES", "10", "--history-bytes"),
        ("QUORON_SECRETS_DIR", "nowhere", "--secrets-dir"),
        ("QUORON_MUTUAL_TLS", "true", "--mutual-tls needs"),
        ("QUORON_TLS_CERT", "nowhere", "--tls-cert nowhere"),
        ("QUORON_METRICS_TOKEN", quoron_tests::ROOT_TOKEN, "QUORON_METRICS_TOKEN must differ"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318", "OTEL_EXPORTER_OTLP_ENDPOINT"),
    ] {
        let mut node =
            quoron_tests::Process::spawn(cluster.node_command(0).env(name, value), cluster.home().join(name));
        assert!(!node.exit().await.success() && node.log().contains(message), "{name}");
    }
}

#[tokio::test]
async fn a_trace_goes_from_the_trigger_to_the_command_and_the_application_with_or_without_export() {
    let (trace, caller) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    for exports in [false, true] {
        let (mut cluster, receiver) = (Cluster::prepare(&[]), Receiver::start().await);
        if exports {
            cluster.env.extend([
                (None, "OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url.clone()),
                (None, "OTEL_BSP_SCHEDULE_DELAY", "100".into()),
            ]);
        }
        cluster.grow(3);
        let _sidecar = cluster.sidecar("a", &["--allow-commands", "--forward", &receiver.url]).await;
        cluster.apply("[{name: command, command: echo $TRACEPARENT >seen}, {name: forwarded, handler: app}]").await;
        let follower = cluster.addresses[cluster.follower().await].to_string();
        for job in ["command", "forwarded"] {
            let mut run = cluster.cli_command(&["run", job, "--wait", "--server", &follower]);
            Output::of(run.env("TRACEPARENT", format!("00-{trace}-{caller}-01")), "").await.ok();
        }
        let seen = [
            ("command", std::fs::read_to_string(cluster.home().join("seen")).unwrap()),
            ("forwarded", receiver.nth("/app", 0).await.header("traceparent").to_owned()),
        ];
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let spans = || {
            let requests = receiver
                .at("/v1/traces")
                .into_iter()
                .map(|request| ExportTraceServiceRequest::decode(request.body).unwrap());
            requests.flat_map(|it| it.resource_spans).flat_map(|it| it.scope_spans).flat_map(|it| it.spans)
        };
        for (job, seen) in seen {
            let mut parent = caller.to_owned();
            for name in [format!("trigger {job}"), job.to_owned()].into_iter().filter(|_| exports) {
                let span = eventually("the span is exported", async || spans().find(|span| span.name == name)).await;
                assert_eq!((hex(&span.trace_id), hex(&span.parent_span_id)), (trace.to_owned(), parent));
                parent = hex(&span.span_id);
            }
            assert_eq!(seen.trim(), format!("00-{trace}-{parent}-01"));
        }
    }
}
