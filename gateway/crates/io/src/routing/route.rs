//! The part of a route that the gateway compares, to and from its netlink form.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteNextHopFlags, RouteScope, RouteType,
};

use super::{MAIN_TABLE, PROTOCOL, family_of};

/// Not 0, which IPv6 reports back as 1024.
const LIVE_METRIC: u32 = 1;
/// High, so that it takes the place of none of the operator's routes.
const BLACKHOLE_METRIC: u32 = 479_200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub table: u32,
    pub to: IpNet,
    pub metric: u32,
    pub kind: RouteType,
    pub scope: RouteScope,
    pub flags: RouteFlags,
    pub next_hop: Vec<RouteAttribute>,
}

impl Route {
    /// Holds even if a network manager flushes rules that it doesn't know.
    pub fn blackhole(to: IpNet) -> Self {
        Self {
            table: MAIN_TABLE,
            to,
            metric: BLACKHOLE_METRIC,
            kind: RouteType::BlackHole,
            scope: RouteScope::Universe,
            flags: RouteFlags::empty(),
            next_hop: Vec::new(),
        }
    }

    pub fn through(table: u32, to: IpNet, interface: u32) -> Self {
        let next_hop = vec![RouteAttribute::Oif(interface)];
        Self { table, metric: LIVE_METRIC, kind: RouteType::Unicast, next_hop, ..Self::blackhole(to) }
    }

    /// `None` unless it is IPv4 or IPv6.
    pub fn parse(message: &RouteMessage) -> Option<Self> {
        let header = &message.header;
        let mut address = match header.address_family {
            AddressFamily::Inet => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            AddressFamily::Inet6 => IpAddr::from(Ipv6Addr::UNSPECIFIED),
            _ => return None,
        };
        let (mut table, mut metric, mut next_hop) = (u32::from(header.table), 0, Vec::new());
        for attribute in &message.attributes {
            match attribute {
                RouteAttribute::Table(value) => table = *value,
                RouteAttribute::Priority(value) => metric = *value,
                RouteAttribute::Destination(RouteAddress::Inet(value)) => address = (*value).into(),
                RouteAttribute::Destination(RouteAddress::Inet6(value)) => address = (*value).into(),
                _ if header.kind != RouteType::Unicast => {}
                RouteAttribute::Oif(_) | RouteAttribute::Gateway(_) | RouteAttribute::Via(_) => {
                    next_hop.push(attribute.clone());
                }
                RouteAttribute::MultiPath(hops) => {
                    // The other flags are the kernel's status, which it refuses to be told.
                    let mut hops = hops.clone();
                    hops.iter_mut().for_each(|hop| hop.flags &= RouteNextHopFlags::Onlink);
                    next_hop.push(RouteAttribute::MultiPath(hops));
                }
                _ => {}
            }
        }
        let to = IpNet::new(address, header.destination_prefix_length).ok()?;
        let flags = header.flags & RouteFlags::Onlink;
        Some(Self { table, to, metric, kind: header.kind, scope: header.scope, flags, next_hop })
    }

    pub fn message(&self) -> RouteMessage {
        let mut message = RouteMessage::default();
        message.header.address_family = family_of(self.to);
        message.header.destination_prefix_length = self.to.prefix_len();
        message.header.protocol = PROTOCOL;
        message.header.kind = self.kind;
        message.header.scope = self.scope;
        message.header.flags = self.flags;
        message.attributes = vec![
            RouteAttribute::Table(self.table),
            RouteAttribute::Destination(self.to.addr().into()),
            RouteAttribute::Priority(self.metric),
        ];
        message.attributes.extend_from_slice(&self.next_hop);
        message
    }

    /// Whether the kernel keeps the two in one place.
    pub fn replaces(&self, other: &Self) -> bool {
        (self.table, self.to, self.metric) == (other.table, other.to, other.metric)
    }

    /// Whether it is a main route to more than link-local addresses that leaves by `lan` alone.
    pub fn is_lan_route(&self, lan: u32) -> bool {
        let link_local = match self.to {
            IpNet::V4(to) => to.addr().is_link_local(),
            IpNet::V6(to) => to.addr().is_unicast_link_local(),
        };
        let leaves_by_lan = |attribute: &_| match attribute {
            RouteAttribute::Oif(interface) => *interface == lan,
            RouteAttribute::MultiPath(hops) => hops.iter().all(|hop| hop.interface_index == lan),
            _ => false,
        };
        self.table == MAIN_TABLE && !link_local && self.next_hop.iter().any(leaves_by_lan)
    }
}
