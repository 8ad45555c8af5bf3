//! What two or more of Quoron's crates need.

pub mod amount;
pub mod hosts;
mod names;
mod protocol;
pub mod range;
mod results;
pub mod schedule;
pub mod time;

#[cfg(feature = "runtime")]
pub mod client;
#[cfg(feature = "runtime")]
pub mod credentials;
#[cfg(feature = "runtime")]
pub mod process;
#[cfg(feature = "runtime")]
pub mod secrets;
#[cfg(feature = "runtime")]
pub mod services;
#[cfg(feature = "runtime")]
pub mod tls;
#[cfg(feature = "runtime")]
pub mod trace;

pub use self::{names::*, protocol::*, results::*};
