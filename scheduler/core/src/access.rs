//! Tokens, and what each allows.

use std::{collections::BTreeMap, sync::Arc};

use quoron_common::{
    or_default,
    time::{self, END_OF_TIME, Millis},
};
use quoron_proto::{
    api::{self, token::Role},
    store::{self, reply},
};

use crate::{Invalid, Rejection, State, cluster::Feature, limits, spec};

/// Among a token's namespaces or groups, all of them. As the scope of a call, the cluster as a whole.
pub const ALL: &str = "*";
/// The names of the tokens that a node is given at its start.
pub const ROOT_TOKEN: &str = "root";
pub const EXECUTOR_TOKEN: &str = "executor";

/// By the SHA-256 of the secret.
pub type Tokens = BTreeMap<Vec<u8>, Arc<api::Token>>;

pub fn check_role(token: &api::Token, needed: Role) -> Result<(), Rejection> {
    let held = token.role();
    if held == needed || held == Role::Admin || (held, needed) == (Role::Operator, Role::Viewer) {
        return Ok(());
    }
    let [held, needed] = [held, needed].map(|role| role.as_str_name().to_lowercase());
    Err(Rejection::Denied(format!("the token {:?} has the role {held}, and this call needs {needed}", token.name)))
}

pub fn check_namespace(token: &api::Token, namespace: &str) -> Result<(), Rejection> {
    let cause = match or_default(namespace) {
        namespace if includes(&token.namespaces, namespace) => return Ok(()),
        ALL => "every namespace, which this call needs".to_owned(),
        namespace => format!("the namespace {namespace:?}"),
    };
    Err(Rejection::Denied(format!("the token {:?} is not for {cause}", token.name)))
}

/// Whoever sets a channel's address can make a node call it.
pub fn check_apply(token: &api::Token, request: &api::ApplyJobsRequest) -> Result<(), Rejection> {
    if request.channels.is_empty() { Ok(()) } else { check_role(token, Role::Admin) }
}

/// A quota shares out what all namespaces use.
pub fn check_namespace_update(token: &api::Token, request: &api::UpdateNamespaceRequest) -> Result<(), Rejection> {
    if request.quota.is_none() { Ok(()) } else { check_role(token, Role::Admin).and(check_namespace(token, ALL)) }
}

pub fn check_executor(token: &api::Token, register: &api::Register) -> Result<(), Rejection> {
    check_namespace(token, &register.namespace)?;
    if token.role() == Role::Admin || includes(&token.groups, &register.group) {
        return Ok(());
    }
    Err(Rejection::Denied(format!("the token {:?} is not for the group {:?}", token.name, register.group)))
}

/// Whether a token reaches no further than these namespaces.
pub fn is_within(token: &api::Token, namespaces: &[String]) -> bool {
    token.namespaces.iter().all(|namespace| includes(namespaces, namespace))
}

pub fn expiry(token: &api::Token) -> Millis {
    token.expire_time.map_or(END_OF_TIME, |time| time::from_timestamp(Some(time)))
}

fn includes(names: &[String], name: &str) -> bool {
    names.iter().any(|held| held == ALL || held == name)
}

/// Checks the token that `creator` asks for, and puts it in its normal form.
pub fn new_token(request: api::CreateTokenRequest, creator: &api::Token, now: Millis) -> Result<api::Token, Rejection> {
    let mut token = request.token.unwrap_or_default();
    spec::check_name("name", &token.name)?;
    if [ROOT_TOKEN, EXECUTOR_TOKEN].contains(&&*token.name) {
        return Err(Invalid::new("name", "it belongs to a token that the nodes are started with").into());
    }
    match spec::check_enum("role", token.role)? {
        Role::Unspecified => return Err(Invalid::new("role", "it is required").into()),
        Role::Executor if token.groups.is_empty() => token.groups.push(or_default("").to_owned()),
        Role::Executor => {}
        _ if token.groups.is_empty() => {}
        _ => return Err(Invalid::new("groups", "only an executor's token has them").into()),
    }
    spec::check_within("namespaces", token.namespaces.len(), 1..=limits::LABELS)?;
    spec::check_within("groups", token.groups.len(), 0..=limits::LABELS)?;
    for (field, names) in [("namespaces", &mut token.namespaces), ("groups", &mut token.groups)] {
        names.sort();
        names.dedup();
        names.iter().filter(|name| *name != ALL).try_for_each(|name| spec::check_name(field, name))?;
    }
    token.namespaces.iter().try_for_each(|namespace| check_namespace(creator, namespace))?;

    spec::at_most_one(&[("expire_time", token.expire_time.is_some()), ("ttl", request.ttl.is_some())])?;
    spec::check_time("expire_time", token.expire_time)?;
    if request.ttl.is_some() {
        token.expire_time = time::to_timestamp(now + spec::check_duration("ttl", request.ttl, 1)?);
    }
    if expiry(&token) <= now {
        return Err(Invalid::new("expire_time", "it is in the past").into());
    }
    if expiry(&token) > expiry(creator) {
        let (name, end) = (&creator.name, time::format_utc(expiry(creator)));
        return Err(Rejection::Denied(format!(
            "the token {name:?} expires at {end}, so it cannot make one that lasts longer"
        )));
    }
    Ok(api::Token { create_time: time::to_timestamp(now), creator: creator.name.clone(), ..token })
}

impl State {
    /// The same `Arc` for as long as no token changes.
    pub fn tokens(&self) -> &Arc<Tokens> {
        &self.tokens
    }

    pub(crate) fn insert_token(&mut self, record: store::Token) {
        Arc::make_mut(&mut self.tokens).insert(record.digest.into(), Arc::new(record.token.unwrap_or_default()));
    }

    pub(crate) fn create_token(&mut self, create: Box<store::CreateToken>) -> Result<reply::Result, Rejection> {
        self.check_feature(Feature::Tokens)?;
        let record = create.token.clone().unwrap_or_default();
        let api::Token { name, namespaces, .. } = record.token.clone().unwrap_or_default();
        if self.tokens.values().any(|token| token.name == name) {
            return Err(Rejection::AlreadyExists(format!("there is already a token {name:?}")));
        }
        if self.tokens.values().filter(|token| token.namespaces.first() == namespaces.first()).count() >= limits::TOKENS
        {
            return Err(Rejection::Precondition(format!(
                "its namespace has {} tokens; revoke one first",
                limits::TOKENS
            )));
        }
        self.insert_token(record);
        Ok(reply::Result::CreatedToken(create))
    }

    pub(crate) fn revoke_token(&mut self, revoke: &store::RevokeToken) -> Result<reply::Result, Rejection> {
        let found =
            self.tokens.iter().find(|(_, token)| token.name == revoke.name && is_within(token, &revoke.namespaces));
        let missing = || Rejection::not_found("token", &revoke.namespaces.join(","), &revoke.name);
        let (digest, token) = found.map(|(digest, token)| (digest.clone(), (**token).clone())).ok_or_else(missing)?;
        Arc::make_mut(&mut self.tokens).remove(&digest);
        Ok(reply::Result::Token(token))
    }
}
