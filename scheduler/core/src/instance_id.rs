//! Readable instance ids: `clean-logs.20270102T180000Z`, with milliseconds and a serial where needed.

use std::fmt;

use jiff::{civil::DateTime, tz::Offset};
use quoron_common::time::{self, Millis};
use quoron_proto::{api::instance::Kind, store};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InstanceId<'a> {
    pub job: &'a str,
    pub scheduled: Millis,
    /// A due time becomes at most one scheduled instance, so only other kinds need this.
    pub serial: Option<u64>,
}

impl<'a> InstanceId<'a> {
    pub fn of(job: &'a str, instance: &store::Instance) -> Self {
        let serial = (instance.kind() != Kind::Scheduled).then_some(instance.serial);
        Self { job, scheduled: instance.scheduled, serial }
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        let (job, rest) = text.split_once('.')?;
        let (time, serial) = rest.split_once('Z')?;
        let serial = if serial.is_empty() { None } else { Some(serial.strip_prefix('-')?.parse().ok()?) };
        let time = Offset::UTC.to_timestamp(time.parse::<DateTime>().ok()?).ok()?;
        Some(Self { job, scheduled: time.as_millisecond(), serial }).filter(|id| time::is_in_range(&id.scheduled))
    }
}

impl fmt::Display for InstanceId<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let at = Offset::UTC.to_datetime(time::to_jiff(self.scheduled));
        let date = i32::from(at.year()) * 10_000 + i32::from(at.month()) * 100 + i32::from(at.day());
        let clock = i32::from(at.hour()) * 10_000 + i32::from(at.minute()) * 100 + i32::from(at.second());
        write!(formatter, "{}.{date}T{clock:06}", self.job)?;
        if at.millisecond() != 0 {
            write!(formatter, ".{:03}", at.millisecond())?;
        }
        match self.serial {
            Some(serial) => write!(formatter, "Z-{serial}"),
            None => formatter.write_str("Z"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_id_shows_the_job_and_the_due_time() {
        let id = InstanceId { job: "clean-logs", scheduled: 1_798_912_800_000, serial: None };
        assert_eq!(id.to_string(), "clean-logs.20270102T180000Z");
    }

    proptest! {
        #[test]
        fn an_id_reads_back(scheduled in 1..time::END_OF_TIME, serial: Option<u64>) {
            let id = InstanceId { job: "Z-job", scheduled, serial };
            let text = id.to_string();
            prop_assert_eq!(InstanceId::parse(&text), Some(id));
        }
    }
}
