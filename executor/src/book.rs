//! The attempts that an executor holds. The book outlives every stream, so a lost connection loses no work.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture},
};
use prost::Message as _;
use quoron_common::trace::{Span, SpanKind};
use quoron_proto::{
    api::{self, attempt::Outcome, work_request::Message},
    store::JournalEntry,
};
use tokio::{task::JoinSet, time::Instant};

use crate::{
    attempt::{Attempt, Ending, Handler, Progressed},
    gateway::OutputSource,
    lease::Lease,
    metrics::Metrics,
    storage::{Output, Storage},
};

/// A message of reports is cut here.
const REPORT_BYTES: usize = 64 << 10;
/// Progress is sent at most this often, however often handlers report it.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Handlers {
    pub named: BTreeMap<String, Handler>,
    /// For every other name.
    pub forward: Option<Handler>,
    pub commands: Option<Handler>,
    /// With the hosts that it calls.
    pub http: Option<(Handler, Vec<String>)>,
    /// Set for a gateway.
    pub output: Option<OutputSource>,
}

impl Handlers {
    fn for_attempt(&self, attempt: &Attempt) -> Result<Handler, String> {
        let handler = match attempt.assignment() {
            _ if attempt.is_command() => self.commands.as_ref(),
            api::Assignment { http: Some(_), .. } => self.http.as_ref().map(|(handler, _)| handler),
            api::Assignment { handler, .. } => self.named.get(handler).or(self.forward.as_ref()),
        };
        handler.cloned().ok_or_else(|| "this executor is not allowed to run such a job".to_owned())
    }
}

pub struct Book {
    handlers: Handlers,
    storage: Option<Storage>,
    pub metrics: Option<Arc<Metrics>>,
    cluster_id: String,
    last_token: u64,
    running: HashMap<u64, Attempt>,
    tasks: JoinSet<Ending>,
    /// Endings that the cluster has not acknowledged.
    finished: BTreeMap<u64, Ending>,
    /// Those of them that this stream has not carried yet.
    unsent: VecDeque<u64>,
    progressed: Arc<Progressed>,
    /// Progress waits for this.
    next_progress: Instant,
    has_progress: bool,
    /// The cluster asks for one chunk of output at a time.
    output: Option<api::OutputChunk>,
    /// That chunk, while a gateway fetches it.
    fetching: Option<BoxFuture<'static, api::OutputChunk>>,
    /// Set from the first exclusive attempt on. Renewing one costs the leader a round of its own.
    lease: Option<Lease>,
    /// An attempt waits for the lease, so the next heartbeat should not.
    wants_lease: bool,
}

impl Book {
    /// It starts with the results that an earlier process left in the journal.
    pub fn new(handlers: Handlers, mut storage: Option<Storage>) -> Self {
        let left = storage.as_mut().map(|storage| std::mem::take(&mut storage.left)).unwrap_or_default();
        let cluster_id = left.last().map(|entry| entry.cluster_id.clone()).unwrap_or_default();
        let (left, useless): (Vec<_>, _) =
            left.into_iter().partition(|entry| entry.cluster_id == cluster_id && entry.result.is_some());
        if let Some(storage) = &storage {
            useless.iter().for_each(|entry| storage.journal.forget(&entry.cluster_id, vec![entry.token]));
        }
        let ending = |entry: JournalEntry| Some((entry.token, (entry.result?, entry.progress)));
        Self {
            finished: left.into_iter().filter_map(ending).collect(),
            handlers,
            storage,
            metrics: None,
            cluster_id,
            last_token: 0,
            running: HashMap::new(),
            tasks: JoinSet::new(),
            unsent: VecDeque::new(),
            progressed: Arc::default(),
            next_progress: Instant::now(),
            has_progress: false,
            output: None,
            fetching: None,
            lease: None,
            wants_lease: false,
        }
    }

    /// Starts a new stream: says what the executor holds, and queues every result and all progress again.
    pub fn register(&mut self, identity: &api::Register) -> api::Register {
        (self.unsent, self.output, self.fetching) = (self.finished.keys().copied().collect(), None, None);
        self.wants_lease = self.lease.is_some();
        let progressed: Vec<_> =
            self.running.values().filter_map(Attempt::take_progress).map(|progress| progress.token).collect();
        self.has_progress |= !progressed.is_empty();
        self.progressed.tokens.lock().extend(progressed);
        api::Register {
            handlers: self.handlers.named.keys().cloned().collect(),
            forwards: self.handlers.forward.is_some(),
            runs_commands: self.handlers.commands.is_some(),
            http_hosts: self.handlers.http.as_ref().map(|(_, hosts)| hosts.clone()).unwrap_or_default(),
            cluster_id: self.cluster_id.clone(),
            last_token: self.last_token,
            lock_id: self.storage.as_ref().map_or(&identity.lock_id, |storage| &storage.lock_id).clone(),
            held_tokens: self.running.keys().chain(self.finished.keys()).copied().collect(),
            ..identity.clone()
        }
    }

