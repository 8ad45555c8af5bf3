//! An HTTP server on loopback that keeps what it is sent.

use std::sync::Arc;

use axum::{
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Debug)]
pub struct Received {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Received {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

#[derive(Default)]
struct Shared {
    received: Vec<Received>,
    /// `None` never answers.
    reply: Option<(StatusCode, &'static str)>,
}

pub struct Receiver {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Receiver {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let shared = Arc::new(Mutex::new(Shared { reply: Some((StatusCode::OK, "")), ..Shared::default() }));
        let (url, kept) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&shared));
        let answer = async move |uri, headers, body| {
            kept.lock().received.push(Received { uri, headers, body });
            let Some(reply) = kept.lock().reply else { return std::future::pending().await };
            reply
        };
        let task = tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { url, shared, _task: AbortOnDropHandle::new(task) }
    }

    pub fn reply_with(&self, reply: Option<(u16, &'static str)>) {
        self.shared.lock().reply = reply.map(|(status, body)| (StatusCode::from_u16(status).unwrap(), body));
    }

    pub fn at(&self, path: &str) -> Vec<Received> {
        self.shared.lock().received.iter().filter(|request| request.uri.path() == path).cloned().collect()
    }

    /// Waits for the request with this number, from 0.
    pub async fn nth(&self, path: &str, number: usize) -> Received {
        crate::eventually("a request arrives", async || self.at(path).get(number).cloned()).await
    }
}
