//! One field of a cron line, expanded to the values that it names.

use std::collections::BTreeSet;

pub type Values = BTreeSet<u32>;

pub struct Field {
    pub name: &'static str,
    pub min: u32,
    pub max: u32,
    /// Names of the values from `min` on. The first three letters are enough.
    pub names: &'static [&'static str],
    /// The number of distinct values, after which a range wraps around. Years do not.
    pub cycle: Option<u32>,
}

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub const SECOND: Field = Field { name: "second", min: 0, max: 59, names: &[], cycle: Some(60) };
pub const MINUTE: Field = Field { name: "minute", ..SECOND };
pub const HOUR: Field = Field { name: "hour", min: 0, max: 23, names: &[], cycle: Some(24) };
pub const DAY: Field = Field { name: "day of month", min: 1, max: 31, names: &[], cycle: Some(31) };
pub const MONTH: Field = Field { name: "month", min: 1, max: 12, names: &MONTH_NAMES, cycle: Some(12) };
pub const YEAR: Field = Field { name: "year", min: 1970, max: 2100, names: &[], cycle: None };
/// Sunday is 0 or 7.
pub const WEEKDAY: Field = Field { name: "day of week", min: 0, max: 7, names: &WEEKDAY_NAMES, cycle: Some(7) };
/// Sunday is 1.
pub const QUARTZ_WEEKDAY: Field = Field { min: 1, ..WEEKDAY };

impl Field {
    pub fn is_all(&self, values: &Values) -> bool {
        values.len() as u32 > self.max - self.min
    }

    /// Expands a comma-separated list.
    pub fn list(&self, text: &str) -> Result<Values, String> {
        let mut values = Vec::new();
        for term in text.split(',') {
            values.extend(self.term(term)?);
        }
        Ok(Values::from_iter(values))
    }

    /// Expands `*`, `a` or `a-b`, each with an optional `/step`.
    pub fn term(&self, term: &str) -> Result<impl Iterator<Item = u32>, String> {
        let (range, step) = term.split_once('/').map_or((term, None), |(range, step)| (range, Some(step)));
        let (first, mut last) = match range.split_once('-') {
            Some((first, last)) => (self.value(first)?, self.value(last)?),
            None if range == "*" => (self.min, self.max),
            None if step.is_some() => (self.value(range)?, self.max),
            None => self.value(range).map(|value| (value, value))?,
        };
        let width = self.max - self.min + 1;
        let step = match step {
            None => 1,
            Some(step) => number(step).filter(|step| (1..=width).contains(step)).ok_or_else(|| {
                format!("the step {step:?} in the {} field is not a number from 1 to {width}", self.name)
            })?,
        };
        if last < first {
            last += self.cycle.ok_or_else(|| format!("the {} range {range:?} runs backwards", self.name))?;
        }
        let (min, cycle) = (self.min, self.cycle.unwrap_or(u32::MAX));
        Ok((first..=last).step_by(step as usize).map(move |value| min + (value - min) % cycle))
    }

    pub fn value(&self, text: &str) -> Result<u32, String> {
        let is_named = |name: &&str| name.eq_ignore_ascii_case(text) || name[..3].eq_ignore_ascii_case(text);
        let named = || self.names.iter().position(is_named).map(|position| self.min + position as u32);
        number(text)
            .or_else(named)
            .filter(|value| (self.min..=self.max).contains(value))
            .ok_or_else(|| format!("{text:?} is not a valid {}; it goes from {} to {}", self.name, self.min, self.max))
    }
}

/// Digits only: Rust's own parser also takes a sign.
pub fn number(text: &str) -> Option<u32> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}
