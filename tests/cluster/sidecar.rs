//! The sidecar's processes, secrets, journal and shutdown.

use std::{fs, path::Path};

use quoron_proto::api::{attempt::Outcome, instance::State};
use quoron_tests::{COMMANDS, Cluster, EXECUTOR_TOKEN, Output, Process, eventually, until};
use rustix::process::{Pid, Signal, kill_process};

/// Waits for a file in which a command has written process ids.
async fn pids_in(cluster: &Cluster, file: &str, count: usize) -> Vec<i32> {
    let read = async || {
        let text = fs::read_to_string(cluster.home().join(file)).ok()?;
        Some(text.split_whitespace().map(|pid| pid.parse().unwrap()).collect::<Vec<_>>())
            .filter(|pids| pids.len() == count)
    };
    eventually("the command has started", read).await
}

fn is_alive(pid: &i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn an_attempt_ends_with_its_command_and_takes_every_process_that_it_started() {
    let cluster = Cluster::start(1).await;
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    // One in the background, and one that leaves its session, its parent and its environment. Both hold the output.
    let spawn = "sleep 600 & echo $! > $QUORON_JOB; (env -i setsid sleep 600 & echo $! >> $QUORON_JOB)";
    cluster.apply(&format!("- {{name: exits, command: '{spawn}'}}\n- {{name: stays, command: 'trap \"\" TERM; {spawn}; sleep 600', kill_grace: 100ms}}")).await;
    assert_eq!(cluster.ended(&cluster.trigger("exits").await).await.state(), State::Succeeded);
    assert!(!pids_in(&cluster, "exits", 2).await.iter().any(is_alive));

    let id = cluster.trigger("stays").await;
    let pids = pids_in(&cluster, "stays", 2).await;
    assert!(pids.iter().all(is_alive));
    cluster.cli(&format!("instance cancel {id}")).await.ok();
    assert_eq!(cluster.ended(&id).await.state(), State::Cancelled);
    assert!(!pids.iter().any(is_alive));
}

#[tokio::test]
async fn every_process_of_a_stopped_pipeline_gets_the_grace() {
    let cluster = Cluster::start(1).await;
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    let worker =
        "exec 2>/dev/null; trap 'sleep 0.5; touch tidied; exit' TERM; echo $$ > worker; while :; do sleep 0.05; done";
    fs::write(cluster.home().join("worker.sh"), worker).unwrap();
    cluster.apply("{name: piped, command: sh worker.sh | cat, kill_grace: 1h}").await;
    let id = cluster.trigger("piped").await;
    pids_in(&cluster, "worker", 1).await;
    cluster.cli(&format!("instance cancel {id}")).await.ok();
    assert_eq!(cluster.ended(&id).await.state(), State::Cancelled);
    assert!(cluster.home().join("tidied").exists());
}

#[tokio::test]
async fn the_old_process_is_gone_before_a_restarted_sidecar_tries_again() {
    let cluster = Cluster::start(1).await;
    let script = "if [ $QUORON_ATTEMPT = 1 ]; then echo $$ $PPID > $QUORON_JOB; exec sleep 600; fi; ! grep -qs sleep /proc/$(cut -d\" \" -f1 $QUORON_JOB)/cmdline";
    for (job, kills_runner_too) in [("sidecar", false), ("both", true)] {
        let mut sidecar = cluster.sidecar("a", &COMMANDS).await;
        cluster.apply(&format!("{{name: {job}, command: '{script}'}}")).await;
        let id = cluster.trigger(job).await;
        let [command, runner] = pids_in(&cluster, job, 2).await[..] else { unreachable!() };
        sidecar.signal(Signal::STOP);
        if kills_runner_too {
            kill_process(Pid::from_raw(runner).unwrap(), Signal::KILL).unwrap();
        }
        sidecar.kill().await;
        if !kills_runner_too {
            until("the runner has killed it, with no sidecar", async || !is_alive(&command)).await;
        }
        assert_eq!(is_alive(&command), kills_runner_too);

        let mut sidecar = cluster.sidecar("a", &COMMANDS).await;
        assert_eq!(
            cluster.ended(&id).await.shards[0].attempts.iter().map(|it| it.outcome()).collect::<Vec<_>>(),
            [Outcome::Lost, Outcome::Succeeded]
        );
        sidecar.kill().await;
    }
}

#[tokio::test]
async fn a_result_outlives_a_kill_of_the_sidecar_while_the_cluster_is_down() {
    let mut cluster = Cluster::start(1).await;
    let mut sidecar = cluster.sidecar("a", &COMMANDS).await;
    cluster
        .apply("{name: once, command: 'echo $$ >> runs; until [ -e go ]; do sleep 0.05; done; echo finished-marker'}")
        .await;
    let id = cluster.trigger("once").await;
    pids_in(&cluster, "runs", 1).await;
    cluster.kill_all().await;
    fs::write(cluster.home().join("go"), "").unwrap();
    let journal = cluster.home().join("a/journal/db");
    until("the result is in the journal", async || {
        String::from_utf8_lossy(&fs::read(&journal).unwrap()).contains("finished-marker")
    })
    .await;
    sidecar.kill().await;

    cluster.restart_all();
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    let instance = cluster.ended(&id).await;
    assert_eq!((instance.state(), instance.shards[0].attempts.len()), (State::Succeeded, 1));
    Output::of(cluster.sidecar_command("a").args(COMMANDS), "").await.fails_with("another process is using it");
}

#[tokio::test]
async fn on_sigterm_it_takes_no_new_work_finishes_its_run_and_then_exits() {
    let cluster = Cluster::start(3).await;
    let mut sidecar = cluster.sidecar("a", &COMMANDS).await;
    cluster
        .apply("[{name: long, command: 'echo $$ > long; sleep 20'}, {name: tick, every: 200ms, command: 'true'}]")
        .await;
    let id = cluster.trigger("long").await;
    pids_in(&cluster, "long", 1).await;
    sidecar.signal(Signal::TERM);
    until("only the long run is left", async || cluster.cli("executor list").await.ok().contains("DRAINING  1/64"))
        .await;
    let started = async || cluster.instances("tick").await.iter().filter(|it| it.start_time.is_some()).count();
    let before = started().await;

    assert!(sidecar.exit().await.success());
    assert_eq!(
        (cluster.instance(&id).await.state(), started().await, cluster.executors().await),
        (State::Succeeded, before, vec![])
    );
}

#[tokio::test]
async fn secrets_come_from_the_executor_and_what_is_missing_is_named() {
    let cluster = Cluster::start(1).await;
    fs::create_dir(cluster.home().join("secrets")).unwrap();
    fs::write(cluster.home().join("secrets/db"), "\u{feff}hunter-two\r\n").unwrap();
    let _sidecar = cluster.sidecar("a", &["--allow-commands", "--secrets-dir", "secrets"]).await;
    cluster
        .apply(
            "- {name: reads, command: 'printf %s \"$PASSWORD\" > seen', env: {PASSWORD: {secret: db}}}
- {name: no-secret, command: 'true', env: {PASSWORD: {secret: absent}}}
- {name: no-directory, command: 'true', workdir: /no/such/place}
- {name: no-report, command: 'echo done > $QUORON_REPORT'}
- {name: kills-runner, command: 'sleep 600 & echo $! > orphan; kill -9 $PPID; wait'}
- {name: not-allowed, http: {url: 'http://127.0.0.1:1/'}}",
        )
        .await;
    cluster.cli("run reads --wait").await.ok();
    assert_eq!(fs::read_to_string(cluster.home().join("seen")).unwrap(), "hunter-two");
    assert!(!holds(&cluster.home().join("node-0"), "hunter-two") && holds(&cluster.home().join("node-0"), "PASSWORD"));
    cluster.cli("run no-secret --wait").await.fails_with("cannot read the secret \"absent\"");
    cluster.cli("run no-directory --wait").await.fails_with("the working directory \"/no/such/place\" does not exist");
    cluster.cli("run no-report --wait").await.fails_with("$QUORON_REPORT has the line \"done\"");
    cluster.cli("run kills-runner --wait").await.fails_with("the process that ran the command was killed");
    assert!(!pids_in(&cluster, "orphan", 1).await.iter().any(is_alive));
    assert!(
        cluster
            .cli("run not-allowed")
            .await
            .stderr
            .contains("no ready executor in the group \"default\" may call 127.0.0.1:1")
    );
    Output::of(&mut cluster.sidecar_command("b"), "").await.fails_with("would run nothing");
}

fn holds(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| holds(&entry.unwrap().path(), text)),
        Err(_) => {
            // A journal of the history is large, but empty after its start.
            let start = std::io::Read::bytes(std::io::BufReader::new(fs::File::open(path).unwrap())).take(1 << 20);
            String::from_utf8_lossy(&start.map(Result::unwrap).collect::<Vec<_>>()).contains(text)
        }
    }
}

