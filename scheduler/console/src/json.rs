//! Each unary method as JSON, at its gRPC path, and a trigger for webhooks whose body is not ours to choose.

use axum::{
    extract::{Path, Request, State},
    http::{HeaderMap, Method, header::AUTHORIZATION},
    response::Response,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor};
use quoron_common::{MAX_MESSAGE_BYTES, credentials::Secret, services::Services, trace};
use quoron_core::limits;
use quoron_proto::api;
use tonic::{
    Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    metadata::MetadataMap,
};

use crate::{
    Console, Grpc,
    http::{Fields, read_body, to_json_error, to_json_reply},
};

pub async fn call(State(console): State<Console>, request: Request) -> Response {
    let reply = async {
        let (head, body) = request.into_parts();
        let method = method_at(head.uri.path())?;
        if head.method != Method::POST {
            return Err(Status::unimplemented("a call must be a POST"));
        }
        let services = authenticate(console.grpc, &head.headers).await?;
        let body = read_body(body, MAX_MESSAGE_BYTES).await?;
        let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii();
        let mut reader = serde_json::Deserializer::from_slice(if text.is_empty() { b"{}" } else { text });
        let message = DynamicMessage::deserialize(method.input(), &mut reader).and_then(|it| reader.end().map(|()| it));
        let message = message
            .map_err(|error| Status::invalid_argument(format!("the body is no {}: {error}", method.input().name())))?;

        let (mut client, path) =
            (services.untyped(), head.uri.path().parse().map_err(|_| Status::internal("a bad path"))?);
        client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        let reply = client.unary(traced(message, &head.headers), path, Described(method.output())).await?;
        quoron_proto::dynamic_to_json(reply.get_ref()).map_err(|error| Status::internal(error.to_string()))
    };
    reply.await.map_or_else(to_json_error, |reply| to_json_reply(&reply))
}

/// The body becomes the parameter `body`, and each field of the query a parameter of its own.
pub async fn hook(
    State(console): State<Console>,
    Path((namespace, name)): Path<(String, String)>,
    request: Request,
) -> Response {
    let reply = async {
        let (head, body) = request.into_parts();
        let services = authenticate(console.grpc, &head.headers).await?;
        let body = String::from_utf8(read_body(body, limits::PARAMS_BYTES).await?.into());
        let body = body.map_err(|_| Status::invalid_argument("the body is not UTF-8"))?;
        let mut params = Fields::parse(head.uri.query().unwrap_or_default().as_bytes()).into_map();
        params.extend((!body.is_empty()).then(|| ("body".to_owned(), body)));
        let request_id = head
            .headers
            .get("idempotency-key")
            .map(|key| format!("{name}/{}", String::from_utf8_lossy(key.as_bytes())));
        let trigger = api::TriggerJobRequest {
            name,
            namespace,
            params,
            request_id: request_id.unwrap_or_default(),
            ..Default::default()
        };
        let reply = services.jobs().trigger_job(traced(trigger, &head.headers)).await?;
        quoron_proto::to_json(reply.get_ref()).map_err(|error| Status::internal(error.to_string()))
    };
    reply.await.map_or_else(to_json_error, |reply| to_json_reply(&reply))
}

fn method_at(path: &str) -> Result<MethodDescriptor, Status> {
    let named = path.strip_prefix('/').and_then(|path| path.split_once('/')).and_then(|(service, method)| {
        quoron_proto::api_pool().get_service_by_name(service)?.methods().find(|it| it.name() == method)
    });
    match named {
        None => Err(Status::not_found(
            "nothing is here; the console is at /, and calls are like /quoron.v1.JobService/ListJobs",
        )),
        Some(it) if it.is_client_streaming() || it.is_server_streaming() => {
            Err(Status::unimplemented(format!("{} is a stream, which needs gRPC", it.name())))
        }
        Some(method) => Ok(method),
    }
}

/// Before the body is read, so that a stranger can make a node hold nothing. Cookies count for nothing here.
async fn authenticate(grpc: Grpc, headers: &HeaderMap) -> Result<Services<Grpc>, Status> {
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let secret = credentials.and_then(|(scheme, value)| match &*scheme.to_ascii_lowercase() {
        "bearer" => value.parse::<Secret>().ok(),
        // Many senders of webhooks can give nothing but a URL, with a password in it.
        "basic" => str::from_utf8(&BASE64_STANDARD.decode(value.trim()).ok()?).ok()?.split_once(':')?.1.parse().ok(),
        _ => None,
    });
    let missing = || Status::unauthenticated("the call has no token; send the header `authorization: Bearer TOKEN`");
    let services = Services::new(grpc, &secret.ok_or_else(missing)?);
    match services.auth().get_own_token(api::GetOwnTokenRequest {}).await {
        // An executor's token is refused this, but is valid.
        Err(status) if status.code() != tonic::Code::PermissionDenied => Err(status),
        _ => Ok(services),
    }
}

fn traced<M>(message: M, headers: &HeaderMap) -> tonic::Request<M> {
    let passed_on =
        headers.iter().filter(|(name, _)| *name == trace::HEADER).map(|(name, value)| (name.clone(), value.clone()));
    tonic::Request::from_parts(MetadataMap::from_headers(passed_on.collect()), Default::default(), message)
}

/// Sends any message, and reads replies of the kind that it holds.
#[derive(Clone)]
struct Described(MessageDescriptor);

impl Codec for Described {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for Described {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(&mut self, message: DynamicMessage, buffer: &mut EncodeBuf) -> Result<(), Status> {
        message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for Described {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<DynamicMessage>, Status> {
        DynamicMessage::decode(self.0.clone(), buffer).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
