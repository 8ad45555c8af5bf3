//! TLS and mutual TLS between nodes, executors and clients, and for `http` jobs.

use std::fs;

use quoron_common::tls::TlsFiles;
use quoron_proto::api::instance::State;
use quoron_tests::{Authority, COMMANDS, Cluster, Output, Recorder};

async fn start(size: usize, flags: &[&str]) -> (Cluster, Authority, TlsFiles) {
    let (mut cluster, authority) = (Cluster::prepare(flags), Authority::new("first"));
    let files = authority.issue(&cluster.home().join("own"));
    cluster.use_tls(&files);
    cluster.grow(size);
    cluster.settled(size).await;
    (cluster, authority, files)
}

async fn list_with(cluster: &Cluster, TlsFiles { ca, cert, key }: TlsFiles) -> Output {
    let mut command = cluster.cli_command(&["job", "list"]);
    for (name, path) in [("QUORON_TLS_CA", ca), ("QUORON_TLS_CERT", cert), ("QUORON_TLS_KEY", key)] {
        match path {
            Some(path) => command.env(name, path),
            None => command.env_remove(name),
        };
    }
    Output::of(&mut command, "").await
}

#[tokio::test]
async fn a_client_must_speak_tls_and_trusts_only_its_authority_for_the_name() {
    let (cluster, _, files) = start(1, &[]).await;
    list_with(&cluster, TlsFiles { ca: files.ca.clone(), ..TlsFiles::default() }).await.ok();
    let foreign = Authority::new("foreign").issue(&cluster.home().join("foreign"));
    let by_name = format!("job list --server {}", cluster.servers().replace("127.0.0.1", "localhost"));
    let (plain, untrusting, misnamed) = tokio::join!(
        list_with(&cluster, TlsFiles::default()),
        list_with(&cluster, foreign.clone()),
        cluster.cli(&by_name)
    );
    plain.fails_with("--tls-ca");
    untrusting.fails_with("UnknownIssuer");
    misnamed.fails_with("not valid for name");
    list_with(&cluster, TlsFiles { key: foreign.key, ..files.clone() }).await.fails_with("cannot be used together");
    list_with(&cluster, TlsFiles { ca: files.key.clone(), ..files.clone() }).await.fails_with("holds no certificate");

    // As an editor on Windows saves it.
    let saved = cluster.home().join("saved.pem");
    fs::write(&saved, format!("\u{feff}{}", fs::read_to_string(files.ca.unwrap()).unwrap().replace('\n', "\r\n")))
        .unwrap();
    list_with(&cluster, TlsFiles { ca: Some(saved), ..TlsFiles::default() }).await.ok();
}

#[tokio::test]
async fn mutual_tls_covers_every_link_and_all_certificates_change_without_a_restart() {
    let (mut cluster, _, files) = start(3, &["--mutual-tls"]).await;
    let (recorder, _sidecar) = (Recorder::ticking(&cluster, 200).await, cluster.sidecar("a", &COMMANDS).await);
    let foreign = Authority::new("foreign").issue(&cluster.home().join("foreign"));
    let anonymous = list_with(&cluster, TlsFiles { ca: files.ca.clone(), ..TlsFiles::default() });
    let (anonymous, stranger) =
        tokio::join!(anonymous, list_with(&cluster, TlsFiles { ca: files.ca.clone(), ..foreign }));
    assert!(!anonymous.success && !stranger.success);

    // Halfway through a renewal the certificate does not fit the key.
    let second = Authority::new("second");
    let before = ["ca", "crt", "key"].map(|end| {
        fs::copy(cluster.home().join(format!("own.{end}")), cluster.home().join(format!("old.{end}"))).unwrap();
        Some(cluster.home().join(format!("old.{end}")))
    });
    let [ca, cert, key] = before;
    let old = TlsFiles { ca, cert, key };
    fs::copy(second.issue(&cluster.home().join("next")).cert.unwrap(), files.cert.unwrap()).unwrap();
    list_with(&cluster, old.clone()).await.ok();
    cluster.nodes[0].says("the earlier ones stay in use").await;

    second.issue(&cluster.home().join("own"));
    list_with(&cluster, old).await.fails_with("UnknownIssuer");
    // Whoever talked to the leader must now dial again, with the new files.
    let leader = cluster.leader().await;
    cluster.nodes[leader].kill().await;
    cluster.restart(leader);
    cluster.elect(leader).await;
    cluster.apply("{name: command, command: 'true'}").await;
    assert_eq!(cluster.ended(&cluster.trigger("command").await).await.state(), State::Succeeded);
    recorder.assert_unbroken(&cluster, "tick", 200).await;
}

#[tokio::test]
async fn an_https_job_checks_the_servers_certificate() {
    let (mut cluster, _, files) = start(1, &[]).await;
    let secrets = cluster.home().join("secrets");
    fs::create_dir(&secrets).unwrap();
    fs::write(secrets.join("bearer"), format!("Bearer {}", quoron_tests::ROOT_TOKEN)).unwrap();
    let url = format!("https://{}/metrics", cluster.addresses[0]);
    cluster
        .apply(&format!("{{name: call, http: {{url: '{url}', headers: {{Authorization: {{secret: bearer}}}}}}}}"))
        .await;
    let foreign = Authority::new("foreign").issue(&cluster.home().join("foreign"));
    for (id, trusted, state) in [("a", foreign.ca, State::Failed), ("b", files.ca, State::Succeeded)] {
        cluster.env.push((None, "SSL_CERT_FILE", trusted.unwrap().display().to_string()));
        let _sidecar = cluster.sidecar(id, &["--allow-http", "127.0.0.1", "--secrets-dir", "secrets"]).await;
        let instance = cluster.ended(&cluster.trigger("call").await).await;
        assert!(instance.state() == state && (id == "b" || instance.reason.contains("certificate")), "{instance:?}");
        cluster.cli(&format!("executor drain {id}")).await.ok();
    }
}
