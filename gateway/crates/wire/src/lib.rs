//! RoCE, CM and tunnel formats.

mod field;
mod ip;
pub mod roce;
pub mod tunnel;

pub use ip::{Ecn, IpHeader, IpPacket, set_ecn};
