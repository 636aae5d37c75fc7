//! Which RoCE MTU fits a LAN.

/// The largest first.
pub const ROCE_MTUS: [u32; 5] = [4096, 2048, 1024, 512, 256];
/// IPv6, UDP, the largest RoCE headers and the ICRC.
pub const ROCE_OVERHEAD_BYTES: u32 = 84;

pub fn largest_roce_mtu(lan_mtu: u32) -> Option<u32> {
    ROCE_MTUS.into_iter().find(|mtu| mtu + ROCE_OVERHEAD_BYTES <= lan_mtu)
}
