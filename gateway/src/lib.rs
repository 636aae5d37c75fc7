//! A WAN RDMA gateway: its config, control connection, worker, API and command line.

pub mod api;
pub mod cli;
pub mod config;
pub mod control;
mod demo;
mod files;
mod hosts;
pub mod keys;
mod supervisor;
pub mod telemetry;
mod worker;

pub use supervisor::{Gateway, LanAccess};
