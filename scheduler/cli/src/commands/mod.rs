//! One module for each command.

pub mod apply;
pub mod audit;
pub mod bench;
pub mod channel;
pub mod cluster;
pub mod dev;
pub mod executor;
pub mod health;
pub mod import;
pub mod instance;
pub mod job;
pub mod missed;
pub mod namespace;
pub mod next;
pub mod run;
pub mod server;
pub mod token;
