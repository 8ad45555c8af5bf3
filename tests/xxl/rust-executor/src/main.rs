//! An executor on xxljob-sdk-rs: ADMIN_URL PORT TOKEN. test_executors.py says what its handler does.

use std::{fs::File, io::Write, sync::Arc, thread, time::Duration};

use anyhow::{Context, ensure};
use xxljob_sdk_rs::{JobContext, SyncJobHandler, XxlClientBuilder};

struct Work;

impl SyncJobHandler for Work {
    fn process(&self, run: JobContext) -> anyhow::Result<JobContext> {
        let (mut runs, param) =
            (File::options().create(true).append(true).open("runs")?, run.job_param.clone().unwrap_or_default());
        runs.write_all(format!("start {}/{}\n", run.shard_index, run.shard_total).as_bytes())?;
        thread::sleep(Duration::from_secs(param.split(' ').next().unwrap_or_default().parse()?));
        runs.write_all(b"end\n")?;
        ensure!(!param.contains("fail"), "it went wrong");
        Ok(run)
    }
}

fn main() -> anyhow::Result<()> {
    let argument = |number| std::env::args().nth(number).context("an argument is missing");
    let builder = XxlClientBuilder::new(argument(1)?).set_port(argument(2)?.parse()?).set_access_token(argument(3)?);
    let client = builder.set_app_name("app".into()).set_ip("127.0.0.1".into()).build()?;
    client.register_sync(Arc::new("work".into()), Arc::new(Work))?;
    loop {
        thread::park();
    }
}
