//! Job files: YAML to `Job` messages, and back.
//!
//! The message's descriptor drives both directions, so a new field of the API is a new key of the file.

mod read;
mod tree;
mod write;

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use quoron_core::spec;
use quoron_proto::api;

use self::tree::{Fault, Node};
pub use self::write::{changed_keys, to_yaml};

const FAULTS_SHOWN: usize = 20;
/// Fields that the cluster sets, and fields that a file writes under another key.
const NOT_KEYS: [&str; 4] = ["uid", "version", "status", "argv"];

/// Reads and checks every job in the files. If anything is wrong it returns none, and says what and where.
pub fn load(paths: &[PathBuf], namespace: &str) -> anyhow::Result<Vec<api::Job>> {
    let (mut jobs, mut faults) = (Vec::new(), Vec::new());
    let mut seen: HashMap<(String, String), String> = HashMap::new();
    for path in paths.iter().map(|path| files_in(path)).collect::<anyhow::Result<Vec<_>>>()?.concat() {
        let text =
            if path == Path::new("-") { std::io::read_to_string(std::io::stdin()) } else { fs::read_to_string(&path) };
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        for job in parse(&text, namespace) {
            let place = |line| format!("{}:{line}", path.display());
            match job {
                Err(Fault { line, cause }) => faults.push(format!("{}: {cause}", place(line))),
                Ok((line, job)) => match seen.insert((job.namespace.clone(), job.name.clone()), place(line)) {
                    Some(first) => {
                        faults.push(format!("{}: name: {:?} is also defined at {first}", place(line), job.name))
                    }
                    None => jobs.push(job),
                },
            }
        }
    }
    if faults.len() > FAULTS_SHOWN {
        let more = faults.drain(FAULTS_SHOWN..).count();
        faults.push(format!("and {more} more"));
    }
    if !faults.is_empty() {
        bail!("{}\nnothing was applied", faults.join("\n"));
    }
    if jobs.is_empty() {
        bail!("the files hold no job");
    }
    Ok(jobs)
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

/// Each job with its first line. A document may also be a list of jobs.
fn parse(text: &str, namespace: &str) -> Vec<Result<(usize, api::Job), Fault>> {
    let mut jobs = Vec::new();
    let syntax = tree::parse(text, |document| jobs.extend(document.items().iter().map(|node| to_job(node, namespace))));
    jobs.extend(syntax.err().map(Err));
    jobs
}

fn to_job(node: &Node, namespace: &str) -> Result<(usize, api::Job), Fault> {
    let mut job = read::job(node)?;
    if job.namespace.is_empty() {
        namespace.clone_into(&mut job.namespace);
    }
    spec::check_job(job.clone()).map_err(|invalid| Fault::new(node.line_of(&invalid.field), invalid))?;
    Ok((node.line, job))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(text: &str) -> api::Job {
        let mut jobs = parse(text, "default");
        assert_eq!(jobs.len(), 1, "{jobs:?}");
        jobs.remove(0).unwrap().1
    }

    fn fault(text: &str) -> String {
        let Fault { line, cause } = parse(text, "default").into_iter().find_map(Result::err).expect("a fault");
        format!("{line}: {cause}")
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
        let jobs = parse("- &base {name: a, command: x, group: g}\n- {<<: *base, name: b}", "default");
        assert_eq!(jobs[1].as_ref().map(|(_, job)| (&*job.name, &*job.group)).unwrap(), ("b", "g"));
        let levels = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
        assert!(fault(&format!("a0: &a0 x\n{}", levels.collect::<String>())).contains("aliases"));
        assert!(fault(&"[".repeat(100)).contains("nested"));
    }

    #[test]
    fn a_written_job_reads_back() {
        let job = one(concat!(
            "name: a\nat: 2027-05-01 09:00\ntimezone: Asia/Tokyo\npaused: yes\ncommand: [sh, -c, 'echo \"$X\": #1']\n",
            "description: \"two\\nlines \\e\\u0085\\u2028\"\nenv: {X: '*', 'null': 'null'}\nlabels: {'<<': ' x', '': '~'}",
        ));
        assert_eq!(one(&to_yaml(&job)), job);
        assert!(to_yaml(&job).contains("2027-05-01T09:00:00+09:00"));
    }
}
