//! Reading an attempt's output from its executor. No node keeps more than its tail.

use std::time::Duration;

use quoron_common::or_default;
use quoron_core::{InstanceId, Invalid};
use quoron_proto::api::{self, instance::State as InstanceState};
use tonic::Status;

use super::{
    Api,
    streams::{Responses, Stream, while_leading},
    to_status,
};
use crate::leader::Leading;

/// How long a follower of output waits when there is nothing new.
const PAUSE: Duration = Duration::from_millis(100);

pub async fn open(api: Api, request: api::ReadOutputRequest) -> Result<Stream<api::ReadOutputResponse>, Status> {
    let leading = api.0.leading().await?;
    Ok(while_leading(leading.clone(), async |responses| Reader { api, leading, request, responses }.run().await))
}

struct Reader {
    api: Api,
    leading: Leading,
    /// Its `attempt` and `offset` move along.
    request: api::ReadOutputRequest,
    responses: Responses<api::ReadOutputResponse>,
}

impl Reader {
    async fn run(&mut self) -> Result<(), Status> {
        loop {
            // The attempt is looked at before its output is read, so nothing follows the read of one that has ended.
            let (attempts, has_ended) = self.attempts().await?;
            if self.request.attempt == 0 {
                self.request.attempt = attempts.len() as u32;
            }
            let attempt = attempts.get((self.request.attempt as usize).wrapping_sub(1));
            let is_done = match attempt {
                Some(attempt) => self.send_available(attempt).await?,
                None if has_ended || !self.request.follow => {
                    return self.send(Vec::new(), "there is no such attempt").await;
                }
                None => false,
            };
            if is_done && self.request.follow && attempts.len() > self.request.attempt as usize {
                (self.request.attempt, self.request.offset) = (self.request.attempt + 1, 0);
                self.send(Vec::new(), "").await?;
            } else if !self.request.follow || (is_done && has_ended) {
                return Ok(());
            } else {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    /// The shard's attempts, and whether there will be no more.
    async fn attempts(&self) -> Result<(Vec<api::Attempt>, bool), Status> {
        let api::ReadOutputRequest { id, namespace, shard, .. } = &self.request;
        let instance = self.api.find_instance(or_default(namespace), id, *shard).await?;
        if *shard >= instance.shard_total && instance.state() != InstanceState::Waiting {
            return Err(to_status(Invalid::new(
                "shard",
                format!("the instance has {}, counted from 0", instance.shard_total),
            )));
        }
        let shard = instance.shards.into_iter().next().unwrap_or_default();
        let is_final =
            !matches!(shard.state(), InstanceState::Unspecified | InstanceState::Waiting | InstanceState::Running);
        Ok((shard.attempts, is_final || instance.end_time.is_some()))
    }

    /// Returns whether the attempt has no more to give.
    async fn send_available(&mut self, attempt: &api::Attempt) -> Result<bool, Status> {
        let has_ended = attempt.end_time.is_some();
        loop {
            let job = InstanceId::parse(&self.request.id).map_or("", |id| id.job);
            let source = self.api.0.state.read().await.output_source(&self.request.namespace, job, attempt);
            let (token, offset) = (attempt.fencing_token, self.request.offset);
            let wanted = api::ReadOutput { token, offset, start_time: attempt.start_time, request: 0 };
            let chunk = match source {
                Some(executor) => self.leading.read_output(executor, wanted).await,
                None => None,
            };
            match chunk.filter(|chunk| !chunk.missing) {
                Some(chunk) if chunk.data.is_empty() => return Ok(has_ended),
                Some(chunk) => {
                    let dropped = chunk.offset.saturating_sub(self.request.offset);
                    let notice =
                        if dropped == 0 { String::new() } else { format!("{dropped} bytes are no longer kept") };
                    self.request.offset = chunk.offset.saturating_add(chunk.data.len() as u64);
                    self.send(chunk.data, &notice).await?;
                }
                None if has_ended => return self.send_tail(attempt).await.map(|()| true),
                None if self.request.follow => return Ok(false),
                None => {
                    return self
                        .send(Vec::new(), &format!("the executor {} gives no output just now", attempt.executor))
                        .await
                        .map(|()| false);
                }
            }
        }
    }

    /// Whatever of the kept tail has not been sent.
    async fn send_tail(&mut self, attempt: &api::Attempt) -> Result<(), Status> {
        let (tail, end) = (&attempt.output_tail, attempt.output_bytes.max(attempt.output_tail.len() as u64));
        let unsent = end.saturating_sub(self.request.offset);
        let kept = unsent.min(tail.len() as u64);
        let notice = format!(
            "{} bytes are gone with the executor {}; the cluster keeps only the end",
            unsent - kept,
            attempt.executor
        );
        self.request.offset += unsent;
        self.send(tail[tail.len() - kept as usize..].to_vec(), if unsent > kept { &notice } else { "" }).await
    }

    async fn send(&self, data: Vec<u8>, notice: &str) -> Result<(), Status> {
        let api::ReadOutputRequest { attempt, offset: next_offset, .. } = self.request;
        let response = api::ReadOutputResponse { attempt, data, next_offset, notice: notice.to_owned() };
        self.responses.send(response).await
    }
}
