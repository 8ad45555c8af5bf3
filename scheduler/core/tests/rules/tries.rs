//! Timeouts, deadlines, retries and lost executors.

use quoron_proto::api::{self, job::OnLost};

use crate::sim::*;

fn retried(attempts: u32, job: api::Job) -> api::Job {
    api::Job { retry: Some(api::Retry { attempts, backoff: span(10 * SECOND), max_backoff: span(30 * SECOND) }), ..job }
}

#[test]
fn retries_back_off_up_to_their_limit_and_prefer_another_executor() {
    let mut sim = Sim::with([retried(5, job("flaky"))]);
    sim.connect_with_slots("b", 1);
    sim.behaviour = Box::new(|_| (0, Ending::Failed));
    let (began, id) = (sim.now, sim.trigger("flaky"));
    sim.run(SECOND);
    assert!(sim.instance(&id).reason.starts_with("waiting for a retry at 2027-01-01T00:00:10Z; attempt 1 failed on a"));
    sim.outage(0);
    sim.run(HOUR);
    assert_eq!(sim.start_times("flaky"), [0, 10, 30, 60, 90].map(|second| began + second * SECOND));
    assert_eq!(sim.placements(), "ababa");
    assert_eq!(
        (sim.instance(&id).state(), &*sim.instance(&id).reason),
        (Is::Failed, "attempt 5 failed on a: no cause was given")
    );
    assert_eq!(sim.state.get_job("", "flaky").unwrap().status.unwrap().last_reason, sim.instance(&id).reason);
}

#[test]
fn a_timeout_stops_one_attempt_and_a_deadline_all_of_them() {
    let limited = api::Job { timeout: span(MINUTE), ..job("timeout") };
    let both = api::Job { name: "deadline".into(), deadline: span(100 * SECOND), ..limited.clone() };
    let mut sim = Sim::with([retried(3, limited), retried(3, both)]).takes(HOUR);
    let ids = [sim.trigger("timeout"), sim.trigger("deadline")];
    sim.run(HOUR);
    let [timeout, deadline] = ids.map(|id| sim.instance(&id));
    assert_eq!((timeout.state(), &*timeout.reason), (Is::TimedOut, "attempt 3 ran past its timeout on a"));
    assert_eq!((deadline.state(), &*deadline.reason), (Is::TimedOut, "it ran past its deadline"));
    assert_eq!(
        deadline.shards[0].attempts.iter().map(api::Attempt::outcome).collect::<Vec<_>>(),
        [Ending::TimedOut, Ending::Stopped]
    );
}

#[test]
fn an_outage_does_not_time_out_work_that_finished_or_never_arrived() {
    let mut sim =
        Sim::with(["finished", "unsent"].map(|name| api::Job { timeout: span(MINUTE), ..job(name) })).takes(SECOND);
    sim.trigger("finished");
    sim.cut_off("a");
    sim.trigger("unsent");
    sim.outage(HOUR);
    sim.run(0);
    sim.reconnect("a");
    sim.run(HOUR);
    assert_eq!((sim.endings("finished"), sim.endings("unsent")), (vec![Is::Succeeded], vec![Is::Succeeded]));
}

#[test]
fn on_lost_fail_runs_nothing_twice_whatever_the_retry_rule() {
    let mut sim = Sim::with([retried(3, api::Job { on_lost: OnLost::Fail.into(), ..job("pay") })]).takes(MINUTE);
    let id = sim.trigger("pay");
    sim.connect("b");
    sim.end_lease("a");
    sim.run(HOUR);
    assert_eq!((sim.starts.len(), &*sim.instance(&id).reason), (1, "lost on a: the executor's lease ended"));
}

#[test]
fn a_retried_instance_keeps_its_time_parameters_and_idempotency_key() {
    let mut sim = Sim::with([job("flaky")]);
    sim.behaviour = Box::new(|_| (0, Ending::Failed));
    let trigger = api::Trigger { key: "k".into(), params: [("p".into(), "1".into())].into(), ..Default::default() };
    let mut id = sim.trigger_with("flaky", trigger).unwrap().id;
    for _ in 0..2 {
        // Long after `max_wait`, which for a retry counts from the request.
        sim.run(3 * DAY);
        let retry = sim.retry(&id);
        assert_eq!(retry.retry_of, id);
        id = retry.id;
    }
    let facts = |start: &Start| api::Assignment { token: 0, instance: String::new(), ..start.assignment.clone() };
    assert_eq!(sim.starts.iter().map(facts).collect::<Vec<_>>(), vec![facts(&sim.starts[0]); 3]);
}

#[test]
fn an_instance_that_waits_past_max_wait_expires() {
    let mut sim = Sim::with([api::Job { max_wait: span(MINUTE), ..job("slow") }]).takes(HOUR);
    sim.trigger("slow");
    let second = sim.trigger("slow");
    sim.run(2 * HOUR);
    assert_eq!((sim.instance(&second).state(), sim.starts.len()), (Is::Expired, 1));
}
