//! What a job runs.

use std::collections::BTreeMap;

use quoron_common::hosts;
use quoron_proto::api::{self, value::Source};

use super::{at_most_one, check_label, check_no_nul, check_params, only_with};
use crate::Invalid;

pub fn check_work(job: &api::Job) -> Result<(), Invalid> {
    let kinds = [
        ("command", !job.command.is_empty()),
        ("argv", !job.argv.is_empty()),
        ("handler", !job.handler.is_empty()),
        ("http", job.http.is_some()),
    ];
    at_most_one(&kinds)?;
    // Nothing could end the work at the other end of a request.
    at_most_one(&[("http", job.http.is_some()), ("exclusive", job.exclusive)])?;
    let is_command = !job.command.is_empty() || !job.argv.is_empty();
    only_with("a command", is_command, &[("env", !job.env.is_empty()), ("workdir", !job.workdir.is_empty())])?;
    match &job.http {
        Some(http) => check_request(http)?,
        None if is_command => check_command(job)?,
        None if job.handler.is_empty() => {
            return Err(Invalid::new("command", "the job has nothing to run; give it a command, a handler or http"));
        }
        None => check_label("handler", &job.handler)?,
    }
    check_params(&job.params)
}

fn check_command(job: &api::Job) -> Result<(), Invalid> {
    if job.argv.first().is_some_and(String::is_empty) {
        return Err(Invalid::new("command", "the program's name is empty"));
    }
    job.argv.iter().chain([&job.command]).try_for_each(|text| check_no_nul("command", text))?;
    check_no_nul("workdir", &job.workdir)?;
    check_values("env", &job.env, |name, text| {
        let is_bad_name = name.is_empty() || name.contains(['=', '\0']) || name.starts_with("QUORON_");
        let bad_name = is_bad_name.then_some("a variable's name cannot be empty, hold = or begin with QUORON_");
        bad_name.or(text.contains('\0').then_some("it holds a NUL character"))
    })
}

fn check_request(request: &api::HttpRequest) -> Result<(), Invalid> {
    hosts::parse_url(&request.url).map_err(|cause| Invalid::new("http.url", cause))?;
    if !request.method.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return Err(Invalid::new("http.method", format!("{:?} is not a method, such as GET or POST", request.method)));
    }
    check_values("http.headers", &request.headers, |name, text| {
        let bad_name = http::HeaderName::try_from(name).is_err().then_some("it is not a header's name");
        bad_name.or(http::HeaderValue::try_from(text)
            .is_err()
            .then_some("a header cannot hold a line break or other control character"))
    })
}

/// `fault` gets each name with its text, which is empty for a secret.
fn check_values(
    field: &str,
    values: &BTreeMap<String, api::Value>,
    fault: impl Fn(&str, &str) -> Option<&'static str>,
) -> Result<(), Invalid> {
    for (name, value) in values {
        let cause = match &value.source {
            Some(Source::Secret(secret)) => check_secret_name(secret).err().or(fault(name, "")),
            Some(Source::Text(text)) => fault(name, text),
            None => fault(name, ""),
        };
        cause.map_or(Ok(()), |cause| Err(Invalid::new(format!("{field}.{name}"), cause)))?;
    }
    Ok(())
}

pub(super) fn check_secret_name(name: &str) -> Result<(), &'static str> {
    let is_file_name = !name.is_empty()
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_file_name {
        Ok(())
    } else {
        Err("a secret's name holds only letters, digits, - _ and ., and does not begin with .")
    }
}
