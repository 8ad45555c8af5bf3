//! Job files: YAML to `Job` messages, and back.
//!
//! The message's descriptor drives both directions, so a new field of the API is a new key of the file.

pub mod import;
mod read;
mod tree;
mod write;

use std::{
    cell::LazyCell,
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use quoron_core::{Invalid, spec};
use quoron_proto::api;

use self::tree::Node;
pub use self::{
    tree::Fault,
    write::{Difference, choices, differences, keys_of, quote, to_yaml},
};

const FAULTS_SHOWN: usize = 20;
/// Fields that the cluster sets, and fields that a file writes under another key.
const NOT_KEYS: [&str; 5] = ["uid", "version", "status", "argv", "broadcast"];

/// Checked changes, with their namespaces filled in.
#[derive(Default)]
pub struct Documents {
    pub jobs: Vec<api::Job>,
    pub groups: Vec<api::Group>,
    pub channels: Vec<api::Channel>,
    pub deletions: Vec<api::Job>,
}

#[derive(Debug)]
pub enum Document {
    Job(Box<api::Job>),
    Group(api::Group),
    Channel(Box<api::Channel>),
}

/// Reads and checks every document in the files. If anything is wrong it returns none, and says what and where.
pub fn load(paths: &[PathBuf], namespace: &str) -> anyhow::Result<Documents> {
    let (mut documents, mut faults, mut seen) = (Documents::default(), Vec::new(), HashMap::new());
    let paths = paths.iter().map(|path| files_in(path)).collect::<anyhow::Result<Vec<_>>>()?.concat();
    for path in &paths {
        parse(&read_file(path)?, namespace, |document| {
            let (line, document) = match document {
                Ok(document) => document,
                Err(Fault { line, cause }) => return faults.push(format!("{}:{line}: {cause}", path.display())),
            };
            let (kind, namespace, name) = match &document {
                Document::Job(job) => ("job", &job.namespace, &job.name),
                Document::Group(group) => ("group", &group.namespace, &group.name),
                Document::Channel(channel) => ("channel", &channel.namespace, &channel.name),
            };
            if let Some((first, first_line)) = seen.insert(format!("{kind} {namespace}/{name}"), (path, line)) {
                faults.push(format!(
                    "{}:{line}: name: {name:?} is also defined at {}:{first_line}",
                    path.display(),
                    first.display()
                ));
            }
            match document {
                Document::Job(job) => documents.jobs.push(*job),
                Document::Group(group) => documents.groups.push(group),
                Document::Channel(channel) => documents.channels.push(*channel),
            }
        });
    }
    if faults.len() > FAULTS_SHOWN {
        let more = faults.drain(FAULTS_SHOWN..).count();
        faults.push(format!("and {more} more"));
    }
    if !faults.is_empty() {
        bail!("{}\nnothing was applied", faults.join("\n"));
    }
    if seen.is_empty() {
        bail!("the files hold no job");
    }
    Ok(documents)
}

/// `-` is standard input.
pub fn read_file(path: &Path) -> anyhow::Result<String> {
    let text =
        if path == Path::new("-") { std::io::read_to_string(std::io::stdin()) } else { fs::read_to_string(path) };
    text.with_context(|| format!("cannot read {}", path.display()))
}

fn files_in(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        // Editors and Kubernetes keep copies under names that begin with a dot.
        if !name.starts_with('.')
            && (entry.file_type()?.is_dir() || [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end)))
        {
            files.extend(files_in(&entry.path())?);
        }
    }
    files.sort();
    Ok(files)
}

/// Passes on each document with its first line. A YAML document may also be a list of them.
pub fn parse(text: &str, namespace: &str, mut accept: impl FnMut(Result<(usize, Document), Fault>)) {
    let lines = LazyCell::new(|| text.lines().collect::<Vec<_>>());
    // Text that is copied from a web page looks right and is not.
    let explain = |fault: Fault| match lines.get(fault.line.wrapping_sub(1)) {
        Some(line) if line.contains('\u{a0}') => {
            Fault { cause: fault.cause + "; the line holds a no-break space", ..fault }
        }
        _ => fault,
    };
    let syntax = tree::parse_ahead(text, |root| {
        for node in root.items() {
            accept(to_document(node, namespace).map(|document| (node.line, document)).map_err(explain));
        }
    });
    syntax.unwrap_or_else(|fault| accept(Err(fault)));
}

