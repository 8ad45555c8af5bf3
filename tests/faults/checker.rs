//! Judges what clients and executors have recorded. It uses nothing of the product.

use std::{
    collections::{BTreeMap, HashMap},
    time::Instant,
};

/// Of every scheduled job, in milliseconds like all times here.
pub const PERIOD: i64 = 1000;
/// Stands for the job that is triggered.
pub const TRIGGERED: u32 = u32::MAX;

pub fn shards_of(job: u32) -> u16 {
    if job != TRIGGERED && job % 100 == 10 { 8 } else { 1 }
}

/// `run` is the due time, or the trigger's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Start {
    pub job: u32,
    pub run: i64,
    pub shard: u16,
    pub attempt: u16,
    pub token: i64,
    pub time: i64,
    pub executor: u8,
}

/// When an executor was dead, frozen or cut off.
pub struct Absence {
    pub executor: u8,
    pub from: i64,
    pub to: i64,
}

#[derive(Debug)]
pub struct Operation {
    pub register: usize,
    pub began: Instant,
    pub ended: Instant,
    pub written: Option<String>,
    /// The version that a write must replace. Zero for any.
    pub expected: u64,
    pub answer: Answer,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Saw { version: u64, value: String },
    Refused,
    Unknown,
}

/// How often each due time of each job is accounted for.
#[derive(Clone)]
pub struct Ledger {
    first: i64,
    /// By job, then by due time.
    counts: Vec<Vec<u8>>,
}

impl Ledger {
    pub fn new(jobs: u32, first: i64, last: i64) -> Self {
        Self { first, counts: vec![vec![0; ((last - first) / PERIOD + 1) as usize]; jobs as usize] }
    }

    /// Times after the last are passed over.
    pub fn enter(&mut self, job: u32, due: i64, verdict: &mut Verdict) {
        if due < self.first || (due - self.first) % PERIOD != 0 {
            verdict.note("never due", (job, due));
        } else if let Some(count) = self.counts[job as usize].get_mut(((due - self.first) / PERIOD) as usize) {
            *count = count.saturating_add(1);
        }
    }

