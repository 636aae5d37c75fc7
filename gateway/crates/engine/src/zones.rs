//! Says whose an address is, in one binary search.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use rangemap::RangeInclusiveMap;

use crate::EngineConfig;

/// Never a host, even where a LAN prefix as wide as `0.0.0.0/0` covers it: "this network", loopback,
/// link-local, multicast and broadcast.
const NO_HOSTS: [&str; 7] =
    ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "255.255.255.255/32", "::/8", "fe00::/7"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Lan,
    /// Behind the tunnel at this index.
    Remote(usize),
    Elsewhere,
}

/// Sorted ranges that don't overlap, for IPv4 and for IPv6.
#[derive(Default)]
pub struct Zones([Vec<(RangeInclusive<u128>, Zone)>; 2]);

impl Zones {
    pub fn new(config: &EngineConfig) -> Self {
        let mut families = [RangeInclusiveMap::new(), RangeInclusiveMap::new()];
        // Later prefixes are painted over earlier ones.
        let mut paint = |prefixes: &[IpNet], zone| {
            for prefix in prefixes {
                let ((family, first), (_, last)) = (locate(prefix.network()), locate(prefix.broadcast()));
                families[family].insert(first..=last, zone);
            }
        };
        paint(&config.lan.prefixes, Zone::Lan);
        for (index, tunnel) in config.tunnels.iter().enumerate() {
            paint(&tunnel.remote_prefixes, Zone::Remote(index));
        }
        paint(&config.lan.own_addresses, Zone::Elsewhere);
        paint(&NO_HOSTS.map(|prefix| prefix.parse().expect("a constant")), Zone::Elsewhere);
        Self(families.map(|ranges| ranges.into_iter().filter(|(_, zone)| *zone != Zone::Elsewhere).collect()))
    }

    #[inline]
    pub fn of(&self, address: IpAddr) -> Zone {
        let (family, number) = locate(address);
        let ranges = &self.0[family];
        let next = ranges.get(ranges.partition_point(|(range, _)| *range.end() < number));
        next.filter(|(range, _)| *range.start() <= number).map_or(Zone::Elsewhere, |(_, zone)| *zone)
    }
}

#[inline]
fn locate(address: IpAddr) -> (usize, u128) {
    match address {
        IpAddr::V4(address) => (0, address.to_bits().into()),
        IpAddr::V6(address) => (1, address.to_bits()),
    }
}
