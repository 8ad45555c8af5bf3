//! One module for each command.

pub mod apply;
pub mod bench;
pub mod cluster;
pub mod dev;
pub mod executor;
pub mod instance;
pub mod job;
pub mod missed;
pub mod next;
pub mod run;
pub mod server;

use jiff::tz::TimeZone;
use quoron_common::time::{self, Millis, TimeError};

/// A time on the command line. Without an offset it is UTC.
fn parse_time(text: &str) -> Result<Millis, TimeError> {
    time::parse_time(text, &TimeZone::UTC)
}
