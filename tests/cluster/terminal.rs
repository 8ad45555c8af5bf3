//! What the CLI does for people: colour, progress, relative times and completions.

use quoron_tests::{COMMANDS, Cluster, Output, ROOT_TOKEN, binary};

/// Everything that a terminal of 100 columns would be sent.
async fn on_a_terminal(cluster: &Cluster, settings: &str, line: &str) -> Output {
    let line = format!("stty cols 100 rows 30; {settings} {} {line}", binary("quoron").display());
    let mut script = tokio::process::Command::new("script");
    script
        .args(["--quiet", "--return", "--command", &line, "/dev/null"])
        .current_dir(cluster.home())
        .env_remove("NO_COLOR");
    Output::of(
        script.envs([("QUORON_SERVER", &*cluster.servers()), ("QUORON_TOKEN", ROOT_TOKEN), ("TERM", "xterm")]),
        "",
    )
    .await
}

#[tokio::test]
#[ignore = "it needs util-linux's script; .ci/run runs it"]
async fn a_terminal_gets_colour_and_progress_bars_and_a_pipe_gets_neither() {
    let cluster = Cluster::start(1).await;
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    cluster.apply("[{name: half, command: 'echo progress 1 2 >$QUORON_REPORT; sleep 3'}, {name: daily, cron: '@daily', command: sleep 1}]").await;
    let shown = on_a_terminal(&cluster, "", "run half --wait").await.ok();
    assert!(shown.contains(" 50%") && shown.contains("\x1b[32m"), "{shown:?}");
    assert!(on_a_terminal(&cluster, "", "backfill daily --from -3d --to now").await.ok().contains("1 of 3"));
    assert!(on_a_terminal(&cluster, "", "cluster backup saved").await.ok().contains('%'));
    assert!(!on_a_terminal(&cluster, "NO_COLOR=1", "job list").await.ok().contains('\x1b'));
    let piped = cluster.cli("run half --wait").await;
    assert!(piped.stderr.is_empty() && !piped.ok().contains('\x1b'));
}

#[tokio::test]
async fn times_count_from_now_and_a_backfill_that_is_waited_for_reports_its_failures() {
    let cluster = Cluster::start(1).await;
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    cluster.apply("{name: daily, cron: '@daily', command: 'false'}").await;
    cluster.cli("backfill daily --from -3d --to now --wait").await.fails_with("3 of 3 runs did not succeed");
    let listed = cluster.cli("instance list --from -2d").await.ok();
    assert_eq!(listed.matches(" ago) ").count(), 2, "{listed}");
    let listed = cluster.cli("job list --condition failing").await.ok();
    assert!(listed.contains(" XXX ") && listed.contains(" in "), "{listed}");
    cluster.cli("instance list --from -2weeks").await.fails_with("not a duration");

    let script = cluster.cli("completions bash").await.ok()
        + "\nCOMP_WORDS=(quoron job pa) COMP_CWORD=2; _quoron quoron pa job; echo ${COMPREPLY[@]}";
    assert_eq!(Output::of(&mut tokio::process::Command::new("bash"), &script).await.ok(), "pause\n");
}
