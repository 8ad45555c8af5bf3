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
    last: String,
}

impl PathRange {
    fn new(namespace: &str, prefix: &str, after: &str) -> Self {
        let (prefix, after) = (path_of(namespace, prefix), path_of(namespace, after));
        // A map panics on a range that ends before it starts.
        let last = format!("{prefix}{}", char::MAX).max(after.clone());
        Self { prefix, after, last }
    }

    fn bounds(&self) -> (Bound<&str>, Bound<&str>) {
        let start =
            if self.after >= self.prefix { Bound::Excluded(&*self.after) } else { Bound::Included(&*self.prefix) };
        (start, Bound::Included(&self.last))
    }

    fn contains(&self, path: &str) -> bool {
        path.starts_with(&self.prefix)
    }
}
