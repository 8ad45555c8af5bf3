//! Webhooks: plain JSON, signed as Standard Webhooks are, and the chat services' own forms.

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use quoron_common::{
    hosts,
    time::{Millis, SECOND},
};
use quoron_proto::api::{self, webhook::Format};
use reqwest::{Client, header::CONTENT_TYPE, redirect::Policy};
use serde_json::{Value, json};
use sha2::Sha256;

use super::Values;

const REPLY_BYTES: usize = 16 << 10;

fn sign(key: &[u8], message: &str) -> anyhow::Result<String> {
    Ok(BASE64_STANDARD.encode(Hmac::<Sha256>::new_from_slice(key)?.chain_update(message).finalize().into_bytes()))
}

pub async fn send(
    webhook: &api::Webhook,
    values: &Values<'_>,
    message: &api::Notification,
    now: Millis,
) -> anyhow::Result<()> {
    let mut url = hosts::parse_url(&values.get(&webhook.url)?).map_err(anyhow::Error::msg).context("its URL")?;
    let (key, seconds) = (Some(values.get(&webhook.key)?).filter(|key| !key.is_empty()), (now / SECOND).to_string());
    let mut headers = vec![(CONTENT_TYPE.as_str(), "application/json".to_owned())];
    // In Slack and Feishu a tag in angle brackets can call on everybody, and a job's failure may hold one.
    let (body, code_in_reply) = match webhook.format() {
        Format::Unspecified | Format::Json => {
            let body = quoron_proto::to_json(message)?;
            headers.extend([("webhook-id", message.id.clone()), ("webhook-timestamp", seconds.clone())]);
            if let Some(key) = key {
                let decoded = key
                    .strip_prefix("whsec_")
                    .map(|encoded| BASE64_STANDARD.decode(encoded).ok())
                    .unwrap_or(Some(key.clone().into()));
                let signature = sign(
                    &decoded.context("its key is not base64 after whsec_")?,
                    &format!("{}.{seconds}.{body}", message.id),
                )?;
                headers.push(("webhook-signature", format!("v1,{signature}")));
            }
            (body, None)
        }
        Format::Slack => {
            let text = message.text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            (json!({"text": text, "mrkdwn": false}), None)
        }
        Format::Dingtalk => {
            if let Some(key) = key {
                let signature = sign(key.as_bytes(), &format!("{now}\n{key}"))?;
                url.query_pairs_mut().append_pair("timestamp", &now.to_string()).append_pair("sign", &signature);
            }
            (json!({"msgtype": "text", "text": {"content": message.text}}), Some(["errcode", "errmsg"]))
        }
        Format::Feishu => {
            let mut body = json!({"msg_type": "text", "content": {"text": message.text.replace('<', "\u{ff1c}")}});
            if let Some(key) = key {
                (body["sign"], body["timestamp"]) =
                    (sign(format!("{seconds}\n{key}").as_bytes(), "")?.into(), seconds.into());
            }
            (body, Some(["code", "msg"]))
        }
    };

    // A redirect would take the request somewhere that no admin has named.
    let builder = Client::builder().redirect(Policy::none()).user_agent(concat!("quoron/", env!("CARGO_PKG_VERSION")));
    // Loading the system's certificates takes milliseconds.
    let builder = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
    let request = tokio::task::spawn_blocking(|| builder.build()).await??.post(url).body(body.to_string());
    let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "the reply was {}", response.status());

    // These two refuse with a status of 200.
    let Some([code, words]) = code_in_reply else { return Ok(()) };
    let mut reply = Vec::new();
    while reply.len() < REPLY_BYTES
        && let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)?
    {
        reply.extend_from_slice(&chunk);
    }
    let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
    let code = reply[code].as_i64().unwrap_or_default();
    ensure!(code == 0, "it was refused with the code {code}: {}", reply[words].as_str().unwrap_or_default());
    Ok(())
}
