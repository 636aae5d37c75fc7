//! Says on which leg packets are lost, from what this host and its gateway have seen.

use std::net::IpAddr;

use anyhow::Result;
use farqp_client::agent::{Briefing, Leg, ProbeFailure, Trace};

use crate::gateway::{Gateway, is_unreachable};
use crate::host::{Way, network};

const CHECK_ROCE: &str =
    "check that UDP port 4791 passes both ways there, and its MTU with `farqp-agent doctor`";
const WITH_GATEWAY: &str = "with a `[gateway]` in its config, the agent names the leg";

pub struct Evidence {
    remote: IpAddr,
    next_hop: Option<IpAddr>,
    is_next_hop_silent: bool,
    /// `None` if the agent knows no gateway.
    briefing: Option<Result<Briefing>>,
}

pub fn on(leg: Leg, message: impl Into<String>) -> ProbeFailure {
    ProbeFailure { leg, message: message.into() }
}

pub fn no_tunnel(briefing: &Briefing, remote: IpAddr) -> ProbeFailure {
    let message = format!(
        "the gateway {:?} has no tunnel for {remote}; check the address, that this is the right gateway, and its \
         `remote_prefixes`",
        briefing.gateway
    );
    on(Leg::Tunnel, message)
}

impl Evidence {
    /// For right after packets went unanswered.
    pub fn gather(way: &Way, remote: IpAddr, gateway: Option<&Gateway>) -> Self {
        let is_next_hop_silent =
            way.next_hop.is_some_and(|hop| network::is_unresolved(hop, way.gid.interface));
        // A gateway plays no part on this host's own link.
        let gateway = gateway.filter(|_| way.next_hop.is_some() && !is_next_hop_silent);
        Self { remote, next_hop: way.next_hop, is_next_hop_silent, briefing: gateway.map(Gateway::briefing) }
    }

    /// Neither TCP nor RoCE gets an answer.
    pub fn nothing_passes(&self) -> ProbeFailure {
        let remote = self.remote;
        match self.before_the_far_site() {
            Err(failure) => failure,
            Ok(None) => on(Leg::Unknown, format!("{remote} does not answer; {WITH_GATEWAY}")),
            Ok(Some(briefing)) => self.detour(briefing).unwrap_or_else(|| {
                let message = format!(
                    "the tunnel is up, and {remote} does not answer; check that it runs, its cable and firewall, \
                     and its route back"
                );
                on(Leg::FarLan, message)
            }),
        }
    }

    /// TCP passes, and RoCE ended in `what`.
    pub fn only_tcp_passes(&self, what: &str, trace: impl FnOnce() -> Option<Trace>) -> ProbeFailure {
        let briefing = match self.before_the_far_site() {
            Err(failure) => return failure,
            Ok(briefing) => briefing,
        };
        let (leg, seen) = match briefing.and_then(|_| trace()) {
            Some(Trace::Unseen) => (Leg::NearLan, "RoCE does not reach the near gateway"),
            Some(Trace::Answered) => (Leg::NearLan, "RoCE is lost between this host and its gateway"),
            Some(Trace::Unanswered) => {
                (Leg::FarLan, "RoCE enters the tunnel and the far host never answers it")
            }
            None => {
                let hint =
                    if self.briefing.is_none() { WITH_GATEWAY } else { "the gateway could not be asked" };
                return on(
                    Leg::Unknown,
                    format!("TCP passes and RoCE doesn't ({what}); check UDP port 4791; {hint}"),
                );
            }
        };
        on(leg, format!("TCP passes, but {seen}; {CHECK_ROCE}"))
    }

