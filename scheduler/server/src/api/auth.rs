//! Checks the bearer token of a call.

use http::HeaderMap;
use quoron_common::credentials::Secret;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tonic::Status;

use super::methods::Access;
use crate::{Config, raft::peer_token};

pub struct Authenticator {
    /// Digests are compared, so that the time taken says nothing of a token, not even its length.
    tokens: Vec<([u8; 32], Access)>,
}

impl Authenticator {
    pub fn new(config: &Config) -> Self {
        let entry = |token: &Secret, access| (Sha256::digest(token.expose()).into(), access);
        let mut tokens =
            vec![entry(&config.root_token, Access::Admin), entry(&peer_token(&config.cluster_secret), Access::Peer)];
        tokens.extend(config.executor_token.iter().map(|token| entry(token, Access::Executor)));
        Self { tokens }
    }

    pub fn check(&self, headers: &HeaderMap, needed: Access) -> Result<(), Status> {
        if needed == Access::Open {
            return Ok(());
        }
        let header = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, token)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Err(Status::unauthenticated(
                "the call has no token; send the header `authorization: Bearer TOKEN`",
            ));
        };
        let digest = Sha256::digest(token.trim());
        match self.tokens.iter().find(|(known, _)| known.ct_eq(&digest).into()).map(|(_, access)| *access) {
            None if needed == Access::Peer => Err(Status::unauthenticated("the nodes have different cluster secrets")),
            None => Err(Status::unauthenticated("the token is not valid")),
            Some(held) if held == needed || (held, needed) == (Access::Admin, Access::Executor) => Ok(()),
            Some(_) => Err(Status::permission_denied("the token does not allow this call")),
        }
    }
}
