//! XXL-JOB's messages, in every version's spelling.

use quoron_proto::api::{self, attempt::Outcome};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const SUCCESS: i64 = 200;
const TIMEOUT: i64 = 502;
/// The first is that of 2.2.0 and later.
pub const TOKEN_HEADERS: [&str; 2] = ["xxl-job-access-token", "xxl-rpc-access-token"];
/// Added to an attempt's token. An executor may still hold logs and callbacks from its former admin, under small ids.
const FIRST_LOG_ID: i64 = 1_000_000_000_000;

pub fn log_id(token: u64) -> i64 {
    FIRST_LOG_ID.saturating_add_unsigned(token)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registration {
    /// The app name.
    pub registry_key: String,
    /// The address.
    pub registry_value: String,
}

#[derive(Default, Deserialize)]
pub struct Reply {
    pub code: i64,
    #[serde(default)]
    pub msg: Value,
    #[serde(default)]
    pub content: Value,
    /// In place of `content`, from 3.3.0.
    #[serde(default)]
    pub data: Value,
}

/// pyxxl passes on whatever a handler returns.
pub fn to_text(message: Value) -> String {
    match message {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Callback {
    log_id: i64,
    handle_code: Option<i64>,
    #[serde(default)]
    handle_msg: Value,
    /// In place of those two, up to 2.2.0.
    execute_result: Option<Box<Reply>>,
}

impl Callback {
    /// `None` for a run that no bridge has sent.
    pub fn into_result(self) -> Option<api::AttemptResult> {
        let token = self.log_id.checked_sub(FIRST_LOG_ID)?.try_into().ok()?;
        let (code, message) = match (self.handle_code, self.execute_result) {
            (None, Some(reply)) => (reply.code, to_text(reply.msg)),
            (code, _) => (code.unwrap_or_default(), to_text(self.handle_msg)),
        };
        let (outcome, message) = match code {
            SUCCESS => (Outcome::Succeeded, message),
            TIMEOUT => (Outcome::Failed, format!("the executor timed it out: {message}")),
            _ => (Outcome::Failed, message),
        };
        Some(api::AttemptResult { token, outcome: outcome.into(), message, ..Default::default() })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trigger<'a> {
    pub job_id: i32,
    pub executor_handler: &'a str,
    pub executor_params: &'a str,
    pub executor_block_strategy: &'a str,
    /// Always zero: the cluster keeps the time.
    pub executor_timeout: i32,
    pub log_id: i64,
    pub log_date_time: i64,
    pub glue_type: &'a str,
    pub glue_source: &'a str,
    pub glue_updatetime: i64,
    pub broadcast_index: i32,
    pub broadcast_total: i32,
}

/// It serializes as the body of the JSON versions.
#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Call<'a> {
    Beat {},
    IdleBeat { job_id: i32 },
    Kill { job_id: i32 },
    Log { log_date_tim: i64, log_id: i64, from_line_num: i32 },
    Run(&'a Trigger<'a>),
}

impl Call<'_> {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Beat {} => "beat",
            Self::IdleBeat { .. } => "idleBeat",
            Self::Kill { .. } => "kill",
            Self::Log { .. } => "log",
            Self::Run(_) => "run",
        }
    }
}
