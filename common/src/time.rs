//! Times and durations as milliseconds, and their written and protobuf forms.

use jiff::{Timestamp, civil, tz::TimeZone};

/// A duration, or a time counted from the Unix epoch. In stored records, zero means none.
pub type Millis = i64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;
/// The start of 2101, where cron's calendar ends. No accepted time or duration is larger, so sums cannot overflow.
pub const END_OF_TIME: Millis = 4_133_980_800_000;

const UNITS: [(&str, Millis); 5] = [("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1)];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TimeError {
    #[error("{0:?} is not a duration; write a whole number and a unit, such as 500ms, 90s, 30m, 30h or 7d")]
    Duration(String),
    #[error("{0:?} is too long a duration")]
    TooLong(String),
    #[error("{0:?} is not a time; write it as 2027-01-02T18:00:00Z, or leave out the offset for local time")]
    Time(String),
    #[error("{0:?} is skipped or repeated by a clock change; add its offset")]
    Ambiguous(String),
    #[error("{0:?} is outside the years 1970 to 2100")]
    OutOfRange(String),
    #[error("unknown time zone {0:?}; use an IANA name such as Asia/Shanghai")]
    Zone(String),
}

#[cfg(feature = "runtime")]
pub fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

/// A clock that never steps and counts through a suspend. It is the same for every process of the machine.
#[cfg(feature = "runtime")]
pub fn monotonic() -> Millis {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    time.tv_sec * SECOND + time.tv_nsec / 1_000_000
}

/// For a timer. A negative duration is none.
pub fn to_std(duration: Millis) -> std::time::Duration {
    std::time::Duration::from_millis(duration.max(0) as u64)
}

/// How long it is until a time, to the microsecond, so that a sleep does not end a millisecond late.
#[cfg(feature = "runtime")]
pub fn until(time: Millis) -> std::time::Duration {
    Timestamp::now().duration_until(to_jiff(time)).try_into().unwrap_or_default()
}

/// Reads `90s`, `1h30m` and the like.
pub fn parse_duration(text: &str) -> Result<Millis, TimeError> {
    let invalid = || TimeError::Duration(text.to_owned());
    let mut rest = text.trim();
    let mut total: Millis = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).ok_or_else(invalid)?);
        let (unit, tail) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        // `M` is left out: people mean months by it as often as minutes.
        let known = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()) && unit.trim() != "M");
        let (_, scale) = known.filter(|_| !number.is_empty()).ok_or_else(invalid)?;
        total = total.saturating_add(number.parse().unwrap_or(Millis::MAX).saturating_mul(*scale));
        if total > END_OF_TIME {
            return Err(TimeError::TooLong(text.to_owned()));
        }
        if tail.is_empty() {
            return Ok(total);
        }
        rest = tail;
    }
}

/// Writes a duration exactly, in the largest unit that divides it.
pub fn format_duration(duration: Millis) -> String {
    match UNITS.iter().find(|(_, scale)| duration != 0 && duration % scale == 0) {
        Some((unit, scale)) => format!("{}{unit}", duration / scale),
        None => "0s".to_owned(),
    }
}

/// Writes a duration for people, to two or three figures.
pub fn format_roughly(duration: Millis) -> String {
    let in_units = |large: usize| {
        let [(unit, scale), (smaller_unit, smaller_scale)] = [UNITS[large], UNITS[large + 1]];
        match duration % scale / smaller_scale {
            0 => format!("{}{unit}", duration / scale),
            rest => format!("{}{unit}{rest}{smaller_unit}", duration / scale),
        }
    };
    match duration {
        ..SECOND => format!("{duration}ms"),
        SECOND..MINUTE => format!("{}s", (duration / 100) as f64 / 10.0),
        MINUTE..HOUR => in_units(2),
        HOUR..DAY => in_units(1),
        _ => in_units(0),
    }
}

/// An IANA zone by name. An empty name is UTC.
pub fn zone(name: &str) -> Result<TimeZone, TimeError> {
    if name.is_empty() {
        return Ok(TimeZone::UTC);
    }
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| TimeError::Zone(name.to_owned()))
}

