//! The form, as another way to write a job file. The file's own reader judges it, so the two cannot disagree.

use quoron_jobfile::{Document, Fault, keys_of, quote};
use quoron_proto::api;

use crate::http::Fields;

/// The field for the keys that have none of their own.
pub const MORE: &str = "more";
/// The field for a whole job file.
pub const YAML: &str = "yaml";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Line,
    Lines,
    Choice,
    /// What YAML has between these brackets.
    Inside(char, char),
}

pub struct Field {
    pub key: &'static str,
    pub kind: Kind,
    /// In English and in Chinese.
    pub label: [&'static str; 2],
    pub example: &'static str,
}

const fn field(key: &'static str, kind: Kind, label: [&'static str; 2], example: &'static str) -> Field {
    Field { key, kind, label, example }
}

pub const FIELDS: [Field; 16] = [
    field("name", Kind::Line, ["Name", "名称"], "clean-logs"),
    field("group", Kind::Line, ["Executor group", "执行器分组"], "default"),
    field("description", Kind::Lines, ["Description", "描述"], ""),
    field("cron", Kind::Line, ["Cron line", "Cron 表达式"], "0 2 * * *"),
    field("timezone", Kind::Line, ["Time zone", "时区"], "UTC"),
    field("every", Kind::Line, ["Or at a fixed rate", "或按固定频率"], "5m"),
    field("after", Kind::Inside('[', ']'), ["Or after other jobs", "或在其他任务之后"], "extract, load"),
    field("command", Kind::Lines, ["Shell command", "Shell 命令"], "find /var/log/app -mtime +7 -delete"),
    field("handler", Kind::Line, ["Or a handler", "或处理器"], "send-mail"),
    field("params", Kind::Inside('{', '}'), ["Parameters", "参数"], "to: everyone, days: 7"),
    field("timeout", Kind::Line, ["Timeout", "超时"], "30m"),
    field("retry", Kind::Inside('{', '}'), ["Retries", "重试"], "attempts: 3, backoff: 10s"),
    field("overlap", Kind::Choice, ["While an earlier run is live", "上一次运行未结束时"], "queue"),
    field("missed", Kind::Choice, ["Of missed runs, make up", "错过的运行如何补跑"], "all"),
    field("shards", Kind::Line, ["Shards, or broadcast", "分片数，或 broadcast"], "1"),
    field("notify", Kind::Inside('[', ']'), ["Channels to notify", "通知渠道"], "ops"),
];

/// Each message, with the field that it belongs beside.
pub type Faults = Vec<(&'static str, String)>;

impl Field {
    /// `None` if a browser would not give the value back as it is.
    fn read(&self, yaml: &str) -> Option<String> {
        let text = match self.kind {
            Kind::Inside(open, close) => yaml.strip_prefix(open)?.strip_suffix(close)?.to_owned(),
            _ if yaml.starts_with('"') => serde_json::from_str(yaml).ok()?,
            _ if yaml.starts_with(['[', '{']) => return None,
            _ => yaml.to_owned(),
        };
        let is_lost = |c: char| c.is_control() && !(self.kind == Kind::Lines && matches!(c, '\n' | '\t'));
        (!text.contains(is_lost) && text == self.trimmed(&text) && !text.trim().is_empty()).then_some(text)
    }

    fn trimmed<'a>(&self, text: &'a str) -> &'a str {
        if self.kind == Kind::Lines { text } else { text.trim() }
    }

    /// On one line.
    fn write(&self, text: &str) -> String {
        match self.kind {
            Kind::Inside(open, close) => format!("{open}{}{close}", text.replace(['\n', '\r'], " ")),
            _ => quote(text),
        }
    }
}

