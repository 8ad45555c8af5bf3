//! When a job is due.

mod days;
mod exclusion;
mod field;
mod line;
mod zoned;

pub use days::{Anchor, Days, MonthDay, WeekDay};
pub use field::{MONTH_NAMES, Values, WEEKDAY_NAMES};
use jiff::tz::TimeZone;
pub use line::{CronError, CronLine, Reading};
use quoron_proto::store::Timing;

use self::exclusion::Exclusion;
use crate::time::{self, END_OF_TIME, Millis, TimeError};

/// A search gives up after this many exclusions in a row. Whole days count as one, and there are fewer days than this.
const MAX_EXCLUDED: usize = 50_000;

/// A parsed [`Timing`].
#[derive(Debug)]
pub struct Schedule {
    rule: Rule,
    zone: TimeZone,
    start: Millis,
    end: Millis,
    exclusions: Vec<Exclusion>,
}

#[derive(Debug)]
enum Rule {
    Never,
    Cron(Box<CronLine>),
    Every(Millis),
    At(Millis),
}

#[derive(Debug, thiserror::Error)]
pub enum ScheduleError {
    #[error(transparent)]
    Cron(#[from] CronError),
    #[error(transparent)]
    Zone(#[from] TimeError),
    #[error("{0}")]
    Exclude(String),
}

impl ScheduleError {
    /// The key of the job file that is at fault.
    pub fn field(&self) -> &'static str {
        match self {
            Self::Cron(_) => "cron",
            Self::Zone(_) => "timezone",
            Self::Exclude(_) => "exclude",
        }
    }
}

/// Consecutive due times, counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub last: Millis,
    pub count: u64,
    /// The due time after `last`.
    pub following: Option<Millis>,
}

impl Schedule {
    pub fn new(timing: &Timing) -> Result<Self, ScheduleError> {
        let rule = if !timing.cron.is_empty() {
            Rule::Cron(Box::new(CronLine::parse(&timing.cron, timing.dialect())?))
        } else if timing.every > 0 {
            Rule::Every(timing.every)
        } else if timing.at > 0 {
            Rule::At(timing.at)
        } else {
            Rule::Never
        };
        let exclusions = timing.exclude.iter().map(|text| Exclusion::parse(text, timing.dialect()));
        Ok(Self {
            rule,
            zone: time::zone(&timing.timezone)?,
            start: timing.start,
            end: if timing.end == 0 { END_OF_TIME - 1 } else { timing.end },
            exclusions: exclusions.collect::<Result<_, _>>().map_err(ScheduleError::Exclude)?,
        })
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The first due time that is later than `after`. A `delay` has none: its times depend on its runs.
    pub fn next_after(&self, after: Millis) -> Option<Millis> {
        let mut after = after.max(self.start - 1);
        for _ in 0..MAX_EXCLUDED {
            let next = match &self.rule {
                Rule::Never => None,
                Rule::Cron(line) => zoned::next_after(line, &self.zone, after),
                Rule::Every(period) => Some(self.start + ((after - self.start).div_euclid(*period) + 1) * period),
                Rule::At(at) => Some(*at).filter(|at| *at > after),
            };
            let next = next.filter(|next| *next <= self.end)?;
            match self.exclusions.iter().filter_map(|exclusion| exclusion.covers_through(next, &self.zone)).max() {
                Some(through) => after = through,
                None => return Some(next),
            }
        }
        None
    }

    pub fn times_after(&self, after: Millis) -> impl Iterator<Item = Millis> {
        std::iter::successors(self.next_after(after), |time| self.next_after(*time))
    }

    /// Counts from the due time `first` up to and including `until`. A count that needs a search stops early, after
    /// `max_steps`, so that the caller can spread a long one out.
    pub fn count_from(&self, first: Millis, until: Millis, max_steps: u64) -> Run {
        if let (Rule::Every(period), []) = (&self.rule, &*self.exclusions) {
            let further = (until.min(self.end) - first).max(0) / period;
            let last = first + further * period;
            return Run { last, count: further as u64 + 1, following: self.next_after(last) };
        }
        let mut run = Run { last: first, count: 1, following: self.next_after(first) };
        while let Some(next) = run.following.filter(|next| *next <= until && run.count < max_steps) {
            run = Run { last: next, count: run.count + 1, following: self.next_after(next) };
        }
        run
    }
}

/// A schedule in a few words, such as `0 2 * * * (Asia/Shanghai)`.
pub fn describe(timing: &Timing) -> String {
    if !timing.cron.is_empty() && !timing.timezone.is_empty() {
        format!("{} ({})", timing.cron, timing.timezone)
    } else if !timing.cron.is_empty() {
        timing.cron.clone()
    } else if timing.every > 0 {
        format!("every {}", time::format_duration(timing.every))
    } else if timing.delay > 0 {
        format!("{} after each run", time::format_duration(timing.delay))
    } else if timing.at > 0 {
        format!("at {}", time::format_utc(timing.at))
    } else {
        "manual".to_owned()
    }
}
