//! Judges whether a port's full packets fit the whole way.

use farqp_client::agent::{Briefing, TunnelBriefing};
use farqp_client::{Check, ROCE_MTUS, largest_roce_mtu};

use crate::host::{Host, Way};

/// What fits an ordinary Ethernet.
const USUAL_ROCE_MTU: u32 = 1024;

/// The largest RoCE MTU that passes somewhere.
pub struct Limit {
    pub place: String,
    pub roce_mtu: u32,
}

pub fn limits_told(briefing: &Briefing, tunnels: &[&TunnelBriefing]) -> Vec<Limit> {
    let limit = |lan: String, mtu| {
        Some(Limit { place: format!("{lan} (MTU {mtu})"), roce_mtu: largest_roce_mtu(mtu)? })
    };
    let far =
        tunnels.iter().map(|tunnel| limit(format!("the LAN behind {:?}", tunnel.name), tunnel.far_lan_mtu?));
    [limit("the gateway's LAN".into(), briefing.lan_mtu)].into_iter().chain(far).flatten().collect()
}

/// Also gives the RoCE MTU to use.
pub fn check(host: &Host, way: &Way, limits: &[Limit]) -> (Check, u32) {
    let (name, own) = (host.interface_name(way.gid.interface), way.port.roce_mtu);
    let link_mtu = host.interface(way.gid.interface).map_or(0, |interface| interface.mtu);
    let has = format!("{name} has MTU {link_mtu}, so {} uses RoCE MTU {own}", way.port);
    let set = |check: Check, roce_mtu| {
        check.fixed_by(&["ip", "link", "set", "dev", name, "mtu", &link_mtu_for(roce_mtu)])
    };
    let tightest = limits.iter().min_by_key(|limit| limit.roce_mtu);
    let check = match (largest_roce_mtu(link_mtu), tightest) {
        // A VLAN can have a lower MTU than the port under it.
        (fits, _) if fits.is_none_or(|fits| fits < own) => set(
            Check::error(
                "MTU",
                format!("{} uses RoCE MTU {own}, and {name} has only MTU {link_mtu}", way.port),
            ),
            own,
        ),
        (_, Some(Limit { place, roce_mtu })) if *roce_mtu < own => {
            let message = format!(
                "{has}, but only {roce_mtu} fits {place}; raise the MTU there, give each QP {roce_mtu}, or lower it here"
            );
            set(Check::error("MTU", message), *roce_mtu)
        }
        (_, Some(Limit { roce_mtu, .. })) if *roce_mtu > own => {
            let message =
                format!("{has}, but both LANs allow {roce_mtu}, and a peer that sends that much fails");
            set(Check::warning("MTU", message), *roce_mtu)
        }
        (_, None) if own < USUAL_ROCE_MTU => {
            set(Check::warning("MTU", format!("{has}, which is slow")), USUAL_ROCE_MTU)
        }
        (_, Some(_)) => Check::ok("MTU", format!("{has}, which fits {}", places(limits))),
        (_, None) => Check::ok("MTU", has),
    };
    (check, tightest.map_or(own, |limit| limit.roce_mtu.min(own)))
}

fn places(limits: &[Limit]) -> String {
    limits.iter().map(|limit| &*limit.place).collect::<Vec<_>>().join(", ")
}

/// The customary figure.
fn link_mtu_for(roce_mtu: u32) -> String {
    if roce_mtu == USUAL_ROCE_MTU { 1500 } else { roce_mtu + 4200 - ROCE_MTUS[0] }.to_string()
}