    pub fn receive(&mut self, response: api::WorkResponse) {
        if let Some(welcome) = response.welcome.filter(|welcome| welcome.cluster_id != self.cluster_id) {
            // Another cluster's tokens would be mistaken for this one's. Its work may finish, unreported.
            self.running.values().filter(|attempt| attempt.lease().is_some()).for_each(Attempt::stop);
            self.tasks.detach_all();
            self.forget(self.finished.keys().chain(self.running.keys()).copied().collect());
            let fresh = Self::new(std::mem::take(&mut self.handlers), self.storage.take());
            *self = Self { cluster_id: welcome.cluster_id, metrics: self.metrics.take(), ..fresh };
        }
        for assignment in response.assignments {
            self.start(assignment);
        }
        response.stop_tokens.iter().filter_map(|token| self.running.get(token)).for_each(Attempt::stop);
        if let Some(lease) = self.lease.as_ref().filter(|_| response.renewed_lease != 0) {
            lease.renew(response.renewed_lease);
        }
        self.forget(response.acknowledged_tokens);
        if let Some(request) = response.read_output {
            let answer = move |chunk| api::OutputChunk { request: request.request, ..chunk };
            match &self.handlers.output {
                Some(source) => self.fetching = Some(source(request).map(answer).boxed()),
                None => self.output = Some(answer(self.read_output(request))),
            }
        }
    }

    fn start(&mut self, mut assignment: api::Assignment) {
        // The check that keeps an attempt from starting twice.
        if assignment.token <= self.last_token {
            return;
        }
        self.last_token = assignment.token;
        let (counted, span) =
            (self.metrics.as_ref().map(|metrics| metrics.start(&assignment)), start_span(&mut assignment));
        let observe = move |ending: Ending| {
            let result = &ending.0;
            counted.into_iter().for_each(|counted| counted.end(result.outcome()));
            span.into_iter()
                .filter(|_| !matches!(result.outcome(), Outcome::Succeeded | Outcome::Unspecified))
                .for_each(|mut span| span.fail(result.message.clone()));
            ending
        };
        let kept = self.storage.as_ref().map(|storage| storage.outputs.file_for(&self.cluster_id, assignment.token));
        let lease = assignment.exclusive.then(|| self.lease.get_or_insert_default().clone());
        self.wants_lease |= lease.as_ref().is_some_and(|lease| !lease.is_fresh());
        let attempt = Attempt::new(assignment, Output::new(kept), Arc::clone(&self.progressed), lease);
        let handler = self.handlers.for_attempt(&attempt);
        self.running.insert(self.last_token, attempt.clone());
        let Some(journal) = self.storage.as_ref().map(|storage| storage.journal.clone()) else {
            self.tasks.spawn(attempt.run(handler).map(observe));
            return;
        };
        let (cluster_id, idempotency_key) = (self.cluster_id.clone(), attempt.idempotency_key().to_owned());
        let entry = JournalEntry { cluster_id, token: self.last_token, idempotency_key, result: None, progress: None };
        self.tasks.spawn(async move {
            let noted = journal
                .write_and_flush(entry.clone())
                .await
                .map_err(|error| format!("the executor cannot write its journal: {error}"));
            let (result, progress) = observe(attempt.run(noted.and(handler)).await);
            journal.write(JournalEntry { result: Some(result.clone()), progress: progress.clone(), ..entry }).await;
            (result, progress)
        });
    }

    fn forget(&mut self, tokens: Vec<u64>) {
        for token in &tokens {
            self.finished.remove(token);
        }
        if let Some(storage) = self.storage.as_ref().filter(|_| !tokens.is_empty()) {
            storage.journal.forget(&self.cluster_id, tokens);
        }
    }

    fn read_output(&self, request: api::ReadOutput) -> api::OutputChunk {
        let kept = self
            .storage
            .as_ref()
            .and_then(|storage| storage.outputs.read(&self.cluster_id, request.token, request.offset).ok());
        let from_memory = || self.running.get(&request.token).map(|attempt| attempt.read_tail(request.offset));
        kept.or_else(from_memory).unwrap_or(api::OutputChunk { missing: true, ..Default::default() })
    }

