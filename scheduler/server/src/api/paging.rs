//! Page sizes and tokens.

use std::str::FromStr;

use prost::Message;
use quoron_core::Invalid;
use tonic::Status;

use super::to_status;

/// A page is cut short here, so that it fits gRPC's default limit on a message.
const PAGE_BYTES: usize = 3 << 20;

pub fn page_size(requested: u32) -> usize {
    if requested == 0 { 100 } else { requested.min(1000) as usize }
}

/// Takes one page from `items`. If more follow, the token is the key of its last item.
pub fn take_page<K: ToString, T: Message>(items: impl IntoIterator<Item = (K, T)>, size: usize) -> (Vec<T>, String) {
    let (mut page, mut last_key, mut bytes) = (Vec::new(), None::<K>, 0);
    for (key, item) in items {
        if page.len() == size || bytes > PAGE_BYTES {
            return (page, last_key.map(|key| key.to_string()).unwrap_or_default());
        }
        bytes += item.encoded_len();
        page.push(item);
        last_key = Some(key);
    }
    (page, String::new())
}

/// Reads a token of the form `A:B`. `None` for the first page.
pub fn parse_token<A: FromStr, B: FromStr>(token: &str) -> Result<Option<(A, B)>, Status> {
    if token.is_empty() {
        return Ok(None);
    }
    let pair = token.split_once(':').and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)));
    pair.map(Some).ok_or_else(|| to_status(Invalid::new("page_token", "it did not come from this list")))
}
