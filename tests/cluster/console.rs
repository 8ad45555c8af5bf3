//! The console's guards. tests/console drives its pages in a browser.

use quoron_tests::{Browser, COMMANDS, Cluster, EXECUTOR_TOKEN, ROOT_TOKEN, until};

async fn csrf_of(browser: &Browser) -> String {
    let page = browser.page("/ns/default/nodes").await;
    page.split("name=\"csrf\" value=\"").nth(1).unwrap().split('"').next().unwrap().to_owned()
}

#[tokio::test]
async fn a_change_needs_a_session_its_csrf_token_the_same_site_and_the_role() {
    let cluster = Cluster::start(3).await;
    cluster.apply("{name: a, handler: h}").await;
    let node = &cluster.addresses[0];
    for token in ["wrong", EXECUTOR_TOKEN] {
        let stranger = Browser::sign_in(node, token).await;
        assert!(
            stranger.session.is_empty()
                && stranger.get("/ns/default").await.headers()["location"] == "/sign-in?next=%2Fns%2Fdefault"
        );
    }
    let mut admin = Browser::sign_in(node, ROOT_TOKEN).await;
    assert!(
        ["HttpOnly", "SameSite=Lax"].iter().all(|it| admin.session.contains(it)) && !admin.session.contains(ROOT_TOKEN)
    );
    let away = admin.post("/sign-in", &format!("token={ROOT_TOKEN}&next=//example.com"), "same-origin").await;
    assert!(
        away.headers()["location"] == "/"
            && away.headers()["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'")
    );

    let viewer = Browser::sign_in(node, &cluster.cli("token create v --role viewer").await.ok()).await;
    let (own, others, run) = (csrf_of(&admin).await, csrf_of(&viewer).await, "/ns/default/actions/run");
    for (browser, path, csrf, site) in [
        (&admin, run, "", "same-origin"),
        (&admin, run, &others, "same-origin"),
        (&admin, run, &own, "same-site"),
        (&viewer, run, &others, "same-origin"),
        (&viewer, "/ns/default/edit", &others, "same-origin"),
    ] {
        let form = format!("name=a&csrf={csrf}&intent=save&handler=h&job=a");
        assert_eq!(browser.post(path, &form, site).await.status(), 403, "{path} {site}");
    }
    assert_eq!(admin.post("/quoron.v1.JobService/TriggerJob", r#"{"name": "a"}"#, "same-origin").await.status(), 401);
    assert!(cluster.instances("a").await.is_empty());
    admin.node = cluster.addresses[1].clone();
    assert_eq!(admin.post(run, &format!("name=a&csrf={own}"), "same-origin").await.status(), 303);
    assert!(cluster.cli("audit a").await.ok().contains("TriggerJob"));

    for path in ["/ns/default/tokens", "/ns/other", "/ns/other/jobs"] {
        assert_eq!(viewer.get(path).await.status(), 403, "{path}");
    }
    cluster.cli("token revoke v").await.ok();
    until("the viewer is signed out", async || viewer.get("/ns/default").await.status() == 303).await;
}

#[tokio::test]
async fn markup_in_a_job_its_parameters_its_output_and_an_address_stays_text() {
    let cluster = Cluster::start(1).await;
    let _sidecar = cluster.sidecar("a", &[COMMANDS[0], "--label", "zone=<b>'\""]).await;
    cluster.apply(r#"{name: a, description: "</textarea><b>", command: "echo '<b>'; echo '<b>' >$QUORON_REPORT", params: {p: '"><b>'}}"#).await;
    let id = cluster.cli("run a --param q=<b> --key <b>").await.ok().trim().to_owned();
    cluster.ended(&id).await;
    let browser = Browser::sign_in(&cluster.addresses[0], ROOT_TOKEN).await;
    let instance = format!("/instances/{id}");
    for path in
        ["", "/jobs?search=%3Cb%3E", "/jobs/a", "/jobs/%3Cb%3E", "/edit?job=a", "/instances", &instance, "/executors"]
    {
        let page = browser.get(&format!("/ns/default{path}")).await.text().await.unwrap();
        assert!(page.contains("&lt;b&gt;") && !page.contains("<b>"), "{path}: {page}");
    }
    let output = browser.get(&format!("/ns/default{instance}/output")).await;
    assert!(
        output.headers()["content-type"] == "text/plain; charset=utf-8"
            && output.headers()["x-content-type-options"] == "nosniff"
    );
}

#[tokio::test]
async fn without_a_quorum_the_first_screen_says_so_and_shows_the_nodes() {
    let mut cluster = Cluster::start(3).await;
    for node in [1, 2] {
        cluster.nodes[node].kill().await;
    }
    let response = Browser::sign_in(&cluster.addresses[0], ROOT_TOKEN).await.get("/ns/default").await;
    assert_eq!(response.status(), 503);
    assert!(response.text().await.unwrap().contains(&format!("The node {} does not answer", cluster.addresses[2])));
}