    /// Waits until an attempt has ended or made progress, and takes in all that have.
    pub async fn collect(&mut self) {
        let progress = async {
            tokio::time::sleep_until(self.next_progress).await;
            self.progressed.added.notified().await;
        };
        tokio::select! {
            Some(Ok(first)) = self.tasks.join_next() => {
                for ending in [first].into_iter().chain(std::iter::from_fn(|| self.tasks.try_join_next()?.ok())) {
                    let token = ending.0.token;
                    self.running.remove(&token);
                    if ending.0.outcome() != Outcome::Unspecified {
                        self.unsent.push_back(token);
                        self.finished.insert(token, ending);
                    }
                }
            }
            () = progress => self.has_progress = true,
            Some(chunk) = OptionFuture::from(self.fetching.as_mut()) => (self.output, self.fetching) = (Some(chunk), None),
        }
    }

    pub fn wants_lease(&self) -> bool {
        self.wants_lease
    }

    /// For the heartbeat that is about to be sent.
    pub fn lease_request(&mut self) -> u64 {
        self.wants_lease = false;
        if self.lease.is_some() { Lease::request() } else { 0 }
    }

    pub fn has_news(&self) -> bool {
        !self.unsent.is_empty() || self.has_progress || self.output.is_some()
    }

    pub fn take_news(&mut self) -> Message {
        if let Some(chunk) = self.output.take() {
            return Message::Output(chunk);
        }
        let (mut reports, mut bytes) = (api::Reports::default(), 0);
        while bytes < REPORT_BYTES
            && let Some(token) = self.unsent.pop_front()
        {
            if let Some((result, progress)) = self.finished.get(&token) {
                bytes += result.encoded_len() + progress.as_ref().map_or(0, api::AttemptProgress::encoded_len);
                reports.results.push(result.clone());
                reports.progress.extend(progress.clone());
            }
        }
        while bytes < REPORT_BYTES && self.has_progress {
            let token = self.progressed.tokens.lock().pop_first();
            let progress = token.and_then(|token| self.running.get(&token)?.take_progress());
            reports.progress.extend(progress.inspect(|progress| bytes += progress.encoded_len()));
            (self.has_progress, self.next_progress) = (token.is_some(), Instant::now() + PROGRESS_INTERVAL);
        }
        Message::Reports(reports)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.finished.is_empty()
    }

    /// Stops every attempt, and waits until they have ended.
    pub async fn stop_all(&mut self) {
        self.running.values().for_each(Attempt::stop);
        while self.tasks.join_next().await.is_some() {}
    }
}

/// The handler's own spans then go below it.
fn start_span(assignment: &mut api::Assignment) -> Option<Span> {
    let mut span = Span::start(&assignment.job, SpanKind::Consumer, &mut assignment.traceparent)?;
    span.set("quoron.instance", assignment.instance.clone());
    span.set("quoron.shard", i64::from(assignment.shard_index));
    span.set("quoron.attempt", i64::from(assignment.attempt));
    Some(span)
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use super::*;

    fn response(cluster: &str, tokens: &[u64]) -> api::WorkResponse {
        api::WorkResponse {
            welcome: Some(api::Welcome { cluster_id: cluster.to_owned() }),
            assignments: tokens.iter().map(|token| api::Assignment { token: *token, ..Default::default() }).collect(),
            ..Default::default()
        }
    }

    fn results_in(message: Message) -> usize {
        if let Message::Reports(reports) = message { reports.results.len() } else { 0 }
    }

    #[tokio::test]
    async fn an_attempt_starts_once_and_its_result_is_kept_until_acknowledged() {
        let starts = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&starts);
        let count: Handler = Arc::new(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            async { Ok(()) }.boxed()
        });
        let mut book = Book::new(Handlers { commands: Some(count), ..Handlers::default() }, None);
        book.receive(response("a", &[7]));
        book.receive(response("a", &[7]));
        book.collect().await;
        assert_eq!((starts.load(Ordering::Relaxed), results_in(book.take_news())), (1, 1));

        assert_eq!(book.register(&api::Register::default()).held_tokens, [7]);
        assert_eq!(results_in(book.take_news()), 1);
        book.receive(api::WorkResponse { acknowledged_tokens: vec![7], ..Default::default() });
        assert!(book.is_empty());

        book.receive(response("another cluster", &[1]));
        book.collect().await;
        assert_eq!(starts.load(Ordering::Relaxed), 2);
    }
}
