//! Times not to fire on.

use std::ops::RangeInclusive;

use jiff::{civil::Date, tz::TimeZone};
use quoron_proto::api::job::Dialect;

use super::CronLine;
use crate::time::{self, DAY, Millis, SECOND};

#[derive(Debug)]
pub enum Exclusion {
    Dates(RangeInclusive<Date>),
    Cron(Box<CronLine>),
}

impl Exclusion {
    /// The job's `dialect` settles a line of six or seven fields.
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self, String> {
        let fields = text.split_whitespace().count();
        if fields >= 5 || text.trim_start().starts_with('@') {
            let dialect = if fields == 5 || dialect == Dialect::Unix { Dialect::Unspecified } else { dialect };
            return CronLine::parse(text, dialect)
                .map(|line| Self::Cron(Box::new(line)))
                .map_err(|error| error.to_string());
        }
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        match [first, last].map(|date| Date::strptime("%Y-%m-%d", date.trim())) {
            [Ok(first), Ok(last)] if first <= last => Ok(Self::Dates(first..=last)),
            _ => Err(format!("{text:?} is not a date (2027-01-01), a range (2027-02-05..2027-02-12) or a cron line")),
        }
    }

    /// If it covers `at`, a time up to which it goes on doing so, so that a search can leap there.
    pub fn covers_through(&self, at: Millis, zone: &TimeZone) -> Option<Millis> {
        let instant = time::to_jiff(at);
        let offset = zone.to_offset(instant);
        let local = offset.to_datetime(instant);
        let unit = match self {
            Self::Dates(dates) => dates.contains(&local.date()).then_some(DAY)?,
            Self::Cron(line) => line.names(local)?,
        };
        let into_unit = (at + Millis::from(offset.seconds()) * SECOND).rem_euclid(unit);
        let clock_change =
            zone.following(instant).next().map_or(Millis::MAX, |change| change.timestamp().as_millisecond());
        Some((at - into_unit + unit).min(clock_change) - 1)
    }
}
