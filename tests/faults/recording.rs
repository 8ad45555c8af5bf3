//! An executor that writes a line as each attempt starts, and the reading of those lines.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::Path,
    time::Duration,
};

use quoron_common::{process, time};
use quoron_executor::{Attempt, Executor};

use crate::checker::{Start, TRIGGERED};

/// So that faults find attempts that are still running.
const SHARD_TIME: Duration = Duration::from_millis(300);

pub async fn record_to(path: &Path) {
    process::start_logging("info", process::LogFormat::Text).unwrap();
    let file = File::options().create(true).append(true).open(path).unwrap();
    let record = move |attempt: Attempt| {
        let job = attempt.job().strip_prefix("job-").map_or(TRIGGERED, |number| number.parse().unwrap());
        let run = attempt.param("number").map_or(attempt.scheduled_time().as_millisecond(), |it| it.parse().unwrap());
        let (shard, number, token) = (attempt.shard().0, attempt.assignment().attempt, attempt.fencing_token());
        // It begins with the line break, because `kill -9` can cut a write short.
        let line = format!("\n{job} {run} {shard} {number} {token} {} .", time::now());
        let written = (&file).write_all(line.as_bytes());
        async move {
            if attempt.shard().1 > 1 {
                tokio::time::sleep(SHARD_TIME).await;
            }
            Ok(written?)
        }
    };
    Executor::from_env().unwrap().slots(4096).handler("record", record).run().await.unwrap();
}

pub fn read(path: &Path, executor: u8) -> impl Iterator<Item = Start> + use<> {
    BufReader::new(File::open(path).unwrap()).lines().filter_map(move |line| {
        let line = line.unwrap();
        let mut numbers = line.strip_suffix(" .")?.split(' ').map(|number| number.parse::<i64>().unwrap());
        let [job, run, shard, attempt, token, time] = std::array::from_fn(|_| numbers.next().unwrap());
        Some(Start { job: job as u32, run, shard: shard as u16, attempt: attempt as u16, token, time, executor })
    })
}
