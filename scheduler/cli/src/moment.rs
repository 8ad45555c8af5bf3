//! Times on the command line and in tables: as dates, or counted from now.

use jiff::tz::TimeZone;
use prost_types::Timestamp;
use quoron_common::time::{self, Millis, SECOND, TimeError};

/// Also reads `now`, `-2h`, `2h ago`, `+5m` and `in 5m`.
pub fn parse(text: &str, zone: &TimeZone) -> Result<Millis, TimeError> {
    from_now(text).unwrap_or_else(|| time::parse_time(text, zone))
}

/// For the end of a range, where a date alone means the whole of that day.
pub fn parse_last(text: &str, zone: &TimeZone) -> Result<Millis, TimeError> {
    from_now(text).unwrap_or_else(|| time::parse_last_time(text, zone))
}

fn from_now(text: &str) -> Option<Result<Millis, TimeError>> {
    let text = if text.trim() == "now" { "+0s" } else { text.trim() };
    let past = text.strip_prefix('-').or(text.strip_suffix(" ago")).map(|span| (-1, span));
    let (sign, span) = past.or(text.strip_prefix('+').or(text.strip_prefix("in ")).map(|span| (1, span)))?;
    let in_range =
        |span| Some(time::now() + sign * span).filter(time::is_in_range).ok_or(TimeError::OutOfRange(text.to_owned()));
    Some(time::parse_duration(span).and_then(in_range))
}

/// Empty for no time.
pub fn relative(timestamp: Option<Timestamp>) -> String {
    let ahead = time::from_timestamp(timestamp) - time::now();
    let span = time::format_roughly(ahead.abs().max(SECOND) / SECOND * SECOND);
    timestamp.map(|_| if ahead > 0 { format!("in {span}") } else { format!("{span} ago") }).unwrap_or_default()
}

/// In the zone, or in UTC if that is empty, and then from now. Empty for no time.
pub fn in_full(timestamp: Option<Timestamp>, zone: &str) -> String {
    timestamp
        .map(|_| format!("{} ({})", crate::output::time_in(timestamp, zone), relative(timestamp)))
        .unwrap_or_default()
}
