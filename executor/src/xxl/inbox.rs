//! Results on their way to the cluster. Each is journalled before its callback is answered, so no executor meets an election.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use prost::Message;
use quoron_common::{
    RESULTS_IN_ONE_CALL, call,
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
/// Of the results that wait. Past it a callback is refused, and its executor sends it again.
const WAITING_BYTES: usize = 1 << 30;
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
    waiting_bytes: AtomicUsize,
}

impl Inbox {
    pub fn new(database: sled::Db) -> Self {
        let waiting_bytes = database.scan_prefix(PREFIX).values().flatten().map(|row| row.len()).sum::<usize>().into();
        Self { database, waiters: Mutex::default(), arrived: Notify::new(), waiting_bytes }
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

    pub async fn accept(&self, mut results: Vec<api::AttemptResult>) -> anyhow::Result<()> {
        ensure!(self.waiting_bytes.load(Relaxed) < WAITING_BYTES, "too many results wait for the cluster");
        results.iter_mut().for_each(trim_result);
        for row in results.chunks(RESULTS_IN_A_ROW) {
            let key = [PREFIX, &self.database.generate_id()?.to_be_bytes()].concat();
            self.write_row(&key, row.to_vec())?;
        }
        for result in &results {
            self.waiters.lock().entry(result.token).and_modify(|waiter| waiter.has_result = true);
        }
        self.arrived.notify_one();
        Ok(self.database.flush_async().await.map(drop)?)
    }

    /// Without results, the row is removed.
    fn write_row(&self, key: &[u8], results: Vec<api::AttemptResult>) -> sled::Result<()> {
        let row = api::Reports { results, ..Default::default() }.encode_to_vec();
        self.waiting_bytes.fetch_add(row.len(), Relaxed);
        let earlier = if row.is_empty() { self.database.remove(key) } else { self.database.insert(key, row) };
        self.waiting_bytes.fetch_sub(earlier?.map_or(0, |row| row.len()), Relaxed);
        Ok(())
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
        let (mut rows, mut bytes, mut count) = (Vec::new(), 0, 0);
        for row in self.database.range([key, &[0]].concat()..[PREFIX, &[0xff; 9]].concat()) {
            let (key, value) = row?;
            let results = api::Reports::decode(&*value)?.results;
            (bytes, count) = (bytes + value.len(), count + results.len());
            rows.push((key, results));
            if bytes > REPORT_BYTES || count + RESULTS_IN_A_ROW > RESULTS_IN_ONE_CALL {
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
            if !settled.is_empty() {
                self.write_row(key, kept.into_iter().cloned().collect())?;
            }
            settled.iter().for_each(|result| self.forget(result.token));
        }
        Ok(!undecided.is_empty())
    }
}