#[tokio::test]
#[ignore = "it needs the right to make a PID namespace; .ci/run runs it"]
async fn as_pid_1_it_reaps_orphans_and_obeys_sigterm() {
    let cluster = Cluster::start(1).await;
    let mut command = tokio::process::Command::new("unshare");
    command.args(["--pid", "--kill-child", "--mount-proc"]).arg(quoron_tests::binary("quoron-executor"));
    command.args(["--server", &cluster.servers(), "--data-dir", "a", "--allow-commands"]);
    let mut container = Process::spawn(
        command.env("QUORON_TOKEN", EXECUTOR_TOKEN).current_dir(cluster.home()),
        cluster.home().join("a.log"),
    );
    cluster
        .apply(
            r#"- {name: orphans, command: 'sleep 600 & kill -9 $PPID; wait'}
- {name: checks, command: 'grep -q quoron /proc/1/comm && ! grep -s ") Z " /proc/*/stat'}
- {name: stops, command: 'kill -TERM 1; sleep 0.5'}"#,
        )
        .await;
    cluster.cli("run orphans --wait").await.fails_with("was killed");
    until("there is no zombie", async || cluster.cli("run checks --wait").await.success).await;
    cluster.cli("run stops --wait").await.ok();
    assert!(container.exit().await.success());
}
