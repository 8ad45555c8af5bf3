//! `http` jobs, `--forward` and `--health-url`, against an application on loopback.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{
    body::Body,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use futures::StreamExt;
use parking_lot::Mutex;
use quoron_proto::api::{self, instance::State};
use quoron_tests::{Cluster, until};
use tokio_util::sync::CancellationToken;

#[derive(Default)]
struct Application {
    /// Each as its request line, its headers and its body.
    requests: Mutex<Vec<(String, axum::http::HeaderMap, String)>>,
    is_sick: AtomicBool,
    was_hung_up_on: CancellationToken,
}

impl Application {
    /// Returns its address.
    async fn start() -> (Arc<Self>, String) {
        let (application, listener) =
            (Arc::new(Self::default()), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (address, serving) = (listener.local_addr().unwrap().to_string(), Arc::clone(&application));
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(async move |request| serving.answer(request).await))
                .into_future(),
        );
        (application, address)
    }

    async fn answer(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        if head.uri.path() == "/health" {
            return if self.is_sick.load(Ordering::Relaxed) { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
                .into_response();
        }
        let body = String::from_utf8(axum::body::to_bytes(body, 1 << 20).await.unwrap().into()).unwrap();
        self.requests.lock().push((format!("{} {}", head.method, head.uri), head.headers, body));
        match head.uri.path() {
            "/moved" => Redirect::temporary(head.uri.query().unwrap()).into_response(),
            "/broken" => (StatusCode::INTERNAL_SERVER_ERROR, "it broke").into_response(),
            "/jobs/endless" => {
                let guard = self.was_hung_up_on.clone().drop_guard();
                let lines = futures::stream::iter(["checkpoint 7\nprogress 1 ", "4\nworking\n"])
                    .chain(futures::stream::pending());
                Body::from_stream(lines.map(move |line| Ok::<_, Infallible>((line, &guard).0))).into_response()
            }
            _ => "output sent=3\nall done".into_response(),
        }
    }
}

#[tokio::test]
async fn an_http_job_calls_its_host_with_its_secret_and_no_redirect_takes_it_elsewhere() {
    let (cluster, (application, host), (other, other_host)) =
        (Cluster::start(1).await, Application::start().await, Application::start().await);
    std::fs::write(cluster.home().join("key"), "Bearer s3cret\n").unwrap();
    let _sidecar = cluster.sidecar("a", &["--allow-http", &host, "--secrets-dir", "."]).await;
    cluster
        .apply(&format!(
            "- {{name: hook, http: {{url: 'http://{host}/moved?/hook', method: put, body: hi, headers: {{Authorization: {{secret: key}}}}}}}}
- {{name: broken, http: {{url: 'http://{host}/broken'}}}}
- {{name: escapes, http: {{url: 'http://{host}/moved?http://{other_host}/'}}}}
- {{name: command, command: 'true'}}"
        ))
        .await;
    assert!(cluster.cli("run hook --wait").await.ok().contains("all done"));
    let (line, headers, body) = application.requests.lock().pop().unwrap();
    assert_eq!((&*line, headers["authorization"].to_str().unwrap(), &*body), ("PUT /hook", "Bearer s3cret", "hi"));
    assert!(headers["idempotency-key"].to_str().unwrap().contains("/hook."));

    cluster.cli("run broken --wait").await.fails_with("the reply was 500 Internal Server Error");
    cluster
        .cli("run escapes --wait")
        .await
        .fails_with(&format!("it redirects to {other_host}, which is another origin"));
    assert!(other.requests.lock().is_empty());
    assert!(cluster.cli("run command").await.stderr.contains("waiting for an executor"));
}

#[tokio::test]
async fn a_forwarded_job_gets_its_facts_streams_reports_and_is_closed_when_cancelled() {
    let (cluster, (application, host)) = (Cluster::start(1).await, Application::start().await);
    let _sidecar = cluster.sidecar("a", &["--forward", &format!("http://{host}/jobs/")]).await;
    cluster
        .apply(
            "[{name: mail, handler: 'send/all?', range: 5..9, params: {to: you}}, {name: endless, handler: endless}]",
        )
        .await;
    let instance = cluster.ended(&cluster.trigger("mail").await).await;
    assert_eq!((&*instance.outputs["sent"], &*instance.shards[0].attempts[0].output_tail), ("3", &b"all done"[..]));
    let (line, headers, body) = application.requests.lock().pop().unwrap();
    let facts: serde_json::Value = serde_json::from_str(&body).unwrap();
    assert_eq!(line, "POST /jobs/send%2Fall%3F");
    assert!(facts["instance"] == instance.id && facts["rangeEnd"] == 9 && facts["params"]["to"] == "you", "{facts}");
    assert_eq!(facts["idempotencyKey"], headers["idempotency-key"].to_str().unwrap());

    let id = cluster.trigger("endless").await;
    until("its reports have come", async || {
        cluster.instance(&id).await.shards.iter().any(|it| (&*it.checkpoint, it.total) == ("7", 4))
    })
    .await;
    cluster.cli(&format!("instance cancel {id}")).await.ok();
    until("the request is closed", async || application.was_hung_up_on.is_cancelled()).await;
    assert_eq!(cluster.ended(&id).await.state(), State::Cancelled);
}

#[tokio::test]
async fn a_sidecar_takes_work_only_while_its_application_is_healthy() {
    let (cluster, (application, host)) = (Cluster::start(1).await, Application::start().await);
    application.is_sick.store(true, Ordering::Relaxed);
    cluster.apply("{name: mail, handler: send}").await;
    let id = cluster.trigger("mail").await;
    let _sidecar = cluster
        .sidecar("a", &["--forward", &format!("http://{host}"), "--health-url", &format!("http://{host}/health")])
        .await;
    assert!(cluster.cli("executor list").await.ok().contains("its health check failed: the reply was 503"));
    assert_eq!(cluster.instance(&id).await.state(), State::Waiting);

    application.is_sick.store(false, Ordering::Relaxed);
    assert_eq!(cluster.ended(&id).await.state(), State::Succeeded);
    application.is_sick.store(true, Ordering::Relaxed);
    until("it is unhealthy again", async || cluster.executors().await[0].state() == api::executor::State::Unhealthy)
        .await;
}
