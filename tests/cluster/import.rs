//! The importers, on tests/samples.

use std::fs;

use quoron_tests::{COMMANDS, Cluster, Output};

async fn import(cluster: &Cluster, line: &str) -> Output {
    let mut command = cluster.cli_command(&line.split(' ').collect::<Vec<_>>());
    Output::of(command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/samples")), "").await
}

/// Applies what is imported, and checks keys of its jobs, and that each note is both in the file and a warning.
async fn check(cluster: &Cluster, line: &str, jobs: &[(&str, &[&str])], notes: &[&str]) {
    let Output { stdout: file, stderr: warnings, .. } = import(cluster, &format!("import {line}")).await;
    assert_eq!(warnings.lines().count(), notes.len(), "{warnings}");
    for note in notes {
        assert!(file.contains(note) && warnings.contains(note), "{note} in {warnings}");
    }
    assert_eq!(file.matches("\npaused: true\n").count(), jobs.len(), "{file}");
    cluster.apply(&file).await;
    for (job, keys) in jobs {
        let exported = cluster.cli(&format!("job export {job}")).await.ok();
        keys.iter().for_each(|key| assert!(exported.lines().any(|line| line == *key), "{key} in {exported}"));
    }
}

#[tokio::test]
async fn a_crontab_keeps_its_variables_zones_and_percent_signs() {
    let mut cluster = Cluster::start(1).await;
    import(&cluster, "import crontab crontab").await.fails_with("crontab:7: the schedule has no time zone");
    let dump = [
        "description: \"Nightly dump\"",
        "timezone: Europe/Berlin",
        "overlap: allow",
        "missed: skip",
        "notify: [mail-ops-example-com]",
    ];
    check(
        &cluster,
        "crontab crontab --timezone Europe/Berlin --smtp localhost --mail-from q@example.com",
        &[
            ("dump", &dump),
            ("cat", &["env: {GREETING: \"hello,  world\", SHELL: /bin/bash}"]),
            ("artisan", &["timezone: Asia/Tokyo"]),
        ],
        &[
            "crontab:3: cron mails",
            "crontab:10: not imported, because a cluster has no boot",
            "crontab:13: not imported, because of cron",
        ],
    )
    .await;
    let home = cluster.home().join("home");
    fs::create_dir(&home).unwrap();
    cluster.env.push((None, "HOME", home.display().to_string()));
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    cluster.cli("run cat --force --wait").await.ok();
    assert_eq!(fs::read_to_string(home.join("letter")).unwrap(), "Dear all,\nit's 100% done\n");

    let system = cluster
        .cli_with_input("import crontab - --timezone UTC", "\u{feff}1 2 * * * root a\r@weekly backup a\r")
        .await
        .ok();
    assert!(
        system.contains("name: a-2\n")
            && system.contains("selector: {user: backup}")
            && system.contains("command: \"cd; a\""),
        "{system}"
    );
}

#[tokio::test]
async fn xxl_jobs_keep_their_strategies_and_children_in_new_and_old_columns() {
    let cluster = Cluster::start(1).await;
    let reconcile = [
        "dialect: quartz",
        "shards: broadcast",
        "overlap: skip",
        "missed: latest",
        "timeout: 10m",
        "group: my-app",
        "retry: {attempts: 3, backoff: 10s, max_backoff: 10s}",
        r#"params: {param: "{\"days\": 1}"}"#,
    ];
    check(
        &cluster,
        "xxl-job xxl_job_info.csv xxl_job_list.json --app 2=my.app --timezone Asia/Shanghai",
        &[
            ("reconcile-1", &reconcile),
            ("report-2", &["after: [reconcile-1]", "route: round-robin", "on_lost: fail"]),
            (
                "glue_shell-3",
                &["every: 30s", "overlap: replace", r##"command: [GLUE_SHELL, "#!/bin/bash\necho warm"]"##],
            ),
            ("glue_shell-3-after-reconcile-1", &["after: [reconcile-1]"]),
            ("poll-5", &["cron: \"0 0/5 * * * ? *\"", "route: failover", "missed: skip"]),
            ("poll-5-after-poll-6", &["after: [poll-6]"]),
            ("poll-6", &["labels: {xxl-id: \"6\", xxl-status: stopped}"]),
        ],
        &[
            "json:1: this page holds only 2 of 3",
            "csv:4: its child job 9",
            "csv:2: nobody mails ops@example.com",
            "csv:3: it runs only after its parents",
            "csv:4: it is a GLUE script",
            "csv:6: job 4 (Odd) is not imported",
            "json:5: it does not run after job 5",
        ],
    )
    .await;
    let batch = "id\tapp_name\tjob_cron\texecutor_handler\texecutor_param\tchild_jobid\n1\tshop\t0 0 * * * ?\th\ta\\tb\\\\n\tNULL\n".replace("\n1\t", "\n1.0\t");
    let imported = cluster.cli_with_input("import xxl-job - --timezone UTC", &batch).await;
    assert!(imported.stderr.is_empty() && imported.ok().contains("params: {param: \"a\\tb\\\\n\"}\ngroup: shop"));
}

#[tokio::test]
async fn cronjobs_keep_their_schedules_policies_and_deadlines() {
    let vacuum = [
        "cron: \"0 3 1-31/2 * 0\"",
        "timezone: Europe/Berlin",
        "overlap: coalesce",
        "missed: latest",
        "max_wait: 5m",
        "deadline: 1h",
        "group: postgres",
        r#"command: [vacuumdb, "--dbname=orders", "$(DATABASE)"]"#,
        "env: {DATABASE: orders, PGPASSWORD: {secret: database.password}}",
        "retry: {attempts: 3, max_backoff: 6m}",
    ];
    check(
        &Cluster::start(1).await,
        "cronjob cronjobs.yaml --timezone UTC",
        &[("db-vacuum -n data", &vacuum), ("ping", &["overlap: allow", "command: [IMAGE_ENTRYPOINT, \"--once\"]"])],
        &[
            ":21: spec.volumes is not carried over",
            ":24: it needs executors in the image",
            ":29: the executors need the key password",
            ":34: resources.limits is not",
            ":35: not imported, because it is a ConfigMap",
            ":41: it needs executors",
            ":41: it runs its image's entrypoint",
        ],
    )
    .await;
}

#[tokio::test]
async fn what_only_looks_alike_stays_apart_and_what_cannot_work_is_said() {
    let cluster = Cluster::start(1).await;
    let piped =
        async |kind: &str, text: &str| cluster.cli_with_input(&format!("import {kind} - --timezone UTC"), text).await;
    let batch = "id\tapp_name\tjob_cron\texecutor_param\texecutor_handler\n1\ta\t0 0 * * * ?\t\"a\",\"b\r\\nc\th\n2\ta\t0 0 * * * ?\t\tg\r\n";
    let file = piped("xxl-job", batch).await.ok();
    assert!(file.contains(r#"{param: "\"a\",\"b\nc"}"#) && file.contains("handler: g\n"), "{file}");

    let Output { stdout, stderr, .. } =
        piped("crontab", "@daily -n a 2>&1 && curl 'b?c&d'\n@daily pgrep e || e &\n").await;
    assert!(
        stdout.contains("cd; a 2>&1") && stderr.lines().count() == 1 && stderr.contains(":2: whatever it leaves"),
        "{stderr}"
    );

    let manifest = |image| {
        format!(
            "---\nspec: {{schedule: '@daily', jobTemplate: {{spec: {{template: {{spec: {{containers: [{{image: '{image}'}}]}}}}}}}}}}\n"
        )
    };
    let file = piped("cronjob", &["a/app:1", "b/app:1", "a/app:1"].map(manifest).concat()).await.ok();
    assert_eq!(Vec::from_iter(file.lines().filter_map(|line| line.strip_prefix("group: "))), ["app", "app-2", "app"]);
}
