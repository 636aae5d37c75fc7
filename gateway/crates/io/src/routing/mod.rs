//! Keeps the kernel's routing closed around the gateway.
//!
//! Everything set up here carries [`PROTOCOL`], so each call can compare what is there with what should
//! be, whatever an earlier process left. Only routes through the TUN device die with the process. The
//! rest stays, and then drops what the tunnel would have carried.

mod forwarding;
mod next_hop;
mod route;
mod rule;
mod shortcut;

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use ipnet::IpNet;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, LinkAttribute, LinkFlags, LinkMessage,
};
use rtnetlink::packet_route::route::{RouteMessage, RouteProtocol, RouteType};
use rtnetlink::{Handle, IpVersion, LinkUnspec, MulticastGroup};

use crate::TUN_NAME;
use route::Route;
use rule::{Rule, Selector};
pub use shortcut::Shortcut;

/// Marks our rules and routes. The number is unassigned in `rtnetlink.h`.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(179);
const MAIN_TABLE: u32 = 254;
const LOCAL_TABLE: u32 = 255;
/// The remote prefixes, through the TUN device.
const TUNNEL_TABLE: u32 = 4792;
/// A copy of the LAN interface's routes. The main table would send a peer's packets out of the WAN
/// by the default route whenever the LAN is down.
const LAN_TABLE: u32 = 4793;
/// The LAN's MTU decides what arrives, and the tunnel carries any size.
const TUN_MTU: u32 = 65_535;
/// Of what is relayed. Past it the kernel drops.
const TUN_QUEUE_PACKETS: u32 = 4096;
/// rtnetlink can't decode the notices of changed sysctls, so those are looked at this often.
const SYSCTL_POLL: Duration = Duration::from_secs(5);

/// What the kernel says about the LAN at the moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LanView {
    /// The interface's number, while it is enabled.
    pub index: Option<u32>,
    pub mtu: u32,
    /// What is routed through the LAN interface, apart from default and link-local routes.
    pub prefixes: Vec<IpNet>,
    /// Every address that this machine answers to, on any interface, with broadcast and anycast.
    pub own_addresses: Vec<IpNet>,
}

impl LanView {
    /// The machine's addresses without the LAN's broadcast and anycast ones, which are no next hops.
    pub fn unicast_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let networks = self.prefixes.iter().filter(|net| net.prefix_len() + 1 < net.max_prefix_len());
        let shared: Vec<_> = networks.flat_map(|net| [net.network(), net.broadcast()]).collect();
        self.own_addresses.iter().map(IpNet::addr).filter(move |address| !shared.contains(address))
    }
}

#[derive(Clone, Debug)]
pub struct Routing(Handle);

/// Tells when [`Routing::open`] should run again.
pub struct RoutingChanges(Pin<Box<dyn Stream<Item = ()> + Send>>);

impl RoutingChanges {
    /// Needs a tokio runtime.
    pub fn subscribe() -> io::Result<Self> {
        use MulticastGroup::*;
        let groups = [Link, Ipv4Route, Ipv6Route, Ipv4Rule, Ipv6Rule];
        let (connection, _, messages) = rtnetlink::new_multicast_connection(&groups)?;
        tokio::spawn(connection);
        Ok(Self(Box::pin(messages.map(drop).chain(futures_util::stream::pending()))))
    }

    /// Waits until something may have changed, and takes with it all that is already known.
    pub async fn changed(&mut self) {
        let _ = tokio::time::timeout(SYSCTL_POLL, self.0.next()).await;
        while self.0.next().now_or_never().is_some() {}
    }
}

impl Routing {
    /// Needs a tokio runtime.
    pub fn connect() -> io::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub async fn interface_names(&self) -> io::Result<Vec<String>> {
        let links: Vec<_> = self.0.link().get().execute().try_collect().await.map_err(to_io)?;
        let name = |attribute| if let LinkAttribute::IfName(name) = attribute { Some(name) } else { None };
        Ok(links.into_iter().flat_map(|link| link.attributes).filter_map(name).collect())
    }

