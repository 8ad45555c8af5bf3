//! What channels are told, and when.

use quoron_core::{cluster, spec};
use quoron_proto::{
    api::{self, job::Missed, notice::Event, value::Source},
    store::{self, command::Action},
};

use crate::sim::*;

fn watching(job: api::Job) -> Sim {
    let mut sim = Sim::with([]);
    let url = Some(api::Value { source: Some(Source::Text("http://localhost/".into())) });
    let channel = api::Channel {
        name: "ops".into(),
        webhook: Some(api::Webhook { url, ..Default::default() }),
        ..Default::default()
    };
    sim.send(Action::RaiseVersion(cluster::VERSION)).unwrap();
    sim.send(Action::PutJobs(store::PutJobs {
        channels: vec![spec::check_channel(channel).unwrap()],
        ..Default::default()
    }))
    .unwrap();
    sim.put(api::Job { notify: vec!["ops".into()], ..job }).unwrap();
    sim
}

/// Does what the leader would, through a snapshot.
fn deliver(sim: &mut Sim) -> Vec<(Event, u64)> {
    let Some(name) = sim.state.due_channels(sim.now).next() else { return Vec::new() };
    sim.send(Action::SealNotices(name.clone())).unwrap();
    sim.outage(0);
    let message = sim.state.find_channel(&name).unwrap().sealed.clone().unwrap();
    sim.send(Action::Delivery(store::Delivery { channel: Some(name), id: message.id, error: String::new() })).unwrap();
    message.notices.iter().map(|notice| (notice.event(), notice.count)).collect()
}

#[test]
fn failures_are_grouped_by_the_interval_and_only_the_first_success_is_news() {
    let mut sim = watching(every("often", SECOND));
    sim.run(MINUTE);
    assert_eq!(deliver(&mut sim), []);
    sim.broken.insert("a");
    sim.run(2 * SECOND);
    assert_eq!(deliver(&mut sim), [(Event::Failure, 2)]);
    sim.run(2 * SECOND);
    sim.broken.clear();
    sim.run(27 * SECOND);
    assert_eq!(deliver(&mut sim), []);
    sim.run(SECOND);
    assert_eq!(deliver(&mut sim), [(Event::Failure, 2), (Event::Recovery, 1)]);
}

#[test]
fn timeouts_overruns_misses_and_expiries_are_told_and_pauses_are_not() {
    let told = |job: api::Job, takes, story: fn(&mut Sim)| {
        let mut sim = watching(job).takes(takes);
        story(&mut sim);
        deliver(&mut sim)
    };
    let (hourly, runs): (_, fn(&mut Sim)) = (every("hourly", HOUR), |sim| sim.run(2 * HOUR + SECOND));
    assert_eq!(told(api::Job { timeout: span(MINUTE), ..hourly.clone() }, HOUR, runs), [(Event::Timeout, 1)]);
    assert_eq!(told(hourly.clone(), 90 * MINUTE, runs), [(Event::Overrun, 1)]);
    assert_eq!(
        told(api::Job { finish_within: span(MINUTE), ..hourly.clone() }, 2 * MINUTE, runs),
        [(Event::Overrun, 1)]
    );
    assert_eq!(
        told(api::Job { max_wait: span(MINUTE), group: "empty".into(), ..hourly.clone() }, 0, runs),
        [(Event::Expiry, 1)]
    );
    assert_eq!(told(api::Job { paused: Some(true), ..hourly.clone() }, 0, runs), []);
    let outage = |sim: &mut Sim| {
        sim.outage(3 * HOUR + MINUTE);
        sim.run(MINUTE);
    };
    assert_eq!(told(api::Job { missed: Missed::Skip.into(), ..hourly }, 0, outage), [(Event::Miss, 3)]);
}
