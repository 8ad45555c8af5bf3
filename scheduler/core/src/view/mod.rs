//! The state as users and executors see it.

mod assignments;
mod demand;
mod executors;
mod gauges;
mod instances;
mod jobs;
mod overview;
mod progress;
pub(crate) mod reasons;
mod search;

use std::ops::Bound;

pub use assignments::Outbox;
pub use instances::{InstanceQuery, Position, ended_instance, ended_summary};
pub use jobs::missed_span;

use crate::definition::path_of;

/// The paths `namespace/name` whose name begins with `prefix` and comes after `after`.
struct PathRange {
    prefix: String,
    after: String,
}

impl PathRange {
    fn new(namespace: &str, prefix: &str, after: &str) -> Self {
        Self { prefix: path_of(namespace, prefix), after: path_of(namespace, after) }
    }

    /// Where the range starts. It ends at the first path that it does not contain.
    fn bounds(&self) -> (Bound<&str>, Bound<&str>) {
        let start =
            if self.after >= self.prefix { Bound::Excluded(&*self.after) } else { Bound::Included(&*self.prefix) };
        (start, Bound::Unbounded)
    }

    fn contains(&self, path: &str) -> bool {
        path.starts_with(&self.prefix)
    }
}