    pub fn judge(&self, [none, many]: [&'static str; 2], verdict: &mut Verdict) {
        for (job, counts) in self.counts.iter().enumerate() {
            for (count, due) in
                counts.iter().zip((self.first..).step_by(PERIOD as usize)).filter(|(count, _)| **count != 1)
            {
                verdict.note(if *count == 0 { none } else { many }, (job, due));
            }
        }
    }

    fn last(&self) -> i64 {
        self.first + (self.counts[0].len() as i64 - 1) * PERIOD
    }
}

/// For each kind of violation, its count and its first case.
#[derive(Default)]
pub struct Verdict(pub BTreeMap<&'static str, (usize, String)>);

impl Verdict {
    pub fn note(&mut self, kind: &'static str, case: impl std::fmt::Debug) {
        self.0.entry(kind).or_insert_with(|| (0, format!("{case:?}"))).0 += 1;
    }
}

#[derive(Debug, Default)]
pub struct Runs {
    pub scheduled: usize,
    pub triggered: usize,
    /// Shards that ran again because their executor was away.
    pub after_a_loss: usize,
}

/// `ledger` already holds the missed spans. `triggers` says of each number whether it was acknowledged.
pub fn judge_starts(
    mut starts: Vec<Start>,
    mut ledger: Ledger,
    mut triggers: HashMap<i64, bool>,
    absences: &[Absence],
    verdict: &mut Verdict,
) -> Runs {
    let mut runs = Runs::default();
    starts.sort_unstable();
    for run in starts.chunk_by(|a, b| (a.job, a.run) == (b.job, b.run)) {
        let Start { job, run: which, .. } = run[0];
        if job == TRIGGERED {
            runs.triggered += 1;
            if triggers.remove(&which).is_none() {
                verdict.note("never triggered", run);
            }
        } else if which <= ledger.last() {
            runs.scheduled += 1;
            ledger.enter(job, which, verdict);
            if !run.chunk_by(|a, b| a.shard == b.shard).map(|shard| shard[0].shard).eq(0..shards_of(job)) {
                verdict.note("lost shard", run);
            }
        }
        if job != TRIGGERED && run.iter().any(|start| start.time < which) {
            verdict.note("started early", run);
        }
        for pair @ [earlier, later] in run.array_windows().filter(|[a, b]| a.shard == b.shard) {
            // A frozen executor may start what it was sent only after its replacement has.
            let (from, to) = (earlier.time.min(later.time), earlier.time.max(later.time));
            let was_away = absences.iter().any(|it| it.executor == earlier.executor && it.from <= to && from <= it.to);
            if earlier.token == later.token {
                verdict.note("attempt started twice", pair);
            } else if earlier.attempt == later.attempt || earlier.token > later.token || !was_away {
                verdict.note("doubled run", pair);
            } else {
                runs.after_a_loss += 1;
            }
        }
    }
    ledger.judge(["lost run", "run or missed twice"], verdict);
    triggers
        .into_iter()
        .filter(|(_, is_acknowledged)| *is_acknowledged)
        .for_each(|(number, _)| verdict.note("lost trigger", number));
    runs
}

/// `tokens` are in the order in which the attempts of one exclusive job wrote them. Returns the number of attempts.
pub fn judge_exclusive(tokens: &[u64], verdict: &mut Verdict) -> usize {
    tokens.array_windows().filter(|[a, b]| a > b).for_each(|pair| verdict.note("exclusive overlap", pair));
    tokens.chunk_by(|a, b| a == b).count()
}

/// Versions give the one order that the writes can have had, so no search is needed: the history is linearizable if
/// that order fits each value and real time.
pub fn judge_register(operations: &[&Operation], verdict: &mut Verdict) {
    let writes: HashMap<&str, &Operation> =
        operations.iter().filter_map(|it| Some((it.written.as_deref()?, *it))).collect();
    let (mut values, mut versions) = (HashMap::from([(1, "")]), HashMap::from([("", 1)]));
    // When each version is known to have existed, and when each operation that saw or made one began.
    let (mut known, mut begun) = (Vec::new(), Vec::new());
    for operation in operations {
        let Answer::Saw { version, value } = &operation.answer else { continue };
        if *values.entry(*version).or_insert(value) != value || *versions.entry(value).or_insert(*version) != *version {
            verdict.note("write lost or repeated", operation);
        }
        let write = writes.get(&**value).filter(|write| {
            write.answer != Answer::Refused
                && write.began <= operation.ended
                && [0, version.wrapping_sub(1)].contains(&write.expected)
        });
        if (write.is_none() && *version != 1) || operation.written.as_ref().is_some_and(|written| written != value) {
            verdict.note("value from nowhere", operation);
        }
        known.push((operation.ended, *version));
        begun.push((operation.began, *version, operation));
        begun.extend(write.map(|write| (write.began, version - 1, write)));
    }
    known.sort_unstable();
    let mut highest = 0;
    for (_, version) in &mut known {
        highest = highest.max(*version);
        *version = highest;
    }
    for (began, found, operation) in begun {
        if known[..known.partition_point(|(ended, _)| *ended < began)]
            .last()
            .is_some_and(|(_, version)| *version > found)
        {
            verdict.note("stale read or lost write", operation);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn kinds(judge: impl FnOnce(&mut Verdict)) -> Vec<&'static str> {
        let mut verdict = Verdict::default();
        judge(&mut verdict);
        verdict.0.into_keys().collect()
    }

    #[test]
    fn each_way_to_lose_or_double_a_run_is_named() {
        let start =
            |run, attempt, token| Start { job: 0, run, shard: 0, attempt, token, time: 5000 + token, executor: 1 };
        let trigger = Start { job: TRIGGERED, ..start(7, 1, 9) };
        let judged = |more: &[Start], absences: &[Absence]| {
            kinds(|verdict| {
                let mut ledger = Ledger::new(1, 1000, 3000);
                ledger.enter(0, 3000, verdict);
                let triggers = HashMap::from([(7, true), (8, false)]);
                judge_starts([&[start(1000, 1, 1)], more].concat(), ledger, triggers, absences, verdict);
            })
        };
        let with = |more: Start| [start(2000, 1, 2), trigger, more];
        assert!(judged(&with(start(1000, 2, 3)), &[Absence { executor: 1, from: 5002, to: 6000 }]).is_empty());
        assert_eq!(judged(&with(start(1000, 2, 3)), &[Absence { executor: 2, from: 0, to: 6000 }]), ["doubled run"]);
        assert_eq!(judged(&with(start(1000, 1, 1)), &[]), ["attempt started twice"]);
        assert_eq!(judged(&with(start(3000, 1, 3)), &[]), ["run or missed twice"]);
        assert_eq!(judged(&with(start(1500, 1, 3)), &[]), ["never due"]);
        assert_eq!(judged(&with(start(9000, 1, 3)), &[]), ["started early"]);
        assert_eq!(judged(&[], &[]), ["lost run", "lost trigger"]);
        assert_eq!(kinds(|verdict| _ = judge_exclusive(&[1, 2, 1], verdict)), ["exclusive overlap"]);
    }

    #[test]
    fn a_register_that_is_not_linearizable_is_named() {
        let zero = Instant::now();
        let operation = |from: u64, written: Option<&str>, saw: Option<(u64, &str)>| Operation {
            register: 0,
            began: zero + Duration::from_secs(from),
            ended: zero + Duration::from_secs(from + 2),
            written: written.map(Into::into),
            expected: 0,
            answer: saw.map_or(Answer::Unknown, |(version, value)| Answer::Saw { version, value: value.into() }),
        };
        let (acknowledged, unknown) = (operation(0, Some("a"), Some((2, "a"))), operation(5, Some("b"), None));
        let judged = |from, saw| {
            kinds(|verdict| judge_register(&[&acknowledged, &unknown, &operation(from, None, Some(saw))], verdict))
        };
        for (from, saw) in [(1, (1, "")), (9, (2, "a")), (9, (3, "b"))] {
            assert!(judged(from, saw).is_empty());
        }
        assert_eq!(judged(3, (1, "")), ["stale read or lost write"]);
        assert_eq!(judged(1, (3, "b")), ["value from nowhere"]);
        assert_eq!(judged(9, (3, "a")), ["write lost or repeated"]);
        assert!(judged(9, (2, "b")).contains(&"write lost or repeated"));
    }
}
