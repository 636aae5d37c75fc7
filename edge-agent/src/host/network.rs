//! The host's interfaces, routes and neighbours.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteType, RouteVia};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::protocols::NETLINK_ROUTE;

use super::netlink::{self, Answers};

#[derive(Clone, Debug)]
pub struct Interface {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
    pub is_enabled: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Route {
    /// `None` for a default route.
    pub to: Option<IpNet>,
    pub interface: u32,
    pub next_hop: Option<IpAddr>,
    pub source: Option<IpAddr>,
}

pub fn interfaces() -> io::Result<Vec<Interface>> {
    let links = netlink::ask(NETLINK_ROUTE, Message::GetLink(LinkMessage::default()), Answers::All)?;
    let describe = |message| {
        let Message::NewLink(LinkMessage { header, attributes, .. }) = message else { return None };
        let is_enabled = header.flags.contains(LinkFlags::Up);
        let mut interface = Interface { index: header.index, name: String::new(), mtu: 0, is_enabled };
        for attribute in attributes {
            match attribute {
                LinkAttribute::IfName(name) => interface.name = name,
                LinkAttribute::Mtu(mtu) => interface.mtu = mtu,
                _ => {}
            }
        }
        Some(interface)
    };
    Ok(links.into_iter().filter_map(describe).collect())
}

/// Of every table.
pub fn routes() -> io::Result<Vec<Route>> {
    let routes = netlink::ask(NETLINK_ROUTE, Message::GetRoute(RouteMessage::default()), Answers::All)?;
    Ok(routes.into_iter().filter_map(describe_route).collect())
}

/// The kernel's choice, as `ip route get` shows it. `from` is a source address and its interface.
pub fn route_to(remote: IpAddr, from: Option<(IpAddr, u32)>) -> Option<Route> {
    let mut question = RouteMessage::default();
    let bits = IpNet::from(remote).prefix_len();
    question.header.address_family =
        if remote.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    question.header.destination_prefix_length = bits;
    question.attributes.push(RouteAttribute::Destination(remote.into()));
    if let Some((source, interface)) = from {
        question.header.source_prefix_length = bits;
        question.attributes.extend([RouteAttribute::Source(source.into()), RouteAttribute::Oif(interface)]);
    }
    // Each way of having no route has an error number of its own.
    describe_route(netlink::ask(NETLINK_ROUTE, Message::GetRoute(question), Answers::One).ok()?.pop()?)
}

fn describe_route(message: Message) -> Option<Route> {
    let Message::NewRoute(RouteMessage { header, mut attributes, .. }) = message else { return None };
    let ip = |address| match address {
        RouteAddress::Inet(v4) => Some(IpAddr::V4(v4)),
        RouteAddress::Inet6(v6) => Some(IpAddr::V6(v6)),
        _ => None,
    };
    let mut route = Route::default();
    while let Some(attribute) = attributes.pop() {
        match attribute {
            RouteAttribute::Destination(to) => {
                route.to = IpNet::new(ip(to)?, header.destination_prefix_length).ok()
            }
            RouteAttribute::Oif(index) => route.interface = index,
            RouteAttribute::Gateway(address) => route.next_hop = ip(address),
            RouteAttribute::Via(RouteVia::Inet6(address)) => route.next_hop = Some(address.into()),
            RouteAttribute::PrefSource(address) => route.source = ip(address),
            RouteAttribute::MultiPath(hops) => {
                let first = hops.into_iter().next()?;
                route.interface = first.interface_index;
                attributes.extend(first.attributes);
            }
            _ => {}
        }
    }
    (header.kind == RouteType::Unicast).then_some(route)
}

/// Whether ARP or neighbour discovery was tried, and has found nobody at `address`.
pub fn is_unresolved(address: IpAddr, interface: u32) -> bool {
    let question = Message::GetNeighbour(NeighbourMessage::default());
    let wanted = NeighbourAttribute::Destination(match address {
        IpAddr::V4(v4) => NeighbourAddress::Inet(v4),
        IpAddr::V6(v6) => NeighbourAddress::Inet6(v6),
    });
    netlink::ask(NETLINK_ROUTE, question, Answers::All).unwrap_or_default().iter().any(|message| {
        matches!(message, Message::NewNeighbour(NeighbourMessage { header, attributes, .. })
            if header.ifindex == interface
                && attributes.contains(&wanted)
                && matches!(header.state, NeighbourState::Incomplete | NeighbourState::Failed))
    })
}
