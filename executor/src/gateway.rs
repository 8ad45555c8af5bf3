//! For an executor whose work runs elsewhere, such as behind an HTTP API, and outlives this process.

use std::{fmt, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use quoron_proto::api;

use crate::Executor;

pub(crate) type OutputSource = Arc<dyn Fn(api::ReadOutput) -> BoxFuture<'static, api::OutputChunk> + Send + Sync>;

/// As a handler's error, it ends the attempt in a way other than failure.
#[derive(Debug)]
pub enum Elsewhere {
    /// Nobody knows how the work ended, for this cause. The job's `on_lost` applies.
    Lost(String),
    /// The cluster already has its result, through `ReportResults`.
    Reported,
}

impl fmt::Display for Elsewhere {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if let Self::Lost(cause) = self { cause } else { "it has been reported" })
    }
}

impl std::error::Error for Elsewhere {}

impl Executor {
    /// Makes it a gateway, whose handlers must heed [`api::GatewayFacts`]. It stands by while a process with another
    /// `lock_id` serves its id. `read_output` fetches an attempt's output from where the work ran.
    pub fn gateway<F>(
        mut self,
        lock_id: impl Into<String>,
        read_output: impl Fn(api::ReadOutput) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = api::OutputChunk> + Send + 'static,
    {
        let identity = self.identity_mut();
        (identity.is_gateway, identity.runs_exclusive, identity.lock_id) = (true, false, lock_id.into());
        self.handlers_mut().output = Some(Arc::new(move |wanted| read_output(wanted).boxed()));
        self
    }
}
