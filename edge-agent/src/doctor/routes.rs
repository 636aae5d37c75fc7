//! Judges whether RoCE has a route to the other sites.

use std::net::IpAddr;

use farqp_client::agent::{Briefing, TunnelBriefing};
use farqp_client::{Check, Verdict};
use ipnet::IpNet;

use crate::host::{Host, Way, network};

/// The checks, and the first way that was found.
pub type Routing = (Vec<Check>, Option<Way>);

pub fn to_host(host: &Host, remote: IpAddr, briefing: Option<&Briefing>) -> Routing {
    let prefixes =
        briefing.and_then(|briefing| briefing.tunnel_to(remote)).map(|tunnel| &tunnel.remote_prefixes);
    let network = prefixes.and_then(|all| all.iter().find(|prefix| prefix.contains(&remote)));
    let (check, way) = to_network(host, remote, network.copied().unwrap_or(remote.into()), briefing);
    (vec![check], way)
}

/// A host need not reach every site, but it must reach one.
pub fn to_tunnels<'a>(host: &Host, briefing: &'a Briefing) -> (Routing, Vec<&'a TunnelBriefing>) {
    let (mut checks, mut first, mut reached) = (Vec::new(), None, Vec::new());
    for tunnel in &briefing.tunnels {
        let mut is_reached = false;
        for &prefix in &tunnel.remote_prefixes {
            let member = prefix.hosts().last().unwrap_or(prefix.addr());
            if host.gids_for(member).is_ok() {
                let (check, way) = to_network(host, member, prefix, Some(briefing));
                is_reached |= way.is_some();
                first = first.or(way);
                checks.push(check);
            }
        }
        reached.extend(is_reached.then_some(tunnel));
    }
    if first.is_some() {
        checks.iter_mut().filter(|check| check.is_error()).for_each(|check| check.verdict = Verdict::Warning);
    } else if checks.is_empty() {
        let message =
            format!("the gateway {:?} has no tunnel for this host's IP versions; add one", briefing.gateway);
        checks.push(Check::error("route", message));
    }
    ((checks, first), reached)
}

/// Knowing no other site, any route with a next hop may be the one.
pub fn to_anywhere(host: &Host) -> Routing {
    let gids = host.gids().unwrap_or_default();
    let (mut checks, mut first) = (Vec::new(), None);
    let mut routes = network::routes().unwrap_or_default();
    // The gateway is seldom the default router.
    routes.sort_by_key(|route| route.to.is_none());
    for route in routes {
        let Some(hop) = route.next_hop else { continue };
        let is_v4 = route.to.map_or(hop, |to| to.addr()).is_ipv4();
        let fits =
            gids.iter().find(|(_, gid)| gid.interface == route.interface && gid.address.is_ipv4() == is_v4);
        if let Some(&(port, &gid)) = fits {
            let way = Way { port: port.clone(), gid, next_hop: Some(hop) };
            checks.push(describe(host, &route.to.map_or("everything".into(), |to| to.to_string()), &way));
            first = first.or(Some(way));
        }
    }
    if let Some((_, gid)) = gids.first().filter(|_| first.is_none()) {
        let check = Check::error(
            "route",
            "no route leads from an RDMA port to a gateway; add one for each other site",
        );
        checks.push(check.fixed_by(&add_route(
            "REMOTE/LENGTH",
            "GATEWAY",
            host.interface_name(gid.interface),
        )));
    }
    (checks, first)
}

fn to_network(
    host: &Host,
    member: IpAddr,
    network: IpNet,
    briefing: Option<&Briefing>,
) -> (Check, Option<Way>) {
    let error = match host.way_to(member) {
        Ok(way) => return (describe(host, &network.to_string(), &way), Some(way)),
        Err(error) => format!("{error:#}"),
    };
    let Some(&(_, gid)) = host.gids_for(member).unwrap_or_default().first() else {
        return (Check::error("GID", error), None);
    };
    // The one that shares the most leading bits with this host.
    let bits = |address: IpAddr| match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().to_bits(),
        IpAddr::V6(v6) => v6.to_bits(),
    };
    let hops = briefing
        .iter()
        .flat_map(|briefing| &briefing.next_hops)
        .filter(|hop| hop.is_ipv4() == member.is_ipv4());
    let hop =
        hops.min_by_key(|&&hop| bits(hop) ^ bits(gid.address)).map_or("GATEWAY".into(), IpAddr::to_string);
    let message = error.replace(&member.to_string(), &network.to_string());
    let check = Check::error("route", message);
    (check.fixed_by(&add_route(&network.to_string(), &hop, host.interface_name(gid.interface))), None)
}

fn add_route<'a>(to: &'a str, via: &'a str, interface: &'a str) -> [&'a str; 8] {
    ["ip", "route", "replace", to, "via", via, "dev", interface]
}

fn describe(host: &Host, to: &str, way: &Way) -> Check {
    let via = way.next_hop.map_or("on this link, past no gateway".into(), |hop| format!("via {hop}"));
    Check::ok(
        "route",
        format!("{to} {via}, from {} on {}", way.gid.address, host.interface_name(way.gid.interface)),
    )
}
