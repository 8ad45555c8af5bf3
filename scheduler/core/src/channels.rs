//! Channels, and the messages that wait in them.
//!
//! Events gather by job and kind, so a storm takes no more room than a trickle. The leader seals what has gathered as one
//! message, and sends that until it is accepted. Both steps are committed, so a new leader goes on with the same message.

use std::collections::BTreeSet;

use quoron_common::{
    hosts, or_default,
    time::{self, Millis, SECOND},
};
use quoron_proto::{
    api::{self, applied_job::Change, value::Source, webhook::Format},
    store::{self, JobName, reply},
};

use crate::{Invalid, Rejection, State, cluster::Feature, definition::path_of, limits};

const DEFAULT_INTERVAL: Millis = 30 * SECOND;
/// Lets the first events of a storm share a message.
const TIME_TO_GATHER: Millis = SECOND;
const LINES_IN_A_TEXT: usize = 10;

impl State {
    pub fn list_channels<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = api::ChannelStatus> + 'a {
        let from = self.channels.range(path_of(namespace, "")..).map(|(_, channel)| status_of(channel));
        from.take_while(move |status| status.namespace == or_default(namespace))
    }

    pub fn all_channels(&self) -> impl Iterator<Item = api::ChannelStatus> {
        self.channels.values().map(status_of)
    }

    pub fn find_channel(&self, name: &JobName) -> Result<&store::Channel, Rejection> {
        let missing = || Rejection::not_found("channel", or_default(&name.namespace), &name.name);
        self.channels.get(&path_of(&name.namespace, &name.name)).ok_or_else(missing)
    }

    /// Those that have a message to send, or to seal.
    pub fn due_channels(&self, now: Millis) -> impl Iterator<Item = JobName> {
        let is_due = move |channel: &&store::Channel| {
            channel.sealed.is_some() || seal_time(channel).is_some_and(|time| time <= now)
        };
        let specs = self.channels.values().filter(is_due).filter_map(|channel| channel.spec.as_ref());
        specs.map(|spec| JobName { namespace: spec.namespace.clone(), name: spec.name.clone() })
    }

    /// `jobs` are those of the same call.
    pub(crate) fn check_channels(&self, channels: &[api::Channel], jobs: &[api::Job]) -> Result<(), Rejection> {
        let mut given = BTreeSet::new();
        for channel in channels {
            self.check_feature(Feature::Channels)?;
            if !given.insert(path_of(&channel.namespace, &channel.name)) {
                return Err(Invalid::new("name", format!("the channel {:?} is given twice", channel.name)).into());
            }
        }
        for namespace in channels.iter().map(|channel| &channel.namespace).collect::<BTreeSet<_>>() {
            let named =
                channels.iter().filter(|channel| channel.namespace == *namespace).map(|channel| channel.name.clone());
            if self.list_channels(namespace).map(|it| it.name).chain(named).collect::<BTreeSet<_>>().len()
                > limits::CHANNELS
            {
                return Err(Rejection::Precondition(format!("a namespace has at most {} channels", limits::CHANNELS)));
            }
        }
        for (job, name) in jobs.iter().flat_map(|job| job.notify.iter().map(move |name| (job, name))) {
            let path = path_of(&job.namespace, name);
            if !self.channels.contains_key(&path) && !given.contains(&path) {
                return Err(Invalid::new(
                    "notify",
                    format!("the job {:?} names the channel {name:?}, which does not exist", job.name),
                )
                .into());
            }
        }
        Ok(())
    }

    pub(crate) fn channel_result(&self, spec: &api::Channel) -> api::AppliedChannel {
        let known = self.channels.get(&path_of(&spec.namespace, &spec.name));
        let change = known.map_or(Change::Created, |it| {
            if it.spec.as_ref() == Some(spec) { Change::Unchanged } else { Change::Updated }
        });
        let record = store::Channel { spec: Some(spec.clone()), ..known.cloned().unwrap_or_default() };
        api::AppliedChannel { channel: Some(status_of(&record)), change: change.into() }
    }

    /// What waits in it stays, so mending a wrong address loses nothing.
    pub(crate) fn put_channel(&mut self, spec: api::Channel) {
        let record = self.channels.entry(path_of(&spec.namespace, &spec.name)).or_default();
        record.spec = Some(spec);
    }

    pub(crate) fn delete_channel(&mut self, name: &JobName) -> Result<reply::Result, Rejection> {
        let status = status_of(self.find_channel(name)?);
        let mut jobs = self.jobs.iter().filter(|job| !job.is_deleted()).map(|job| &job.definition);
        if let Some(user) =
            jobs.find(|job| job.policy.notify.contains(&name.name) && job.namespace() == status.namespace)
        {
            return Err(Rejection::Precondition(format!("the job {:?} still names the channel", user.name())));
        }
        self.channels.remove(&path_of(&name.namespace, &name.name));
        Ok(reply::Result::Channel(status))
    }

    pub(crate) fn seal_notices(&mut self, name: &JobName) -> Result<(), Rejection> {
        let now = self.now();
        let channel = self.channels.get_mut(&path_of(&name.namespace, &name.name)).filter(|it| it.sealed.is_none());
        let channel = channel.ok_or(Rejection::Stale)?;
        let gathered = channel.gathering.take().ok_or(Rejection::Stale)?;
        channel.sealed_at = now.max(channel.sealed_at + 1);
        channel.sealed = Some(api::Notification {
            id: format!("{}/{}/{}", name.namespace, name.name, channel.sealed_at),
            namespace: name.namespace.clone(),
            channel: name.name.clone(),
            text: text_of(&name.namespace, &gathered),
            ..gathered
        });
        Ok(())
    }

    pub(crate) fn note_delivery(&mut self, delivery: store::Delivery) -> Result<(), Rejection> {
        let (name, now) = (delivery.channel.unwrap_or_default(), self.now());
        let channel = self.channels.get_mut(&path_of(&name.namespace, &name.name));
        let channel = channel
            .filter(|it| it.sealed.as_ref().is_some_and(|sealed| sealed.id == delivery.id))
            .ok_or(Rejection::Stale)?;
        if delivery.error.is_empty() {
            (channel.sealed, channel.delivered_at) = (None, now);
        }
        channel.error = delivery.error;
        Ok(())
    }
}

