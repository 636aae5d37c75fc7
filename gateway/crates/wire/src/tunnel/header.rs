//! The part of a datagram that travels in the clear.

/// The first byte of a control datagram: then a QUIC packet, or nothing for a knock, then a MAC.
pub const CONTROL_MARK: u8 = 0x80;
/// The AEAD tag that ends a data datagram, and the MAC that ends a control datagram.
pub const TAG_LEN: usize = 16;

const PATH_MASK: u8 = 0x3f;

/// Leads a data datagram and is authenticated with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataHeader {
    /// The sender's number for the path, below 64.
    pub path: u8,
    /// Picks the keys, and the tunnel on a shared port.
    pub session: u32,
    /// The low bits of the packet number.
    pub number: u32,
}

impl DataHeader {
    pub const LEN: usize = 9;

    /// `None` unless `datagram` is marked as data and is long enough for a tag.
    pub fn parse(datagram: &[u8]) -> Option<Self> {
        let [path, s0, s1, s2, s3, n0, n1, n2, n3] = *datagram.first_chunk::<{ Self::LEN }>()?;
        (path <= PATH_MASK && datagram.len() >= Self::LEN + TAG_LEN).then(|| Self {
            path,
            session: u32::from_be_bytes([s0, s1, s2, s3]),
            number: u32::from_be_bytes([n0, n1, n2, n3]),
        })
    }

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [self.path & PATH_MASK; Self::LEN];
        bytes[1..5].copy_from_slice(&self.session.to_be_bytes());
        bytes[5..].copy_from_slice(&self.number.to_be_bytes());
        bytes
    }

    /// The whole packet number that lies nearest to `expected`.
    pub fn packet_number(self, expected: u64) -> u64 {
        let ahead = self.number.wrapping_sub(expected as u32) as i32;
        expected.checked_add_signed(ahead.into()).unwrap_or(self.number.into())
    }
}
