//! Restore and recovery, and who may take an executor's place.

use std::collections::BTreeMap;

use quoron_core::{Rejection, cluster};
use quoron_proto::{api, store::command::Action};

use crate::sim::*;

fn succeed(sim: &mut Sim, after: i64) {
    sim.outage(after);
    let batch = sim.planner.plan_succession(&sim.state, sim.now, 7);
    sim.workers.clear();
    sim.apply(batch);
    sim.outage(0);
    sim.connect("new");
}

#[test]
fn the_time_since_the_state_was_saved_is_a_span_that_may_have_run_and_can_be_replayed() {
    let delayed = api::Job { delay: span(HOUR), ..job("delayed") };
    let mut sim = Sim::with([every("minutely", MINUTE), delayed]);
    let start = sim.now;
    sim.run(2 * MINUTE);
    let last_token = sim.starts.last().unwrap().assignment.token;
    succeed(&mut sim, 3 * HOUR + SECOND);
    sim.run(HOUR);
    assert_eq!(sim.missed("minutely"), [(start + 3 * MINUTE, start + 182 * MINUTE, 180)]);
    assert_eq!(
        sim.started("minutely"),
        [series(start + MINUTE, MINUTE, 2), series(start + 183 * MINUTE, MINUTE, 60)].concat()
    );
    assert_eq!((sim.missed("delayed").len(), sim.started("delayed").len()), (1, 1));
    assert!(sim.starts[2].assignment.token > last_token + 3 * HOUR as u64 * 1000);
    assert_eq!(sim.replay("minutely", 0, sim.now).unwrap().made, 180);
}

#[test]
fn whatever_could_have_run_ends_as_unknown_and_fires_no_child() {
    let child = api::Job { after: vec!["hourly".into()], on: api::job::On::Always.into(), ..job("child") };
    let mut sim = Sim::with([every("hourly", HOUR), child]).takes(DAY);
    sim.run(3 * HOUR);
    sim.backfill("hourly", sim.now - 2 * DAY, sim.now - DAY, Default::default()).unwrap();
    let later = |delay| api::Trigger { delay: span(delay), ..Default::default() };
    let [soon, far] = [MINUTE, DAY].map(|delay| sim.trigger_with("hourly", later(delay)).unwrap().id);
    succeed(&mut sim, 30 * MINUTE);
    sim.run(MINUTE);
    assert_eq!(sim.live().into_iter().map(|instance| instance.id).collect::<Vec<_>>(), [far]);
    assert!(sim.ended.len() >= 27 && sim.ended.iter().any(|instance| instance.id == soon));
    assert!(
        sim.ended
            .iter()
            .all(|it| it.job == "hourly" && it.state() == Is::Failed && it.reason.starts_with("outcome unknown"))
    );
    assert_eq!(sim.starts.len(), 1);
}

#[test]
fn an_exclusive_attempt_goes_only_to_who_keeps_leases_and_a_twin_waits_unless_it_has_the_lock() {
    let mut sim = Sim::with([]).takes(DAY);
    let exclusive = api::Job { exclusive: true, ..job("alone") };
    assert!(matches!(sim.put(exclusive.clone()), Err(Rejection::Precondition(_))));
    sim.send(Action::RaiseVersion(cluster::VERSION)).unwrap();
    sim.put(exclusive).unwrap();
    let id = sim.trigger("alone");
    assert!(sim.instance(&id).reason.contains("runs exclusive jobs"));

    let process = |incarnation: &str, lock_id: &str| api::Register {
        id: "b".into(),
        incarnation: incarnation.into(),
        lock_id: lock_id.into(),
        slots: 1,
        handlers: vec!["work".into()],
        runs_exclusive: true,
        ..Default::default()
    };
    sim.register(process("1", "disk"), BTreeMap::new()).unwrap();
    for lock_id in ["", "another disk"] {
        assert!(matches!(sim.register(process("2", lock_id), BTreeMap::new()), Err(Rejection::Precondition(_))));
    }
    sim.register(process("2", "disk"), BTreeMap::new()).unwrap();
    assert_eq!(sim.placements(), "bb");
}
