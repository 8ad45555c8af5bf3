//! Conditions, searches and the overview.

use quoron_proto::api::{self, instance::State as Is, job::Missed, job_status::Condition};

use crate::sim::*;

fn found(sim: &Sim, request: api::ListJobsRequest) -> Vec<String> {
    assert!(restored(&sim.state).is_equal_to(&sim.state));
    sim.state.search_jobs(&request).filter_map(|(_, job)| Some(job?.name)).collect()
}

fn with(sim: &Sim, condition: Condition) -> Vec<String> {
    found(sim, api::ListJobsRequest { condition: condition.into(), ..Default::default() })
}

#[test]
fn a_job_is_failing_until_it_succeeds_whatever_is_cancelled_meanwhile() {
    let mut sim = Sim::with([job("report")]);
    sim.broken.insert("a");
    sim.trigger("report");
    sim.run(SECOND);
    let delayed = sim.trigger_with("report", api::Trigger { delay: span(HOUR), ..Default::default() }).unwrap();
    sim.cancel(&delayed.id);
    assert_eq!(with(&sim, Condition::Failing), ["report"]);
    sim.broken.clear();
    sim.trigger("report");
    sim.run(SECOND);
    let recent = |sim: &Sim| Vec::from_iter(sim.state.get_job("", "report").unwrap().status.unwrap().recent_states());
    assert!(with(&sim, Condition::Failing).is_empty() && recent(&sim) == [Is::Succeeded, Is::Cancelled, Is::Failed]);
    (0..16).for_each(|_| drop(sim.trigger("report")));
    sim.run(MINUTE);
    assert_eq!(recent(&sim), [Is::Succeeded; 16]);
}

#[test]
fn a_miss_is_trouble_until_a_replay_or_a_day_of_success_and_a_pause_is_none() {
    let skipping = |name| api::Job { missed: Missed::Skip.into(), ..every(name, HOUR) };
    let mut sim = Sim::with([skipping("left"), skipping("replayed"), every("paused", HOUR), skipping("deleted")]);
    sim.pause("paused", true);
    sim.outage(2 * HOUR + MINUTE);
    sim.run(SECOND);
    sim.delete("deleted").unwrap();
    assert_eq!(with(&sim, Condition::Missed), ["left", "replayed"]);
    assert_eq!([with(&sim, Condition::Paused), with(&sim, Condition::Deleted)], [["paused"], ["deleted"]]);
    let overview = sim.state.overview("default", sim.now);
    assert_eq!(overview.summary.map(|it| (it.jobs, it.missed_jobs)), Some((3, 2)));
    assert_eq!(overview.hours.iter().map(|hour| hour.missed).sum::<u64>(), 6);
    sim.replay("replayed", 0, sim.now).unwrap();
    sim.run(22 * HOUR);
    assert_eq!(with(&sim, Condition::Missed), ["left"]);
    sim.run(3 * HOUR);
    assert!(with(&sim, Condition::Missed).is_empty());
}

#[test]
fn work_without_an_executor_is_late_and_the_charts_count_what_ended() {
    let mut sim = Sim::with([every("tick", SECOND), api::Job { group: "empty".into(), ..every("stuck", SECOND) }]);
    sim.run(2 * HOUR);
    sim.outage(3 * SECOND);
    sim.run(SECOND);
    assert_eq!(with(&sim, Condition::Late), ["stuck"]);
    let api::Overview { queues, minutes, hours, .. } = sim.state.overview("default", sim.now);
    assert!(matches!(&*queues, [queue] if queue.unserved && queue.group == "empty"), "{queues:?}");
    assert!(
        minutes.len() == 60 && minutes[..58].iter().all(|minute| minute.ended == 60 && minute.worst_lateness.is_none())
    );
    assert_eq!(minutes[59].worst_lateness, span(2 * SECOND));
    assert_eq!(hours.iter().map(|hour| hour.ended).sum::<u64>(), sim.ended.len() as u64);
    assert!(sim.state.overview("other", sim.now).queues.is_empty());
}

#[test]
fn a_search_looks_in_the_texts_and_a_list_of_children_pages() {
    let child = |name| api::Job { after: vec!["Backup-db".into()], ..job(name) };
    let sim = Sim::with([job("Backup-db"), api::Job { description: "每日 backups".into(), ..child("c") }, child("b")]);
    let search = |text: &str| found(&sim, api::ListJobsRequest { search: text.into(), ..Default::default() });
    assert!(search(" bACKUP ") == ["Backup-db", "c"] && search("每日") == ["c"] && search("default").is_empty());
    let children = |after: &str| {
        found(&sim, api::ListJobsRequest { parent: "Backup-db".into(), page_token: after.into(), ..Default::default() })
    };
    assert!(children("") == ["b", "c"] && children("b") == ["c"]);
}

#[test]
fn a_run_that_waits_for_a_hung_one_is_overdue_unless_the_job_is_paused() {
    let mut sim = Sim::with([every("hourly", HOUR)]).takes(DAY);
    sim.run(2 * HOUR + MINUTE);
    let overdue = sim.state.overview("default", sim.now).overdue;
    assert!(matches!(&*overdue, [it] if it.reason.starts_with("waiting for the previous")), "{overdue:?}");
    sim.pause("hourly", true);
    assert_eq!(sim.state.overdue_since("default", sim.now), None);
}