    /// Fails with what is wrong up to the tunnel's end. `None` if that can't be known.
    fn before_the_far_site(&self) -> Result<Option<&Briefing>, ProbeFailure> {
        if let Some(hop) = self.next_hop.filter(|_| self.is_next_hop_silent) {
            let message =
                format!("the next hop {hop} does not answer; check the route, the cable and the gateway");
            return Err(on(Leg::NearLan, message));
        }
        let briefing = match &self.briefing {
            None => return Ok(None),
            Some(Ok(briefing)) => briefing,
            Some(Err(error)) if is_unreachable(error) => return Err(on(Leg::NearLan, format!("{error:#}"))),
            Some(Err(error)) => {
                return Err(on(
                    Leg::Unknown,
                    format!("packets are lost, and the gateway can't say where: {error:#}"),
                ));
            }
        };
        match briefing.tunnel_to(self.remote) {
            None => Err(no_tunnel(briefing, self.remote)),
            Some(tunnel) if !tunnel.is_up => {
                Err(on(Leg::Tunnel, format!("the tunnel {:?} is down; `farqp status` says why", tunnel.name)))
            }
            Some(_) => Ok(Some(briefing)),
        }
    }

    /// A router on the way to the gateway is fine, but the first thing to doubt when nothing passes.
    fn detour(&self, briefing: &Briefing) -> Option<ProbeFailure> {
        let hop = self.next_hop.filter(|hop| !briefing.next_hops.contains(hop))?;
        let message = format!(
            "{} does not answer, and the route to it leads to {hop}, which is not the gateway {:?}; correct the \
             route, or check that {hop} forwards to the gateway and that the far host runs",
            self.remote, briefing.gateway
        );
        Some(on(Leg::NearLan, message))
    }
}

#[cfg(test)]
mod tests {
    use farqp_client::CallError;
    use farqp_client::agent::TunnelBriefing;

    use super::*;

    fn all_well() -> Evidence {
        let (remote_prefixes, hop) = (vec!["10.2.0.0/24".parse().unwrap()], IpAddr::from([10, 1, 0, 1]));
        let tunnel = TunnelBriefing {
            name: "b".into(),
            is_up: true,
            rtt_ms: 50.0,
            remote_prefixes,
            far_lan_mtu: None,
        };
        let briefing = Briefing {
            gateway: "a".into(),
            next_hops: vec![hop],
            lan_mtu: 4200,
            host_addresses: Vec::new(),
            tunnels: vec![tunnel],
        };
        let remote = [10, 2, 0, 5].into();
        Evidence { remote, next_hop: Some(hop), is_next_hop_silent: false, briefing: Some(Ok(briefing)) }
    }

    #[test]
    fn each_kind_of_evidence_names_its_leg() {
        use Leg::*;
        fn unreachable() -> anyhow::Error {
            CallError::Unreachable { url: String::new(), cause: String::new() }.into()
        }
        // When nothing passes; then, when TCP does, for each trace.
        type Row = (fn(&mut Evidence), [Leg; 4]);
        let rows: [Row; 7] = [
            (|_| {}, [FarLan, NearLan, NearLan, FarLan]),
            (|seen| seen.briefing = None, [Unknown; 4]),
            (|seen| seen.is_next_hop_silent = true, [NearLan; 4]),
            (|seen| seen.briefing = Some(Err(unreachable())), [NearLan; 4]),
            (|seen| seen.remote = [10, 3, 0, 5].into(), [Tunnel; 4]),
            (
                |seen| seen.briefing.iter_mut().flatten().for_each(|told| told.tunnels[0].is_up = false),
                [Tunnel; 4],
            ),
            (|seen| seen.next_hop = Some([10, 1, 0, 9].into()), [NearLan, NearLan, NearLan, FarLan]),
        ];
        for (row, (change, [silent, traced @ ..])) in rows.into_iter().enumerate() {
            let mut evidence = all_well();
            change(&mut evidence);
            assert_eq!(evidence.nothing_passes().leg, silent, "row {row}");
            let traces = [Trace::Unseen, Trace::Answered, Trace::Unanswered];
            assert_eq!(
                traces.map(|trace| evidence.only_tcp_passes("", || Some(trace)).leg),
                traced,
                "row {row}"
            );
        }
    }
}
