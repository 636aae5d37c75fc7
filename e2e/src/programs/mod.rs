//! Drives the programs that make the traffic, and reads their results.

pub mod agent;
pub mod iperf;
pub mod kcptun;
pub mod load;
pub mod perftest;
pub mod verify;
pub mod vpn;
