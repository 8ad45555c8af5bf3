//! The replies to recent calls, by request id. Each day has a table, which is dropped whole.

use std::{collections::BTreeMap, io};

use bytes::Bytes;
use parking_lot::RwLock;
use prost::Message;
use quoron_common::time::{DAY, Millis};
use quoron_proto::store::Receipt;

use super::{
    failed,
    tables::{Table, Tables},
};

/// How long a call's first reply answers its repeats.
pub const RECEIPT_LIFE: Millis = DAY;

pub struct Receipts(RwLock<BTreeMap<u64, Table>>);

fn day_of(time: Millis) -> u64 {
    (time.max(0) / DAY) as u64
}

impl Receipts {
    pub fn open(tables: &Tables) -> io::Result<Self> {
        let receipts = Self(RwLock::default());
        tables.numbered("receipts").into_iter().try_for_each(|day| receipts.of_day(tables, day).map(drop))?;
        Ok(receipts)
    }

    pub fn store(&self, tables: &Tables, receipts: Vec<Receipt>) -> io::Result<()> {
        for of_one_day in receipts.chunk_by(|a, b| day_of(a.time) == day_of(b.time)) {
            let table = self.of_day(tables, day_of(of_one_day[0].time))?;
            let mut batch = table.batch();
            for receipt in of_one_day {
                let key = receipt.call.as_ref().map(|call| &*call.key).unwrap_or_default();
                batch.insert(&table, key, receipt.encode_to_vec());
            }
            batch.commit().map_err(failed)?;
        }
        Ok(())
    }

    /// The latest with this key.
    pub fn get(&self, key: &[u8]) -> io::Result<Option<Receipt>> {
        let value =
            self.0.read().values().rev().find_map(|day| day.get(key).transpose()).transpose().map_err(failed)?;
        Ok(value.map(|value| Receipt::decode(&*value)).transpose()?)
    }

    pub fn all(&self) -> impl Iterator<Item = io::Result<Bytes>> + use<> {
        let days: Vec<Table> = self.0.read().values().cloned().collect();
        days.into_iter()
            .flat_map(|day| day.held_by(day.iter()))
            .map(|row| row.value().map(Bytes::from_owner).map_err(failed))
    }

    /// The newest day stays, so that no write, however old its time, meets a table that is being dropped.
    pub fn prune(&self, now: Millis) -> io::Result<()> {
        let days = self.0.read().clone();
        for (day, table) in days.into_iter().rev().skip(1).filter(|(day, _)| *day < day_of(now - RECEIPT_LIFE)) {
            self.0.write().remove(&day);
            table.delete()?;
        }
        Ok(())
    }

    /// A receipt that the log replays from before the newest day goes into that day's table too.
    fn of_day(&self, tables: &Tables, day: u64) -> io::Result<Table> {
        if let Some((_, newest)) = self.0.read().last_key_value().filter(|(newest, _)| **newest >= day) {
            return Ok(newest.clone());
        }
        tables.get(&format!("receipts-{day}")).inspect(|table| drop(self.0.write().insert(day, table.clone())))
    }
}
