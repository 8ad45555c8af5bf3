//! Quantiles, for benchmarks.

use std::time::Instant;

pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted[((sorted.len() as f64 * share).ceil() as usize).max(1) - 1]
}

pub fn report(what: &str, mut millis: Vec<f64>) {
    millis.sort_by(f64::total_cmp);
    let [p50, p99, max] = [0.5, 0.99, 1.0].map(|share| quantile(&millis, share));
    println!("{what}: p50={p50:.1} p99={p99:.1} max={max:.1} ms");
}

pub async fn time_each(what: &str, samples: usize, mut work: impl AsyncFnMut()) {
    let mut millis = Vec::new();
    for _ in 0..samples {
        let began = Instant::now();
        work().await;
        millis.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    report(what, millis);
}
