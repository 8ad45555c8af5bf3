//! Named tables that can be made and dropped for ever.
//!
//! A fjall database never forgets a keyspace: its record of them grows with the square of the number that it has
//! had. So each database takes only so many, and is removed when the last of them is gone.

use std::{
    fs::{self, File},
    io,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use fjall::{AbstractTree, Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode, SeqNo};
use parking_lot::Mutex;

use super::failed;

const TABLES_IN_A_DATABASE: u64 = if cfg!(test) { 8 } else { 128 };
/// Databases are made and removed under this name, because fjall cannot open half of one.
const SCRATCH: &str = "scratch";

/// Its files stay for as long as it is held, even if it is deleted.
#[derive(Clone)]
pub struct Table(Arc<Handle>);

struct Handle {
    keyspace: Keyspace,
    database: Arc<Database>,
    is_deleted: AtomicBool,
}

impl Drop for Handle {
    /// fjall unlinks a deleted keyspace's files but keeps them open, and so on the disk. Emptying it closes them.
    fn drop(&mut self) {
        let tree = &self.keyspace.tree;
        let forget_versions = |()| tree.get_version_history_lock().maintenance(self.keyspace.path(), SeqNo::MAX);
        if *self.is_deleted.get_mut()
            && let Err(error) = tree.drop_range::<&[u8], _>(..).and_then(forget_versions)
        {
            tracing::warn!("pruned history may take room on the disk until a restart: {error}");
        }
    }
}

impl Deref for Table {
    type Target = Keyspace;

    fn deref(&self) -> &Keyspace {
        &self.0.keyspace
    }
}

impl Table {
    pub fn batch(&self) -> OwnedWriteBatch {
        self.0.database.batch()
    }

    pub fn delete(&self) -> io::Result<()> {
        self.0.database.delete_keyspace(self.0.keyspace.clone()).map_err(failed)?;
        self.0.is_deleted.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// fjall's iterators do not keep their keyspace's files.
    pub fn held_by<I: Iterator>(&self, rows: I) -> impl Iterator<Item = I::Item> + use<I> {
        rows.scan(self.clone(), |_, row| Some(row))
    }
}

pub struct Tables {
    path: PathBuf,
    /// Each with the number of its directory, oldest first. New tables go into the last.
    databases: Mutex<Vec<(u64, Arc<Database>)>>,
}

fn open_database(path: &Path) -> io::Result<Arc<Database>> {
    let builder = Database::builder(path).cache_size(8 << 20).worker_threads(1).max_journaling_size(64 << 20);
    // Connections may take three quarters of the descriptors, and several databases share the rest.
    builder.max_cached_files(Some(64)).open().map(Arc::new).map_err(failed)
}

impl Tables {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let tables = Self { path, databases: Mutex::default() };
        tables.clear_scratch()?;
        let mut databases = Vec::new();
        for entry in fs::read_dir(&tables.path)? {
            let entry = entry?;
            if let Ok(number) = entry.file_name().to_string_lossy().parse() {
                databases.push((number, open_database(&entry.path())?));
            }
        }
        if databases.is_empty() {
            databases.push(tables.create_database(0)?);
        }
        databases.sort_by_key(|(number, _)| *number);
        *tables.databases.lock() = databases;
        Ok(tables)
    }

    /// Makes it if it is not there.
    pub fn get(&self, name: &str) -> io::Result<Table> {
        let mut databases = self.databases.lock();
        let newest = databases.len() - 1;
        let home = databases.iter().position(|(_, database)| database.keyspace_exists(name)).unwrap_or(newest);
        let (number, database) = databases[home].clone();
        let options = || KeyspaceCreateOptions::default().max_memtable_size(2 << 20);
        let keyspace = database.keyspace(name, options).map_err(failed)?;
        if home == newest && keyspace.id() >= TABLES_IN_A_DATABASE {
            databases.push(self.create_database(number + 1)?);
        }
        Ok(Table(Arc::new(Handle { keyspace, database, is_deleted: AtomicBool::new(false) })))
    }

    /// The numbers N of the tables named `prefix-N`, in order.
    pub fn numbered(&self, prefix: &str) -> Vec<u64> {
        let names: Vec<_> = self.databases.lock().iter().flat_map(|(_, it)| it.list_keyspace_names()).collect();
        let mut numbers: Vec<u64> =
            names.iter().filter_map(|name| name.strip_prefix(prefix)?.strip_prefix('-')?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn sync(&self) -> io::Result<()> {
        let databases = self.databases.lock().clone();
        databases.iter().try_for_each(|(_, database)| database.persist(PersistMode::SyncAll)).map_err(failed)
    }

    pub fn remove_spent_databases(&self) -> io::Result<()> {
        let mut databases = self.databases.lock();
        let is_spent = |(_, it): &(u64, Arc<Database>)| it.keyspace_count() == 0 && Arc::strong_count(it) == 1;
        while let Some(spent) = databases[..databases.len() - 1].iter().position(is_spent) {
            let (number, database) = databases.remove(spent);
            drop(database);
            self.rename(&number.to_string(), SCRATCH)?;
            self.clear_scratch()?;
        }
        Ok(())
    }

    fn create_database(&self, number: u64) -> io::Result<(u64, Arc<Database>)> {
        drop(open_database(&self.path.join(SCRATCH))?);
        self.rename(SCRATCH, &number.to_string())?;
        Ok((number, open_database(&self.path.join(number.to_string()))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))?;
        File::open(&self.path)?.sync_all()
    }

    fn clear_scratch(&self) -> io::Result<()> {
        let scratch = self.path.join(SCRATCH);
        if scratch.exists() { fs::remove_dir_all(scratch) } else { Ok(()) }
    }
}
