//! The networks that tests and benchmarks run on.

pub mod filter;
pub mod gateway;
mod guests;
pub mod host;
pub mod image;
pub mod lab;
pub mod model_wan;
pub mod netem;
pub mod site;
pub mod testbed;