    /// Changes nothing, and needs no privilege.
    pub async fn view(&self, lan: &str) -> io::Result<LanView> {
        Ok(self.survey(lan).await?.view)
    }

    /// Routes `remote` from the interface `lan` into the TUN device, and from there only to `lan`.
    pub async fn open(&self, lan: &str, remote: &[IpNet]) -> io::Result<LanView> {
        let tun = self.link(TUN_NAME).await?.ok_or_else(|| io::Error::other("the TUN device is gone"))?;
        if !tun.header.flags.contains(LinkFlags::Up) {
            self.raise_tun().await?;
        }
        let tun = tun.header.index;
        let survey = self.survey(lan).await?;
        let families = families(remote);

        let mut rules = closing_rules(remote);
        let roce = |&prefix| Rule { family: family_of(prefix), selector: Selector::RoceToRemote(prefix) };
        rules.extend(remote.iter().map(roce));
        for &family in &families {
            rules.extend(
                [Selector::FromTunnel, Selector::RestFromTunnel].map(|selector| Rule { family, selector }),
            );
            rules.push(Rule { family, selector: Selector::FromLan(lan.into()) });
        }
        rules.extend(forwarding::guards(&families, lan, &survey.rules)?);

        let mut routes: Vec<_> = remote.iter().map(|&to| Route::blackhole(to)).collect();
        routes.extend(remote.iter().map(|&to| Route::through(TUNNEL_TABLE, to, tun)));
        routes.extend(
            survey.lan_routes.iter().filter(|route| families.contains(&family_of(route.to))).cloned(),
        );

        self.apply(&survey, &rules, &routes).await?;
        if survey.lan_exists {
            forwarding::turn_on(&families, lan)?;
        }
        Ok(survey.view)
    }

    /// Drops traffic to and from `remote` until a gateway opens it. Takes nothing away.
    pub async fn close(&self, remote: &[IpNet]) -> io::Result<()> {
        let blackholes: Vec<_> = remote.iter().map(|&to| Route::blackhole(to)).collect();
        self.add(&self.survey("").await?, &closing_rules(remote), &blackholes).await
    }

    /// Sets up the TUN device that [`crate::LanPort::tun`] made.
    async fn raise_tun(&self) -> io::Result<()> {
        // Without a link-local address, the kernel sends no solicitations of its own into the device.
        let no_address = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        let quiet = LinkUnspec::new_with_name(TUN_NAME)
            .append_extra_attribute(LinkAttribute::AfSpecUnspec(vec![no_address]));
        // Refused only by a kernel without IPv6, which is quiet anyway.
        let _ = self.0.link().set(quiet.build()).execute().await;
        let link = LinkUnspec::new_with_name(TUN_NAME).mtu(TUN_MTU).txqueuelen(TUN_QUEUE_PACKETS);
        self.0.link().set(link.multicast(false).up().build()).execute().await.map_err(to_io)
    }

    /// Undoes all that any earlier call left behind.
    pub async fn remove(&self) -> io::Result<()> {
        let survey = self.survey("").await?;
        forwarding::turn_off(&survey.rules)?;
        self.apply(&survey, &[], &[]).await
    }

