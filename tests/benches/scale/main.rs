//! Three nodes under mixed jobs, with a million jobs, for half an hour, and through each interface.
//!
//! `cargo bench --workspace --bench scale -- [CASE]...`

#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod cloud;
mod interfaces;
mod million;
mod mixed;

use quoron_tests::Cluster;

const CASES: [&str; 9] = [
    "mixed:10000x20",
    "mixed:50000x60",
    "mixed:100000x60",
    "delay:50000x20",
    "sync:50000x20",
    "trigger",
    "interfaces",
    "million",
    "mixed:20000x1800",
];

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for case in quoron_tests::cases(&CASES) {
        println!("== {case}");
        let (name, size) = case.split_once(':').unwrap_or((&case, ""));
        let load =
            || size.split_once('x').map(|(rate, seconds)| (rate.parse().unwrap(), seconds.parse().unwrap())).unwrap();
        match name {
            // The history must fill up and be pruned within a long run.
            "mixed" => mixed::measure(&Cluster::start_with(3, &["--history-bytes", "536870912"]).await, load()).await,
            "delay" => mixed::measure(&cloud::with_network_delay().await.0, load()).await,
            "sync" => mixed::measure(&cloud::with_slow_syncs().await, load()).await,
            "trigger" => interfaces::trigger_to_start().await,
            "interfaces" => interfaces::at_two_sizes().await,
            "million" => million::measure(size.parse().unwrap_or(1_000_000)).await,
            _ => panic!("{case} is not like one of {CASES:?}"),
        }
    }
}
