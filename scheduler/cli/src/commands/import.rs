//! `quoron import`.

use std::path::PathBuf;

use quoron_common::time;
use quoron_jobfile::import::{self, CrontabForm, Import, Settings, Source};

use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// From crontabs, of a user or of the system
    Crontab {
        #[command(flatten)]
        common: Common,
        /// In the system form, each line names a user [default: system for /etc/crontab, cron.d and lines that name root]
        #[arg(long, env = "QUORON_FORM", value_parser = ["user", "system"], ignore_case = true)]
        form: Option<String>,
    },
    /// From XXL-JOB's jobs and groups: its console's JSON lists, or its tables as CSV or TSV
    XxlJob {
        #[command(flatten)]
        common: Common,
        /// The app name of a group that the files do not hold. It may be repeated
        #[arg(long = "app", env = "QUORON_APPS", value_delimiter = ',', value_name = "GROUP_ID=NAME", value_parser = quoron_common::parse_pair)]
        apps: Vec<(String, String)>,
    },
    /// From Kubernetes's manifests of CronJobs, or lists of them
    Cronjob(Common),
}

#[derive(clap::Args)]
pub struct Common {
    /// - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The IANA zone of schedules that name none: that of the machine that runs them now
    #[arg(long, env = "QUORON_TIMEZONE", value_parser = |name: &str| time::zone(name).map(|_| name.to_owned()))]
    timezone: Option<String>,
    /// The executors' group, for every job
    #[arg(long, env = "QUORON_GROUP")]
    group: Option<String>,
    /// The mail server of the channels that MAILTO and alarm addresses become
    #[arg(long, env = "QUORON_SMTP", value_name = "HOST:PORT", requires = "mail_from")]
    smtp: Option<String>,
    /// Their sender
    #[arg(long, env = "QUORON_MAIL_FROM", value_name = "ADDRESS", requires = "smtp")]
    mail_from: Option<String>,
}

pub fn run(command: &Command) -> anyhow::Result<()> {
    let (Command::Crontab { common, .. } | Command::XxlJob { common, .. } | Command::Cronjob(common)) = command;
    let read = |path: &PathBuf| Ok(Source::new(path.display().to_string(), &quoron_jobfile::read_file(path)?));
    let sources = common.files.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    let mail = common.smtp.clone().zip(common.mail_from.clone());
    let mut import = Import::new(Settings { timezone: common.timezone.clone(), group: common.group.clone(), mail });
    match command {
        Command::Crontab { form, .. } => {
            let form = form
                .as_ref()
                .map(|form| if form.eq_ignore_ascii_case("user") { CrontabForm::User } else { CrontabForm::System });
            sources.iter().try_for_each(|source| import::crontab(&mut import, source, form))
        }
        Command::XxlJob { apps, .. } => import::xxl_job(&mut import, &sources, apps),
        Command::Cronjob(_) => sources.iter().try_for_each(|source| import::cronjob(&mut import, source)),
    }?;
    import.notes().for_each(|note| eprintln!("warning: {note}"));
    output::print(&import.to_file()?)
}
