//! One module for each page.

pub mod executors;
mod graph;
pub mod instance;
pub mod instances;
pub mod job;
mod job_controls;
pub mod jobs;
pub mod namespaces;
pub mod nodes;
pub mod overview;
pub mod tokens;
