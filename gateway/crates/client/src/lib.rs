//! What the gateway shares with the programs that call it: its own command line, and the agent.

pub mod agent;
mod api;
mod check;
mod credentials;
mod mtu;
pub mod text;

pub use api::{Api, CallError, named_path};
pub use check::{Check, EXIT_UNHEALTHY, Verdict};
pub use credentials::{read_chain, read_token};
pub use mtu::{ROCE_MTUS, ROCE_OVERHEAD_BYTES, largest_roce_mtu};
