//! Cron lines against known answers. `cron.tsv` was computed by cronsim 2.8 (unix) and Quartz 2.3.2 (quartz).

use jiff::tz::TimeZone;
use proptest::prelude::*;
use quoron_common::{
    schedule::{CronError, CronLine, Schedule},
    time,
};
use quoron_proto::{api::job::Dialect, store::Timing};

fn schedule(cron: &str, dialect: Dialect, timezone: &str) -> Schedule {
    let timing = Timing { cron: cron.into(), dialect: dialect.into(), timezone: timezone.into(), ..Timing::default() };
    Schedule::new(&timing).unwrap_or_else(|error| panic!("{cron}: {error}"))
}

fn next(schedule: &Schedule, from: &str, count: usize) -> String {
    let from = time::parse_time(from, &TimeZone::UTC).expect("a valid time");
    schedule.times_after(from).take(count).map(time::format_utc).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_known_answer_matches() {
    let rows: Vec<Vec<&str>> = include_str!("cron.tsv").lines().skip(1).map(|row| row.split('\t').collect()).collect();
    assert_eq!(rows.len(), 999);
    let mut wrong = Vec::new();
    for row in rows {
        let dialect = if row[0] == "unix" { Dialect::Unix } else { Dialect::Quartz };
        let found = next(&schedule(row[1], dialect, row[2]), row[3], 5);
        if found != row[4] {
            wrong.push(format!("{row:?} gave {found}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_time_skipped_in_spring_fires_once_at_the_end_of_the_gap() {
    let nightly = schedule("0 2 * * *", Dialect::Unspecified, "America/New_York");
    // 07:00 UTC on the 14th is 03:00 local.
    assert_eq!(
        next(&nightly, "2027-03-13T00:00:00Z", 3),
        "2027-03-13T07:00:00Z 2027-03-14T07:00:00Z 2027-03-15T06:00:00Z"
    );
}

#[test]
fn a_time_repeated_in_autumn_fires_once_unless_the_line_follows_real_time() {
    let fixed = schedule("30 1 * * *", Dialect::Unspecified, "America/New_York");
    assert_eq!(next(&fixed, "2027-11-07T00:00:00Z", 2), "2027-11-07T05:30:00Z 2027-11-08T06:30:00Z");
    let hourly = schedule("30 * * * *", Dialect::Unspecified, "America/New_York");
    assert_eq!(next(&hourly, "2027-11-07T05:00:00Z", 2), "2027-11-07T05:30:00Z 2027-11-07T06:30:00Z");
}

#[test]
fn a_line_that_can_never_fire_is_refused() {
    for line in ["0 0 31 2 *", "0 0 31 4 *", "0 0 0 29 2 ? 2027"] {
        assert_eq!(CronLine::parse(line, Dialect::Unspecified).unwrap_err(), CronError::Never, "{line}");
    }
    let leap_day = schedule("0 0 29 2 *", Dialect::Unspecified, "");
    assert_eq!(next(&leap_day, "2027-01-01T00:00:00Z", 1), "2028-02-29T00:00:00Z");
}

#[test]
fn six_fields_need_a_dialect_only_where_the_two_disagree() {
    let error = CronLine::parse("0 0 9 * * 1", Dialect::Unspecified).unwrap_err().to_string();
    assert!(error.contains("Sunday as quartz and Monday as spring"), "{error}");
    let first = |line, dialect| next(&schedule(line, dialect, ""), "2027-01-01T12:00:00Z", 1);
    assert_eq!(first("0 0 9 * * 1", Dialect::Quartz), "2027-01-03T09:00:00Z");
    assert_eq!(first("0 0 9 * * 1", Dialect::Spring), "2027-01-04T09:00:00Z");
    assert_eq!(first("0 0 9 ? * mon", Dialect::Unspecified), "2027-01-04T09:00:00Z");
    // Only spring has a day 0, and only spring takes both day fields, which must then both match.
    assert_eq!(first("0 0 9 * * 0", Dialect::Unspecified), "2027-01-03T09:00:00Z");
    assert_eq!(first("0 0 9 13 * FRI", Dialect::Unspecified), "2027-08-13T09:00:00Z");
    assert_eq!(first("@Daily", Dialect::Unspecified), "2027-01-02T00:00:00Z");
}

#[test]
fn a_bad_line_names_its_fault() {
    for (line, cause) in [
        ("61 * * * *", "\"61\" is not a valid minute"),
        ("* * * *", "4 fields"),
        ("*/0 * * * *", "step"),
        ("0 0 * * 1#6", "after #"),
        ("0 0 L-40 * *", "L-30"),
        ("0 0 0 1 * MON 2027", "write ? for one"),
        ("@reboot", "@daily"),
    ] {
        let error = CronLine::parse(line, Dialect::Unspecified).unwrap_err().to_string();
        assert!(error.contains(cause), "{line}: {error}");
    }
}

proptest! {
    /// The ledger depends on this: where a search starts must not change which times are due.
    #[test]
    fn due_times_do_not_depend_on_where_the_search_starts(
        line in "(\\*/20|0|15,45) (\\*|[0-3]|1-3|\\*/2) \\* \\* \\*",
        zone in "America/New_York|Australia/Lord_Howe|America/Santiago|Europe/Berlin",
        change in 0usize..4,
        fraction in 0.0..1.0,
    ) {
        let schedule = schedule(&line, Dialect::Unspecified, &zone);
        let change = schedule.zone().following("2026-01-01T00:00:00Z".parse().unwrap()).nth(change).unwrap();
        let times: Vec<_> = schedule.times_after(change.timestamp().as_millisecond() - time::DAY).take(100).collect();
        for pair in times.windows(2) {
            let between = pair[0] + ((pair[1] - pair[0]) as f64 * fraction) as i64;
            prop_assert_eq!(schedule.next_after(between), Some(pair[1]));
        }
    }

    #[test]
    fn no_line_panics(line in "([-*?,/#LW0-9é]{1,5} ){4,7}") {
        if let Err(error) = CronLine::parse(&line, Dialect::Unspecified) {
            prop_assert!(!error.to_string().is_empty());
        }
    }
}

#[test]
fn bounds_and_exclusions_remove_due_times() {
    let at = |text| time::parse_time(text, &TimeZone::UTC).unwrap();
    let times = |timing: Timing, exclude: &[&str], count| {
        let timing = Timing { exclude: exclude.iter().map(ToString::to_string).collect(), ..timing };
        next(&Schedule::new(&timing).unwrap(), "2027-01-01T12:00:00Z", count)
    };
    let daily = Timing { cron: "0 1 * * *".into(), timezone: "Asia/Tokyo".into(), ..Timing::default() };
    // 16:00 UTC is 01:00 on the next day in Tokyo. The 2nd and 3rd are a weekend.
    let holidays = ["* * * * SAT,SUN", "2027-01-04", "2027-01-06..2027-01-07"];
    assert_eq!(times(daily, &holidays, 2), "2027-01-04T16:00:00Z 2027-01-07T16:00:00Z");

    let (start, end) = (at("2027-02-01T00:10Z"), at("2027-02-01T02:10Z"));
    let hourly = Timing { every: time::HOUR, start, end, ..Timing::default() };
    assert_eq!(times(hourly, &["10 1 * * *"], 5), "2027-02-01T00:10:00Z 2027-02-01T02:10:00Z");

    let rapid = Timing { every: 100, ..Timing::default() };
    assert_eq!(times(rapid.clone(), &["* * * JAN-NOV *"], 1), "2027-12-01T00:00:00Z");
    assert_eq!(times(rapid, &["* * * * *"], 1), "");
}
