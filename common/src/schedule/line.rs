//! A cron line in one of three dialects, searched in zone-free time.

use std::sync::OnceLock;

use chrono::{Datelike, TimeZone, Timelike, Utc};
use jiff::civil::{self, DateTime};
use quoron_proto::api::job::Dialect;

use super::{
    days::{Days, MonthDay, WeekDay},
    field::{self, Values},
};
use crate::time::{DAY, HOUR, MINUTE, Millis, SECOND};

const MAX_LINE_BYTES: usize = 1024;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CronError {
    #[error("{0}")]
    Invalid(String),
    #[error("the line means {quartz} as quartz and {spring} as spring; set the dialect, or write the days as names")]
    Ambiguous { quartz: String, spring: String },
    #[error("the line can never fire: no date matches it")]
    Never,
}

#[derive(Debug)]
pub struct CronLine {
    fields: Reading,
    /// Searches every field but the two for days. It costs more than all the rest, and a mere check needs none.
    calendar: OnceLock<Option<cron::Schedule>>,
}

/// What one dialect makes of a line.
#[derive(Debug, PartialEq)]
pub struct Reading {
    pub seconds: Values,
    pub minutes: Values,
    pub hours: Values,
    pub days: Days,
    pub months: Values,
    pub years: Option<Values>,
    has_seconds: bool,
    fixed_time: bool,
}

impl CronLine {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self, CronError> {
        let fields = Reading::parse(text, dialect)?;
        if fields.can_fire() { Ok(Self { fields, calendar: OnceLock::new() }) } else { Err(CronError::Never) }
    }

    /// The line names times of day, so it follows the wall clock through a clock change.
    pub(super) fn has_fixed_time(&self) -> bool {
        self.fields.fixed_time
    }

    /// If the line names this local time, the length of the second, minute, hour or day that it wholly names.
    /// A line of five fields names whole minutes.
    pub(super) fn names(&self, time: DateTime) -> Option<Millis> {
        let Reading { seconds, minutes, hours, days, has_seconds, .. } = &self.fields;
        let start = if *has_seconds { time } else { time.with().second(0).build().ok()? };
        if !self.calendar()?.includes(to_chrono(start)?) || days.first_from(time.date()) != Some(time.day()) {
            return None;
        }
        let whole =
            [!has_seconds || field::SECOND.is_all(seconds), field::MINUTE.is_all(minutes), field::HOUR.is_all(hours)];
        Some([SECOND, MINUTE, HOUR, DAY][whole.into_iter().take_while(|is_whole| *is_whole).count()])
    }

    /// The first matching local time that is later than `after`.
    pub(super) fn next_after(&self, mut after: DateTime) -> Option<DateTime> {
        let Reading { seconds, minutes, hours, days, .. } = &self.fields;
        loop {
            let candidate = from_chrono(self.calendar()?.after(&to_chrono(after)?).next()?)?;
            match days.first_from(candidate.date()) {
                Some(day) if day == candidate.day() => return Some(candidate),
                Some(day) => {
                    let [hour, minute, second] =
                        [hours.first()?, minutes.first()?, seconds.first()?].map(|it| *it as i8);
                    return DateTime::new(candidate.year(), candidate.month(), day, hour, minute, second, 0).ok();
                }
                None => after = candidate.date().last_of_month().at(23, 59, 59, 0),
            }
        }
    }

    fn calendar(&self) -> Option<&cron::Schedule> {
        self.calendar.get_or_init(|| self.fields.without_days().parse().ok()).as_ref()
    }
}

impl Reading {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self, CronError> {
        if text.len() > MAX_LINE_BYTES {
            return Err(CronError::Invalid(format!("the line is over {MAX_LINE_BYTES} bytes long")));
        }
        let text = text.trim().to_ascii_uppercase();
        let (text, dialect) =
            if text.starts_with('@') { (expand_macro(&text)?, Dialect::Unix) } else { (&*text, dialect) };
        let fields: Vec<&str> = text.split_whitespace().collect();
        match (dialect, fields.len()) {
            (Dialect::Unspecified, 6) => Self::quartz_or_spring(&fields),
            (Dialect::Unspecified, 7) => Self::new(&fields, Dialect::Quartz).map_err(CronError::Invalid),
            (dialect, _) => Self::new(&fields, dialect).map_err(CronError::Invalid),
        }
    }

