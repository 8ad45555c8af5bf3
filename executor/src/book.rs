//! The attempts that an executor holds. The book outlives every stream, so a lost connection loses no work.

use std::collections::{BTreeMap, HashMap, VecDeque};

use prost::Message;
use quoron_proto::api;
use tokio::task::JoinSet;

use crate::attempt::{Attempt, Handler};

/// A message of results is cut here.
const REPORT_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Handlers {
    pub named: BTreeMap<String, Handler>,
    pub commands: Option<Handler>,
}

#[derive(Default)]
pub struct Book {
    handlers: Handlers,
    cluster_id: String,
    last_token: u64,
    running: HashMap<u64, Attempt>,
    tasks: JoinSet<api::AttemptResult>,
    /// Results that the cluster has not acknowledged.
    finished: BTreeMap<u64, api::AttemptResult>,
    /// Those of them that this stream has not carried yet.
    unsent: VecDeque<u64>,
}

impl Book {
    pub fn new(handlers: Handlers) -> Self {
        Self { handlers, ..Self::default() }
    }

    /// Starts a new stream: says what the executor holds, and queues every result again.
    pub fn register(&mut self, identity: &api::Register) -> api::Register {
        self.unsent = self.finished.keys().copied().collect();
        api::Register {
            handlers: self.handlers.named.keys().cloned().collect(),
            runs_commands: self.handlers.commands.is_some(),
            cluster_id: self.cluster_id.clone(),
            last_token: self.last_token,
            held_tokens: self.running.keys().chain(self.finished.keys()).copied().collect(),
            ..identity.clone()
        }
    }

    pub fn receive(&mut self, response: api::WorkResponse) {
        if let Some(welcome) = response.welcome.filter(|welcome| welcome.cluster_id != self.cluster_id) {
            // Another cluster's tokens would be mistaken for this one's. Its work may finish, unreported.
            self.tasks.detach_all();
            *self = Self {
                handlers: std::mem::take(&mut self.handlers),
                cluster_id: welcome.cluster_id,
                ..Self::default()
            };
        }
        for assignment in response.assignments {
            self.start(assignment);
        }
        response.stop_tokens.iter().filter_map(|token| self.running.get(token)).for_each(Attempt::stop);
        for token in response.acknowledged_tokens {
            self.finished.remove(&token);
        }
    }

    fn start(&mut self, assignment: api::Assignment) {
        // The check that keeps an attempt from starting twice.
        if assignment.token <= self.last_token {
            return;
        }
        self.last_token = assignment.token;
        let handler = if assignment.handler.is_empty() {
            self.handlers.commands.as_ref()
        } else {
            self.handlers.named.get(&assignment.handler)
        };
        let attempt = Attempt::new(assignment);
        self.running.insert(self.last_token, attempt.clone());
        self.tasks.spawn(attempt.run(handler.cloned()));
    }

    /// Waits for an attempt to end, and takes in all that have. With none running it waits for ever.
    pub async fn collect(&mut self) {
        let mut ended = self.tasks.join_next().await;
        if ended.is_none() {
            return std::future::pending().await;
        }
        while let Some(Ok(result)) = ended {
            self.running.remove(&result.token);
            self.unsent.push_back(result.token);
            self.finished.insert(result.token, result);
            ended = self.tasks.try_join_next();
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn take_unsent(&mut self) -> api::Reports {
        let (mut results, mut bytes) = (Vec::new(), 0);
        while bytes < REPORT_BYTES
            && let Some(token) = self.unsent.pop_front()
        {
            results.extend(self.finished.get(&token).inspect(|result| bytes += result.encoded_len()).cloned());
        }
        api::Reports { results }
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

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use futures::FutureExt;

    use super::*;

    fn response(cluster: &str, tokens: &[u64]) -> api::WorkResponse {
        api::WorkResponse {
            welcome: Some(api::Welcome { cluster_id: cluster.to_owned() }),
            assignments: tokens.iter().map(|token| api::Assignment { token: *token, ..Default::default() }).collect(),
            ..Default::default()
        }
    }

    #[tokio::test]
    async fn an_attempt_starts_once_and_its_result_is_kept_until_acknowledged() {
        let starts = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&starts);
        let count: Handler = Arc::new(move |_| {
            counter.fetch_add(1, Ordering::Relaxed);
            async { Ok(()) }.boxed()
        });
        let mut book = Book::new(Handlers { commands: Some(count), ..Handlers::default() });
        book.receive(response("a", &[7]));
        book.receive(response("a", &[7]));
        book.collect().await;
        assert_eq!((starts.load(Ordering::Relaxed), book.take_unsent().results.len()), (1, 1));

        assert_eq!(book.register(&api::Register::default()).held_tokens, [7]);
        assert_eq!(book.take_unsent().results.len(), 1);
        book.receive(api::WorkResponse { acknowledged_tokens: vec![7], ..Default::default() });
        assert!(book.is_empty());

        book.receive(response("another cluster", &[1]));
        book.collect().await;
        assert_eq!(starts.load(Ordering::Relaxed), 2);
    }
}
