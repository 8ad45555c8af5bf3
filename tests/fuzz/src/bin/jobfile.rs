//! Any job file is refused, or its jobs read back from their export.

#![no_main]

use quoron_jobfile as jobfile;
use quoron_proto::api::Job;

fn jobs_in(text: &str) -> Vec<Job> {
    let mut jobs = Vec::new();
    jobfile::parse(text, "default", |document| {
        if let Ok((_, jobfile::Document::Job(job))) = document {
            jobs.push(*job);
        }
    });
    jobs
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    for job in jobs_in(text) {
        let exported = jobfile::to_yaml(&job);
        assert_eq!(jobs_in(&exported), [job], "{exported}");
    }
});
