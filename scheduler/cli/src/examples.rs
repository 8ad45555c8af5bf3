//! The examples in `--help`. A test sees that every command has one, and that each is accepted.

use clap::Command;

const EXAMPLES: &str = "\
quoron dev -f deploy/examples/jobs.yaml
quoron server --listen 0.0.0.0:7420 --advertise a:7420 --peers a,b,c --data-dir /var/lib/quoron --plaintext
quoron apply -f jobs.yaml
quoron apply -f jobs/ --prune --dry-run
quoron job list --condition failing
quoron job list --search backup
quoron job show clean-logs
quoron job pause clean-logs
quoron job resume clean-logs
quoron job delete clean-logs
quoron job restore clean-logs
quoron job export
quoron run clean-logs --wait
quoron run send-mail --param to=everyone --key newsletter --at 'in 2h'
quoron instance list --state failed,timed-out --from -24h
quoron instance show clean-logs.20270102T180000Z
quoron instance logs clean-logs.20270102T180000Z -f
quoron instance cancel clean-logs.20270102T180000Z
quoron instance retry clean-logs.20270102T180000Z
quoron instance watch --job clean-logs
quoron missed clean-logs
quoron replay clean-logs --from '3d ago'
quoron backfill report --from 2027-01-01 --to 2027-01-31 --parallel 4
quoron namespace show -n billing
quoron namespace pause -n billing
quoron namespace resume -n billing
quoron namespace quota -n billing --instances 500000
quoron executor list
quoron executor drain worker-1
quoron cluster status
quoron cluster transfer b:7420
quoron cluster remove c:7420
quoron cluster pause
quoron cluster resume
quoron cluster backup /backups --keep 7
quoron cluster restore quoron.backup --data-dir /var/lib/quoron
quoron cluster recover --data-dir /var/lib/quoron
quoron cluster confirm-clock
quoron channel list
quoron channel test ops
quoron channel delete ops
quoron health --wait 1m
quoron token create deploy --role operator --namespaces billing --ttl 90d
quoron token list
quoron token revoke deploy
quoron audit clean-logs
quoron import crontab /etc/crontab /etc/cron.d/backups --timezone Europe/Berlin
quoron import xxl-job xxl_job_info.tsv xxl_job_group.tsv --timezone Asia/Shanghai
quoron import cronjob cronjobs.yaml --timezone UTC
quoron next '0 2 * * MON-FRI' --timezone Asia/Shanghai
quoron bench --jobs 1000 --duration 20s
quoron completions bash
";

/// `path` is the command's whole name, such as `quoron job list`.
fn examples_of(path: &str) -> impl Iterator<Item = &'static str> {
    EXAMPLES
        .lines()
        .filter(move |line| line.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(' ')))
}

pub fn add_to(command: Command, path: &str) -> Command {
    let examples: String = examples_of(path)
        .take(if command.has_subcommands() { 5 } else { usize::MAX })
        .map(|line| format!("\n  {line}"))
        .collect();
    command.after_help(format!("Examples:{examples}")).mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        add_to(inner, &path)
    })
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;
    use crate::Cli;

    #[test]
    fn every_command_has_an_example_and_each_is_accepted() {
        let mut commands = vec![("quoron".to_owned(), Cli::command())];
        while let Some((path, command)) = commands.pop() {
            assert!(examples_of(&path).next().is_some(), "{path}");
            commands
                .extend(command.get_subcommands().map(|inner| (format!("{path} {}", inner.get_name()), inner.clone())));
        }
        for line in EXAMPLES.lines() {
            Cli::try_parse_from(shlex::split(line).expect(line)).map(drop).expect(line);
        }
    }
}
