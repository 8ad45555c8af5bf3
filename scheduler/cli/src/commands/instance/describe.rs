//! An instance in full, for people.

use quoron_proto::api::{self, attempt::Outcome, instance::State};

use crate::{moment, output};

/// Of an instance with more, the shards that have succeeded are left out, and then the last.
const SHARDS_SHOWN: usize = 20;

pub fn describe(instance: &api::Instance) -> String {
    let progress = instance.progress.unwrap_or_default();
    let api::Progress { waiting, running, succeeded, unsuccessful, fraction, .. } = progress;
    let counts = format!("{succeeded} succeeded, {unsuccessful} did not, {running} running, {waiting} waiting");
    let is_under_way = instance.state() == State::Running && fraction > 0.0;
    let mut text = output::details([
        ("Instance", instance.id.clone()),
        ("State", instance.state().as_str_name().to_owned()),
        ("Reason", instance.reason.clone()),
        ("Kind", instance.kind().as_str_name().to_lowercase()),
        ("Job version", instance.job_version.to_string()),
        ("Retry of", instance.retry_of.clone()),
        ("Key", instance.key.clone()),
        ("Parameters", output::pairs(&instance.params)),
        ("Outputs", output::pairs(&instance.outputs)),
        ("Range", instance.range.map(|range| format!("{}..{}", range.start, range.end)).unwrap_or_default()),
        ("Shards", if instance.shard_total > 1 { counts } else { String::new() }),
        ("Progress", if is_under_way { format!("{:.1}%", fraction * 100.0) } else { String::new() }),
        ("Scheduled", moment::in_full(instance.scheduled_time, "")),
        ("Started", moment::in_full(instance.start_time, "")),
        ("Estimated end", moment::in_full(progress.estimated_end_time, "")),
        ("Ended", moment::in_full(instance.end_time, "")),
    ]);

    let is_of_note = |shard: &&api::Shard| instance.shards.len() <= SHARDS_SHOWN || shard.state() != State::Succeeded;
    let shown: Vec<_> = instance.shards.iter().filter(is_of_note).take(SHARDS_SHOWN).collect();
    let attempts = || shown.iter().flat_map(|shard| shard.attempts.iter().map(move |attempt| (*shard, attempt)));
    if attempts().next().is_some() {
        let table = output::table(["SHARD", "ATTEMPT", "EXECUTOR", "OUTCOME", "TOOK", "NOTE"], attempts().map(row));
        text += &format!("Attempts:\n{}", output::indent(&table));
    }
    if shown.len() < instance.shards.len() || instance.next_shard != 0 {
        text += "Not every shard is shown; see --shard and -o json.\n";
    }
    if let Some((_, attempt)) = attempts().rfind(|(_, attempt)| !attempt.output_tail.is_empty()) {
        text += &format!("Output:\n{}", output::indent(&String::from_utf8_lossy(&attempt.output_tail)));
    }
    text
}

fn row((shard, attempt): (&api::Shard, &api::Attempt)) -> [String; 6] {
    let (outcome, note) = match attempt.outcome() {
        Outcome::Unspecified => {
            let progress = (shard.total != 0).then(|| format!("{} of {}", shard.done, shard.total));
            let checkpoint = (!shard.checkpoint.is_empty()).then(|| format!("checkpoint {}", shard.checkpoint));
            ("RUNNING", progress.into_iter().chain(checkpoint).collect::<Vec<_>>().join(", "))
        }
        outcome => (outcome.as_str_name(), attempt.message.clone()),
    };
    let took = output::took(attempt.start_time, attempt.end_time);
    [shard.index.to_string(), attempt.number.to_string(), attempt.executor.clone(), outcome.to_owned(), took, note]
}
