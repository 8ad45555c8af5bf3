//! One request of a user who has signed in.

use std::ops::Deref;

use axum::{
    extract::{FromRequest, FromRequestParts, RawPathParams, Request},
    http::{Method, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use quoron_common::{MAX_MESSAGE_BYTES, or_default, services::Services};
use quoron_core::{access, spec};
use quoron_proto::api::{self, token::Role};
use subtle::ConstantTimeEq;
use tonic::{Code, Status};

use crate::{
    Console, Grpc,
    http::{Fields, read_body, to_json_error},
    layout,
    locale::Locale,
    session::Session,
};

pub struct Visit {
    locale: Locale,
    pub services: Services<Grpc>,
    pub token: api::Token,
    pub csrf: String,
    pub namespace: String,
    /// Of the job, the instance or the action that the path names.
    pub name: String,
    pub query: Fields,
    /// The path with its query.
    pub address: String,
}

/// A form that has passed the CSRF check.
pub struct Change(pub Visit, pub Fields);

/// Makes a call in the visit's namespace: `ask!(v, jobs.get_job, GetJobRequest { name })`.
macro_rules! ask {
    ($v:expr, $service:ident . $method:ident, $request:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update, reason = "a request may have no other field")]
        let request = quoron_proto::api::$request { namespace: $v.namespace.clone(), $($field $(: $value)?,)* ..Default::default() };
        let mut service = $v.services.$service();
        async move { service.$method(request).await.map(tonic::Response::into_inner) }
    }};
}
pub(crate) use ask;

impl Deref for Visit {
    type Target = Locale;

    fn deref(&self) -> &Locale {
        &self.locale
    }
}

impl Visit {
    /// Only to leave out what would be refused.
    pub fn may(&self, role: Role) -> bool {
        access::check_role(&self.token, role).is_ok()
    }

    /// `rest` is empty, or begins with `/` or `?`.
    pub fn link(&self, rest: &str) -> String {
        format!("/ns/{}{rest}", self.namespace)
    }

    pub fn job_link(&self, name: &str) -> String {
        self.link(&format!("/jobs/{name}"))
    }

    pub fn instance_link(&self, id: &str) -> String {
        self.link(&format!("/instances/{id}"))
    }
}

impl FromRequestParts<Console> for Visit {
    type Rejection = Response;

    async fn from_request_parts(head: &mut Parts, console: &Console) -> Result<Self, Response> {
        let address = head.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned();
        let next = Fields::default().link_with("next", if head.method == Method::GET { &address } else { "" });
        let to_sign_in = || Redirect::to(&format!("/sign-in{next}")).into_response();
        let Session { secret, csrf } = Session::of(console, &head.headers).ok_or_else(to_sign_in)?;
        let services = Services::new(console.grpc.clone(), &secret);
        let token = services.auth().get_own_token(api::GetOwnTokenRequest {}).await;
        let token = token
            .map_err(
                |status| if status.code() == Code::Unauthenticated { to_sign_in() } else { to_json_error(status) },
            )?
            .into_inner();

        let parts = RawPathParams::from_request_parts(head, console).await.map_err(IntoResponse::into_response)?;
        let part = |name| parts.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_owned());
        let own = token.namespaces.iter().find(|name| *name != access::ALL).map_or("", |name| name);
        let namespace = part("namespace").unwrap_or_else(|| or_default(own).to_owned());
        spec::check_name("namespace", &namespace)
            .map_err(|invalid| to_json_error(Status::not_found(invalid.to_string())))?;
        let query = Fields::parse(head.uri.query().unwrap_or_default().as_bytes());
        let (locale, name) = (Locale::of(&head.headers), part("name").unwrap_or_default());
        Ok(Self { locale, services, token, csrf, namespace, name, query, address })
    }
}

impl FromRequest<Console> for Change {
    type Rejection = Response;

    async fn from_request(request: Request, console: &Console) -> Result<Self, Response> {
        let (mut head, body) = request.into_parts();
        let visit = Visit::from_request_parts(&mut head, console).await?;
        let refusal = match read_body(body, MAX_MESSAGE_BYTES).await.map(|body| Fields::parse(&body)) {
            Ok(fields) if fields["csrf"].as_bytes().ct_eq(visit.csrf.as_bytes()).into() => {
                return Ok(Self(visit, fields));
            }
            Ok(_) => Status::permission_denied("the form is from another session; load the page again"),
            Err(status) => status,
        };
        Err(layout::refusal(&visit, refusal).await)
    }
}