/// Reads an RFC 3339 time, or a date and time without an offset as local to `zone`.
pub fn parse_time(text: &str, zone: &TimeZone) -> Result<Millis, TimeError> {
    let text = text.trim();
    let time = match text.parse::<Timestamp>() {
        Ok(time) => time,
        Err(_) => {
            let local: civil::DateTime = text.parse().map_err(|_| TimeError::Time(text.to_owned()))?;
            let time = zone.to_ambiguous_timestamp(local);
            // A date alone is the start of its day, also where a clock change skips midnight.
            let time = if text.contains(':') { time.unambiguous() } else { time.compatible() };
            time.map_err(|_| TimeError::Ambiguous(text.to_owned()))?
        }
    };
    Some(time.as_millisecond()).filter(is_in_range).ok_or_else(|| TimeError::OutOfRange(text.to_owned()))
}

/// Like [`parse_time`], for the end of a range: a date alone stands for the last moment of that day.
pub fn parse_last_time(text: &str, zone: &TimeZone) -> Result<Millis, TimeError> {
    let day_after = || civil::Date::strptime("%Y-%m-%d", text.trim()).ok()?.tomorrow().ok();
    day_after().map_or_else(|| parse_time(text, zone), |day| parse_time(&day.to_string(), zone).map(|start| start - 1))
}

pub fn is_in_range(time: &Millis) -> bool {
    (1..END_OF_TIME).contains(time)
}

/// RFC 3339, with the zone's offset, or `Z` for UTC.
pub fn format_time(time: Millis, zone: &TimeZone) -> String {
    let time = to_jiff(time);
    if *zone == TimeZone::UTC { time.to_string() } else { time.display_with_offset(zone.to_offset(time)).to_string() }
}

pub fn format_utc(time: Millis) -> String {
    format_time(time, &TimeZone::UTC)
}

pub fn to_jiff(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time.clamp(0, END_OF_TIME)).unwrap_or_default()
}

/// `None` for the zero that stands for no time.
pub fn to_timestamp(time: Millis) -> Option<prost_types::Timestamp> {
    (time != 0).then(|| prost_types::Timestamp { seconds: time.div_euclid(SECOND), nanos: nanos_of(time) })
}

pub fn to_duration(duration: Millis) -> Option<prost_types::Duration> {
    (duration != 0).then(|| prost_types::Duration { seconds: duration.div_euclid(SECOND), nanos: nanos_of(duration) })
}

/// Zero for no time.
pub fn from_timestamp(time: Option<prost_types::Timestamp>) -> Millis {
    time.map_or(0, |time| millis_of(time.seconds, time.nanos))
}

pub fn from_duration(duration: Option<prost_types::Duration>) -> Millis {
    duration.map_or(0, |duration| millis_of(duration.seconds, duration.nanos))
}

fn nanos_of(millis: Millis) -> i32 {
    millis.rem_euclid(SECOND) as i32 * 1_000_000
}

fn millis_of(seconds: i64, nanos: i32) -> Millis {
    seconds.saturating_mul(SECOND).saturating_add(Millis::from(nanos / 1_000_000))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, millis) in [("500ms", 500), ("90s", 90_000), ("1h30m", 90 * MINUTE), (" 7 D ", 7 * DAY)] {
            assert_eq!(parse_duration(text), Ok(millis));
        }
        for text in ["", "30", "m", "1.5h", "-1s", "1M", "3 weeks", "1h30"] {
            assert_eq!(parse_duration(text), Err(TimeError::Duration(text.into())));
        }
        assert!(matches!(parse_duration("99999999999999999999d"), Err(TimeError::TooLong(_))));
    }

    #[test]
    fn a_time_without_an_offset_is_local_unless_that_is_ambiguous() {
        let new_york = zone("America/New_York").unwrap();
        let time = parse_time("2027-01-02 09:00", &new_york).unwrap();
        assert_eq!(format_utc(time), "2027-01-02T14:00:00Z");
        assert_eq!(format_time(time, &new_york), "2027-01-02T09:00:00-05:00");
        assert_eq!(parse_last_time("2027-01-02", &new_york).map(format_utc).unwrap(), "2027-01-03T04:59:59.999Z");
        assert!(matches!(parse_time("2027-03-14 02:30", &new_york), Err(TimeError::Ambiguous(_))));
        assert!(matches!(parse_time("2200-01-01", &new_york), Err(TimeError::OutOfRange(_))));
    }

    proptest! {
        #[test]
        fn written_forms_read_back(millis in 1..END_OF_TIME) {
            prop_assert_eq!(parse_duration(&format_duration(millis)), Ok(millis));
            prop_assert_eq!(parse_time(&format_utc(millis), &TimeZone::UTC), Ok(millis));
            prop_assert_eq!(from_timestamp(to_timestamp(millis)), millis);
        }
    }
}
