//! The executor: it sends its shard's ids to the receiver, no faster than a fixed rate.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use quoron_executor::{Attempt, Executor, Failure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::Instant,
};

const SLOTS: u32 = 4;
/// Ids in one message. A checkpoint follows each.
const BATCH: i64 = 500;
/// How much of a delay the next messages may make up for.
const SLACK: Duration = Duration::from_millis(20);

/// Stands for what limits a real sender, such as its push provider's quota. All of its attempts share it.
struct Pace {
    per_id: Duration,
    next: Mutex<Instant>,
}

impl Pace {
    async fn wait_for(&self, ids: u32) {
        let turn = {
            let mut next = self.next.lock();
            *next = (*next).max(Instant::now() - SLACK) + self.per_id * ids;
            *next
        };
        tokio::time::sleep_until(turn).await;
    }
}

pub async fn run(receiver: SocketAddr, rate: u32) -> anyhow::Result<()> {
    let pace = Arc::new(Pace { per_id: Duration::from_secs(1) / rate, next: Mutex::new(Instant::now()) });
    let executor =
        Executor::from_env()?.slots(SLOTS).handler("push", move |attempt| push(attempt, receiver, Arc::clone(&pace)));
    // It drains when the program that started it closes its input.
    Ok(executor.run_until(async { _ = tokio::io::stdin().read_u8().await }).await?)
}

async fn push(attempt: Attempt, receiver: SocketAddr, pace: Arc<Pace>) -> Result<(), Failure> {
    let range = attempt.range();
    let mut next = attempt.resumed_from().map_or(Ok(range.start), str::parse)?;
    let mut connection = TcpStream::connect(receiver).await?;
    connection.set_nodelay(true)?;
    connection.write_all(format!("{} {next}\n", attempt.idempotency_key()).as_bytes()).await?;
    while next < range.end && !attempt.is_stopped() {
        let ids = next..range.end.min(next + BATCH);
        let count = (ids.end - ids.start) as u32;
        pace.wait_for(count).await;
        next = ids.end;
        let message: Vec<u8> = count.to_le_bytes().into_iter().chain(ids.flat_map(i64::to_le_bytes)).collect();
        connection.write_all(&message).await?;
        // Only what the receiver has acknowledged is safe to pass over next time.
        connection.read_u8().await?;
        attempt.checkpoint(next)?;
        attempt.progress((next - range.start) as u64, (range.end - range.start) as u64);
    }
    Ok(())
}
