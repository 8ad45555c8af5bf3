//! `quoron token`.

use quoron_common::{call, credentials::unique_id, time};
use quoron_core::access::ALL;
use quoron_proto::api::{self, token::Role};

use crate::{
    output,
    session::{Session, collect_pages},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token for --namespace, and print its secret, which is shown only this once
    Create {
        name: String,
        /// viewer, operator, admin or executor
        #[arg(long, env = "QUORON_ROLE", value_parser = parse_role)]
        role: Role,
        /// These in place of --namespace
        #[arg(long, env = "QUORON_NAMESPACES", value_delimiter = ',', value_name = "NAME,...")]
        namespaces: Vec<String>,
        /// Every namespace, and for an admin the cluster itself
        #[arg(long, env = "QUORON_ALL_NAMESPACES", conflicts_with = "namespaces", value_parser = clap::builder::BoolishValueParser::new())]
        all_namespaces: bool,
        /// The groups that an executor's token may join, or * [default: default]
        #[arg(long = "group", env = "QUORON_GROUPS", value_delimiter = ',', value_name = "NAME,...")]
        groups: Vec<String>,
        /// How long it lasts, such as 90d [default: until it is revoked]
        #[arg(long, env = "QUORON_TTL", value_parser = time::parse_duration)]
        ttl: Option<time::Millis>,
    },
    /// List tokens, without their secrets
    List,
    /// Delete a token, and end its streams
    Revoke { name: String },
}

fn parse_role(text: &str) -> Result<Role, &'static str> {
    let role = Role::from_str_name(&text.to_ascii_uppercase()).filter(|role| *role != Role::Unspecified);
    role.ok_or("it is not one of viewer, operator, admin, executor")
}

pub async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    match command {
        Command::Create { name, role, mut namespaces, all_namespaces, groups, ttl } => {
            if namespaces.is_empty() {
                namespaces.push(if all_namespaces { ALL } else { &session.namespace }.to_owned());
            }
            let token = Some(api::Token { name, role: role.into(), namespaces, groups, ..Default::default() });
            let request =
                api::CreateTokenRequest { token, request_id: unique_id(), ttl: ttl.and_then(time::to_duration) };
            let created = call!(session.client, auth.create_token, request).await?;
            // Standard output holds the secret alone, for a script to take.
            session.show(&created, |created| {
                eprint!("{}", table(created.token.as_slice()));
                created.secret.clone()
            })
        }
        Command::List => {
            let fetch = async |page_token, page_size| {
                let page =
                    call!(session.client, auth.list_tokens, api::ListTokensRequest { page_size, page_token }).await?;
                Ok((page.tokens, page.next_page_token))
            };
            let (tokens, next_page_token) = collect_pages(usize::MAX, fetch).await?;
            session.show_page("tokens", &tokens, &next_page_token, table)
        }
        Command::Revoke { name } => {
            let request = api::RevokeTokenRequest { name, request_id: unique_id() };
            session.show(&call!(session.client, auth.revoke_token, request).await?, |token| {
                format!("revoked {}", token.name)
            })
        }
    }
}

fn table(tokens: &[api::Token]) -> String {
    let row = |token: &api::Token| {
        let expires = if token.expire_time.is_some() { output::utc(token.expire_time) } else { "never".to_owned() };
        let role = token.role().as_str_name().to_lowercase();
        [token.name.clone(), role, token.namespaces.join(","), token.groups.join(","), expires, token.creator.clone()]
    };
    output::table(["TOKEN", "ROLE", "NAMESPACES", "GROUPS", "EXPIRES", "MADE BY"], tokens.iter().map(row))
}
