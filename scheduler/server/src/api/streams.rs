//! Response streams that the leader feeds.

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::leader::{Leading, lost_leadership};

pub type Stream<T> = ReceiverStream<Result<T, Status>>;

pub struct Responses<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Responses<T> {
    pub async fn send(&self, response: T) -> Result<(), Status> {
        self.0.send(Ok(response)).await.map_err(|_| Status::cancelled("the client has gone"))
    }
}

/// Runs `feed` until it returns, the client goes, or this spell of leadership ends.
pub fn while_leading<T: Send + 'static, F>(leading: Leading, feed: impl FnOnce(Responses<T>) -> F) -> Stream<T>
where
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (responses, stream) = mpsc::channel(1);
    let feeding = feed(Responses(responses.clone()));
    tokio::spawn(async move {
        let result = tokio::select! {
            result = feeding => result,
            () = leading.ended() => Err(lost_leadership()),
            () = responses.closed() => Ok(()),
        };
        if let Err(status) = result {
            let _ = responses.send(Err(status)).await;
        }
    });
    ReceiverStream::new(stream)
}
