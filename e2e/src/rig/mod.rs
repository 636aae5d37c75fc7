//! The networks that tests and benchmarks run on.

pub mod filter;
pub mod gateway;
mod guests;
pub mod host;
pub mod image;
pub mod link;
pub mod netem;
pub mod site;
pub mod testbed;
