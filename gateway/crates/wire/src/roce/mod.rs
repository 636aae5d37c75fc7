//! RoCEv2: InfiniBand's transport headers inside UDP.
//!
//! A packet is IP, UDP, a base transport header, extension headers, payload, pad and ICRC.

mod build;
mod cm;
mod edit;
mod headers;
mod icrc;
mod numbers;
mod opcode;
#[cfg(test)]
mod tests;
mod view;

pub use build::{Envelope, Extensions, MAX_HEADERS_LEN, RcHeaders};
pub use cm::{CmEnd, CmKind, CmMessage, CmRequest};
pub use edit::{narrow_read, set_ack_req, set_aeth};
pub use headers::{Aeth, AtomicEth, Credits, Fatal, Reth, RnrTimer, Syndrome};
pub use numbers::{Mtu, Psn, Qpn, ack_timeout, default_source_port};
pub use opcode::{Opcode, Operation, Position};
pub use view::{RcPacket, RocePacket};

/// Requests and responses both go to this port.
pub const UDP_PORT: u16 = 4791;

const UDP_LEN: usize = 8;
const BTH_LEN: usize = 12;
const ICRC_LEN: usize = 4;
const CNP_OPCODE: u8 = 0x81;
/// In byte 1 of the base transport header.
const MIG_REQ: u8 = 0x40;
/// In byte 8.
const ACK_REQ: u8 = 0x80;
