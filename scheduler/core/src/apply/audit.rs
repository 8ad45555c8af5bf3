//! The audit trail: what an accepted call did, in words that hold none of its data.

use quoron_common::time;
use quoron_proto::{
    api::{self, applied_job::Change},
    store::{command::Action, reply},
};

use crate::{Archived, State};

/// Fills in what only the command says, before it is used up.
pub(super) fn describe(event: &mut api::AuditEvent, action: &Action) {
    let (job, detail) = match action {
        Action::Trigger(trigger) => (trigger.job.as_ref(), format!("{} runs", trigger.runs.len())),
        Action::PlaceOrder(order) => (order.job.as_ref(), String::new()),
        Action::CancelBackfill(job) => (Some(job), String::new()),
        Action::Drain(drain) => (None, format!("{} {}", if drain.undo { "undrained" } else { "drained" }, drain.id)),
        Action::UpdateNamespace(update) => {
            let paused = update.paused.map(|paused| if paused { "paused" } else { "resumed" });
            (None, paused.into_iter().chain(update.quota.map(|_| "set quotas")).collect::<Vec<_>>().join(", "))
        }
        Action::Note(note) => (None, note.clone()),
        _ => return,
    };
    (event.job, event.detail) = (job.map(|job| job.name.clone()).unwrap_or_default(), detail);
}

impl State {
    pub(super) fn audit(&mut self, mut event: api::AuditEvent, reply: Option<&reply::Result>) {
        event.time = time::to_timestamp(self.now());
        match reply {
            Some(reply::Result::Applied(applied)) => return self.audit_edits(&event, applied),
            Some(reply::Result::CreatedToken(created)) => {
                return self.audit_token(event, created.token.as_ref().and_then(|record| record.token.as_ref()));
            }
            Some(reply::Result::Token(token)) => return self.audit_token(event, Some(token)),
            Some(reply::Result::Job(job)) => {
                (event.job, event.detail) = (job.name.clone(), format!("version {}", job.version))
            }
            Some(reply::Result::Instance(it)) => (event.job, event.detail) = (it.job.clone(), it.id.clone()),
            Some(reply::Result::Runs(runs)) => {
                event.detail = format!("{} runs, {} passed over", runs.made, runs.passed_over)
            }
            Some(reply::Result::Channel(channel)) => event.detail = format!("channel {}", channel.name),
            Some(reply::Result::Removed(removed)) => event.detail = format!("node {}", removed.id),
            _ => {}
        }
        self.archive(Archived::Audit(Box::new(event)));
    }

    /// One event for each job, group or channel that has changed.
    fn audit_edits(&mut self, call: &api::AuditEvent, applied: &api::ApplyJobsResponse) {
        let jobs = applied.results.iter().filter(|result| result.change() != Change::Unchanged).filter_map(|result| {
            let (job, change) = (result.job.as_ref()?, result.change().as_str_name().to_lowercase());
            Some((&job.namespace, job.name.clone(), format!("{change}, version {}", job.version)))
        });
        let groups = applied.groups.iter().filter_map(|result| {
            let group = result.group.as_ref().filter(|group| group.max_running != result.previous_max_running)?;
            Some((&group.namespace, String::new(), format!("group {}: max_running {}", group.name, group.max_running)))
        });
        let channels =
            applied.channels.iter().filter(|result| result.change() != Change::Unchanged).filter_map(|result| {
                let channel = result.channel.as_ref()?;
                Some((&channel.namespace, String::new(), format!("channel {}: {}", channel.name, channel.target)))
            });
        for (namespace, job, detail) in jobs.chain(groups).chain(channels) {
            let event = api::AuditEvent { namespace: namespace.clone(), job, detail, ..call.clone() };
            self.archive(Archived::Audit(Box::new(event)));
        }
    }

    /// For the cluster's trail, and for that of each namespace that the token names.
    fn audit_token(&mut self, call: api::AuditEvent, token: Option<&api::Token>) {
        let Some(token) = token else { return };
        let detail =
            format!("{}: {} in {}", token.name, token.role().as_str_name().to_lowercase(), token.namespaces.join(","));
        let named = token.namespaces.iter().map(String::as_str).filter(|namespace| *namespace != crate::access::ALL);
        for namespace in named.chain([crate::access::ALL]) {
            let event = api::AuditEvent { namespace: namespace.to_owned(), detail: detail.clone(), ..call.clone() };
            self.archive(Archived::Audit(Box::new(event)));
        }
    }
}
