//! An executor's data directory: its id, its journal and its attempts' output.

mod journal;
mod output;
mod outputs;

use std::{fs, io, os::unix::fs::DirBuilderExt, path::Path};

use quoron_proto::store::JournalEntry;

use self::{journal::Journal, outputs::Outputs};
pub use self::{journal::open_database, output::Output};

pub struct Storage {
    pub id: String,
    /// Made with the directory, which one process has at a time.
    pub lock_id: String,
    pub journal: Journal,
    pub outputs: Outputs,
    /// What the last process left in the journal.
    pub left: Vec<JournalEntry>,
}

impl Storage {
    /// A new directory takes `new_id`.
    pub fn open(path: &Path, new_id: &str) -> io::Result<Self> {
        // Output may hold anything that a job prints.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.join("output"))?;
        let (journal, [id, lock_id], left) = Journal::open(&path.join("journal"), new_id)?;
        Ok(Self { id, lock_id, journal, outputs: Outputs::open(path.join("output"))?, left })
    }
}
