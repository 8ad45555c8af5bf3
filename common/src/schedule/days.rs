//! The two day fields of a cron line, with the `L`, `W` and `#` forms that the `cron` crate lacks.

use std::collections::BTreeSet;

use jiff::civil::Date;

use super::field::{self, Field, WEEKDAY_NAMES};

#[derive(Clone, Debug, PartialEq)]
pub struct Days {
    pub of_month: BTreeSet<MonthDay>,
    pub of_week: BTreeSet<WeekDay>,
    /// One field matching is enough. Otherwise both must.
    pub either: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MonthDay {
    On(Anchor),
    /// `W`: the nearest Monday to Friday in the same month.
    WorkdayNear(Anchor),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anchor {
    Day(i8),
    BeforeLast(i8),
}

/// Weekdays count from Sunday as 0, whatever the dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WeekDay {
    Every(i8),
    Nth(i8, i8),
    Last(i8),
}

/// Day N of a month is bit N.
type DaySet = u64;

#[derive(Clone, Copy)]
struct Month {
    last: i8,
    first_weekday: i8,
}

impl Month {
    /// Empty if the month has no such day.
    fn day(self, day: i8) -> DaySet {
        if (1..=self.last).contains(&day) { 1 << day } else { 0 }
    }
}

impl Days {
    /// The first day of the month of `from` that matches, from that day on.
    pub fn first_from(&self, from: Date) -> Option<i8> {
        let month = Month {
            last: from.days_in_month(),
            first_weekday: from.first_of_month().weekday().to_sunday_zero_offset(),
        };
        let of_month = self.of_month.iter().fold(0, |days, day| days | day.among(month));
        let of_week = self.of_week.iter().fold(0, |days, day| days | day.among(month));
        let days = if self.either { of_month | of_week } else { of_month & of_week };
        Some(from.day() + (days >> from.day()).trailing_zeros() as i8).filter(|day| *day <= month.last)
    }

    pub fn weekdays_in_words(&self) -> String {
        let name = |day: i8| WEEKDAY_NAMES[day as usize];
        let words = self.of_week.iter().map(|day| match *day {
            WeekDay::Every(day) => name(day).to_owned(),
            WeekDay::Nth(day, nth) => format!("{} number {nth} of the month", name(day)),
            WeekDay::Last(day) => format!("the last {} of the month", name(day)),
        });
        words.collect::<Vec<_>>().join(", ")
    }
}

impl MonthDay {
    /// `text` is in upper case.
    pub fn parse_list(text: &str) -> Result<BTreeSet<Self>, String> {
        let mut days = Vec::new();
        for term in text.split(',') {
            if let Some(anchor) = term.strip_suffix('W') {
                days.push(Self::WorkdayNear(Anchor::parse(anchor)?));
            } else if term.starts_with('L') {
                days.push(Self::On(Anchor::parse(term)?));
            } else {
                days.extend(field::DAY.term(term)?.map(|day| Self::On(Anchor::Day(day as i8))));
            }
        }
        Ok(BTreeSet::from_iter(days))
    }

    fn among(self, month: Month) -> DaySet {
        match self {
            Self::On(anchor) => month.day(anchor.day(month.last)),
            Self::WorkdayNear(anchor) => {
                let target = anchor.day(month.last);
                let workday = match (month.first_weekday + target - 1).rem_euclid(7) {
                    6 if target == 1 => 3,
                    6 => target - 1,
                    0 if target == month.last => target - 2,
                    0 => target + 1,
                    _ => target,
                };
                if month.day(target) == 0 { 0 } else { month.day(workday) }
            }
        }
    }
}

impl Anchor {
    fn parse(text: &str) -> Result<Self, String> {
        match text.strip_prefix('L') {
            None => Ok(Self::Day(field::DAY.value(text)? as i8)),
            Some("") => Ok(Self::BeforeLast(0)),
            Some(offset) => (offset.strip_prefix('-').and_then(field::number))
                .filter(|offset| *offset <= 30)
                .map(|offset| Self::BeforeLast(offset as i8))
                .ok_or_else(|| format!("{text:?} is not a valid day of month; write L, or L-1 to L-30")),
        }
    }

    fn day(self, last: i8) -> i8 {
        match self {
            Self::Day(day) => day,
            Self::BeforeLast(offset) => last - offset,
        }
    }
}

impl WeekDay {
    /// `text` is in upper case.
    pub fn parse_list(text: &str, numbering: &Field) -> Result<BTreeSet<Self>, String> {
        let from_sunday = |day: u32| ((day - numbering.min) % 7) as i8;
        let mut days = BTreeSet::new();
        for term in text.split(',') {
            if let Some((day, nth)) = term.split_once('#') {
                let nth = (field::number(nth).filter(|nth| (1..=5).contains(nth)))
                    .ok_or_else(|| format!("in {term:?}, the number after # goes from 1 to 5"))?;
                days.insert(Self::Nth(from_sunday(numbering.value(day)?), nth as i8));
            } else if term == "L" && numbering.min == 1 {
                days.insert(Self::Every(6));
            } else if let Some(day) = term.strip_suffix('L').filter(|day| !day.is_empty()) {
                days.insert(Self::Last(from_sunday(numbering.value(day)?)));
            } else {
                days.extend(numbering.term(term)?.map(|day| Self::Every(from_sunday(day))));
            }
        }
        Ok(days)
    }

    fn among(self, month: Month) -> DaySet {
        let (Self::Every(weekday) | Self::Nth(weekday, _) | Self::Last(weekday)) = self;
        let first = 1 + (weekday - month.first_weekday).rem_euclid(7);
        match self {
            Self::Every(_) => (0..5).fold(0, |days, week| days | month.day(first + 7 * week)),
            Self::Nth(_, nth) => month.day(first + 7 * (nth - 1)),
            Self::Last(_) => month.day(first + (month.last - first) / 7 * 7),
        }
    }
}
