//! The numbers of a connection, each with its own type.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

const MASK_24: u32 = 0xff_ffff;

/// A packet sequence number. It has no `Ord`, because PSNs lie on a 24-bit circle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Psn(u32);

impl Psn {
    /// Keeps the low 24 bits.
    pub const fn new(value: u32) -> Self {
        Self(value & MASK_24)
    }

    pub const fn get(self) -> u32 {
        self.0
    }

    /// The steps forward from `earlier`, below 2^24.
    #[inline]
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK_24
    }

    /// The shorter way round from `origin`. Negative is behind it, which makes a duplicate.
    #[inline]
    pub fn offset_from(self, origin: Self) -> i32 {
        ((self.0.wrapping_sub(origin.0) << 8) as i32) >> 8
    }

    #[inline]
    pub fn is_after(self, other: Self) -> bool {
        self.offset_from(other) > 0
    }

    #[inline]
    pub fn is_before(self, other: Self) -> bool {
        self.offset_from(other) < 0
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    #[inline]
    fn add(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_add(steps))
    }
}

impl AddAssign<u32> for Psn {
    #[inline]
    fn add_assign(&mut self, steps: u32) {
        *self = *self + steps;
    }
}

impl Sub<u32> for Psn {
    type Output = Self;

    #[inline]
    fn sub(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_sub(steps))
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A queue pair number, unique on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qpn(u32);

impl Qpn {
    /// Where connection management messages go.
    pub const CM: Self = Self(1);

    /// Keeps the low 24 bits.
    pub const fn new(value: u32) -> Self {
        Self(value & MASK_24)
    }

    pub const fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A connection's path MTU: the payload of each FIRST and MIDDLE packet. The value is its code in CM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mtu {
    B256 = 1,
    B512 = 2,
    B1024 = 3,
    B2048 = 4,
    B4096 = 5,
}

impl Mtu {
    pub const ALL: [Self; 5] = [Self::B256, Self::B512, Self::B1024, Self::B2048, Self::B4096];

    pub fn from_bytes(bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.bytes() as usize == bytes)
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&mtu| mtu as u8 == code)
    }

    #[inline]
    pub const fn bytes(self) -> u32 {
        128 << self as u32
    }

    /// The packets, and so the PSNs, that a message or a READ of `len` bytes takes.
    #[inline]
    pub fn packets_for(self, len: u32) -> u32 {
        len.div_ceil(self.bytes()).max(1)
    }
}

/// The wait that a 5-bit ACK timeout code stands for. Code 0 turns the timer off.
pub fn ack_timeout(code: u8) -> Option<Duration> {
    (code & 0x1f != 0).then(|| Duration::from_nanos(4096 << (code & 0x1f)))
}

/// The UDP source port that Linux gives both ends of a connection, unless the program sets a flow label.
pub fn default_source_port(one: Qpn, other: Qpn) -> u16 {
    let mut mixed = u64::from(one.get()) * u64::from(other.get());
    mixed ^= mixed >> 20;
    mixed ^= mixed >> 40;
    let label = mixed & 0xf_ffff;
    0xc000 | ((label & 0x3fff) ^ (label >> 14)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn psns_compare_across_the_wrap() {
        let last = Psn::new(0xff_ffff);
        assert_eq!(last + 3, Psn::new(2));
        assert_eq!(Psn::new(2) - 3, last);
        assert_eq!((Psn::new(2).since(last), last.offset_from(Psn::new(2))), (3, -3));
        assert!((last + ((1 << 23) - 1)).is_after(last));
        assert!((last + (1 << 23)).is_before(last));
        assert!(!last.is_after(last) && !last.is_before(last));
    }

    #[test]
    fn an_empty_message_takes_one_packet() {
        assert_eq!([0, 1, 4096, 4097, 1 << 31].map(|len| Mtu::B4096.packets_for(len)), [1, 1, 1, 2, 1 << 19]);
        assert_eq!((Mtu::from_bytes(256), Mtu::from_bytes(1500)), (Some(Mtu::B256), None));
    }

    #[test]
    fn timeout_codes_double() {
        assert_eq!(
            [0, 14, 18].map(|code| ack_timeout(code).map(|t| t.as_millis())),
            [None, Some(67), Some(1073)]
        );
    }
}
