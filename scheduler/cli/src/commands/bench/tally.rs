//! Counts the runs that reach the benchmark's executor.

use jiff::Timestamp;
use quoron_common::time::{Millis, SECOND};

#[derive(Default)]
pub struct Tally {
    jobs: u32,
    first: Millis,
    /// How often each job arrived for each measured second.
    arrivals: Vec<u8>,
    /// Of each first arrival, in microseconds.
    lateness: Vec<u32>,
    last_arrival: Millis,
}

impl Tally {
    pub fn new(jobs: u32, first: Millis, seconds: i64) -> Self {
        let due = jobs as usize * seconds as usize;
        Self { jobs, first, arrivals: vec![0; due], lateness: Vec::with_capacity(due), last_arrival: 0 }
    }

    pub fn record(&mut self, job: &str, scheduled: Timestamp, now: Timestamp) {
        let number = job.strip_prefix("job-").and_then(|number| number.parse::<usize>().ok());
        let second = usize::try_from((scheduled.as_millisecond() - self.first).div_euclid(SECOND)).ok();
        let index = number.zip(second).map(|(number, second)| second * self.jobs as usize + number);
        let Some(count) = index.and_then(|index| self.arrivals.get_mut(index)) else { return };
        *count = count.saturating_add(1);
        if *count == 1 {
            self.lateness.push(now.duration_since(scheduled).as_micros().clamp(0, u32::MAX.into()) as u32);
            self.last_arrival = now.as_millisecond();
        }
    }

    pub fn due(&self) -> u64 {
        self.arrivals.len() as u64
    }

    pub fn missing(&self) -> u64 {
        self.due() - self.lateness.len() as u64
    }

    pub fn doubled(&self) -> u64 {
        self.arrivals.iter().filter(|count| **count > 1).count() as u64
    }

    /// Over the measured seconds, or over as long as their runs took to arrive if that is longer.
    pub fn rate(&self) -> u64 {
        let window = self.due() / u64::from(self.jobs) * SECOND as u64;
        self.lateness.len() as u64 * SECOND as u64 / window.max((self.last_arrival - self.first).max(0) as u64)
    }

    pub fn lateness_ms(&self, quantile: f64) -> Option<f64> {
        let rank = ((self.lateness.len() as f64 * quantile).ceil() as usize).checked_sub(1)?;
        Some(f64::from(*self.lateness.clone().select_nth_unstable(rank).1) / 1000.0)
    }
}

#[cfg(test)]
mod tests {
    use quoron_common::time::to_jiff;

    use super::*;

    #[test]
    fn missing_doubled_and_late_runs_show() {
        let mut tally = Tally::new(2, 10_000, 2);
        for (job, due, arrived) in
            [("job-0", 9000, 9001), ("job-0", 10_000, 10_005), ("job-0", 10_000, 10_900), ("job-1", 11_000, 14_000)]
        {
            tally.record(job, to_jiff(due), to_jiff(arrived));
        }
        assert_eq!((tally.missing(), tally.doubled()), (2, 1));
        assert_eq!((tally.lateness_ms(0.5), tally.lateness_ms(1.0)), (Some(5.0), Some(3000.0)));
        assert_eq!(tally.rate(), 0, "two runs took four seconds");
    }
}
