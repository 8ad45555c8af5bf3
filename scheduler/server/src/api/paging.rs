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

pub struct Page<K, T> {
    items: Vec<T>,
    size: usize,
    bytes: usize,
    last_key: Option<K>,
    more_follow: bool,
}

impl<K: ToString, T: Message> Page<K, T> {
    pub fn new(size: usize) -> Self {
        Self { items: Vec::new(), size, bytes: 0, last_key: None, more_follow: false }
    }

    /// Returns whether there was room.
    pub fn add(&mut self, key: K, item: T) -> bool {
        self.more_follow = self.items.len() == self.size || self.bytes > PAGE_BYTES;
        if !self.more_follow {
            self.bytes += item.encoded_len();
            self.items.push(item);
            self.last_key = Some(key);
        }
        !self.more_follow
    }

    /// If more follow, the token is the key of its last item.
    pub fn finish(self) -> (Vec<T>, String) {
        (self.items, self.last_key.filter(|_| self.more_follow).map(|key| key.to_string()).unwrap_or_default())
    }
}

pub fn take_page<K: ToString, T: Message>(items: impl IntoIterator<Item = (K, T)>, size: usize) -> (Vec<T>, String) {
    let mut page = Page::new(size);
    items.into_iter().all(|(key, item)| page.add(key, item));
    page.finish()
}

/// Reads a token of the form `A:B`. `None` for the first page.
pub fn parse_token<A: FromStr, B: FromStr>(token: &str) -> Result<Option<(A, B)>, Status> {
    if token.is_empty() {
        return Ok(None);
    }
    let pair = token.split_once(':').and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)));
    pair.map(Some).ok_or_else(|| to_status(Invalid::new("page_token", "it did not come from this list")))
}
