//! Crontabs, as Debian's cron and cronie read them.

use std::{collections::BTreeMap, path::Path};

use quoron_common::time::{self, MINUTE};
use quoron_proto::api::{
    self,
    job::{Missed, Overlap},
};

use super::{Import, Place, Source, plain};

#[derive(Clone, Copy, PartialEq)]
pub enum CrontabForm {
    User,
    /// Each line names a user before its command.
    System,
}

/// No program has one of these names, so a command that begins with one shows the system form.
const USERS: [&str; 4] = ["root", "www-data", "nobody", "daemon"];
/// They say nothing of what a line does.
const WRAPPERS: [&str; 16] = [
    "then", "else", "fi", "sh", "bash", "env", "nice", "ionice", "flock", "timeout", "sudo", "exec", "perl", "php",
    "python", "python3",
];

/// What the lines so far have set.
#[derive(Default)]
struct Variables {
    env: BTreeMap<String, String>,
    timezone: String,
    notify: Vec<String>,
    jitter: time::Millis,
}

pub fn crontab(import: &mut Import, source: &Source, form: Option<CrontabForm>) -> anyhow::Result<()> {
    let path = Path::new(&source.path);
    let is_system_path =
        path == Path::new("/etc/crontab") || path.parent().is_some_and(|parent| parent.ends_with("cron.d"));
    let names_a_user =
        |line| split_entry(line).and_then(|(_, rest)| split_word(rest)).is_some_and(|(word, _)| USERS.contains(&word));
    let lines = || source.text.lines().map(str::trim_start);
    let is_system =
        form.map_or_else(|| is_system_path || lines().any(names_a_user), |form| form == CrontabForm::System);
    let prefix = path.file_stem().and_then(|stem| stem.to_str()).filter(|stem| !["-", "crontab"].contains(stem));

    let (mut variables, mut comment) = (Variables::default(), Vec::new());
    for (line, number) in lines().zip(1..) {
        let place = source.at(number);
        if let Some(text) = line.strip_prefix('#') {
            comment.push(text.trim_start_matches('#').trim());
            continue;
        }
        // An entry that is commented out, or the heading of the columns, describes nothing.
        comment.retain(|text| {
            !text.is_empty() && split_entry(text).is_none() && !text.split_whitespace().take(2).eq(["m", "h"])
        });
        // Nor does the legend in a new crontab.
        if comment.iter().any(|text| text.contains("day of month")) {
            comment.clear();
        }
        let description = std::mem::take(&mut comment).join(" ");
        if let Some((name, value)) = split_variable(line) {
            variables.set(import, &place, name, value);
        } else if let Some((schedule, rest)) = split_entry(line) {
            let (user, command) = if is_system { split_word(rest).unwrap_or((rest, "")) } else { ("", rest) };
            // With `-n`, cronie mails only failures, as a channel does anyway.
            let command = split_word(command).filter(|(word, _)| *word == "-n").map_or(command, |(_, rest)| rest);
            if schedule.eq_ignore_ascii_case("@reboot") {
                import.note(
                    &place,
                    format!("not imported, because a cluster has no boot; make it a service of the machine: {line}"),
                );
            } else if command.trim().is_empty() {
                import.note(&place, format!("not imported, because it has no command: {line}"));
            } else {
                if may_leave_a_process(command) {
                    import.note(
                        &place,
                        "whatever it leaves running is killed when it ends; let a service manager start that",
                    );
                }
                let program = program_of(command);
                let name = import.free_name(
                    "",
                    &prefix
                        .filter(|it| !program.starts_with(it))
                        .map_or(program.to_owned(), |it| format!("{it}-{program}")),
                );
                let selector = is_system.then(|| ("user".to_owned(), user.to_owned())).into_iter().collect();
                import.add(
                    &place,
                    api::Job { name, description, cron: schedule, selector, ..variables.job(command.trim_end()) },
                )?;
            }
        } else if !line.trim().is_empty() {
            import.note(
                &place,
                format!("not imported, because it is neither a variable nor a schedule with a command: {line}"),
            );
        }
    }
    Ok(())
}

fn split_word(text: &str) -> Option<(&str, &str)> {
    text.split_once(char::is_whitespace).map(|(word, rest)| (word, rest.trim_start()))
}

/// The schedule, and what follows it.
fn split_entry(line: &str) -> Option<(String, &str)> {
    // With a `-`, cronie does not log the run.
    let (mut rest, mut fields) = (line.strip_prefix('-').unwrap_or(line), Vec::new());
    let count = match rest.chars().next()? {
        '@' => 1,
        '*' | '~' | '0'..='9' => 5,
        _ => return None,
    };
    for _ in 0..count {
        let field;
        (field, rest) = split_word(rest)?;
        fields.push(field);
    }
    Some((fields.join(" "), rest))
}

