//! Kubernetes's CronJobs. A pod's command becomes a command job, for a pool of executors in the pod's image.

use std::{cell::RefCell, collections::BTreeSet};

use anyhow::anyhow;
use quoron_common::{
    time::{self, MINUTE, SECOND},
    to_name,
};
use quoron_proto::api::{
    self,
    job::{Missed, Overlap},
    value::Source as ValueSource,
};

use super::{Import, Source, plain};
use crate::tree::{self, Fault, Node, Value};

/// They change nothing of what runs or when, and `kubectl get` fills most of them in.
const IMMATERIAL: [&str; 15] = [
    "apiVersion",
    "metadata",
    "status",
    "name",
    "successfulJobsHistoryLimit",
    "failedJobsHistoryLimit",
    "ttlSecondsAfterFinished",
    "restartPolicy",
    "dnsPolicy",
    "schedulerName",
    "imagePullPolicy",
    "terminationMessagePath",
    "terminationMessagePolicy",
    "completionMode",
    "podReplacementPolicy",
];

pub fn cronjob(import: &mut Import, source: &Source) -> anyhow::Result<()> {
    let mut manifests = Vec::new();
    let located = |Fault { line, cause }| anyhow!("{}: {cause}", source.at(line));
    tree::parse(&source.text, |root| {
        for node in root.items() {
            manifests.extend(node.get("items").map_or(std::slice::from_ref(node), Node::items).iter().cloned());
        }
    })
    .map_err(located)?;
    for manifest in &manifests {
        // The API's own lists leave the kind out.
        let kind =
            manifest.text_at("kind").or(manifest.get("spec").and_then(|spec| spec.get("schedule")).map(|_| "CronJob"));
        if !kind.is_some_and(|kind| kind.eq_ignore_ascii_case("CronJob")) {
            import.note(
                &source.at(manifest.line),
                format!(
                    "not imported, because it is {}, and no CronJob",
                    kind.map_or("of no kind".to_owned(), |kind| format!("a {kind}"))
                ),
            );
            continue;
        }
        let reader = Reader::default();
        let job = reader.job(manifest);
        reader.note_the_rest(manifest, "");
        let mut notes = reader.notes.take();
        notes.sort();
        notes.into_iter().for_each(|(line, note)| import.note(&source.at(line), note));
        match job {
            Ok(job) => {
                let (name, group) =
                    (import.free_name(&job.namespace, &job.name), import.group_for(&job.namespace, &job.group));
                import.add(&source.at(manifest.line), api::Job { name, group, ..job })?;
            }
            Err(Fault { line, cause }) => import.note(&source.at(line), format!("not imported, because of {cause}")),
        }
    }
    Ok(())
}

/// Remembers what has been read, so that it can tell of all else.
#[derive(Default)]
struct Reader {
    /// The addresses of the nodes.
    read: RefCell<BTreeSet<*const Node>>,
    notes: RefCell<Vec<(usize, String)>>,
}

