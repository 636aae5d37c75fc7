//! Asks the kernel where on the LAN it would send a host's packets.

use std::net::IpAddr;

use futures_util::{StreamExt, TryStreamExt};
use rtnetlink::packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::neighbour::{
    NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteVia};

use super::{Routing, family_of};
use crate::MacAddress;

impl Routing {
    /// `None` while the kernel doesn't know, and on a LAN that is not Ethernet.
    pub async fn next_hop(&self, interface: u32, host: IpAddr) -> Option<MacAddress> {
        let mut question = RouteMessage::default();
        question.header.address_family = family_of(host.into());
        question.header.destination_prefix_length = if host.is_ipv4() { 32 } else { 128 };
        question.attributes = vec![RouteAttribute::Destination(host.into()), RouteAttribute::Oif(interface)];
        let route = self.0.route().get(question).execute().try_next().await.ok()??;
        let router = route.attributes.iter().find_map(|attribute| match attribute {
            RouteAttribute::Gateway(RouteAddress::Inet(router)) => Some(IpAddr::from(*router)),
            RouteAttribute::Gateway(RouteAddress::Inet6(router))
            | RouteAttribute::Via(RouteVia::Inet6(router)) => Some(IpAddr::from(*router)),
            _ => None,
        });
        let hop = router.unwrap_or(host);

        let neighbour = self.neighbour(interface, hop).await?;
        if neighbour.header.state == NeighbourState::Stale {
            // The kernel checks only on neighbours that it sends to, and it sees none of our packets.
            let in_use = self.0.neighbours().add(interface, hop).state(NeighbourState::None);
            in_use.flags(NeighbourFlags::Use).replace().execute().await.ok()?;
        }
        // The kernel names an address only while it would use it.
        neighbour.attributes.into_iter().find_map(|attribute| match attribute {
            NeighbourAttribute::LinkLayerAddress(address) => address.try_into().ok(),
            _ => None,
        })
    }

    /// rtnetlink's own request lists the whole table.
    async fn neighbour(&self, interface: u32, address: IpAddr) -> Option<NeighbourMessage> {
        let mut question = NeighbourMessage::default();
        (question.header.family, question.header.ifindex) = (family_of(address.into()), interface);
        question.attributes.push(NeighbourAttribute::Destination(address.into()));
        let mut request = NetlinkMessage::from(RouteNetlinkMessage::GetNeighbour(question));
        request.header.flags = NLM_F_REQUEST;
        match self.0.clone().request(request).ok()?.next().await?.payload {
            NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewNeighbour(neighbour)) => Some(neighbour),
            _ => None,
        }
    }
}
