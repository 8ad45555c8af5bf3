//! The bridge, and an executor for it whose runs end only when a test says so. tests/xxl has real ones.

use std::sync::Arc;

use axum::http::Uri;
use parking_lot::Mutex;
use quoron_common::client::Address;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{Cluster, EXECUTOR_TOKEN, Process, command, eventually, free_address};

pub const XXL_TOKEN: &str = "xxl-token-of-the-tests";

pub struct Bridge {
    pub address: Address,
    pub process: Process,
}

impl Bridge {
    pub async fn start(cluster: &Cluster, flags: &[&str]) -> Self {
        Self::start_at(cluster, free_address(), flags).await
    }

    /// Its data directory goes by its address.
    pub async fn start_at(cluster: &Cluster, address: Address, flags: &[&str]) -> Self {
        let (mut bridge, name) = (command("quoron-executor", cluster.home()), address.to_string());
        bridge.args(["xxl-bridge", "--server", &cluster.servers(), "--listen", &name, "--data-dir", &name]).args(flags);
        bridge.envs([("QUORON_TOKEN", EXECUTOR_TOKEN), ("QUORON_XXL_TOKEN", XXL_TOKEN)]);
        let log = cluster.home().join(format!("bridge-{}.log", quoron_common::credentials::unique_id()));
        let process = Process::spawn(&mut bridge, log);
        process.says("the bridge has started").await;
        Self { address, process }
    }

    /// Returns the reply's message, which is empty if it is accepted.
    pub async fn post(&self, call: &str, token: &str, body: Value) -> String {
        let request = reqwest::Client::new().post(format!("http://{}/xxl-job-admin/api/{call}", self.address));
        let reply = request.header("XXL-JOB-ACCESS-TOKEN", token).body(body.to_string()).send().await.unwrap();
        let reply: Value = serde_json::from_str(&reply.error_for_status().unwrap().text().await.unwrap()).unwrap();
        assert_eq!(reply["code"] == 200, reply["msg"].is_null());
        reply["msg"].as_str().unwrap_or_default().to_owned()
    }

    pub async fn register(&self, url: &str) -> String {
        self.post(
            "registry",
            XXL_TOKEN,
            json!({"registryGroup": "EXECUTOR", "registryKey": "my.app", "registryValue": url}),
        )
        .await
    }

    pub async fn succeed(&self, run: &Value) {
        assert_eq!(self.post("callback", XXL_TOKEN, json!([{"logId": run["logId"], "handleCode": 200}])).await, "");
    }
}

/// It is never idle, and serves no logs.
pub struct FakeExecutor {
    pub url: String,
    calls: Arc<Mutex<Vec<(String, Value)>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl FakeExecutor {
    pub async fn start() -> Self {
        let (address, calls) = (free_address().to_string(), Arc::<Mutex<Vec<_>>>::default());
        let noted = Arc::clone(&calls);
        let answer = async move |uri: Uri, body: String| {
            noted.lock().push((uri.path().to_owned(), serde_json::from_str(&body).unwrap()));
            json!({"code": if uri.path() == "/idleBeat" { 500 } else { 200 }}).to_string()
        };
        let server =
            axum::serve(tokio::net::TcpListener::bind(&address).await.unwrap(), axum::Router::new().fallback(answer));
        Self {
            url: format!("http://{address}/"),
            calls,
            _server: AbortOnDropHandle::new(tokio::spawn(server.into_future())),
        }
    }

    pub fn calls(&self, path: &str) -> Vec<Value> {
        self.calls.lock().iter().filter(|(at, _)| at == path).map(|(_, body)| body.clone()).collect()
    }

    pub async fn nth(&self, path: &str, index: usize) -> Value {
        eventually(path, async || self.calls(path).get(index).cloned()).await
    }
}
