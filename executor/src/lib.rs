//! Runs Quoron's jobs: an SDK for handlers written in Rust, and the [`sidecar`] that is built on it.
//!
//! ```no_run
//! use quoron_executor::{Attempt, Executor};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let greet = |attempt: Attempt| async move {
//!         attempt.log(format!("hello, {}", attempt.param("name").unwrap_or("world")));
//!         Ok(())
//!     };
//!     Ok(Executor::from_env()?.handler("greet", greet).run().await?)
//! }
//! ```

mod attempt;
mod book;
mod connection;
mod executor;
mod gateway;
mod leadership;
mod lease;
mod metrics;
mod options;
pub mod sidecar;
mod storage;
pub mod xxl;

pub use attempt::{Attempt, Failure};
pub use connection::Status;
pub use executor::{Error, Executor, Health};
pub use gateway::Elsewhere;
pub use quoron_common::{client::Address, credentials::Secret, tls::TlsFiles, trace::export as export_traces};