fn to_document(node: &Node, namespace: &str) -> Result<Document, Fault> {
    let or_given = |own: String| if own.is_empty() { namespace.to_owned() } else { own };
    let to_fault = |invalid: Invalid| Fault::new(node.line_of(&invalid.field), invalid);
    match &*node.text_at("kind").unwrap_or("job").to_lowercase() {
        "job" => {
            let mut job: Box<api::Job> = Box::new(read::document(node)?);
            job.namespace = or_given(job.namespace);
            spec::check_definition(&job).map(|()| Document::Job(job)).map_err(to_fault)
        }
        "group" => {
            let group: api::Group = read::document(node)?;
            spec::check_group(api::Group { namespace: or_given(group.namespace), ..group })
                .map(Document::Group)
                .map_err(to_fault)
        }
        "channel" => {
            let channel: api::Channel = read::document(node)?;
            let checked = spec::check_channel(api::Channel { namespace: or_given(channel.namespace), ..channel });
            checked.map(|channel| Document::Channel(Box::new(channel))).map_err(to_fault)
        }
        kind => Err(to_fault(Invalid::new("kind", format!("{kind:?} is not one of Job, Group, Channel")))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(text: &str) -> Vec<Result<(usize, Document), Fault>> {
        let mut documents = Vec::new();
        parse(text, "default", |document| documents.push(document));
        documents
    }

    fn one(text: &str) -> api::Job {
        match &all(text)[..] {
            [Ok((_, Document::Job(job)))] => (**job).clone(),
            other => panic!("{other:?}"),
        }
    }

    fn fault(text: &str) -> String {
        let Fault { line, cause } = all(text).into_iter().find_map(Result::err).expect(text);
        format!("{line}: {cause}")
    }

    #[test]
    fn what_comes_along_from_a_web_page_is_named() {
        assert!(fault("name:\u{a0}a").ends_with("no-break space"));
        assert_eq!(fault("```yaml\nname: a\n```"), "1: a job file has no lines with ```");
    }

    #[test]
    fn a_contradictory_or_out_of_range_job_is_refused() {
        for (keys, expected) in [
            ("every: 1h, after: x", "after: it cannot be used together with every"),
            ("every: 1h, start: 2027-02-01, end: 2027-01-01", "end: it is before start"),
            ("cron: '@monthly', start: 2027-02-02, end: 2027-02-20", "end: it leaves the job no time to fire"),
            ("every: 1h, exclude: '* * * * *'", "exclude: it leaves the job no time to fire"),
            ("every: 1h, exclude: 01/02/2027", "exclude: \"01/02/2027\" is not a date"),
            ("delay: 1h, exclude: 2027-01-01", "exclude: it applies only to a job with cron or every"),
            ("jitter: 1m", "jitter: it applies only to a job with a schedule"),
            ("on: failure", "on: it applies only to a job with after"),
            ("after: [x, x]", "after: it names \"x\" twice"),
            ("timeout: 2h, deadline: 1h", "timeout: it is longer than the deadline"),
            ("timeout: 0s", "timeout: it goes from 1ms"),
            ("retry: {attempts: 0}", "retry.attempts: it goes from 1 to 100"),
            ("retry: {attempts: 2, backoff: 1h, max_backoff: 1m}", "retry.max_backoff: it is shorter than backoff"),
            ("retry: {tries: 2}", "retry.tries: unknown key"),
            ("max_parallel: 0", "max_parallel: it goes from 1"),
            ("max_parallel: -1", "max_parallel: \"-1\" is not a whole number"),
            ("rate: NaN", "rate: it goes from"),
            ("priority: 1001", "priority: it goes from -1000 to 1000"),
            ("overlap: forbid", "overlap: \"forbid\" is not one of queue, coalesce, skip, replace, allow"),
            ("shards: 100001", "shards: it goes from 1 to 100000"),
            ("shards: broadcast, route: first", "route: it cannot be used together with shards: broadcast"),
            ("range: {start: 5, end: 1}", "range: its end is before its start"),
            ("resources: {memory: plenty}", "resources.memory: \"plenty\" is not a size"),
            ("env: {KEY: {secret: ../key}}", "env.KEY: a secret's name holds only"),
            ("http: {url: 'http://a'}", "http: it cannot be used together with command"),
            ("kind: CronJob", "kind: \"cronjob\" is not one of Job, Group, Channel"),
        ] {
            let found = fault(&format!("{{name: a, command: x, {keys}}}"));
            assert!(found.starts_with(&format!("1: {expected}")), "{keys}: {found}");
        }
    }

    #[test]
    fn a_fault_names_its_line_its_field_and_its_cause() {
        for (text, expected) in [
            ("name: a\ncomand: x", "2: comand: unknown key; did you mean \"command\"?"),
            ("name: a\ncommand: x\n---\nname: b\ncommand: x\ncron: 0 0 31 2 *", "6: cron: the line can never fire"),
            ("name: a\ncommand: x\nevery: 5", "3: every: \"5\" is not a duration"),
            ("name: a\ncommand: x\nevery: 5ms", "3: every: it goes from 100ms"),
            ("name: a\ncommand: x\nevery: 5s\ncron: '@daily'", "3: every: it cannot be used together with cron"),
            ("name: a\ncommand: x\nparams:\n  ok: 1\n  no good: 2", "5: params.no good: "),
            ("name: a\ncommand: x\ndialect: posix", "3: dialect: \"posix\" is not one of unix, quartz, spring"),
            ("name: a\ncommand: x\ntimezone: Mars/Base", "3: timezone: unknown time zone"),
            ("name: a\ncommand: x\ncommand: y", "3: command: the key is given twice"),
            ("name: a\ncommand: x\ncron: */5 * * * *", "3: "),
            ("name: a\ncommand: x\ncron:", "3: cron: it has no value"),
            ("command: x", "1: name: it is required"),
        ] {
            assert!(fault(text).starts_with(expected), "{text}: {}", fault(text));
        }
        assert!(fault("name: a\ncron: */5 * * * *").contains("quotes"));
        assert!(fault("name: a\ncommand:\u{a0}x\nevery: 1s").starts_with("2: the line holds a no-break space"));
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "name: a\ncron: 0 2 * * *\ndialect: unix\ncommand: |\n  one\n  two\n";
        let saved = "\u{feff}\r\n# note\r\n---\r\nName: a\r\nCRON: 0 2 * * *  \r\ndialect: Unix\r\ncommand: |\r\n  one\r\n  two\r\n---\r\n";
        assert_eq!(one(saved), one(clean));
        assert_eq!(
            one(r#"[{"name": "a", "cron": "0 2 * * *", "dialect": "unix", "command": "one\ntwo\n"}]"#),
            one(clean)
        );
    }

    #[test]
    fn scalars_keep_their_text() {
        let job = one("name: 007\ncommand: [echo, 1.10, no]\nparams: {zip: 01234, empty: ''}");
        assert_eq!((&*job.name, &*job.params["zip"], &*job.params["empty"]), ("007", "01234", ""));
        assert_eq!(job.argv, ["echo", "1.10", "no"]);
    }

    #[test]
    fn anchors_and_merges_work_but_cannot_explode() {
        let jobs = all("- &base {name: a, command: x, group: g}\n- {<<: *base, name: b}");
        assert!(matches!(&jobs[1], Ok((_, Document::Job(job))) if job.name == "b" && job.group == "g"));
        let levels = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
        assert!(fault(&format!("a0: &a0 x\n{}", levels.collect::<String>())).contains("aliases"));
        assert!(fault(&"[".repeat(100)).contains("nested"));
    }

    #[test]
    fn a_written_job_reads_back() {
        let job = one(
            "{name: a, shards: Broadcast, range: 0..10, selector: {zone: a}, resources: {cpu: 0.5}, http: {url: 'http://a/', headers: {A: b, Key: {secret: key}}}}",
        );
        assert_eq!(one(&to_yaml(&job)), job);
        let job = one(concat!(
            "name: a\nat: 2027-05-01 09:00\ntimezone: Asia/Tokyo\npaused: yes\ncommand: [sh, -c, 'echo \"$X\": #1']\n",
            "description: \"two\\nlines \\e\\u0085\\u2028\"\nenv: {X: '*', 'null': 'null'}\nlabels: {'<<': ' x', '': '~'}",
        ));
        assert_eq!(one(&to_yaml(&job)), job);
        assert!(to_yaml(&job).contains("2027-05-01T09:00:00+09:00"));
        let job = one(
            "{name: a, handler: h, every: 90s, end: 2027-05-01, exclude: [2027-01-05], on_lost: fail, rate: 0.5, priority: -3, retry: {attempts: 2, backoff: 0s}}",
        );
        assert_eq!(one(&to_yaml(&job)), job);
        assert!(to_yaml(&job).contains("2027-05-01T23:59:59.999Z") && to_yaml(&job).contains("on_lost: fail"));
    }
}
