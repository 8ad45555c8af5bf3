//! Channels. An error never quotes a value, which may be a secret.

use prost::Message;
use quoron_common::{hosts, or_default, time::SECOND};
use quoron_proto::api::{self, email::Security, notice::Event, value::Source, webhook::Format};

use super::{at_most_one, check_duration, check_enum, check_name, check_within, work::check_secret_name};
use crate::{Invalid, limits};

pub fn check_channel(mut channel: api::Channel) -> Result<api::Channel, Invalid> {
    channel.namespace = or_default(&channel.namespace).to_owned();
    if channel.encoded_len() > limits::CHANNEL_BYTES {
        return Err(Invalid::new("channel", format!("it is larger than {} KiB", limits::CHANNEL_BYTES >> 10)));
    }
    check_name("name", &channel.name)?;
    check_name("namespace", &channel.namespace)?;
    channel.events.iter().try_for_each(|event| check_enum::<Event>("events", *event).map(drop))?;
    check_duration("interval", channel.interval, SECOND)?;
    at_most_one(&[("webhook", channel.webhook.is_some()), ("email", channel.email.is_some())])?;
    match (&channel.webhook, &channel.email) {
        (Some(webhook), _) => check_webhook(webhook)?,
        (_, Some(email)) => check_email(email)?,
        _ => return Err(Invalid::new("webhook", "the channel leads nowhere; give it a webhook or an email")),
    }
    Ok(channel)
}

/// Its text, unless it is a secret.
fn check_value<'a>(field: &str, value: Option<&'a api::Value>) -> Result<Option<&'a str>, Invalid> {
    match value.and_then(|value| value.source.as_ref()) {
        Some(Source::Secret(name)) => {
            check_secret_name(name).map(|()| None).map_err(|cause| Invalid::new(field, cause))
        }
        Some(Source::Text(text)) => Ok(Some(text)),
        None => Ok(Some("")),
    }
}

fn check_webhook(webhook: &api::Webhook) -> Result<(), Invalid> {
    let url = check_value("webhook.url", webhook.url.as_ref())?;
    url.map(hosts::parse_url).transpose().map_err(|cause| Invalid::new("webhook.url", cause))?;
    let has_key = check_value("webhook.key", webhook.key.as_ref())? != Some("");
    if check_enum::<Format>("webhook.format", webhook.format)? == Format::Slack && has_key {
        return Err(Invalid::new("webhook.key", "Slack checks no signature; its URL is the secret"));
    }
    Ok(())
}

fn check_email(email: &api::Email) -> Result<(), Invalid> {
    if email.server.contains('*') || hosts::parse_pattern(&email.server).is_err() {
        return Err(Invalid::new("email.server", "write it as HOST or HOST:PORT"));
    }
    check_within("email.to", email.to.len(), 1..=limits::LABELS)?;
    for (field, address) in email.to.iter().map(|to| ("email.to", to)).chain([("email.from", &email.from)]) {
        if !email_address::EmailAddress::is_valid(address) || address.contains(char::is_control) {
            return Err(Invalid::new(field, format!("{address:?} is not an e-mail address")));
        }
    }
    if email.username.is_empty() != (check_value("email.password", email.password.as_ref())? == Some("")) {
        return Err(Invalid::new("email.password", "a username and a password go together"));
    }
    if check_enum::<Security>("email.security", email.security)? == Security::None && !email.username.is_empty() {
        return Err(Invalid::new("email.security", "a login would cross the network unencrypted; use starttls or tls"));
    }
    Ok(())
}
