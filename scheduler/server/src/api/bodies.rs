//! What the router does with the bodies of requests and responses.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use parking_lot::Mutex;
use quoron_common::{MAX_MESSAGE_BYTES, TIME_TO_SEND, client::root_cause};
use tonic::{Status, body::Body};

use super::methods::Method;

/// Passes a stream on until `ending` resolves, and then ends it with that status.
pub fn until(body: Body, ending: impl Future<Output = Status> + Send + 'static) -> Body {
    let frames = futures::stream::unfold(Some((body, Box::pin(ending))), |state| async {
        let (mut body, mut ending) = state?;
        let frame = tokio::select! {
            biased;
            status = &mut ending => trailers(&status),
            frame = body.frame() => frame?.or_else(|cause| trailers(&Status::unavailable(root_cause(&cause)))),
        };
        let goes_on = frame.as_ref().is_ok_and(Frame::is_data);
        Some((frame, goes_on.then_some((body, ending))))
    });
    Body::new(StreamBody::new(frames))
}

fn trailers(status: &Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = http::HeaderMap::new();
    status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
}

/// A request's body, for more than one try.
pub enum Replayable {
    Whole(Bytes),
    /// A stream can be offered again only until somebody starts to read it.
    Unread(Arc<Mutex<Option<Body>>>),
}

impl Replayable {
    pub async fn new(body: Body, method: Method) -> Result<Self, Status> {
        if method.streams_requests {
            return Ok(Self::Unread(Arc::new(Mutex::new(Some(body)))));
        }
        let frame_header_bytes = 5;
        let whole = Limited::new(body, MAX_MESSAGE_BYTES + frame_header_bytes).collect();
        let late =
            |_| Status::deadline_exceeded(format!("the request did not arrive within {} s", TIME_TO_SEND.as_secs()));
        match tokio::time::timeout(TIME_TO_SEND, whole).await.map_err(late)? {
            Ok(body) => Ok(Self::Whole(body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(Status::out_of_range(format!("the request is larger than {} MiB", MAX_MESSAGE_BYTES >> 20)))
            }
            Err(error) => Err(Status::from_error(error)),
        }
    }

    pub fn copy(&self) -> Option<Body> {
        match self {
            Self::Whole(bytes) => Some(Body::new(Full::new(bytes.clone()))),
            Self::Unread(shared) => {
                shared.lock().is_some().then(|| Body::new(Offered { shared: Arc::clone(shared), taken: None }))
            }
        }
    }
}

/// Takes the shared body when it is first read.
struct Offered {
    shared: Arc<Mutex<Option<Body>>>,
    taken: Option<Body>,
}

impl http_body::Body for Offered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { shared, taken } = self.get_mut();
        Pin::new(taken.get_or_insert_with(|| shared.lock().take().unwrap_or_default())).poll_frame(context)
    }
}
