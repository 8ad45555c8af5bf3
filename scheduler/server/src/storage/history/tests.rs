//! The history against a plain list of the same records.

use quoron_common::time::{DAY, HOUR, MINUTE};
use quoron_proto::store::HistoryPart;
use tempfile::TempDir;

use super::*;

const START: Millis = 1_800_000_000_000;
const FOR_EVER: Retention = Retention { age: Millis::MAX, bytes: u64::MAX };

/// Spread over three jobs and three states, and not in order of time.
fn record(position: u64) -> (String, store::Instance) {
    let scramble = position.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    let scheduled = START + (scramble % 500) as Millis * MINUTE / 7;
    let state = FINAL_STATES[(scramble % 3) as usize].into();
    (format!("job-{}", position % 3), store::Instance { serial: position, scheduled, state, ..Default::default() })
}

async fn store(history: &History, positions: std::ops::RangeInclusive<u64>, time: Millis) {
    let encode = |position| {
        let (job, instance) = record(position);
        store::Archived { namespace: "default".into(), job, item: Some(Item::Instance(instance)) }
            .encode_to_vec()
            .into()
    };
    let positions: Vec<u64> = positions.collect();
    let blocks = positions.chunks(25).map(|chunk| store::Block {
        first: chunk[0],
        time,
        records: chunk.iter().copied().map(encode).collect(),
    });
    history.store_copy(HistoryPart { blocks: blocks.collect(), receipts: Vec::new() }).await.unwrap();
}

async fn prune(history: &History, now: Millis) {
    history.prune(now).await.unwrap();
    history.last_position().await.unwrap();
}

/// Pages through a list, and compares it with what the positions hold.
async fn assert_lists(history: &History, positions: std::ops::RangeInclusive<u64>) {
    for (job, states) in
        [("", &FINAL_STATES[..]), ("job-1", &FINAL_STATES), ("", &FINAL_STATES[1..2]), ("job-2", &FINAL_STATES[..2])]
    {
        let (from, below) = (START + 3 * MINUTE, Position { scheduled: START + HOUR, serial: 0 });
        let mut query = InstanceQuery {
            namespace: "default".into(),
            job: job.into(),
            states: states.to_vec(),
            from,
            below,
            limit: 37,
        };
        let wanted = positions
            .clone()
            .map(record)
            .filter(|(name, it)| (job.is_empty() || name == job) && states.contains(&it.state()));
        let mut expected: Vec<_> = wanted.map(|(_, it)| Position::of(&it)).filter(|at| query.covers(*at)).collect();
        expected.sort_by(|a, b| b.cmp(a));
        let mut found = Vec::new();
        while let page @ [.., (last, _)] = &*history.instances(query.clone()).await.unwrap() {
            found.extend(page.iter().map(|(at, _)| *at));
            query.below = *last;
        }
        assert!(!found.is_empty());
        assert_eq!(found, expected);
    }
}

/// The writer thread holds the database for a moment after the last handle is dropped.
async fn reopen(history: History, directory: &DataDir, retention: Retention) -> History {
    let stores = Arc::downgrade(&history.stores);
    drop(history);
    while stores.strong_count() > 0 {
        tokio::task::yield_now().await;
    }
    loop {
        match History::open(directory, retention) {
            Err(error) if error.to_string().contains("Locked") => tokio::task::yield_now().await,
            opened => return opened.unwrap(),
        }
    }
}

#[tokio::test]
async fn lists_are_right_across_flushes_repeats_and_a_restart() {
    let root = TempDir::new().unwrap();
    let directory = DataDir::open(root.path()).unwrap();
    let history = History::open(&directory, FOR_EVER).unwrap();
    store(&history, 1..=610, START).await;
    store(&history, 600..=1010, START).await;
    assert_lists(&history, 1..=1010).await;
    let history = reopen(history, &directory, FOR_EVER).await;
    assert_eq!(history.last_position().await.unwrap(), 1010);
    assert_lists(&history, 1..=1010).await;
}

#[tokio::test]
async fn old_records_are_pruned_and_a_watch_from_before_them_is_refused() {
    let root = TempDir::new().unwrap();
    let (directory, retention) = (DataDir::open(root.path()).unwrap(), Retention { age: 30 * DAY, ..FOR_EVER });
    let history = History::open(&directory, retention).unwrap();
    for (positions, day) in [(1..=300, 0), (301..=600, 10), (601..=900, 20)] {
        store(&history, positions, START + day * DAY).await;
        prune(&history, START + (day + 9) * DAY).await;
    }
    assert_lists(&history, 1..=900).await;
    prune(&history, START + 31 * DAY).await;
    assert_lists(&history, 301..=900).await;
    let endings = async |after| history.endings(after, 1000, "default".into(), String::new()).await.unwrap();
    assert_eq!(
        (endings(299).await, endings(300).await.map(|(ended, reached)| (ended.len(), reached))),
        (None, Some((600, 900)))
    );

    prune(&history, START + 99 * DAY).await;
    let history = reopen(history, &directory, retention).await;
    assert_eq!((history.stores.segments.all().len(), history.last_position().await.unwrap()), (1, 900));
}