fn split_variable(line: &str) -> Option<(&str, &str)> {
    fn unquote(text: &str) -> &str {
        ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(text)
    }
    let (name, value) = line.split_once('=')?;
    (!name.trim().contains(char::is_whitespace)).then(|| (unquote(name.trim()), unquote(value.trim())))
}

fn may_leave_a_process(command: &str) -> bool {
    let without_other_uses =
        ["&&", ">&", "<&", "&>", "|&", "\\&"].iter().fold(command.to_owned(), |text, it| text.replace(it, " "));
    let is_a_starter = |word: &str| {
        word.contains("/init.d/")
            || ["nohup", "setsid", "screen", "tmux", "service"].contains(&word.rsplit('/').next().unwrap_or(word))
    };
    // An `&` inside a word is mostly part of a URL.
    without_other_uses
        .split_whitespace()
        .any(|word| word.trim_end_matches([')', ';']).ends_with('&') || is_a_starter(word))
}

/// The first word that tells what the line runs.
fn program_of(command: &str) -> &str {
    let mut programs = command.split(['&', '|', ';', '(', ')', '{', '}']).filter_map(|part| {
        let mut words = part
            .split_whitespace()
            .filter(|word| !word.contains('=') && word.starts_with(|c: char| c.is_alphabetic() || "/.~[$".contains(c)));
        let first = words.next()?;
        let is_a_check = ["cd", "test", "[", "[[", "command", "if"].contains(&first);
        let mut names = [first].into_iter().chain(words).filter_map(|word| word.rsplit('/').next()?.split('.').next());
        names.find(|name| !is_a_check && name.starts_with(char::is_alphabetic) && !WRAPPERS.contains(name))
    });
    programs.next().unwrap_or("job")
}

impl Variables {
    fn set(&mut self, import: &mut Import, place: &Place, name: &str, value: &str) {
        match name {
            "CRON_TZ" => value.clone_into(&mut self.timezone),
            "MAILTO" => {
                self.notify = import.channel_for(place, value);
                if !self.notify.is_empty() {
                    import.note(place, "cron mails whatever a job prints; this channel is told when one fails");
                }
            }
            "MAILFROM" => import.note(place, format!("MAILFROM is not carried over; give --mail-from {value}")),
            "RANDOM_DELAY" => match value.parse::<u16>() {
                Ok(minutes) => self.jitter = i64::from(minutes) * MINUTE,
                Err(_) => import.note(
                    place,
                    format!("RANDOM_DELAY is not carried over, because {value:?} is no number of minutes"),
                ),
            },
            _ => drop(self.env.insert(name.to_owned(), value.to_owned())),
        }
    }

    fn job(&self, command: &str) -> api::Job {
        // cron starts a command in the home directory, which only the executor knows.
        let line = format!("cd; {}", with_input(command));
        let shell = self.env.get("SHELL").filter(|shell| *shell != "/bin/sh");
        let (command, argv) = shell
            .map_or((line.clone(), Vec::new()), |shell| (String::new(), vec![shell.clone(), "-c".to_owned(), line]));
        api::Job {
            command,
            argv,
            env: self.env.iter().map(|(name, value)| (name.clone(), plain(value))).collect(),
            timezone: self.timezone.clone(),
            notify: self.notify.clone(),
            jitter: time::to_duration(self.jitter),
            overlap: Overlap::Allow.into(),
            missed: Missed::Skip.into(),
            ..Default::default()
        }
    }
}

/// A `%` ends the command, and what follows is its input, in which each `%` is a line break. `\%` is a percent sign.
fn with_input(text: &str) -> String {
    let (mut parts, mut characters) = (vec![String::new()], text.chars());
    while let Some(character) = characters.next() {
        let piece = match (character, (character == '\\').then(|| characters.next()).flatten()) {
            ('%', _) => {
                parts.push(String::new());
                continue;
            }
            (_, Some('%')) => "%".to_owned(),
            (_, escaped) => [character].into_iter().chain(escaped).collect(),
        };
        parts.last_mut().into_iter().for_each(|part| *part += &piece);
    }
    let (command, input) = (parts.remove(0), parts.join("\n"));
    if input.is_empty() {
        return command;
    }
    let input = input.strip_suffix('\n').unwrap_or(&input);
    format!("printf '%s\\n' {} | {{ {command}\n}}", shlex::try_quote(input).unwrap_or_default())
}
