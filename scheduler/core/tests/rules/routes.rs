//! Routes, selectors, resources, and who can run what.

use std::collections::BTreeMap;

use quoron_proto::api::{
    self,
    job::{Overlap, Route},
};

use crate::sim::*;

/// The executors `a`, `b` and `c`, which register out of order, each with two slots.
fn routed(route: Route) -> Sim {
    let mut sim = Sim::empty();
    ["b", "c", "a"].into_iter().for_each(|id| sim.connect_with_slots(id, 2));
    sim.put(api::Job { route: route.into(), overlap: Overlap::Allow.into(), ..job("routed") }).unwrap();
    sim
}

fn run_with_key(sim: &mut Sim, key: &str) -> String {
    sim.trigger_with("routed", api::Trigger { key: key.into(), ..Default::default() }).unwrap();
    sim.run(0);
    sim.starts.last().unwrap().executor.clone()
}

#[test]
fn each_route_places_runs_that_come_one_by_one_and_all_at_once() {
    for (route, one_by_one, at_once) in [
        (Route::LeastLoaded, "bcabca", "bcabca"),
        (Route::First, "aaaaaa", "aa"),
        (Route::Last, "cccccc", "cc"),
        (Route::RoundRobin, "abcabc", "abcabc"),
        (Route::LeastFrequentlyUsed, "abcabc", "abcabc"),
        (Route::LeastRecentlyUsed, "abcabc", "abcabc"),
        (Route::Failover, "aaaaaa", "aabbcc"),
        (Route::Busyover, "aaaaaa", "abc"),
    ] {
        let mut sim = routed(route);
        for _ in 0..6 {
            run_with_key(&mut sim, "");
            sim.outage(0);
        }
        assert_eq!(sim.placements(), one_by_one, "{route:?}");

        let mut sim = routed(route).takes(SECOND);
        (0..7).for_each(|_| drop(sim.trigger("routed")));
        assert_eq!(sim.placements(), at_once, "{route:?}");
        sim.run(MINUTE);
        assert_eq!(sim.ended.len(), 7, "{route:?}");
    }
}

#[test]
fn the_least_frequently_used_makes_up_for_runs_it_missed_and_the_least_recently_used_does_not() {
    for (route, afterwards) in [(Route::LeastFrequentlyUsed, "ccab"), (Route::LeastRecentlyUsed, "cabc")] {
        let mut sim = routed(route);
        let runs = |sim: &mut Sim, count| (0..count).map(|_| run_with_key(sim, "")).collect::<String>();
        runs(&mut sim, 3);
        sim.drain("c", true);
        assert_eq!(runs(&mut sim, 4), "abab");
        sim.drain("c", false);
        assert_eq!(runs(&mut sim, 4), afterwards, "{route:?}");
    }
}

#[test]
fn random_uses_every_executor_about_equally() {
    let mut sim = routed(Route::Random);
    (0..600).for_each(|_| drop(run_with_key(&mut sim, "")));
    assert!(['a', 'b', 'c'].iter().all(|id| (160..240).contains(&sim.placements().matches(*id).count())));
    assert!(sim.placements().contains("aaa"), "it is no rotation");
}

#[test]
fn a_key_stays_on_its_executor_and_only_a_leavers_keys_move() {
    let mut sim = routed(Route::ConsistentHash);
    let homes =
        |sim: &mut Sim| (0..90).map(|key| (key, run_with_key(sim, &key.to_string()))).collect::<BTreeMap<_, _>>();
    let before = homes(&mut sim);
    assert!(["a", "b", "c"].iter().all(|id| before.values().filter(|home| home == id).count() > 15));
    assert_eq!(homes(&mut sim), before);
    assert_eq!(run_with_key(&mut sim, ""), run_with_key(&mut sim, ""));
    sim.end_lease("b");
    assert!(homes(&mut sim).iter().all(|(key, home)| *home == before[key] || before[key] == "b"));
}

#[test]
fn a_run_that_waits_for_one_executor_holds_up_no_other_and_moves_on_when_that_one_leaves() {
    let mut sim = routed(Route::First).takes(HOUR);
    sim.put(job("free")).unwrap();
    let waiting = [(); 3].map(|()| sim.trigger("routed"));
    sim.trigger("free");
    assert_eq!(
        (&*sim.placements(), &*sim.instance(&waiting[2]).reason),
        ("aab", "waiting for a free slot on an executor that its route allows")
    );
    sim.drain("a", true);
    assert_eq!(sim.placements(), "aabb");
}

#[test]
fn a_job_goes_only_where_its_work_its_labels_and_its_resources_are_offered() {
    let resources = |cpu: &str, memory: &str| Some(api::Resources { cpu: cpu.into(), memory: memory.into() });
    let http = |url: &str| api::Job {
        handler: String::new(),
        http: Some(Box::new(api::HttpRequest { url: url.into(), ..Default::default() })),
        ..job("")
    };
    let mut sim = Sim::empty().takes(SECOND);
    let executor =
        |id: &str| api::Register { id: id.into(), slots: 10, handlers: vec!["other".into()], ..Default::default() };
    sim.connect_as(api::Register { http_hosts: vec!["*.example.com".into()], ..executor("h") });
    sim.connect_as(api::Register {
        forwards: true,
        labels: [("zone".into(), "east".into())].into(),
        capacity: resources("2", "4Gi"),
        ..executor("f")
    });
    for (number, (job, expected)) in [
        (job(""), "running on f"),
        (http("https://api.example.com/"), "running on h"),
        (http("https://example.net/"), "may call example.net:443"),
        (api::Job { command: "true".into(), handler: String::new(), ..job("") }, "runs commands"),
        (api::Job { selector: [("zone".into(), "west".into())].into(), ..job("") }, "has the label zone=west"),
        (api::Job { resources: resources("", "5Gi"), ..job("") }, "has 5Gi memory"),
        (
            api::Job {
                resources: resources("1.5", "1Gi"),
                selector: [("zone".into(), "east".into())].into(),
                ..job("")
            },
            "running on f",
        ),
        (api::Job { resources: resources("1", ""), ..job("") }, "waiting for a free slot"),
        (api::Job { resources: resources("500m", ""), ..job("") }, "running on f"),
    ]
    .into_iter()
    .enumerate()
    {
        sim.put(api::Job { name: format!("job-{number}"), ..job }).unwrap();
        let id = sim.trigger(&format!("job-{number}"));
        assert!(sim.instance(&id).reason.contains(expected), "{number}: {}", sim.instance(&id).reason);
    }
    sim.outage(0);
    assert_eq!(sim.executor("f").reserved, resources("2", "1Gi"));
    sim.run(SECOND);
    assert_eq!(sim.executor("f").reserved, resources("1", ""));
}
