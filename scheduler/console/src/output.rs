//! An attempt's output: whole, or as events that a browser follows.

use std::convert::Infallible;

use axum::{
    body::Body,
    http::{HeaderMap, header::CONTENT_TYPE},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use quoron_common::client::is_transient;

use crate::{
    layout,
    visit::{Visit, ask},
};

pub async fn download(v: Visit) -> Response {
    let (shard, attempt) = (v.query.number("shard"), v.query.number("attempt"));
    match ask!(v, instances.read_output, ReadOutputRequest { id: v.name.clone(), shard, attempt }).await {
        Err(status) => layout::refusal(&v, status).await,
        Ok(parts) => {
            let bytes = parts.map_ok(|part| match &*part.notice {
                "" => part.data,
                notice => [format!("[{notice}]\n").as_bytes(), &part.data].concat(),
            });
            ([(CONTENT_TYPE, "text/plain; charset=utf-8")], Body::from_stream(bytes)).into_response()
        }
    }
}

/// If an election cuts it, the browser comes back by itself, with the id of the last event.
pub async fn follow(v: Visit, headers: HeaderMap) -> Response {
    let resumed = headers.get("last-event-id").and_then(|id| {
        let (attempt, offset) = id.to_str().ok()?.split_once(':')?;
        Some((attempt.parse().ok()?, offset.parse().ok()?))
    });
    let (attempt, offset) = resumed.unwrap_or((v.query.number("attempt"), v.query.number("offset")));
    let (id, shard) = (v.name.clone(), v.query.number("shard"));
    let parts = ask!(v, instances.read_output, ReadOutputRequest { id, shard, attempt, offset, follow: true })
        .try_flatten_stream();
    let end = || Event::default().event("end").data("end");
    let events = parts.map_ok(|part| {
        let data = serde_json::json!({"attempt": part.attempt, "bytes": BASE64_STANDARD.encode(part.data), "notice": part.notice});
        Event::default().id(format!("{}:{}", part.attempt, part.next_offset)).data(data.to_string())
    });
    let events = events.chain(stream::iter([Ok(end())])).scan((), move |(), event| {
        std::future::ready(match event {
            Err(status) if is_transient(&status) => None,
            event => Some(Ok::<_, Infallible>(event.unwrap_or_else(|_| end()))),
        })
    });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}