fn seal_time(channel: &store::Channel) -> Option<Millis> {
    let first = time::from_timestamp(channel.gathering.as_ref()?.notices.first()?.first_time);
    let interval = channel.spec.as_ref()?.interval.map_or(DEFAULT_INTERVAL, |it| time::from_duration(Some(it)));
    Some((first + TIME_TO_GATHER).max(channel.sealed_at + interval))
}

fn events_in(notices: &[api::Notice]) -> u64 {
    notices.iter().map(|notice| notice.count).sum()
}

pub fn status_of(channel: &store::Channel) -> api::ChannelStatus {
    let spec = channel.spec.clone().unwrap_or_default();
    let target = match (spec.webhook, spec.email) {
        (Some(webhook), _) => {
            let format = if webhook.format == 0 { Format::Json } else { webhook.format() };
            let place = match webhook.url.and_then(|url| url.source) {
                Some(Source::Text(url)) => hosts::parse_url(&url).map(|url| hosts::target_of(&url)).unwrap_or_default(),
                _ => "a secret URL".to_owned(),
            };
            format!("{} at {place}", format.as_str_name().trim_start_matches("FORMAT_").to_lowercase())
        }
        (_, email) => format!("e-mail to {}", email.unwrap_or_default().to.join(", ")),
    };
    api::ChannelStatus {
        name: spec.name,
        namespace: spec.namespace,
        target,
        waiting: channel.gathering.iter().chain(&channel.sealed).map(|it| events_in(&it.notices) + it.more).sum(),
        last_delivery_time: time::to_timestamp(channel.delivered_at),
        error: channel.error.clone(),
    }
}

/// Its first line can stand alone, as the subject of an e-mail.
fn text_of(namespace: &str, message: &api::Notification) -> String {
    let line = |notice: &api::Notice| {
        let event = notice.event().as_str_name().to_lowercase();
        let times = if notice.count == 1 { String::new() } else { format!(" ({} times)", notice.count) };
        format!("{}: {event}{times}", notice.job)
    };
    let total = events_in(&message.notices) + message.more;
    let mut text = match &*message.notices {
        [only] => format!("Quoron, {namespace}/{}", line(only)),
        _ => format!("Quoron, {namespace}: {total} events"),
    };
    let shown = &message.notices[..message.notices.len().min(LINES_IN_A_TEXT)];
    for notice in shown {
        let instance = if notice.instance.is_empty() { String::new() } else { format!(" [{}]", notice.instance) };
        text += &format!("\n{}: {}{instance}", line(notice), notice.reason.replace(char::is_control, " "));
    }
    if total > events_in(shown) {
        text += &format!("\nand {} more", total - events_in(shown));
    }
    text
}
