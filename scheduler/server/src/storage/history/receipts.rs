//! The replies to recent calls, by request id.

use std::io;

use bytes::Bytes;
use fjall::{Database, Keyspace};
use prost::Message;
use quoron_proto::store::Receipt;

use super::failed;

pub struct Receipts(pub Keyspace);

impl Receipts {
    pub fn store(&self, database: &Database, receipts: Vec<Receipt>) -> io::Result<()> {
        if receipts.is_empty() {
            return Ok(());
        }
        let mut batch = database.batch();
        for receipt in receipts {
            let key = receipt.call.as_ref().map(|call| &*call.key).unwrap_or_default();
            batch.insert(&self.0, key, receipt.encode_to_vec());
        }
        batch.commit().map_err(failed)
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Receipt>> {
        Ok(self.0.get(key).map_err(failed)?.map(|value| Receipt::decode(&*value)).transpose()?)
    }

    pub fn all(&self) -> impl Iterator<Item = io::Result<Bytes>> + use<> {
        self.0.iter().map(|row| row.value().map(Bytes::from_owner).map_err(failed))
    }
}
