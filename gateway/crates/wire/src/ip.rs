//! A checked view of an IPv4 or IPv6 packet.

use std::net::IpAddr;

use crate::field;

pub(crate) const V4_HEADER_LEN: usize = 20;
pub(crate) const V6_HEADER_LEN: usize = 40;

/// The two ECN bits (RFC 3168).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ecn {
    #[default]
    NotCapable = 0,
    Ect1 = 1,
    Ect0 = 2,
    Congested = 3,
}

/// An IP packet whose header and stated length fit its bytes.
#[derive(Clone, Copy, Debug)]
pub struct IpPacket<'a> {
    bytes: &'a [u8],
    header_len: usize,
}

impl<'a> IpPacket<'a> {
    pub const ICMP: u8 = 1;
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const ICMP_V6: u8 = 58;

    /// Bytes past the stated length, such as Ethernet padding, are left out of the view.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let first: &[u8; V4_HEADER_LEN] = bytes.first_chunk()?;
        let (header_len, len) = match first[0] >> 4 {
            4 => (usize::from(first[0] & 0x0f) * 4, usize::from(field::u16_at(first, 2))),
            6 => (V6_HEADER_LEN, V6_HEADER_LEN + usize::from(field::u16_at(first, 4))),
            _ => return None,
        };
        let bytes = bytes.get(..len)?;
        (V4_HEADER_LEN..=len).contains(&header_len).then_some(Self { bytes, header_len })
    }

    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn is_v6(&self) -> bool {
        self.bytes[0] >> 4 == 6
    }

    #[inline]
    pub fn source(&self) -> IpAddr {
        self.address(12, 8)
    }

    #[inline]
    pub fn destination(&self) -> IpAddr {
        self.address(16, 24)
    }

    #[inline]
    fn address(&self, v4_offset: usize, v6_offset: usize) -> IpAddr {
        if self.is_v6() {
            field::array_at::<16>(self.bytes, v6_offset).into()
        } else {
            field::array_at::<4>(self.bytes, v4_offset).into()
        }
    }

    #[inline]
    fn traffic_class(&self) -> u8 {
        if self.is_v6() { (field::u16_at(self.bytes, 0) >> 4) as u8 } else { self.bytes[1] }
    }

    #[inline]
    pub fn dscp(&self) -> u8 {
        self.traffic_class() >> 2
    }

    #[inline]
    pub fn ecn(&self) -> Ecn {
        [Ecn::NotCapable, Ecn::Ect1, Ecn::Ect0, Ecn::Congested][usize::from(self.traffic_class() & 3)]
    }

    /// The IPv4 identification. IPv6 has none and gives 0.
    pub fn id(&self) -> u16 {
        if self.is_v6() { 0 } else { field::u16_at(self.bytes, 4) }
    }

    /// The IPv4 protocol or the IPv6 next header. Extension headers are not followed.
    #[inline]
    pub fn protocol(&self) -> u8 {
        self.bytes[if self.is_v6() { 6 } else { 9 }]
    }

    /// Whether the transport header follows a fixed-size IP header and nothing was fragmented away.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.is_v6() || (self.header_len == V4_HEADER_LEN && field::u16_at(self.bytes, 6) & 0x3fff == 0)
    }

    #[inline]
    pub fn header_len(&self) -> usize {
        self.header_len
    }

    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[self.header_len..]
    }

    /// The source and destination port of a plain TCP or UDP packet.
    #[inline]
    pub fn ports(&self) -> Option<(u16, u16)> {
        let ports: &[u8; 4] = self.payload().first_chunk()?;
        (self.is_plain() && matches!(self.protocol(), Self::TCP | Self::UDP))
            .then(|| (field::u16_at(ports, 0), field::u16_at(ports, 2)))
    }
}

/// Rewrites the ECN bits, which no ICRC covers. Bytes that are no IP packet are left alone.
pub fn set_ecn(packet: &mut [u8], ecn: Ecn) {
    let Some(ip) = IpPacket::parse(packet) else { return };
    if ip.is_v6() {
        packet[1] = packet[1] & 0xcf | (ecn as u8) << 4;
    } else {
        let header_len = ip.header_len;
        packet[1] = packet[1] & 0xfc | ecn as u8;
        seal_v4_header(&mut packet[..header_len]);
    }
}

/// The fields of an IP header that a sender chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpHeader {
    pub source: IpAddr,
    /// Of the same family as `source`.
    pub destination: IpAddr,
    pub dscp: u8,
    pub ecn: Ecn,
    /// Unused on IPv6.
    pub id: u16,
}

impl IpHeader {
    const HOP_LIMIT: u8 = 64;
    const DONT_FRAGMENT: u16 = 0x4000;

    pub fn new(source: IpAddr, destination: IpAddr) -> Self {
        Self { source, destination, dscp: 0, ecn: Ecn::NotCapable, id: 0 }
    }

    pub fn wire_len(&self) -> usize {
        if self.source.is_ipv6() { V6_HEADER_LEN } else { V4_HEADER_LEN }
    }

    /// Writes the header at the start of `packet`, which is exactly as long as the whole packet.
    ///
    /// # Panics
    /// If the addresses differ in family, or `packet` is shorter than the header.
    pub fn write(&self, protocol: u8, packet: &mut [u8]) {
        let class = self.dscp << 2 | self.ecn as u8;
        let len = packet.len();
        let mut out = field::Writer::new(packet);
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                out.bytes(&[0x45, class]).u16(len as u16).u16(self.id).u16(Self::DONT_FRAGMENT);
                out.bytes(&[Self::HOP_LIMIT, protocol, 0, 0]);
                out.bytes(&source.octets()).bytes(&destination.octets());
                seal_v4_header(&mut packet[..V4_HEADER_LEN]);
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                out.u32(6 << 28 | u32::from(class) << 20).u16((len - V6_HEADER_LEN) as u16);
                out.bytes(&[protocol, Self::HOP_LIMIT]).bytes(&source.octets()).bytes(&destination.octets());
            }
            _ => panic!("{} and {} differ in address family", self.source, self.destination),
        }
    }
}

pub(crate) fn seal_v4_header(header: &mut [u8]) {
    header[10..12].fill(0);
    let checksum = internet_checksum(&[header]);
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
}

/// RFC 1071. Only the last part may have an odd length.
pub(crate) fn internet_checksum(parts: &[&[u8]]) -> u16 {
    let mut sum = 0u64;
    for part in parts {
        let (words, odd) = part.as_chunks();
        sum += words.iter().map(|&word| u64::from(u16::from_be_bytes(word))).sum::<u64>();
        sum += odd.first().map_or(0, |&byte| u64::from(byte) << 8);
    }
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}
