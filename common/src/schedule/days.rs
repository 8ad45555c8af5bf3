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

impl Days {
    pub fn matches(&self, date: Date) -> bool {
        let in_month = self.of_month.iter().any(|day| day.matches(date));
        let in_week = || self.of_week.iter().any(|day| day.matches(date));
        if self.either { in_month || in_week() } else { in_month && in_week() }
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
        let mut days = BTreeSet::new();
        for term in text.split(',') {
            if let Some(anchor) = term.strip_suffix('W') {
                days.insert(Self::WorkdayNear(Anchor::parse(anchor)?));
            } else if term.starts_with('L') {
                days.insert(Self::On(Anchor::parse(term)?));
            } else {
                days.extend(field::DAY.term(term)?.map(|day| Self::On(Anchor::Day(day as i8))));
            }
        }
        Ok(days)
    }

    fn matches(self, date: Date) -> bool {
        let last = date.days_in_month();
        match self {
            Self::On(anchor) => anchor.day(last) == date.day(),
            Self::WorkdayNear(anchor) => {
                let target = anchor.day(last);
                let workday = match (weekday(date) + target - date.day()).rem_euclid(7) {
                    6 if target == 1 => 3,
                    6 => target - 1,
                    0 if target == last => target - 2,
                    0 => target + 1,
                    _ => target,
                };
                (1..=last).contains(&target) && workday == date.day()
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

    fn matches(self, date: Date) -> bool {
        match self {
            Self::Every(day) => weekday(date) == day,
            Self::Nth(day, nth) => weekday(date) == day && (date.day() + 6) / 7 == nth,
            Self::Last(day) => weekday(date) == day && date.day() + 7 > date.days_in_month(),
        }
    }
}

fn weekday(date: Date) -> i8 {
    date.weekday().to_sunday_zero_offset()
}
