//! Results on their way to the cluster. Each is journalled before its callback is answered, so no executor meets an election.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use prost::Message;
use quoron_common::{
    call,
    client::{Client, is_transient},
    time::Millis,
    trim_result,
};
use quoron_proto::api;
use tokio::sync::{Notify, oneshot};

use super::member::Member;
use crate::options::Cluster;

/// Then a number that grows. The value is an encoded `Reports`.
const PREFIX: &[u8] = b"results/";
const RESULTS_IN_A_ROW: usize = 200;
const REPORT_BYTES: usize = 1 << 20;
const PAUSE: Duration = Duration::from_millis(500);

/// Where the log of an attempt that this process watches is.
#[derive(Clone)]
pub struct Awaited {
    pub member: Arc<Member>,
    pub log_time: Millis,
}

struct Waiter {
    awaited: Awaited,
    has_result: bool,
    /// Dropped to say that the cluster has the result.
    _reported: oneshot::Sender<()>,
}

pub struct Inbox {
    database: sled::Db,
    waiters: Mutex<HashMap<u64, Waiter>>,
    arrived: Notify,
}

impl Inbox {
    pub fn new(database: sled::Db) -> Self {
        Self { database, waiters: Mutex::default(), arrived: Notify::new() }
    }

    pub fn expect(&self, token: u64, awaited: Awaited) -> oneshot::Receiver<()> {
        let (_reported, reported) = oneshot::channel();
        self.waiters.lock().insert(token, Waiter { awaited, has_result: false, _reported });
        reported
    }

    pub fn forget(&self, token: u64) {
        self.waiters.lock().remove(&token);
    }

    pub fn awaiting(&self, token: u64) -> Option<Awaited> {
        self.waiters.lock().get(&token).map(|waiter| waiter.awaited.clone())
    }

    pub fn has_result(&self, token: u64) -> bool {
        self.waiters.lock().get(&token).is_none_or(|waiter| waiter.has_result)
    }

    pub async fn accept(&self, mut results: Vec<api::AttemptResult>) -> sled::Result<()> {
        results.iter_mut().for_each(trim_result);
        for row in results.chunks(RESULTS_IN_A_ROW) {
            let key = [PREFIX, &self.database.generate_id()?.to_be_bytes()].concat();
            self.database.insert(key, api::Reports { results: row.to_vec(), ..Default::default() }.encode_to_vec())?;
        }
        for result in &results {
            self.waiters.lock().entry(result.token).and_modify(|waiter| waiter.has_result = true);
        }
        self.arrived.notify_one();
        self.database.flush_async().await.map(drop)
    }

    /// Returns only if the journal fails, or the cluster refuses the very first call.
    pub async fn keep_reporting(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let client = Client::new(&cluster.server, &cluster.token, &cluster.tls.client()?);
        let report = async |results| {
            let request = api::ReportResultsRequest { namespace: cluster.namespace.clone(), results };
            call!(client, executors.report_results, request).await
        };
        if let Some(refusal) = report(Vec::new()).await.err().filter(|status| !is_transient(status)) {
            bail!("the cluster refused this bridge: {}", refusal.message());
        }
        let mut was_failing = false;
        loop {
            let (mut after, mut some_are_left) = (PREFIX.to_vec(), false);
            while let rows @ [.., (last, _)] = &*self.rows_after(&after).context("the journal cannot be read")? {
                after = last.to_vec();
                let reply = report(rows.iter().flat_map(|(_, results)| results.clone()).collect()).await;
                let is_failing = reply.is_err();
                match reply {
                    Ok(reply) => some_are_left |= self.settle(rows, &reply.undecided_tokens.into_iter().collect())?,
                    Err(status) if !was_failing => tracing::warn!("results wait for the cluster: {}", status.message()),
                    Err(_) => {}
                }
                (was_failing, some_are_left) = (is_failing, some_are_left || is_failing);
                if is_failing {
                    break;
                }
            }
            let _ =
                tokio::time::timeout(if some_are_left { PAUSE } else { Duration::MAX }, self.arrived.notified()).await;
        }
    }

    /// As many as fit in one call.
    fn rows_after(&self, key: &[u8]) -> anyhow::Result<Vec<(sled::IVec, Vec<api::AttemptResult>)>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for row in self.database.range([key, &[0]].concat()..[PREFIX, &[0xff; 9]].concat()) {
            let (key, value) = row?;
            rows.push((key, api::Reports::decode(&*value)?.results));
            bytes += value.len();
            if bytes > REPORT_BYTES {
                break;
            }
        }
        Ok(rows)
    }

    /// Returns whether any stay. A removal that a crash undoes only repeats a report.
    fn settle(&self, rows: &[(sled::IVec, Vec<api::AttemptResult>)], undecided: &HashSet<u64>) -> sled::Result<bool> {
        for (key, results) in rows {
            let (kept, settled): (Vec<_>, Vec<_>) =
                results.iter().partition(|result| undecided.contains(&result.token));
            if kept.is_empty() {
                self.database.remove(key)?;
            } else if !settled.is_empty() {
                self.database.insert(
                    key,
                    api::Reports { results: kept.into_iter().cloned().collect(), ..Default::default() }.encode_to_vec(),
                )?;
            }
            settled.iter().for_each(|result| self.forget(result.token));
        }
        Ok(!undecided.is_empty())
    }
}
