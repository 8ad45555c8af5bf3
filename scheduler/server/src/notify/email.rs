//! E-mail, over SMTP.

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor, message::header::ContentType,
    transport::smtp::authentication::Credentials,
};
use quoron_proto::api::{self, email::Security};

use super::Values;

type Smtp = AsyncSmtpTransport<Tokio1Executor>;

pub async fn send(email: &api::Email, values: &Values<'_>, message: &api::Notification) -> anyhow::Result<()> {
    let mut letter =
        Message::builder().from(email.from.parse()?).subject(message.text.lines().next().unwrap_or_default());
    for to in &email.to {
        letter = letter.to(to.parse()?);
    }
    // A mail program shows a repeat with the same id only once.
    let letter = letter
        .message_id(Some(format!("<{}@quoron>", message.id)))
        .header(ContentType::TEXT_PLAIN)
        .body(message.text.clone())?;

    let server: http::uri::Authority = email.server.trim().parse()?;
    let (host, security) = (server.host().trim_matches(['[', ']']).to_owned(), email.security());
    // Loading the system's certificates takes milliseconds.
    let mut smtp = tokio::task::spawn_blocking(move || match security {
        Security::Unspecified | Security::Starttls => Smtp::starttls_relay(&host),
        Security::Tls => Smtp::relay(&host),
        Security::None => Ok(Smtp::builder_dangerous(host)),
    })
    .await??;
    if let Some(port) = server.port_u16() {
        smtp = smtp.port(port);
    }
    if !email.username.is_empty() {
        smtp = smtp.credentials(Credentials::new(email.username.clone(), values.get(&email.password)?));
    }
    // Its errors already quote their causes.
    smtp.build::<Tokio1Executor>().send(letter).await.map(drop).map_err(|error| anyhow::anyhow!("{error}"))
}
