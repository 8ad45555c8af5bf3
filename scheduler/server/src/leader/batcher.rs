//! The leader loop: wait for work, plan a batch, commit it, answer.

use std::{collections::HashSet, io, time::Duration};

use futures::StreamExt;
use openraft::{Instant as _, raft::WriteOption};
use prost::Message;
use quoron_common::time;
use quoron_core::{Effects, Invalid, Outcome, Planner, clock::Reading, limits::HEAD_START, pulse::TICK};
use quoron_proto::store::{self, reply};
use tokio::{sync::mpsc, time::Instant};

use super::{Leading, Proposal};
use crate::{
    node::Node,
    raft::{self, EncodedBatch, Types},
    storage::RECEIPT_LIFE,
};

/// A batch takes requests until it is this large.
const BATCH_BYTES: usize = 256 << 10;
/// A leader that has not heard from a majority for this long lets its executors go and look for another.
const QUORUM_SILENCE: Duration = Duration::from_secs(1);
/// How long a leader whose clock is wrong goes by the majority's, if nobody has taken over.
const BETWEEN_HANDOVERS: Duration = Duration::from_secs(2);

pub struct Batcher<'a> {
    node: &'a Node,
    leading: &'a Leading,
    queue: mpsc::Receiver<Proposal>,
    /// Taken from the queue, but not yet part of a batch.
    held_back: Option<Proposal>,
    /// Makes Raft refuse a batch once another leader may have written, which would void the receipt check.
    only_this_term: WriteOption<Types>,
    planner: Planner,
    next_tick: Instant,
    next_handover: Instant,
}

impl<'a> Batcher<'a> {
    /// Returns when the node cannot commit. An error is a failure of its disk.
    pub async fn run(node: &'a Node, leading: &'a Leading, queue: mpsc::Receiver<Proposal>) -> io::Result<()> {
        let Ok(leader) = node.raft.as_leader() else { return Ok(()) };
        let only_this_term = WriteOption::expect_leader(leader.to_committed_leader_id());
        let (planner, next_tick) = (Planner::default(), Instant::now());
        let mut batcher = Self {
            node,
            leading,
            queue,
            held_back: None,
            only_this_term,
            planner,
            next_tick,
            next_handover: next_tick,
        };
        // Once an entry of its own is applied, so is every entry before it.
        let rise = raft::members::version_rise(node, &node.last_survey.borrow());
        if batcher
            .commit(store::Batch { commands: Vec::from_iter(rise.map(Into::into)), ..Default::default() })
            .await
            .is_none()
        {
            return Ok(());
        }
        node.leading.send_replace(Some(leading.clone()));
        tokio::select! {
            result = batcher.keep_committing() => result,
            () = quorum_lost(node) => {
                tracing::warn!("no majority of the nodes answers; nothing fires until one does");
                Ok(())
            }
        }
    }

    async fn keep_committing(&mut self) -> io::Result<()> {
        loop {
            let review_leases = self.wait_for_work().await;
            let now = self.checked_time().await;
            let is_bursting = self.node.state.read().await.is_bursting(now);
            let proposals = if is_bursting { Vec::new() } else { self.take_proposals()? };
            let (mut commands, mut replies) = (Vec::new(), Vec::new());
            let batch = {
                let state = self.node.state.read().await;
                let now = state.next_burst().filter(|due| self.node.until_soon(*due).is_some()).unwrap_or(now);
                if review_leases {
                    commands = self.leading.leases.lock().review(&state);
                }
                for Proposal { command, reply } in proposals {
                    commands.push(command);
                    replies.push(reply);
                }
                if commands.is_empty() && state.next_wake().is_none_or(|wake| wake > now.max(state.now())) {
                    continue;
                }
                self.planner.plan(&state, now, commands)
            };
            let Some(mut effects) = self.commit(batch).await else { return Ok(()) };

            let mut leases = self.leading.leases.lock();
            leases.wake(&effects.woken);
            for (reply, outcome) in replies.into_iter().rev().zip(effects.outcomes.drain(..).rev()) {
                if let Ok(store::Reply { result: Some(reply::Result::Registered(registered)) }) = &outcome {
                    leases.renew(registered);
                }
                let _ = reply.send(outcome);
            }
        }
    }

