//! The networks that tests and benchmarks run on.

pub mod filter;
pub mod gateway;
pub mod guests;
pub mod host;
pub mod image;
pub mod lab;
pub mod machine;
pub mod model_wan;
pub mod netem;
pub mod site;
pub mod testbed;