/// Fills the form, and the YAML too.
pub fn fill(fields: &mut Fields, job: &api::Job) {
    FIELDS.iter().for_each(|field| fields.set(field.key, ""));
    let mut more = String::new();
    for (key, yaml) in keys_of(job) {
        match FIELDS.iter().find(|field| field.key == key).and_then(|field| field.read(&yaml)) {
            Some(text) => fields.set(&key, text),
            None => more += &format!("{key}: {yaml}\n"),
        }
    }
    fields.set(MORE, more);
    fields.set(YAML, quoron_jobfile::to_yaml(job));
}

fn given(fields: &Fields) -> impl Iterator<Item = &'static Field> {
    FIELDS.iter().filter(|field| !fields[field.key].trim().is_empty())
}

pub fn to_yaml(fields: &Fields) -> String {
    let lines =
        given(fields).map(|field| format!("{}: {}\n", field.key, field.write(field.trimmed(&fields[field.key]))));
    lines.collect::<String>() + &fields[MORE]
}

pub fn read_yaml(text: &str, namespace: &str) -> Result<api::Job, Fault> {
    let mut documents = Vec::new();
    quoron_jobfile::parse(text, namespace, |document| documents.push(document));
    match (documents.into_iter().collect::<Result<Vec<_>, _>>()?).as_slice() {
        [(_, Document::Job(job))] => Ok((**job).clone()),
        [] => Err(Fault::new(1, "name: it is required")),
        [.., (line, _)] => Err(Fault::new(*line, "this takes one job; `quoron apply` takes several, and other kinds")),
    }
}

/// The field that a message such as `retry.attempts: CAUSE` is about.
pub fn field_of(message: &str) -> Option<&'static str> {
    let key = message.trim_start_matches("jobs[0].").split(['.', ':']).next()?;
    FIELDS.iter().map(|field| field.key).find(|known| *known == key)
}

/// Sets each field that is at fault aside and reads on, so that an empty name hides no wrong cron line.
/// With faults, the job is good only for a preview.
pub fn read_form(fields: &Fields, namespace: &str) -> (Option<api::Job>, Faults) {
    let (mut fields, mut faults) = (fields.clone(), Faults::new());
    loop {
        let fault = match read_yaml(&to_yaml(&fields), namespace) {
            Ok(job) => return (Some(job), faults),
            Err(fault) => fault,
        };
        let on_its_line = given(&fields).nth(fault.line.saturating_sub(1)).map(|field| field.key);
        let key = field_of(&fault.cause).or(on_its_line).unwrap_or(MORE);
        if faults.iter().any(|(earlier, _)| *earlier == key) {
            return (None, faults);
        }
        faults.push((key, fault.cause.strip_prefix(&format!("{key}: ")).unwrap_or(&fault.cause).to_owned()));
        fields.set(key, if key == "name" || (key == "command" && !fields.has(key)) { "stand-in" } else { "" });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_comes_through_the_form_unchanged() {
        for yaml in [
            r#"{name: a, command: "\none\n\ttwo: '#'\n", cron: "* * * * *", params: {a: "b, c}"}, retry: {attempts: 2}, overlap: skip}"#,
            r#"{name: a, command: [sh, -c, x], description: "\r", after: [b, c], shards: broadcast, env: {A: {secret: b}}}"#,
            r#"{name: "007", handler: h, description: " ", every: 90s, labels: {a: b}, paused: true}"#,
        ] {
            let (job, mut fields) = (read_yaml(yaml, "ours").expect(yaml), Fields::default());
            fill(&mut fields, &job);
            assert_eq!(read_form(&fields, "ours"), (Some(job), Vec::new()));
        }
    }

    #[test]
    fn each_fault_goes_beside_its_field_and_the_rest_is_still_read() {
        let (job, faults) =
            read_form(&Fields::parse(b"cron=0+2+*+*+*&timeout=soon&retry=attempts:+0&more=prority:+1"), "ours");
        let mut keys: Vec<_> = faults.iter().map(|(key, _)| *key).collect();
        keys.sort_unstable();
        assert_eq!(keys, ["command", MORE, "name", "retry", "timeout"]);
        assert_eq!(job.expect("a preview").cron, "0 2 * * *");
    }
}
