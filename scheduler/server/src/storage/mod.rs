//! A node's data directory: its identity, the Raft log, the snapshot and the history.

pub mod backup_file;
mod data_dir;
mod frames;
mod history;
mod log;
mod machine;
pub mod snapshot_file;
pub mod succession;

use std::sync::Arc;

use anyhow::{Context, ensure};
pub use data_dir::{DataDir, random_id};
pub use history::{History, RECEIPT_LIFE, Retention};
pub use log::LogStore;
pub use machine::{Machine, MachineSettings, SnapshotWanted};

pub fn open(
    directory: &Arc<DataDir>,
    retention: Retention,
    settings: MachineSettings,
) -> anyhow::Result<(LogStore, History, Machine)> {
    let open = || {
        let log = LogStore::open(directory).context("cannot open the Raft log")?;
        let (history, last) = History::open_at(directory, retention).context("cannot open the history")?;
        let machine =
            Machine::open(Arc::clone(directory), history.clone(), settings).context("cannot read the snapshot")?;
        // fjall takes damage in its journal for a torn tail, and cuts the rest off.
        let needed = machine.state.try_read()?.archived();
        ensure!(
            last >= needed,
            "the history is damaged: it ends at the record {last}, and the snapshot needs {needed}"
        );
        Ok((log, history, machine))
    };
    open().with_context(|| DataDir::unusable(directory.path()))
}

#[cfg(test)]
mod tests {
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
            let settings = MachineSettings { snapshot_after_bytes: u64::MAX, max_cluster_version: 1 };
            let (log, _, machine) = open(&directory, Retention { age: i64::MAX, bytes: u64::MAX }, settings).unwrap();
            Ok((root, log, machine))
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn openrafts_storage_suite_passes() {
        Suite::test_all(Builder).await.unwrap();
    }
}
