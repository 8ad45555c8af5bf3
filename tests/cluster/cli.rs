//! The `quoron` command.

use quoron_tests::{Cluster, Output, Process, command, eventually, free_address, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

async fn offline(args: &[&str]) -> Output {
    Output::of(command("quoron", TempDir::new().unwrap().path()).args(args), "").await
}

#[tokio::test]
async fn next_prints_every_known_answer() {
    for row in include_str!("../../common/tests/cron.tsv").lines().skip(1) {
        let [dialect, line, zone, from, expected] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let printed = offline(&["next", line, "--dialect", dialect, "--timezone", zone, "--from", from, "-o", "json"])
            .await
            .json();
        assert_eq!(printed, json!({"times": expected.split(' ').collect::<Vec<_>>()}), "{row}");
    }
}

#[tokio::test]
async fn next_refuses_lines_that_are_impossible_or_ambiguous() {
    offline(&["next", "0 0 31 2 *"]).await.fails_with("can never fire");
    offline(&["next", "0 0 31 4 *"]).await.fails_with("can never fire");
    offline(&["next", "0 0 9 * * 1"]).await.fails_with("Sunday as quartz and Monday as spring");
    assert!(offline(&["next", "0 0 29 2 *", "--from", "2027-01-01"]).await.ok().contains("2028-02-29T00:00:00Z"));
    let spring =
        offline(&["next", "0 2 * * *", "--timezone", "America/New_York", "--from", "2027-03-13 12:00", "--count", "1"])
            .await;
    assert!(spring.ok().contains("2027-03-14T03:00:00-04:00"));
}

#[tokio::test]
async fn apply_says_what_changed_and_warns_of_a_group_without_an_executor() {
    let cluster = Cluster::start(1).await;
    let nightly = "{name: nightly, cron: '0 2 * * *', timezone: Asia/Shanghai, command: 'true', group: batch}";
    let created = cluster.cli_with_input("apply -f -", nightly).await;
    assert!(created.stderr.contains("warning: nightly: no ready executor in the group \"batch\""), "{created:?}");
    assert!(
        created.stdout.contains("created") && created.stdout.matches("T02:00:00+08:00").count() == 3,
        "{created:?}"
    );
    assert!(cluster.apply(nightly).await.contains("unchanged"));

    let _sidecar = cluster.sidecar("a", &["--allow-commands", "--group", "batch"]).await;
    let updated = cluster.cli_with_input("apply -f -", &nightly.replace("0 2", "0 3")).await;
    assert!(updated.stdout.contains("updated: cron") && updated.stderr.is_empty(), "{updated:?}");
}

#[tokio::test]
async fn a_bad_job_file_applies_nothing() {
    let cluster = Cluster::start(1).await;
    std::fs::write(
        cluster.home().join("jobs.yaml"),
        "name: good\ncommand: x\n---\nname: bad\ncommand: x\ntimezon: UTC\n",
    )
    .unwrap();
    cluster.cli("apply -f jobs.yaml").await.fails_with("jobs.yaml:6: timezon: unknown key; did you mean \"timezone\"?");
    assert_eq!(cluster.cli("job list -o json").await.json()["jobs"], json!([]));
}

#[tokio::test]
async fn jobs_instances_executors_and_nodes_can_be_seen_and_controlled() {
    let cluster = Cluster::start(3).await;
    let _sidecar = cluster.sidecar("worker", &["--allow-commands"]).await;
    cluster.apply(r#"[{name: hello, command: 'printf "hi \033[2J"'}, {name: long, command: sleep 600}, {name: tick, every: 100ms, command: 'true', paused: true}]"#).await;

    assert_eq!(cluster.cli("run hello").await.stderr, "", "nothing is in its way");
    let shown = cluster.cli("run hello --wait").await.ok();
    assert!(shown.contains("SUCCEEDED") && shown.contains("hi \\u{1b}[2J"), "{shown}");
    let id = cluster.cli("run long -o json").await.json()["instance"]["id"].as_str().unwrap().to_owned();
    assert_eq!(cluster.cli("instance list --state running -o json").await.json()["instances"][0]["id"], id);
    assert!(cluster.cli("executor list").await.ok().contains("worker    default  READY  1/64"));
    cluster.cli(&format!("instance cancel {id}")).await.ok();
    cluster.ended(&id).await;
    assert_eq!(cluster.cli(&format!("instance show {id} -o json")).await.json()["state"], "CANCELLED");
    cluster.cli(&format!("instance cancel {id}")).await.fails_with("has already ended as CANCELLED");

    until("a pause shows as missed", async || cluster.cli("missed").await.ok().contains("was paused")).await;
    cluster.cli("job resume tick").await.ok();
    until("it runs", async || cluster.cli("job show tick").await.ok().contains("SUCCEEDED")).await;
    cluster.cli("job pause tick").await.ok();
    assert!(cluster.cli("job list").await.ok().contains("the job is paused"));
    cluster.cli("job delete tick").await.ok();
    cluster.cli("job show tick").await.fails_with("there is no job \"tick\"");

    let status = cluster.cli("cluster status -o json").await.json();
    assert!(
        cluster.servers().contains(status["leader"].as_str().unwrap())
            && status["nodes"].as_array().unwrap().len() == 3
    );
}

#[tokio::test]
async fn bench_counts_every_run_and_cleans_up() {
    let cluster = Cluster::start(3).await;
    let figures = cluster.cli("bench --jobs 20 --duration 2s -o json").await.json();
    assert_eq!([&figures["missing"], &figures["doubled"], &figures["unsuccessful"]], [0; 3]);
    assert!(
        figures["runsPerSecond"].as_u64() > Some(0)
            && figures["latenessP99Ms"].as_f64() >= figures["latenessP50Ms"].as_f64()
    );
}

#[tokio::test]
async fn dev_runs_the_example_is_found_unaided_and_survives_its_leader() {
    let home = TempDir::new().unwrap();
    let quoron = async |args: &[&str]| Output::of(command("quoron", home.path()).args(args), "").await;
    quoron(&["job", "list"]).await.fails_with("quoron dev");

    // Its nodes take the ports that follow the first, so those are set aside too.
    let ports = [(); 3].map(|()| free_address().to_string().replace("127.0.0.1:", ""));
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples/jobs.yaml");
    let mut dev = Process::spawn(
        command("quoron", home.path()).args(["dev", "-f", example, "--port", &ports[0]]),
        home.path().join("log"),
    );
    let runs = || dev.log().matches("SUCCEEDED").count();
    until("it shows a run", async || runs() > 0).await;

    let leader = async || {
        Some(quoron(&["cluster", "status", "-o", "json"]).await.json()["leader"].as_str()?.to_owned())
            .filter(|it| !it.is_empty())
    };
    let marker = format!("node {} is process ", eventually("there is a leader", leader).await);
    let pid = dev.log().lines().find_map(|line| line.strip_prefix(&marker)?.parse().ok()).unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    until("it restarts the node", async || dev.log().matches(&marker).count() == 2).await;
    let before = runs();
    until("runs go on", async || runs() > before).await;

    let listed = quoron(&["instance", "list", "--job", "tick", "-o", "json"]).await.json();
    let second =
        |it: &serde_json::Value| it["scheduledTime"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let times: Vec<_> = listed["instances"].as_array().unwrap().iter().map(second).collect();
    assert!(times.len() >= 3 && times.windows(2).all(|pair| pair[0] - pair[1] == 2), "{times:?}");

    dev.signal(Signal::INT);
    assert!(dev.exit().await.success());
    quoron(&["job", "list"]).await.fails_with("quoron dev");
}

const FLEET: &str = r#"
kind: Group
name: batch
max_running: 2
---
name: extract
cron: "0 6 * * MON-FRI"
timezone: Europe/Berlin
exclude: [2027-12-24..2027-12-26]
jitter: 5m
end: 2030-12-31
command: [./extract, "--mode=full: all"]
env: {MODE: "yes"}
retry: {attempts: 3, backoff: 90s}
group: batch
paused: true
---
{name: report, after: extract, on: always, handler: report, overlap: coalesce, rate: 0.5}
"#;

#[tokio::test]
async fn an_export_applies_back_unchanged() {
    let cluster = Cluster::start(1).await;
    cluster.apply(FLEET).await;
    let exported = cluster.cli("job export").await.ok();
    assert_eq!(cluster.apply(&exported).await.matches("unchanged").count(), 3);
    cluster.cli_with_input("apply -f - -n copy", &exported.replace("namespace: default\n", "")).await.ok();
    assert_eq!(cluster.cli("job export -n copy").await.ok(), exported.replace("namespace: default", "namespace: copy"));
}

#[tokio::test]
async fn a_dry_run_shows_the_diff_and_a_prune_can_be_undone() {
    let cluster = Cluster::start(1).await;
    cluster.apply(FLEET).await;
    let before = cluster.cli("job export").await.ok();
    let smaller = "{name: report, every: 1h, handler: report}";
    let diff = cluster.cli_with_input("apply -f - --dry-run --prune", smaller).await.ok();
    for line in
        ["+ every: 1h\n", "- after: [extract]\n", "- name: extract\n", "max_running: 2 to none", "nothing was applied"]
    {
        assert!(diff.contains(line), "{line} is not in {diff}");
    }
    assert_eq!(cluster.cli("job export").await.ok(), before);

    cluster.cli("job delete extract").await.fails_with("\"report\" runs after \"extract\"");
    assert!(cluster.cli_with_input("apply -f - --prune", smaller).await.ok().contains("deleted"));
    assert!(!cluster.cli("job list").await.ok().contains("extract"));
    assert!(cluster.cli("job list --deleted").await.ok().contains("it is deleted"));
    cluster.cli("job restore extract").await.ok();
    assert!(before.contains(&cluster.cli("job export extract").await.ok()));
}

#[tokio::test]
async fn a_file_too_large_for_one_call_is_still_applied_whole_or_not_at_all() {
    let cluster = Cluster::start(1).await;
    let children: String =
        (0..1500).map(|number| format!("--- {{name: child-{number}, after: [root], handler: h}}\n")).collect();
    let file = format!("{children}--- {{name: root, every: 1d, handler: h}}\n");
    let count = async || cluster.cli("job list -o json").await.json()["jobs"].as_array().unwrap().len();
    cluster
        .cli_with_input("apply -f -", &format!("{file}--- {{name: z, after: [child-1, nobody], handler: h}}"))
        .await
        .fails_with("no such job");
    assert_eq!(count().await, 0);
    cluster.apply(&file).await;
    assert_eq!(count().await, 1501);
    cluster.cli_with_input("apply -f - --prune", "{name: last, handler: h}").await.ok();
    assert_eq!(count().await, 1);
}
