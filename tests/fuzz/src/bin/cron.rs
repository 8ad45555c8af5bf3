//! Any cron line is refused, or gives times that only grow. Further lines of the input are exclusions.

#![no_main]

use quoron_common::{schedule::Schedule, time::END_OF_TIME};
use quoron_proto::store::Timing;

const ZONES: [&str; 4] = ["", "America/New_York", "Australia/Lord_Howe", "Pacific/Apia"];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n').map(str::to_owned);
    let (cron, exclude) = (lines.next().unwrap_or_default(), lines.take(2).collect());
    let choice = scramble(text);
    let timezone = ZONES[choice as usize / 4 % 4].to_owned();
    let timing = Timing { cron, exclude, timezone, dialect: (choice % 4) as i32, ..Timing::default() };
    if let Ok(schedule) = Schedule::new(&timing) {
        let mut last = i64::from(choice) * 1000 % END_OF_TIME;
        for time in schedule.times_after(last).take(4) {
            assert!(last < time && time < END_OF_TIME);
            assert_eq!(schedule.next_after(time - 1), Some(time));
            last = time;
        }
    }
});

/// Chooses the dialect, the zone and the start, so that the input can stay plain text.
fn scramble(text: &str) -> u32 {
    text.bytes().fold(0, |sum: u32, byte| sum.wrapping_mul(16_777_619) ^ u32::from(byte))
}
