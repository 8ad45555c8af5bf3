//! Bearer tokens and other secrets.

use std::{ffi::OsStr, fmt, str::FromStr};

use tonic::{Request, Status, metadata::AsciiMetadataValue, service::Interceptor};

/// A token or a cluster secret. It never shows in `Debug` output.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

#[derive(Debug, thiserror::Error)]
#[error("a secret is 1 to 1,024 visible ASCII characters, without spaces")]
pub struct InvalidSecret;

impl Secret {
    pub fn generate() -> Self {
        Self(hex::encode(random_bytes::<24>()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl FromStr for Secret {
    type Err = InvalidSecret;

    /// Surrounding white space is dropped: a secret read from a file often ends in a line break.
    fn from_str(text: &str) -> Result<Self, InvalidSecret> {
        let text = text.trim();
        let valid = (1..=1024).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        valid.then(|| Self(text.to_owned())).ok_or(InvalidSecret)
    }
}

/// clap's own parsers quote a value that they refuse.
#[derive(Clone)]
pub struct SecretParser;

impl clap::builder::TypedValueParser for SecretParser {
    type Value = Secret;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Secret, clap::Error> {
        text.to_string_lossy().parse().map_err(|error| {
            let name = flag.and_then(clap::Arg::get_env).unwrap_or_default().display();
            clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{name}: {error}\n")).with_cmd(command)
        })
    }
}

impl clap::builder::ValueParserFactory for Secret {
    type Parser = SecretParser;

    fn value_parser() -> SecretParser {
        SecretParser
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("<secret>")
    }
}

/// Adds `authorization: Bearer TOKEN` to each call.
#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Bearer {
    pub fn new(token: &Secret) -> Self {
        let mut value: AsciiMetadataValue = format!("Bearer {}", token.0).parse().expect("a secret is visible ASCII");
        value.set_sensitive(true);
        Self(value)
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}

/// For request ids and incarnations.
pub fn unique_id() -> String {
    hex::encode(random_bytes::<12>())
}
