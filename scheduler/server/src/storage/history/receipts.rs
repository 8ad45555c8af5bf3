//! The replies to recent calls, by request id. Each day has a keyspace, which is dropped whole.

use std::{collections::BTreeMap, io};

use bytes::Bytes;
use fjall::{Database, Keyspace};
use parking_lot::RwLock;
use prost::Message;
use quoron_common::time::{DAY, Millis};
use quoron_proto::store::Receipt;

use super::{failed, keyspace, numbered};

/// How long a call's first reply answers its repeats.
pub const RECEIPT_LIFE: Millis = DAY;

pub struct Receipts(RwLock<BTreeMap<u64, Keyspace>>);

fn day_of(time: Millis) -> u64 {
    (time.max(0) / DAY) as u64
}

impl Receipts {
    pub fn open(database: &Database) -> io::Result<Self> {
        let receipts = Self(RwLock::default());
        numbered(database, "receipts").into_iter().try_for_each(|day| receipts.of_day(database, day).map(drop))?;
        Ok(receipts)
    }

    pub fn store(&self, database: &Database, receipts: Vec<Receipt>) -> io::Result<()> {
        if receipts.is_empty() {
            return Ok(());
        }
        let mut batch = database.batch();
        for receipt in receipts {
            let key = receipt.call.as_ref().map(|call| &*call.key).unwrap_or_default();
            batch.insert(&self.of_day(database, day_of(receipt.time))?, key, receipt.encode_to_vec());
        }
        batch.commit().map_err(failed)
    }

    /// The latest with this key.
    pub fn get(&self, key: &[u8]) -> io::Result<Option<Receipt>> {
        let value =
            self.0.read().values().rev().find_map(|day| day.get(key).transpose()).transpose().map_err(failed)?;
        Ok(value.map(|value| Receipt::decode(&*value)).transpose()?)
    }

    pub fn all(&self) -> impl Iterator<Item = io::Result<Bytes>> + use<> {
        let days: Vec<Keyspace> = self.0.read().values().cloned().collect();
        days.into_iter().flat_map(|day| day.iter()).map(|row| row.value().map(Bytes::from_owner).map_err(failed))
    }

    /// The newest day stays, so that no write, however old its time, meets a keyspace that is being dropped.
    pub fn prune(&self, database: &Database, now: Millis) -> io::Result<()> {
        let days = self.0.read().clone();
        for (day, keyspace) in days.into_iter().rev().skip(1).filter(|(day, _)| *day < day_of(now - RECEIPT_LIFE)) {
            self.0.write().remove(&day);
            database.delete_keyspace(keyspace).map_err(failed)?;
        }
        Ok(())
    }

    /// A receipt that the log replays from before the newest day goes into that day's keyspace too.
    fn of_day(&self, database: &Database, day: u64) -> io::Result<Keyspace> {
        if let Some((_, newest)) = self.0.read().last_key_value().filter(|(newest, _)| **newest >= day) {
            return Ok(newest.clone());
        }
        keyspace(database, &format!("receipts-{day}"))
            .inspect(|keyspace| drop(self.0.write().insert(day, keyspace.clone())))
    }
}
