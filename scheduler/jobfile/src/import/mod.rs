//! Other schedulers' jobs as a job file. Whatever cannot be carried over becomes a note with its line.

mod cronjob;
mod crontab;
mod tables;
mod xxl_job;

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
};

use anyhow::{Context, bail};
use quoron_common::to_name;
use quoron_core::spec;
use quoron_proto::api::{self, value::Source as Plain};

pub use self::{
    cronjob::cronjob,
    crontab::{CrontabForm, crontab},
    xxl_job::xxl_job,
};
use crate::to_yaml;

pub struct Source {
    path: String,
    text: String,
}

impl Source {
    pub fn new(path: String, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}');
        Self { path, text: if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") } }
    }

    fn at(&self, line: usize) -> Place {
        Place { path: self.path.clone(), line }
    }
}

#[derive(Clone)]
struct Place {
    path: String,
    line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.path, self.line)
    }
}

#[derive(Default)]
pub struct Settings {
    /// For schedules that name none.
    pub timezone: Option<String>,
    /// In place of the one that the source suggests.
    pub group: Option<String>,
    /// The server and the sender, for addresses that are to be told of failures.
    pub mail: Option<(String, String)>,
}

enum Entry {
    Note(String),
    Job(Box<api::Job>),
}

pub struct Import {
    settings: Settings,
    entries: Vec<Entry>,
    paths: HashSet<(String, String)>,
    /// For each name that has been asked for, the last number that was added to it.
    numbers: BTreeMap<String, usize>,
    /// By the namespace and the image.
    groups: BTreeMap<(String, String), String>,
    /// By their recipients.
    channels: BTreeMap<Vec<String>, api::Channel>,
}

impl Import {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            entries: Vec::new(),
            paths: HashSet::new(),
            numbers: BTreeMap::new(),
            groups: BTreeMap::new(),
            channels: BTreeMap::new(),
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter_map(|entry| if let Entry::Note(note) = entry { Some(&**note) } else { None })
    }

    /// The notes are in it too, as comments.
    pub fn to_file(&self) -> anyhow::Result<String> {
        if !self.entries.iter().any(|entry| matches!(entry, Entry::Job(_))) {
            bail!("there is no job to import");
        }
        let mut file =
            String::from("# Each job starts paused. Apply this, stop the old schedule, and then resume them.\n");
        file.extend(self.channels.values().map(|channel| format!("---\nkind: Channel\n{}", to_yaml(channel))));
        let mut is_after_a_note = false;
        for entry in &self.entries {
            if !std::mem::replace(&mut is_after_a_note, matches!(entry, Entry::Note(_))) {
                file += "---\n";
            }
            file += &match entry {
                Entry::Note(note) => format!("# {note}\n"),
                Entry::Job(job) => to_yaml(&**job),
            };
        }
        Ok(file)
    }

    /// On one line, so that nothing that it quotes can leave its comment.
    fn note(&mut self, place: &Place, note: impl fmt::Display) {
        let is_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}');
        self.entries.push(Entry::Note(format!("{place}: {note}").replace(is_break, " ")));
    }

    /// A name that no earlier job has.
    fn free_name(&mut self, namespace: &str, wanted: &str) -> String {
        let wanted = Some(to_name(wanted)).filter(|name| !name.is_empty()).unwrap_or_else(|| "job".to_owned());
        let (mut name, number) = (wanted.clone(), self.numbers.entry(format!("{namespace}/{wanted}")).or_insert(1));
        while !self.paths.insert((namespace.to_owned(), name.clone())) {
            *number += 1;
            name = format!("{wanted}-{number}");
        }
        name
    }

    /// It goes by the image's name, but no two images share one.
    fn group_for(&mut self, namespace: &str, image: &str) -> String {
        let key = (namespace.to_owned(), image.to_owned());
        if let Some(group) = self.groups.get(&key) {
            return group.clone();
        }
        let name = image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()).unwrap_or_default();
        let group = self.free_name(&format!("groups of {namespace}"), name);
        self.groups.insert(key, group.clone());
        group
    }

    /// Returns whether it is valid. If not, a note holds all of it.
    fn add(&mut self, place: &Place, mut job: api::Job) -> anyhow::Result<bool> {
        job.paused = Some(true);
        job.group = self.settings.group.clone().unwrap_or(job.group);
        if !job.cron.is_empty() && job.timezone.is_empty() {
            let missing = || {
                format!(
                    "{place}: the schedule has no time zone; give that of the machine that runs it now with --timezone"
                )
            };
            job.timezone = self.settings.timezone.clone().with_context(missing)?;
        }
        let checked = spec::check_job(job.clone());
        match &checked {
            Ok(_) => self.entries.push(Entry::Job(Box::new(job))),
            Err(invalid) => self.note(
                place,
                format!(
                    "not imported, because of {invalid}. It would be: {}",
                    to_yaml(&job).trim_end().replace('\n', ", ")
                ),
            ),
        }
        Ok(checked.is_ok())
    }

    /// For `notify`. `addresses` is a list as people write it.
    fn channel_for(&mut self, place: &Place, addresses: &str) -> Vec<String> {
        let to: Vec<_> = addresses.split([',', ';', ' ']).filter(|it| !it.is_empty()).map(str::to_owned).collect();
        let Some((server, from)) = self.settings.mail.clone().filter(|_| !to.is_empty()) else {
            if !to.is_empty() {
                self.note(
                    place,
                    format!("nobody mails {addresses}; give --smtp and --mail-from, or add a channel to notify"),
                );
            }
            return Vec::new();
        };
        if !self.channels.contains_key(&to) {
            let name = self.free_name("channels", &format!("mail-{}", to.join("-")));
            let events = [api::notice::Event::Failure, api::notice::Event::Timeout].map(i32::from).to_vec();
            let channel = api::Channel {
                name,
                events,
                email: Some(api::Email { server, from, to: to.clone(), ..Default::default() }),
                ..Default::default()
            };
            match spec::check_channel(channel.clone()) {
                Ok(_) => drop(self.channels.insert(to.clone(), channel)),
                Err(invalid) => self.note(place, format!("nobody mails {addresses}, because of {invalid}")),
            }
        }
        self.channels.get(&to).map(|channel| channel.name.clone()).into_iter().collect()
    }
}

fn plain(text: &str) -> api::Value {
    api::Value { source: Some(Plain::Text(text.to_owned())) }
}
