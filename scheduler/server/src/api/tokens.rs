//! `AuthService`.

use quoron_common::{credentials::random_bytes, or_default, time::END_OF_TIME};
use quoron_core::{
    Invalid, access,
    view::{InstanceQuery, Position},
};
use quoron_proto::{
    api::{self, auth_service_server::AuthService},
    store::{self, command::Action},
};
use sha2::{Digest, Sha256};
use tonic::{Request, Response, Status};

use super::{
    Api,
    auth::{SECRET_PREFIX, bearer, digest_of},
    calls::identify,
    paging::{page_size, parse_token, take_page},
    scope::{admit, token_of},
    to_status,
};

#[tonic::async_trait]
impl AuthService for Api {
    async fn create_token(
        &self,
        request: Request<api::CreateTokenRequest>,
    ) -> Result<Response<api::CreateTokenResponse>, Status> {
        // A repeat of the call must get the same secret, though none is stored.
        let seed =
            Sha256::new().chain_update("quoron token\n").chain_update(digest_of(self.0.config.cluster_secret.expose()));
        let seed = seed.chain_update(bearer(request.metadata().as_ref())?);
        let secret_for = |nonce: &[u8]| {
            format!("{SECRET_PREFIX}{}", hex::encode(&seed.clone().chain_update(nonce).finalize()[..24]))
        };

        let creator = token_of(&request)?;
        let (call, request) = identify(request, |request| &request.request_id)?;
        let prepare = || async {
            let token = Some(access::new_token(request.clone(), &creator, self.0.now()).map_err(to_status)?);
            let nonce = random_bytes::<32>().to_vec();
            let token = Some(store::Token { token, digest: digest_of(&secret_for(&nonce)).to_vec().into() });
            Ok(Action::CreateToken(Box::new(store::CreateToken { token, nonce: nonce.into() })))
        };
        let created: store::CreateToken = self.read_then_commit(call, prepare).await?;
        let (secret, record) = (secret_for(&created.nonce), created.token.unwrap_or_default());
        if *record.digest != digest_of(&secret) {
            return Err(to_status(Invalid::new("request_id", "it was already used with another token")));
        }
        Ok(Response::new(api::CreateTokenResponse { token: record.token, secret }))
    }

    async fn list_tokens(
        &self,
        request: Request<api::ListTokensRequest>,
    ) -> Result<Response<api::ListTokensResponse>, Status> {
        let (caller, request) = (token_of(&request)?, request.into_inner());
        let mut tokens: Vec<_> = self.0.read().await?.tokens().values().cloned().collect();
        tokens.retain(|token| token.name > request.page_token && access::is_within(token, &caller.namespaces));
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        let keyed = tokens.iter().map(|token| (&token.name, (**token).clone()));
        let (tokens, next_page_token) = take_page(keyed, page_size(request.page_size));
        Ok(Response::new(api::ListTokensResponse { tokens, next_page_token }))
    }

    async fn revoke_token(&self, request: Request<api::RevokeTokenRequest>) -> Result<Response<api::Token>, Status> {
        let namespaces = token_of(&request)?.namespaces.clone();
        let (call, request) = identify(request, |request| &request.request_id)?;
        self.commit(call, Action::RevokeToken(store::RevokeToken { name: request.name, namespaces }))
            .await
            .map(Response::new)
    }

    async fn get_own_token(&self, request: Request<api::GetOwnTokenRequest>) -> Result<Response<api::Token>, Status> {
        Ok(Response::new((*token_of(&request)?).clone()))
    }

    async fn list_audit_events(
        &self,
        request: Request<api::ListAuditEventsRequest>,
    ) -> Result<Response<api::ListAuditEventsResponse>, Status> {
        let request = admit(request)?;
        let (size, (scheduled, serial)) =
            (page_size(request.page_size), parse_token(&request.page_token)?.unwrap_or((END_OF_TIME, 0)));
        let (namespace, below) = (or_default(&request.namespace).to_owned(), Position { scheduled, serial });
        let query = InstanceQuery { namespace, job: request.job, states: Vec::new(), from: 0, below, limit: size + 1 };
        drop(self.0.read().await?);
        let events = self.0.history.audit_events(query).await?;
        let keyed = events.into_iter().map(|(at, event)| (format!("{}:{}", at.scheduled, at.serial), event));
        let (events, next_page_token) = take_page(keyed, size);
        Ok(Response::new(api::ListAuditEventsResponse { events, next_page_token }))
    }
}
