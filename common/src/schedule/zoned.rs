//! Places a cron line's local times in a zone, through its clock changes.

use jiff::{
    SignedDuration, Timestamp,
    tz::{AmbiguousOffset, TimeZone},
};

use super::CronLine;
use crate::time::{self, Millis};

pub fn next_after(line: &CronLine, zone: &TimeZone, after: Millis) -> Option<Millis> {
    let after = time::to_jiff(after);
    let next = if line.has_fixed_time() { by_wall_clock(line, zone, after) } else { by_real_time(line, zone, after) };
    next.map(Timestamp::as_millisecond)
}

/// A skipped time fires at the end of the gap, and a repeated time on its first pass.
fn by_wall_clock(line: &CronLine, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
    let mut local = zone.to_datetime(after);
    loop {
        local = line.next_after(local)?;
        let time = match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
                offset.to_timestamp(local).ok()?
            }
            AmbiguousOffset::Gap { after: offset, .. } => {
                zone.following(offset.to_timestamp(local).ok()?).next()?.timestamp()
            }
        };
        if time > after {
            return Some(time);
        }
    }
}

/// Fires whenever the clock shows a matching time: never in a gap, and on both passes of a repeated hour.
fn by_real_time(line: &CronLine, zone: &TimeZone, after: Timestamp) -> Option<Timestamp> {
    let mut offset = zone.to_offset(after);
    let mut from = after;
    let mut changes = zone.following(after);
    loop {
        let time = offset.to_timestamp(line.next_after(offset.to_datetime(from))?).ok()?;
        match changes.next() {
            Some(change) if change.timestamp() <= time => {
                offset = change.offset();
                from = change.timestamp().checked_sub(SignedDuration::from_secs(1)).ok()?;
            }
            _ => return Some(time),
        }
    }
}