    fn quartz_or_spring(fields: &[&str]) -> Result<Self, CronError> {
        match (Self::new(fields, Dialect::Quartz), Self::new(fields, Dialect::Spring)) {
            (Ok(quartz), Ok(spring)) if quartz != spring => Err(CronError::Ambiguous {
                quartz: quartz.days.weekdays_in_words(),
                spring: spring.days.weekdays_in_words(),
            }),
            (Ok(reading), _) | (_, Ok(reading)) => Ok(reading),
            (Err(_), Err(cause)) => Err(CronError::Invalid(cause)),
        }
    }

    fn new(fields: &[&str], dialect: Dialect) -> Result<Self, String> {
        let (second, [minute, hour, day, month, weekday], year) = match (dialect, fields) {
            (Dialect::Unix | Dialect::Unspecified, &[a, b, c, d, e]) => ("0", [a, b, c, d, e], None),
            (Dialect::Quartz | Dialect::Spring, &[second, a, b, c, d, e]) => (second, [a, b, c, d, e], None),
            (Dialect::Quartz, &[second, a, b, c, d, e, year]) => (second, [a, b, c, d, e], Some(year)),
            _ => {
                let count = fields.len();
                return Err(format!("the line has {count} fields; unix takes 5, spring 6, and quartz 6 or 7"));
            }
        };
        let [day, weekday] = [day, weekday].map(|field| if field == "?" { "*" } else { field });
        if dialect == Dialect::Quartz && day != "*" && weekday != "*" {
            return Err("quartz does not take both a day of month and a day of week; write ? for one".to_owned());
        }
        let numbering = if dialect == Dialect::Quartz { &field::QUARTZ_WEEKDAY } else { &field::WEEKDAY };
        // Spring's week starts on Monday, so that is where its `*/2` starts.
        let weekday_list = if dialect == Dialect::Spring { weekday.replace('*', "1-7") } else { weekday.to_owned() };
        Ok(Self {
            seconds: field::SECOND.list(second)?,
            minutes: field::MINUTE.list(minute)?,
            hours: field::HOUR.list(hour)?,
            days: Days {
                of_month: MonthDay::parse_list(day)?,
                of_week: WeekDay::parse_list(&weekday_list, numbering)?,
                either: fields.len() == 5 && !day.starts_with('*') && !weekday.starts_with('*'),
            },
            months: field::MONTH.list(month)?,
            years: year.filter(|year| *year != "*").map(|year| field::YEAR.list(year)).transpose()?,
            has_seconds: fields.len() > 5,
            fixed_time: !minute.starts_with('*') && !hour.starts_with('*'),
        })
    }

    fn can_fire(&self) -> bool {
        let years =
            (field::YEAR.min..=field::YEAR.max).filter(|year| self.years.as_ref().is_none_or(|it| it.contains(year)));
        let mut months =
            years.flat_map(|year| self.months.iter().map(move |month| civil::date(year as i16, *month as i8, 1)));
        months.any(|first| self.days.first_from(first).is_some())
    }

    /// As the `cron` crate writes it.
    fn without_days(&self) -> String {
        let list = |values: &Values, field: &field::Field| match field.is_all(values) {
            true => "*".to_owned(),
            false => values.iter().map(u32::to_string).collect::<Vec<_>>().join(","),
        };
        format!(
            "{} {} {} * {} * {}",
            list(&self.seconds, &field::SECOND),
            list(&self.minutes, &field::MINUTE),
            list(&self.hours, &field::HOUR),
            list(&self.months, &field::MONTH),
            self.years.as_ref().map_or_else(|| "*".to_owned(), |years| list(years, &field::YEAR)),
        )
    }
}

fn expand_macro(name: &str) -> Result<&'static str, CronError> {
    match name {
        "@YEARLY" | "@ANNUALLY" => Ok("0 0 1 1 *"),
        "@MONTHLY" => Ok("0 0 1 * *"),
        "@WEEKLY" => Ok("0 0 * * 0"),
        "@DAILY" | "@MIDNIGHT" => Ok("0 0 * * *"),
        "@HOURLY" => Ok("0 * * * *"),
        _ => Err(CronError::Invalid(format!(
            "{:?} is not one of @hourly, @daily, @midnight, @weekly, @monthly, @yearly and @annually",
            name.to_ascii_lowercase()
        ))),
    }
}

/// UTC stands in for "no zone": it has no clock changes for `cron` to get wrong.
fn to_chrono(time: DateTime) -> Option<chrono::DateTime<Utc>> {
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|part| part as u32);
    Utc.with_ymd_and_hms(time.year().into(), month, day, hour, minute, second).single()
}

fn from_chrono(time: chrono::DateTime<Utc>) -> Option<DateTime> {
    let time = time.naive_utc();
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|part| part as i8);
    DateTime::new(time.year() as i16, month, day, hour, minute, second, 0).ok()
}