impl Reader {
    fn at<'a>(&self, node: &'a Node, path: &str) -> Option<&'a Node> {
        path.split('.')
            .try_fold(node, |node, key| node.get(key).inspect(|found| _ = self.read.borrow_mut().insert(*found)))
    }

    fn text<'a>(&self, node: &'a Node, path: &str) -> Option<&'a str> {
        self.at(node, path)?.text()
    }

    fn number(&self, node: &Node, path: &str) -> Result<Option<u32>, Fault> {
        let not_a_number = |text| Fault::new(node.line_of(path), format!("{path}: {text:?} is no whole number"));
        self.text(node, path).map(|text| text.parse().map_err(|_| not_a_number(text))).transpose()
    }

    fn seconds(&self, node: &Node, path: &str) -> Result<Option<prost_types::Duration>, Fault> {
        Ok(self.number(node, path)?.map(|seconds| prost_types::Duration { seconds: seconds.into(), nanos: 0 }))
    }

    fn note(&self, line: usize, note: impl Into<String>) {
        self.notes.borrow_mut().push((line, note.into()));
    }

    fn note_the_rest(&self, node: &Node, path: &str) {
        for entry in node.items().iter().flat_map(Node::entries).filter(|entry| !IMMATERIAL.contains(&&*entry.key)) {
            let is_empty =
                entry.node.items().iter().all(|it| matches!(&it.value, Value::Map(entries) if entries.is_empty()));
            if self.read.borrow().contains(&std::ptr::from_ref(&entry.node)) {
                self.note_the_rest(&entry.node, &format!("{}.", entry.key));
            } else if !is_empty {
                self.note(
                    entry.line,
                    format!("{path}{} is not carried over; set it on the executors' pods", entry.key),
                );
            }
        }
    }

    /// Its group is still its image.
    fn job(&self, manifest: &Node) -> Result<api::Job, Fault> {
        let required = |node, path| {
            self.at(node, path).ok_or_else(|| Fault::new(Node::line_of(node, path), format!("{path}: it is missing")))
        };
        self.at(manifest, "kind");
        let (spec, name) = (required(manifest, "spec")?, self.text(manifest, "metadata.name").unwrap_or_default());
        let (of_job, pod) = (required(spec, "jobTemplate.spec")?, required(spec, "jobTemplate.spec.template.spec")?);
        let overlap = match &*self.text(spec, "concurrencyPolicy").unwrap_or("allow").to_lowercase() {
            "allow" => Overlap::Allow,
            // Once the earlier one has ended, the controller starts the latest that it has passed over.
            "forbid" => Overlap::Coalesce,
            "replace" => Overlap::Replace,
            other => {
                return Err(Fault::new(
                    spec.line_of("concurrencyPolicy"),
                    format!("concurrencyPolicy: {other:?} is not known"),
                ));
            }
        };
        let labels = self.at(manifest, "metadata.labels").into_iter().flat_map(Node::entries);
        let mut labels: Vec<_> =
            labels.filter_map(|entry| Some((entry.key.to_string(), entry.node.text()?.to_owned()))).collect();
        if self.text(spec, "suspend").is_some_and(|it| ["true", "yes", "on"].contains(&&*it.to_lowercase())) {
            labels.push(("cronjob-status".to_owned(), "suspended".to_owned()));
        }
        let retries = self.number(of_job, "backoffLimit")?.unwrap_or(6);
        let (shards, parallelism) = (self.number(of_job, "completions")?, self.number(of_job, "parallelism")?);
        let shards = shards.or(parallelism).filter(|shards| *shards > 1);
        if shards.is_some() {
            self.note(
                of_job.line,
                "each pod is a shard, whose index is in QUORON_SHARD_INDEX, and has retries of its own",
            );
        }
        let mut job = api::Job {
            name: name.to_owned(),
            namespace: self.text(manifest, "metadata.namespace").map(to_name).unwrap_or_default(),
            labels: labels.into_iter().collect(),
            timezone: self.text(spec, "timeZone").unwrap_or_default().to_owned(),
            overlap: overlap.into(),
            missed: Missed::Latest.into(),
            max_wait: self.seconds(spec, "startingDeadlineSeconds")?,
            deadline: self.seconds(of_job, "activeDeadlineSeconds")?,
            timeout: self.seconds(pod, "activeDeadlineSeconds")?,
            kill_grace: self.seconds(pod, "terminationGracePeriodSeconds")?.or(time::to_duration(30 * SECOND)),
            retry: (retries > 0).then(|| api::Retry {
                attempts: retries.saturating_add(1),
                backoff: None,
                max_backoff: time::to_duration(6 * MINUTE),
            }),
            shards,
            max_parallel: shards.map(|_| parallelism.unwrap_or(1)).filter(|most| Some(*most) < shards),
            ..Default::default()
        };
        job.timeout =
            job.timeout.filter(|timeout| job.deadline.is_none_or(|deadline| timeout.seconds < deadline.seconds));
        set_schedule(required(spec, "schedule")?, &mut job)?;
        let Some((container, others)) = required(pod, "containers")?.items().split_first() else {
            return Err(Fault::new(pod.line, "containers: there is none"));
        };
        others.iter().for_each(|other| self.note(other.line, "only the first container is carried over"));
        self.set_work(container, &mut job);
        Ok(job)
    }

    fn set_work(&self, container: &Node, job: &mut api::Job) {
        let image = self.text(container, "image").unwrap_or_default();
        image.clone_into(&mut job.group);
        self.note(container.line_of("image"), format!("it needs executors in the image {image}"));
        job.workdir = self.text(container, "workingDir").unwrap_or_default().to_owned();
        let [cpu, memory] = ["cpu", "memory"]
            .map(|what| self.text(container, &format!("resources.requests.{what}")).unwrap_or_default().to_owned());
        job.resources = Some(api::Resources { cpu, memory }).filter(|it| *it != api::Resources::default());

        for variable in self.at(container, "env").into_iter().flat_map(Node::items) {
            let name = variable.text_at("name").unwrap_or_default();
            let reference = variable.get("valueFrom").and_then(|from| from.get("secretKeyRef"));
            let value = match (self.text(variable, "value"), reference) {
                (_, Some(secret)) => {
                    let key = self.text(variable, "valueFrom.secretKeyRef.key").unwrap_or_default();
                    let secret = secret.text_at("name").unwrap_or_default();
                    let file = format!("{secret}.{key}");
                    self.note(
                        variable.line,
                        format!(
                            "the executors need the key {key} of the Secret {secret} as {file} in their --secrets-dir"
                        ),
                    );
                    api::Value { source: Some(ValueSource::Secret(file)) }
                }
                (None, _) if variable.get("valueFrom").is_some() => continue,
                (text, _) => plain(&self.expand(text.unwrap_or_default(), job, variable.line)),
            };
            job.env.insert(name.to_owned(), value);
        }
        let words = |key| {
            self.at(container, key)
                .into_iter()
                .flat_map(Node::items)
                .filter_map(|word| Some(self.expand(word.text()?, job, word.line)))
                .collect::<Vec<_>>()
        };
        let (command, arguments) = (words("command"), words("args"));
        job.argv = if command.is_empty() {
            self.note(
                container.line,
                "it runs its image's entrypoint, which is not in the manifest; put that in place of IMAGE_ENTRYPOINT",
            );
            vec!["IMAGE_ENTRYPOINT".to_owned()]
        } else {
            command
        };
        job.argv.extend(arguments);
    }

    /// The kubelet fills in `$(NAME)`, and reads `$$` as `$`.
    fn expand(&self, text: &str, job: &api::Job, line: usize) -> String {
        let fill = |part: &str| {
            let mut pieces = part.split("$(");
            let start = pieces.next().unwrap_or_default().to_owned();
            pieces.fold(start, |text, piece| {
                let variable = piece
                    .split_once(')')
                    .and_then(|(name, rest)| Some((name, job.env.get(name)?.source.as_ref()?, rest)));
                match variable {
                    Some((_, ValueSource::Text(value), rest)) if text.len() < quoron_core::limits::JOB_BYTES => {
                        text + value + rest
                    }
                    Some((name, ..)) => {
                        self.note(
                            line,
                            format!("$({name}) is not filled in; let a shell read it from the environment"),
                        );
                        text + "$(" + piece
                    }
                    None => text + "$(" + piece,
                }
            })
        };
        text.split("$$").map(fill).collect::<Vec<_>>().join("$")
    }
}

fn set_schedule(node: &Node, job: &mut api::Job) -> Result<(), Fault> {
    let mut fields: Vec<_> = node.text().unwrap_or_default().split_whitespace().map(str::to_owned).collect();
    if let Some(zone) = fields.first().and_then(|first| first.strip_prefix("CRON_TZ=").or(first.strip_prefix("TZ="))) {
        job.timezone = zone.to_owned();
        fields.remove(0);
    }
    match &mut *fields {
        [] => return Err(Fault::new(node.line, "schedule: it is empty")),
        [word, period] if word == "@every" => {
            job.every = time::to_duration(
                time::parse_duration(period).map_err(|cause| Fault::new(node.line, format!("schedule: {cause}")))?,
            );
            return Ok(());
        }
        // If both are restricted, either may match. A step counts as a restriction there, and here only without its `*`.
        [_, _, day, _, weekday]
            if [&day, &weekday].iter().all(|field| !["*", "?", "*/1"].contains(&field.as_str())) =>
        {
            (*day, *weekday) = (day.replace('*', "1-31"), weekday.replace('*', "0-6"));
        }
        _ => {}
    }
    job.cron = fields.join(" ");
    Ok(())
}
