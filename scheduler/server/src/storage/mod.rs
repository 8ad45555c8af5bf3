//! A node's data directory: its identity, the Raft log, the snapshot and the history.

mod data_dir;
mod history;
mod log;
mod machine;
pub mod snapshot_file;

pub use data_dir::{DataDir, random_id};
pub use history::{History, RECEIPT_LIFE, Retention};
pub use log::LogStore;
pub use machine::Machine;

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use openraft::{
        StorageError,
        testing::log::{StoreBuilder, Suite},
    };
    use tempfile::TempDir;

    use super::*;
    use crate::raft::Types;

    struct Builder;

    impl StoreBuilder<Types, LogStore, Machine, TempDir> for Builder {
        async fn build(&self) -> Result<(TempDir, LogStore, Machine), StorageError<Types>> {
            let root = TempDir::new().unwrap();
            let directory = Arc::new(DataDir::open(root.path()).unwrap());
            let (log, history) = (
                LogStore::open(&directory).unwrap(),
                History::open(&directory, Retention { age: i64::MAX, bytes: u64::MAX }).unwrap(),
            );
            Ok((root, log, Machine::open(directory, history, u64::MAX).unwrap()))
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn openrafts_storage_suite_passes() {
        Suite::test_all(Builder).await.unwrap();
    }
}