    async fn link(&self, name: &str) -> io::Result<Option<LinkMessage>> {
        match self.0.link().get().match_name(name).execute().try_next().await.map_err(to_io) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            other => other,
        }
    }

    async fn survey(&self, lan: &str) -> io::Result<Survey> {
        let link = if lan.is_empty() { None } else { self.link(lan).await? };
        let mut survey = Survey { lan_exists: link.is_some(), ..Survey::default() };
        let mtu = |attribute: &_| if let LinkAttribute::Mtu(mtu) = attribute { Some(*mtu) } else { None };
        survey.view.mtu = link.iter().flat_map(|link| &link.attributes).find_map(mtu).unwrap_or_default();

        let enabled = link.as_ref().filter(|link| link.header.flags.contains(LinkFlags::Up));
        survey.view.index = enabled.map(|link| link.header.index);

        let mut every_family = self.0.rule().get(IpVersion::V4);
        every_family.message_mut().header.family = AddressFamily::Unspec;
        let rules: Vec<_> = every_family.execute().try_collect().await.map_err(to_io)?;
        survey.rules = rules.iter().filter_map(Rule::parse).collect();

        let mut routes = self.0.route().get(RouteMessage::default()).execute();
        while let Some(message) = routes.try_next().await.map_err(to_io)? {
            let Some(route) = Route::parse(&message) else { continue };
            if message.header.protocol == PROTOCOL {
                survey.routes.push(route);
            } else if route.table == LOCAL_TABLE && route.kind != RouteType::Multicast {
                survey.view.own_addresses.push(route.to);
            } else if link.as_ref().is_some_and(|link| route.is_lan_route(link.header.index)) {
                survey.add_lan_route(route);
            }
        }
        Ok(survey)
    }

    /// In the order given, which closes before it opens.
    async fn add(&self, found: &Survey, rules: &[Rule], routes: &[Route]) -> io::Result<()> {
        for rule in rules.iter().filter(|rule| !found.rules.contains(rule)) {
            // `replace` only leaves out NLM_F_EXCL, whose comparison treats absent fields as equal.
            let mut request = self.0.rule().add().replace();
            *request.message_mut() = rule.message();
            request.execute().await.map_err(to_io)?;
        }
        for route in routes.iter().filter(|route| !found.routes.contains(route)) {
            self.0.route().add(route.message()).replace().execute().await.map_err(to_io)?;
        }
        Ok(())
    }

    /// Adds before it deletes, so that no step lets a packet out.
    async fn apply(&self, found: &Survey, rules: &[Rule], routes: &[Route]) -> io::Result<()> {
        self.add(found, rules, routes).await?;
        for stale in found.routes.iter().filter(|old| !routes.iter().any(|new| new.replaces(old))) {
            self.0.route().del(stale.message()).execute().await.map_err(to_io)?;
        }
        for stale in found.rules.iter().filter(|old| !rules.contains(old)) {
            self.0.rule().del(stale.message()).execute().await.map_err(to_io)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Survey {
    lan_exists: bool,
    view: LanView,
    /// As they belong in [`LAN_TABLE`].
    lan_routes: Vec<Route>,
    /// Ours, as found.
    rules: Vec<Rule>,
    routes: Vec<Route>,
}

impl Survey {
    fn add_lan_route(&mut self, route: Route) {
        let route = Route { table: LAN_TABLE, ..route };
        if !self.lan_routes.iter().any(|known| known.replaces(&route)) {
            self.view.prefixes.extend(Some(route.to).filter(|to| to.prefix_len() > 0));
            self.lan_routes.push(route);
        }
    }
}

fn closing_rules(remote: &[IpNet]) -> Vec<Rule> {
    let both_ways = |&prefix| {
        [Selector::ToRemote(prefix), Selector::FromRemote(prefix)]
            .map(|selector| Rule { family: family_of(prefix), selector })
    };
    remote.iter().flat_map(both_ways).collect()
}

fn family_of(prefix: IpNet) -> AddressFamily {
    match prefix {
        IpNet::V4(_) => AddressFamily::Inet,
        IpNet::V6(_) => AddressFamily::Inet6,
    }
}

fn families(prefixes: &[IpNet]) -> Vec<AddressFamily> {
    let in_use = |&family: &_| prefixes.iter().any(|&prefix| family_of(prefix) == family);
    [AddressFamily::Inet, AddressFamily::Inet6].into_iter().filter(in_use).collect()
}

fn to_io(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io(),
        other => io::Error::other(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broadcast_and_anycast_addresses_are_no_next_hops() {
        let nets = |text: &str| text.split(' ').map(|net| net.parse().unwrap()).collect();
        let view = LanView {
            prefixes: nets("10.1.0.0/24 10.3.0.0/31 fd00:1::/64"),
            own_addresses: nets("10.1.0.1/32 10.1.0.255/32 10.3.0.0/32 fd00:1::/128 fd00:1::1/128"),
            ..LanView::default()
        };
        let addresses: Vec<_> = view.unicast_addresses().map(|address| address.to_string()).collect();
        assert_eq!(addresses, ["10.1.0.1", "10.3.0.0", "fd00:1::1"]);
    }
}
