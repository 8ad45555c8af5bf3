//! Channels, against a local HTTP server and a real SMTP server.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use quoron_tests::{Authority, COMMANDS, Cluster, Process, Receiver, Recorder, eventually, free_address, until};

fn signature(key: &[u8], text: &str) -> String {
    BASE64_STANDARD
        .encode(Hmac::<sha2::Sha256>::new_from_slice(key).unwrap().chain_update(text).finalize().into_bytes())
}

async fn channel(cluster: &Cluster) -> serde_json::Value {
    cluster.cli("channel list -o json").await.json()["channels"][0].clone()
}

#[tokio::test]
async fn a_failure_and_its_recovery_reach_each_kind_of_webhook_signed_and_as_text() {
    let (mut cluster, receiver) = (Cluster::prepare(&["--secrets-dir", "secrets"]), Receiver::start().await);
    fs::create_dir(cluster.home().join("secrets")).unwrap();
    fs::write(cluster.home().join("secrets/default.slack"), format!("{}/slack\r\n", receiver.url)).unwrap();
    cluster.grow(1);
    let (_sidecar, url) = (cluster.sidecar("a", &COMMANDS).await, &receiver.url);
    cluster
        .apply(&format!(
            "- {{kind: Channel, name: json, interval: 1s, webhook: {{url: '{url}/json', key: whsec_a2V5}}}}
- {{kind: Channel, name: slack, events: failure, webhook: {{url: {{secret: slack}}, format: slack}}}}
- {{kind: Channel, name: dingtalk, webhook: {{url: '{url}/dingtalk?access_token=t', format: DingTalk, key: SECkey}}}}
- {{kind: Channel, name: feishu, webhook: {{url: '{url}/feishu', format: feishu, key: key}}}}
- {{name: report, command: ['<!channel>'], notify: [json, slack, dingtalk, feishu]}}"
        ))
        .await;
    let id = cluster.trigger("report").await;

    let json = receiver.nth("/json", 0).await;
    let signed = format!(
        "{}.{}.{}",
        json.header("webhook-id"),
        json.header("webhook-timestamp"),
        String::from_utf8_lossy(&json.body)
    );
    assert_eq!(json.header("webhook-signature"), format!("v1,{}", signature(b"key", &signed)));
    let notice = &json.json()["notices"][0];
    assert!(
        notice["event"] == "FAILURE"
            && notice["instance"] == id
            && notice["reason"].as_str().unwrap().contains("<!channel>")
    );

    let slack = receiver.nth("/slack", 0).await.json();
    assert!(
        slack["text"].as_str().unwrap().starts_with("Quoron, default/report: failure")
            && slack.to_string().contains("&lt;!channel&gt;")
    );

    let dingtalk = receiver.nth("/dingtalk", 0).await;
    let query: Vec<_> = reqwest::Url::parse(&format!("{url}{}", dingtalk.uri))
        .unwrap()
        .query_pairs()
        .map(|(_, value)| value.into_owned())
        .collect();
    assert_eq!(
        (&*query[0], query[1].len(), &query[2]),
        ("t", 13, &signature(b"SECkey", &format!("{}\nSECkey", query[1])))
    );
    assert!(dingtalk.json()["msgtype"] == "text" && dingtalk.json()["text"]["content"].as_str().unwrap().contains(&id));

    let feishu = receiver.nth("/feishu", 0).await.json();
    assert_eq!(feishu["sign"], signature(format!("{}\nkey", feishu["timestamp"].as_str().unwrap()).as_bytes(), ""));
    assert!(feishu["content"]["text"].as_str().is_some_and(|text| text.contains(&id) && !text.contains('<')));

    cluster.apply("{name: report, command: 'true', notify: [json, slack]}").await;
    cluster.trigger("report").await;
    assert_eq!(receiver.nth("/json", 1).await.json()["notices"][0]["event"], "RECOVERY");

    cluster.cli("channel test slack").await.ok();
    receiver.reply_with(Some((200, r#"{"errcode": 310000, "errmsg": "sign not match"}"#)));
    cluster.cli("channel test dingtalk").await.fails_with("310000: sign not match");
    receiver.reply_with(Some((302, "")));
    cluster.cli("channel test json").await.fails_with("the reply was 302");
    assert_eq!(receiver.at("/slack").len(), 2);
}

#[tokio::test]
async fn a_message_is_retried_through_a_failover_and_a_storm_behind_it_is_one_more() {
    let (mut cluster, receiver) = (Cluster::start(3).await, Receiver::start().await);
    let (recorder, _sidecar) = (Recorder::ticking(&cluster, 100).await, cluster.quiet_sidecar());
    receiver.reply_with(Some((503, "")));
    let jobs = (0..60).map(|job| format!("- {{name: job-{job}, command: 'false', notify: ops}}\n"));
    cluster
        .apply(&format!(
            "- {{kind: Channel, name: ops, interval: 1s, webhook: {{url: '{}/'}}}}\n{}",
            receiver.url,
            jobs.collect::<String>()
        ))
        .await;
    cluster.trigger("job-0").await;
    let first = receiver.nth("/", 1).await.json();
    assert!(channel(&cluster).await["error"].as_str().unwrap().contains("503"));

    // A receiver that never answers holds up no run.
    receiver.reply_with(None);
    for job in (0..60).cycle().take(240) {
        cluster.trigger(&format!("job-{job}")).await;
    }
    until("all have failed", async || channel(&cluster).await["waiting"] == "241").await;
    recorder.assert_unbroken(&cluster, "tick", 100).await;
    let leader = cluster.leader().await;
    cluster.nodes[leader].kill().await;
    receiver.reply_with(Some((200, "")));
    until("all is delivered", async || channel(&cluster).await["waiting"] == "0").await;

    let mut messages: Vec<_> = receiver.at("/").iter().map(|request| request.json()).collect();
    messages.dedup();
    let [retried, storm] = &*messages else { panic!("{messages:?}") };
    assert!(*retried == first && storm["notices"].as_array().unwrap().len() == 50 && storm["more"] == "40");
    assert!(storm["text"].as_str().unwrap().starts_with("Quoron, default: 240 events"));
}

#[tokio::test]
async fn only_an_admin_sets_a_channel_and_nobody_reads_its_secrets() {
    let mut cluster = Cluster::prepare(&["--secrets-dir", "."]);
    cluster.grow(1);
    cluster.settled(1).await;
    let operator =
        format!("apply -f - --token {}", cluster.cli("token create deploy --role operator").await.ok().trim());
    let file =
        format!("{{kind: Channel, name: ops, webhook: {{url: 'http://{}/hunter2', key: hunter2}}}}", free_address());
    cluster.cli_with_input(&operator, &file).await.fails_with("this call needs admin");
    let job = "{name: a, handler: h, notify: ops}";
    cluster.cli_with_input(&operator, job).await.fails_with("which does not exist");
    let mut shown = cluster.cli_with_input("apply -f - -o json", &file).await.ok();
    assert!(cluster.apply(&file).await.contains("unchanged"));
    cluster.cli_with_input(&operator, job).await.ok();
    for line in ["channel list -o json", "channel test ops", "job export", "audit"] {
        shown += &format!("{:?}", cluster.cli(line).await);
    }
    assert!(shown.contains("refused") && !(shown + &cluster.nodes[0].log()).contains("hunter2"));

    cluster.cli("channel delete ops").await.fails_with("still names the channel");
    cluster.cli("job delete a").await.ok();
    cluster.cli("channel delete ops").await.ok();
    cluster.apply("{kind: Channel, name: thief, webhook: {url: {secret: node-0.log}}}").await;
    cluster.cli("channel test thief").await.fails_with("cannot read the secret \"default.node-0.log\"");
    for (keys, refusal) in [
        ("", "leads nowhere"),
        ("webhook: {url: 'ftp://a'}", "webhook.url"),
        ("email: {server: a, from: a@b.c, to: nobody}", "email.to"),
        ("email: {server: a, from: a@b.c, to: a@b.c, security: none, username: u, password: p}", "unencrypted"),
    ] {
        cluster
            .cli_with_input("apply -f -", &format!("{{kind: Channel, name: bad, {keys}}}"))
            .await
            .fails_with(refusal);
    }
}

#[tokio::test]
#[ignore = "it needs Python with aiosmtpd; .ci/run runs it"]
async fn e_mail_goes_through_starttls_and_a_login_to_a_real_server() {
    let (mut cluster, address) = (Cluster::prepare(&[]), free_address());
    let files = Authority::new("mail").issue(&cluster.home().join("mail"));
    let mut server = tokio::process::Command::new("python3");
    server
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/mail_server.py"))
        .arg(address.to_string())
        .current_dir(cluster.home());
    let server = Process::spawn(&mut server, cluster.home().join("mail.log"));
    server.says("listening").await;
    let file = |password: &str| {
        let email = format!(
            "{{server: '{address}', from: Quoron <quoron@example.com>, to: [a@example.com, b@example.com], username: quoron, password: {password}}}"
        );
        format!(
            "[{{kind: Channel, name: mail, email: {email}}}, {{name: report, command: [\"报表\\nBcc: c@example.com\"], notify: mail}}]"
        )
    };
    cluster.grow(1);
    let _sidecar = cluster.sidecar("a", &COMMANDS).await;
    cluster.apply(&file("wrong")).await;
    cluster.cli("channel test mail").await.fails_with("certificate");
    cluster.nodes[0].kill().await;
    cluster.env.push((None, "SSL_CERT_FILE", files.ca.unwrap().display().to_string()));
    cluster.restart(0);

    let id = cluster.trigger("report").await;
    until("the login is refused", async || channel(&cluster).await["error"].as_str().unwrap().contains("535")).await;
    cluster.apply(&file("right")).await;
    let mail = eventually("it arrives", async || {
        server.log().lines().find_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
    })
    .await;
    assert!(
        mail["to"] == serde_json::json!(["a@example.com", "b@example.com"])
            && mail["subject"] == "Quoron, default/report: failure"
    );
    assert!(mail["text"].as_str().is_some_and(|text| text.contains(&id) && text.contains("报表")), "{mail}");
}