    /// A leader whose clock the majority does not share hands over before it plans anything.
    async fn checked_time(&mut self) -> time::Millis {
        let mut has_asked = false;
        loop {
            match self.node.read_clock() {
                Some(Reading::Outvoted(_)) if has_asked && self.next_handover <= Instant::now() => {
                    tracing::warn!("this node's clock differs from the majority's, so it hands leadership over");
                    let _ = raft::hand_over(self.node, None).await;
                    self.next_handover = Instant::now() + BETWEEN_HANDOVERS;
                }
                Some(reading) if !matches!(reading, Reading::Outvoted(_)) || self.next_handover > Instant::now() => {
                    return reading.time();
                }
                // The others' clocks may have stepped too.
                _ => {
                    if std::mem::replace(&mut has_asked, true) {
                        tokio::time::sleep(Duration::from_millis(20)).await;
                    }
                    self.node.survey(false).await;
                }
            }
        }
    }

    /// Returns whether the leases need a review.
    async fn wait_for_work(&mut self) -> bool {
        let wait = {
            let state = self.node.state.read().await;
            // The tick ends a long sleep, so a step of the wall clock is noticed.
            match state.next_wake() {
                Some(wake) if wake <= state.now() => Duration::ZERO,
                wake => {
                    let wake = wake.into_iter().chain(state.next_burst().map(|due| due - HEAD_START)).min();
                    wake.and_then(|wake| self.node.until(wake)).unwrap_or(Duration::MAX)
                }
            }
        };
        let mut changed = futures::FutureExt::now_or_never(self.leading.leases_changed.notified()).is_some();
        if !changed && self.held_back.is_none() && !wait.is_zero() {
            let alarm = self.next_tick.min(Instant::now() + wait.min(TICK));
            tokio::select! {
                proposal = self.queue.recv() => self.held_back = proposal,
                () = self.leading.leases_changed.notified() => changed = true,
                () = tokio::time::sleep_until(alarm) => {}
            }
        }
        let now = Instant::now();
        if now >= self.next_tick {
            // Ticks that were slept through are not made up: a leader that was frozen has heard nothing.
            self.next_tick = (self.next_tick + TICK).max(now + TICK / 2);
            self.leading.leases.lock().tick();
            return true;
        }
        changed
    }

    /// Takes a batch's worth of proposals, and answers those that repeat an earlier call.
    fn take_proposals(&mut self) -> io::Result<Vec<Proposal>> {
        let (mut proposals, mut calls, mut bytes) = (Vec::new(), HashSet::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(proposal) = self.held_back.take().or_else(|| self.queue.try_recv().ok())
        {
            bytes += proposal.command.encoded_len();
            if let Some(call) = &proposal.command.call {
                if let Some(outcome) = first_outcome(self.node, call)? {
                    let _ = proposal.reply.send(outcome);
                    continue;
                }
                // Its twin has no receipt until this batch is applied.
                if !calls.insert(call.key.clone()) {
                    self.held_back = Some(proposal);
                    break;
                }
            }
            proposals.push(proposal);
        }
        Ok(proposals)
    }

    async fn commit(&self, batch: store::Batch) -> Option<Effects> {
        let (entry, began) = (EncodedBatch(batch.encode_to_vec().into()), Instant::now());
        let mut results = self.node.raft.client_write_many([entry], self.only_this_term.clone()).await.ok()?;
        let effects = results.next().await?.ok()?.ok()?.response;
        self.node.metrics.commit_seconds.observe(began.elapsed().as_secs_f64());
        Some(effects)
    }
}

/// The answer to a call that has been made before.
pub fn first_outcome(node: &Node, call: &store::Call) -> io::Result<Option<Outcome>> {
    let receipt = node.history.receipt(&call.key)?.filter(|receipt| node.now() - receipt.time <= RECEIPT_LIFE);
    let Some(receipt) = receipt else { return Ok(None) };
    Ok(Some(match receipt.call.as_ref() == Some(call) {
        true => Ok(store::Reply::decode(receipt.reply)?),
        false => Err(Invalid::new("request_id", "it was already used for a different request").into()),
    }))
}

/// Raft goes on saying that a leader leads after it is cut off.
async fn quorum_lost(node: &Node) {
    let is_silent = || {
        let acknowledged = node.raft.as_leader().ok().and_then(|leader| leader.last_quorum_acked());
        node.raft.voter_ids().count() > 1 && acknowledged.is_none_or(|time| time.elapsed() > QUORUM_SILENCE)
    };
    loop {
        tokio::time::sleep(QUORUM_SILENCE / 2).await;
        if is_silent() {
            return;
        }
    }
}
