//! The extension headers of RC packets, as plain values.

use std::time::Duration;

use crate::field::{self, Writer};

/// Names the remote memory of a WRITE, READ, FLUSH or ATOMIC WRITE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reth {
    pub address: u64,
    pub rkey: u32,
    /// Of the whole message.
    pub len: u32,
}

impl Reth {
    pub(super) fn read(bytes: &[u8]) -> Self {
        Self {
            address: field::u64_at(bytes, 0),
            rkey: field::u32_at(bytes, 8),
            len: field::u32_at(bytes, 12),
        }
    }

    pub(super) fn write(&self, out: &mut Writer) {
        out.u64(self.address).u32(self.rkey).u32(self.len);
    }
}

/// The operands of a COMPARE SWAP or FETCH ADD.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicEth {
    pub address: u64,
    pub rkey: u32,
    pub swap_or_add: u64,
    pub compare: u64,
}

impl AtomicEth {
    pub(super) fn read(bytes: &[u8]) -> Self {
        Self {
            address: field::u64_at(bytes, 0),
            rkey: field::u32_at(bytes, 8),
            swap_or_add: field::u64_at(bytes, 12),
            compare: field::u64_at(bytes, 20),
        }
    }

    pub(super) fn write(&self, out: &mut Writer) {
        out.u64(self.address).u32(self.rkey).u64(self.swap_or_add).u64(self.compare);
    }
}

/// A responder's verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aeth {
    pub syndrome: Syndrome,
    /// The request messages finished so far. Only the low 24 bits are sent.
    pub msn: u32,
}

impl Aeth {
    pub(super) fn read(bytes: &[u8]) -> Self {
        Self { syndrome: Syndrome::from_code(bytes[0]), msn: field::u24_at(bytes, 1) }
    }

    pub(super) fn write(&self, out: &mut Writer) {
        out.u8(self.syndrome.code()).u24(self.msn);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// Names the last PSN accepted.
    Ack(Credits),
    /// Names the packet that found no receive buffer.
    RnrNak(RnrTimer),
    /// Names the PSN expected.
    SequenceNak,
    /// Names the bad packet. The responder's QP is dead.
    FatalNak(Fatal),
    /// A code that RC does not define.
    Reserved(u8),
}

/// Why a responder gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fatal {
    /// A wrong opcode order, length or alignment.
    InvalidRequest = 0x61,
    /// A wrong rkey, range or right.
    Access = 0x62,
    /// The responder's own failure.
    Operation = 0x63,
}

impl Syndrome {
    /// An ACK that sets no credit limit.
    pub const ACK: Self = Self::Ack(Credits::UNLIMITED);

    pub fn from_code(code: u8) -> Self {
        match code {
            0x00..=0x1f => Self::Ack(Credits(code)),
            0x20..=0x3f => Self::RnrNak(RnrTimer::from_code(code)),
            0x60 => Self::SequenceNak,
            0x61 => Self::FatalNak(Fatal::InvalidRequest),
            0x62 => Self::FatalNak(Fatal::Access),
            0x63 => Self::FatalNak(Fatal::Operation),
            _ => Self::Reserved(code),
        }
    }

    pub fn code(self) -> u8 {
        match self {
            Self::Ack(Credits(code)) | Self::Reserved(code) => code,
            Self::RnrNak(RnrTimer(code)) => 0x20 | code,
            Self::SequenceNak => 0x60,
            Self::FatalNak(fatal) => fatal as u8,
        }
    }

    pub fn is_ack(self) -> bool {
        matches!(self, Self::Ack(_))
    }
}

impl Default for Syndrome {
    fn default() -> Self {
        Self::ACK
    }
}

/// The scale of credit and RNR timer codes: 0, 1, 2, 3, 4, 6, 8, 12, 16 and so on.
fn half_doubling(code: u8) -> u32 {
    if code < 2 { code.into() } else { (2 + u32::from(code & 1)) << (code / 2 - 1) }
}

/// The responder's free receive buffers, in five bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credits(u8);

impl Credits {
    pub const UNLIMITED: Self = Self(0x1f);

    /// The most that can be stated without promising more than `buffers`.
    pub fn at_most(buffers: u32) -> Self {
        Self((0..Self::UNLIMITED.0).rfind(|&code| half_doubling(code) <= buffers).unwrap_or(0))
    }

    /// `None` is no limit.
    pub fn buffers(self) -> Option<u32> {
        (self != Self::UNLIMITED).then(|| half_doubling(self.0))
    }
}

/// How long a requester must wait after an RNR NAK, in five bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RnrTimer(u8);

impl RnrTimer {
    /// Keeps the low five bits.
    pub const fn from_code(code: u8) -> Self {
        Self(code & 0x1f)
    }

    pub fn wait(self) -> Duration {
        // Code 0 is the longest: it sits where 32 would.
        let code = if self.0 == 0 { 32 } else { self.0 };
        Duration::from_micros(10 * u64::from(half_doubling(code)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_syndrome_keeps_its_code() {
        assert!((0..=255).all(|code| Syndrome::from_code(code).code() == code));
    }

    #[test]
    fn rnr_timers_match_the_table() {
        let waits_us = [0, 1, 4, 5, 12, 23, 31].map(|code| RnrTimer::from_code(code).wait().as_micros());
        assert_eq!(waits_us, [655_360, 10, 40, 60, 640, 30_720, 491_520]);
    }

    #[test]
    fn credits_round_down() {
        let stated = [0, 4, 5, 7, 100_000].map(|buffers| Credits::at_most(buffers).buffers());
        assert_eq!(stated, [0, 4, 4, 6, 32_768].map(Some));
        assert_eq!(Credits::UNLIMITED.buffers(), None);
    }
}
