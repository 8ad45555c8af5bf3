//! Bodies, forms and statuses.

use std::{collections::BTreeMap, ops::Index, str::FromStr};

use axum::{
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use quoron_common::TIME_TO_SEND;
use tonic::{Code, Status};
use url::form_urlencoded;

pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, Status> {
    let late = |_| Status::deadline_exceeded(format!("the request did not arrive within {} s", TIME_TO_SEND.as_secs()));
    let read = tokio::time::timeout(TIME_TO_SEND, axum::body::to_bytes(body, limit)).await.map_err(late)?;
    read.map_err(|error| Status::out_of_range(format!("the request may have {} KiB: {error}", limit >> 10)))
}

/// Of a form or a query. One that is not there is empty.
#[derive(Clone, Default)]
pub struct Fields(BTreeMap<String, String>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        // Browsers send every line break as CR LF.
        Self(form_urlencoded::parse(encoded).map(|(name, value)| (name.into(), value.replace("\r\n", "\n"))).collect())
    }

    pub fn into_map(self) -> BTreeMap<String, String> {
        self.0
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.to_owned(), value.to_string());
    }

    pub fn has(&self, name: &str) -> bool {
        !self[name].is_empty()
    }

    pub fn text(&self, name: &str) -> String {
        self[name].trim().to_owned()
    }

    /// For one that the console itself has written.
    pub fn number<N: FromStr + Default>(&self, name: &str) -> N {
        self[name].parse().unwrap_or_default()
    }

    /// The query with one field changed, as a link.
    pub fn link_with(&self, name: &str, value: impl ToString) -> String {
        let mut changed = self.clone();
        changed.set(name, value);
        let pairs = changed.0.iter().filter(|(name, value)| !value.is_empty() && *name != "done");
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }
}

impl Index<&str> for Fields {
    type Output = str;

    fn index(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value)
    }
}

/// The HTTP status of a gRPC code, and the code's name.
pub fn status_of(code: Code) -> (StatusCode, &'static str) {
    match code {
        Code::InvalidArgument => (StatusCode::BAD_REQUEST, "invalid_argument"),
        Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "failed_precondition"),
        Code::OutOfRange => (StatusCode::BAD_REQUEST, "out_of_range"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "permission_denied"),
        Code::NotFound => (StatusCode::NOT_FOUND, "not_found"),
        Code::AlreadyExists => (StatusCode::CONFLICT, "already_exists"),
        Code::Aborted => (StatusCode::CONFLICT, "aborted"),
        Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "resource_exhausted"),
        Code::Unimplemented => (StatusCode::NOT_IMPLEMENTED, "unimplemented"),
        Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Code::DeadlineExceeded => (StatusCode::GATEWAY_TIMEOUT, "deadline_exceeded"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
    }
}

pub fn to_json_reply(value: &serde_json::Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{value}\n")).into_response()
}

pub fn to_json_error(status: Status) -> Response {
    let (http_status, code) = status_of(status.code());
    (http_status, to_json_reply(&serde_json::json!({"code": code, "message": status.message()}))).into_response()
}
