//! `quoron next`.

use quoron_common::{schedule::Schedule, time};
use quoron_proto::{api::job::Dialect, store::Timing};

use crate::{
    moment,
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    /// A cron line, in quotes
    expression: String,
    /// [default: by the number of fields]
    #[arg(long, env = "QUORON_DIALECT", value_parser = ["unix", "quartz", "spring"], ignore_case = true)]
    dialect: Option<String>,
    /// An IANA zone
    #[arg(long, env = "QUORON_TIMEZONE", default_value = "UTC")]
    timezone: String,
    /// Print the times after this one. Without an offset it is local to the zone [default: now]
    #[arg(long, env = "QUORON_FROM", value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    #[arg(long, env = "QUORON_COUNT", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    count: u32,
}

pub fn run(args: &Args, format: Format) -> anyhow::Result<()> {
    anyhow::ensure!(!args.expression.is_empty(), "the cron line is empty");
    let dialect =
        args.dialect.as_ref().and_then(|name| Dialect::from_str_name(&format!("DIALECT_{}", name.to_uppercase())));
    let (cron, timezone) = (args.expression.clone(), args.timezone.clone());
    let schedule =
        Schedule::new(&Timing { cron, dialect: dialect.unwrap_or_default().into(), timezone, ..Timing::default() })?;
    let from = args.from.as_ref().map_or(Ok(time::now()), |from| moment::parse(from, schedule.zone()))?;
    let times = schedule.times_after(from).take(args.count as usize);
    output::print(&match format {
        Format::Json => {
            format!("{:#}", serde_json::json!({ "times": times.map(time::format_utc).collect::<Vec<_>>() }))
        }
        Format::Table => {
            let weekday = |at| schedule.zone().to_datetime(time::to_jiff(at)).strftime("%A").to_string();
            output::table(
                ["TIME", "DAY", "UTC"],
                times.map(|at| [time::format_time(at, schedule.zone()), weekday(at), time::format_utc(at)]),
            )
        }
    })
}
