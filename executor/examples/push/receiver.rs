//! Stands for the users' phones: it counts how often each id arrives.
//!
//! A connection opens with the line `IDEMPOTENCY_KEY FIRST_ID`. Each message is then a 32-bit count and that many
//! 64-bit ids, and is answered with one byte.

use std::{collections::HashMap, sync::Arc};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

pub struct Tally {
    /// For each id, the number of the idempotency key that it first came with, from 1.
    first_key: Vec<u32>,
    key_numbers: HashMap<String, u32>,
    pub arrived: u64,
    /// Each with the id that its attempt resumed from.
    pub repeats: Vec<(i64, i64)>,
    /// Repeats that came with another key than the first time, so that a receiver could not have told them.
    pub unrecognisable: u64,
}

impl Tally {
    pub fn new(ids: i64) -> Self {
        Self {
            first_key: vec![0; ids as usize],
            key_numbers: HashMap::new(),
            arrived: 0,
            repeats: Vec::new(),
            unrecognisable: 0,
        }
    }

    fn count(&mut self, key: &str, resumed_from: i64, ids: impl Iterator<Item = i64>) -> anyhow::Result<()> {
        let unused = self.key_numbers.len() as u32 + 1;
        let key = *self.key_numbers.entry(key.to_owned()).or_insert(unused);
        for id in ids {
            match self.first_key.get_mut(id as usize).context("an id is outside the audience")? {
                first @ 0 => (*first, self.arrived) = (key, self.arrived + 1),
                first => {
                    self.unrecognisable += u64::from(*first != key);
                    self.repeats.push((id, resumed_from));
                }
            }
        }
        Ok(())
    }
}

pub async fn serve(listener: TcpListener, tally: Arc<Mutex<Tally>>) {
    while let Ok((connection, _)) = listener.accept().await {
        tokio::spawn(receive(connection, Arc::clone(&tally)));
    }
}

async fn receive(connection: TcpStream, tally: Arc<Mutex<Tally>>) -> anyhow::Result<()> {
    connection.set_nodelay(true)?;
    let (mut connection, mut opening) = (BufReader::new(connection), String::new());
    connection.read_line(&mut opening).await?;
    let (key, resumed_from) = opening.trim().split_once(' ').context("the opening line is wrong")?;
    loop {
        let mut ids = vec![0; 8 * connection.read_u32_le().await? as usize];
        connection.read_exact(&mut ids).await?;
        tally.lock().count(key, resumed_from.parse()?, ids.as_chunks().0.iter().copied().map(i64::from_le_bytes))?;
        connection.write_u8(0).await?;
    }
}