#[tokio::test]
async fn the_size_cap_drops_the_oldest_records() {
    let root = TempDir::new().unwrap();
    let retention = Retention { bytes: 60_000, ..FOR_EVER };
    let history = History::open(&DataDir::open(root.path()).unwrap(), retention).unwrap();
    for part in 0..20 {
        store(&history, part * 500 + 1..=part * 500 + 500, START).await;
        prune(&history, START).await;
    }
    let segments = history.stores.segments.all();
    assert!(segments[0].first > 1 && segments.iter().map(|segment| segment.bytes()).sum::<u64>() <= retention.bytes);
    assert_lists(&history, segments[0].first..=10_000).await;
}

#[tokio::test]
async fn receipts_outlive_their_day_and_then_go() {
    let root = TempDir::new().unwrap();
    let history = History::open(&DataDir::open(root.path()).unwrap(), FOR_EVER).unwrap();
    let receipt = |key: &'static str, time| store::Receipt {
        time,
        call: Some(store::Call { key: key.into(), ..Default::default() }),
        ..Default::default()
    };
    history.store_receipts(vec![receipt("old", START), receipt("new", START + DAY)]).unwrap();
    prune(&history, START + RECEIPT_LIFE).await;
    assert!(history.receipt(b"old").unwrap().is_some());
    prune(&history, START + 2 * DAY).await;
    assert_eq!(
        (history.receipt(b"old").unwrap(), history.receipt(b"new").unwrap()),
        (None, Some(receipt("new", START + DAY)))
    );
}

#[tokio::test]
async fn a_creation_that_was_cut_short_starts_again() {
    let root = TempDir::new().unwrap();
    let directory = DataDir::open(root.path()).unwrap();
    std::fs::create_dir_all(root.path().join("history/scratch")).unwrap();
    std::fs::write(root.path().join("history/scratch/0.jnl"), "").unwrap();
    let history = History::open(&directory, FOR_EVER).unwrap();
    store(&history, 1..=10, START).await;
    assert_lists(&history, 1..=10).await;
    assert!(!root.path().join("history/scratch").exists());
}

#[tokio::test]
async fn a_copied_history_is_pruned_in_parts_too() {
    let root = TempDir::new().unwrap();
    let history = History::open(&DataDir::open(root.path()).unwrap(), Retention { age: 30 * DAY, ..FOR_EVER }).unwrap();
    for (positions, day) in [(1..=300, 0), (301..=600, 10), (601..=900, 20)] {
        store(&history, positions, START + day * DAY).await;
    }
    prune(&history, START + 31 * DAY).await;
    assert_lists(&history, 301..=900).await;
}

#[tokio::test]
async fn what_is_pruned_leaves_no_files_behind() {
    fn files_in(path: &std::path::Path) -> usize {
        std::fs::read_dir(path).map_or(1, |entries| entries.flatten().map(|entry| files_in(&entry.path())).sum())
    }
    let root = TempDir::new().unwrap();
    let (directory, retention) = (DataDir::open(root.path()).unwrap(), Retention { age: 2 * DAY, ..FOR_EVER });
    let (history, mut files) = (History::open(&directory, retention).unwrap(), Vec::new());
    for day in 0..40 {
        let time = START + day as Millis * DAY;
        store(&history, day * 100 + 1..=day * 100 + 100, time).await;
        let call = Some(store::Call { key: day.to_string().into(), ..Default::default() });
        history.store_receipts(vec![store::Receipt { time, call, ..Default::default() }]).unwrap();
        prune(&history, time).await;
        files.push(files_in(root.path()));
    }
    let most = |days: &[usize]| days.iter().copied().max().unwrap();
    assert!(most(&files[30..]) < most(&files[..10]) * 3 / 2, "{files:?}");

    let history = reopen(history, &directory, retention).await;
    assert_lists(&history, 3701..=4000).await;
    assert_eq!([b"37", b"38", b"39"].map(|key| history.receipt(key).unwrap().is_some()), [false, true, true]);
}

#[tokio::test]
async fn a_reader_finishes_what_is_pruned_under_it() {
    let root = TempDir::new().unwrap();
    let history = History::open(&DataDir::open(root.path()).unwrap(), Retention { age: DAY, ..FOR_EVER }).unwrap();
    store(&history, 1..=100, START).await;
    prune(&history, START + HOUR * 2).await;
    let reader = history.stores.segments.all()[0].blocks.after(0);
    for day in 1..10 {
        store(&history, day * 100 + 1..=day * 100 + 100, START + day as Millis * DAY).await;
        prune(&history, START + day as Millis * DAY).await;
    }
    assert!(history.stores.segments.all()[0].first > 100 && root.path().join("history/0").exists());
    assert_eq!(reader.map(|block| block.unwrap().records.len()).sum::<usize>(), 100);
    prune(&history, START + 9 * DAY).await;
    assert!(!root.path().join("history/0").exists());
}
