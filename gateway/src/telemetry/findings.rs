//! Says in words what is wrong with a tunnel, and what to do about it.

use farqp_client::agent::Leg;
use farqp_client::largest_roce_mtu;
use farqp_client::text::printable;
use farqp_engine::TunnelSnapshot;
use farqp_engine::tunnel::PathState;
use serde::Serialize;
use utoipa::ToSchema;

use super::status::LimitUse;
use super::{GatewayStatus, LimitValues, Severity};
use crate::config;
use crate::control::{PROTOCOL_VERSION, PeerState};
use crate::hosts::FailedProbe;

pub const NO_ANSWER: &str = "no_answer";
/// Warns while there is still time to raise a limit.
const NEARLY_FULL: f64 = 0.9;
/// How much of an agent's words a verdict and an event take over.
const MAX_QUOTED_CHARS: usize = 400;

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Finding {
    pub severity: Severity,
    /// A fixed word for programs, such as `wrong_key`.
    pub kind: &'static str,
    pub message: String,
    /// The journal already hears of each instance.
    #[serde(skip)]
    pub has_own_events: bool,
}

pub struct Evidence<'a> {
    pub gateway: &'a GatewayStatus,
    pub config: &'a config::Tunnel,
    pub now: &'a TunnelSnapshot,
    /// From a few seconds ago.
    pub earlier: &'a TunnelSnapshot,
    pub peer: &'a PeerState,
    pub limits: LimitValues,
    /// Through any tunnel.
    pub failed_probes: &'a [FailedProbe],
}

/// The gravest first.
pub fn find(evidence: &Evidence) -> Vec<Finding> {
    let checks = [
        why_down,
        no_lan,
        failed_probes,
        lost_data,
        failed_flows,
        paths_down,
        limit_reached,
        unequal_lans,
        key_rotation,
    ];
    let mut findings: Vec<_> = checks.iter().filter_map(|check| check(evidence)).collect();
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    findings
}

fn finding(severity: Severity, kind: &'static str, message: String) -> Option<Finding> {
    Some(Finding { severity, kind, message, has_own_events: false })
}

fn summary_of_events(severity: Severity, kind: &'static str, message: String) -> Option<Finding> {
    Some(Finding { severity, kind, message, has_own_events: true })
}

fn why_down(Evidence { gateway, config, now, earlier, peer, .. }: &Evidence) -> Option<Finding> {
    if now.tunnel.up {
        return None;
    }
    if gateway.standby {
        let message = "standing by until this machine holds `lan.floating_address`";
        return summary_of_events(Severity::Info, "standby", message.into());
    }
    if let Some(site) = peer.site.as_ref().filter(|site| site.protocol != PROTOCOL_VERSION) {
        let older = if site.protocol < PROTOCOL_VERSION { "the other site" } else { "this site" };
        let message = format!(
            "the peer runs farqp {:?} with protocol {}, and this site {} with protocol {PROTOCOL_VERSION}; \
             upgrade {older}",
            site.version, site.protocol, gateway.version
        );
        return finding(Severity::Error, "wrong_version", message);
    }
    if let Some(site) = peer.site.as_ref().filter(|site| site.workers != gateway.workers) {
        let message = format!(
            "the peer has `workers = {}`, and this site {}; write the same at both, and restart",
            site.workers, gateway.workers
        );
        return finding(Severity::Error, "wrong_workers", message);
    }
    if now.foreign_handshakes > earlier.foreign_handshakes {
        let message = format!(
            "the peer calls, but with the wrong key: `peer_key` here must be what `farqp check` prints there, \
             and `peer_key` there must be {}",
            gateway.public_key
        );
        return finding(Severity::Error, "wrong_key", message);
    }
    let remotes: Vec<_> = config.paths.iter().filter_map(|path| Some(path.remote?.to_string())).collect();
    let message = match &remotes[..] {
        [] => "the peer has not called; check that it runs, that its `remote` names this site, and that \
               firewalls pass UDP to this site's port"
            .into(),
        _ => format!(
            "no answer from {}; check that the peer runs, that firewalls pass UDP both ways, and whether the \
             peer reports a wrong key",
            remotes.join(" or ")
        ),
    };
    finding(Severity::Error, NO_ANSWER, message)
}

fn key_rotation(Evidence { gateway, config, peer, .. }: &Evidence) -> Option<Finding> {
    let keys = peer.keys?;
    if keys.own != gateway.public_key {
        let message = format!(
            "the session is still from this site's old key; the peer needs `next_peer_key = \"{}\"`",
            gateway.public_key
        );
        // Normally for a second, so it is not worth an event.
        return summary_of_events(Severity::Warning, "new_key_not_accepted", message);
    }
    let message = "the peer now uses `next_peer_key`; make that `peer_key`, which ends the old one";
    (config.next_peer_key == Some(keys.peer))
        .then(|| finding(Severity::Info, "peer_changed_key", message.into()))?
}

fn no_lan(Evidence { gateway, .. }: &Evidence) -> Option<Finding> {
    let lan = Some(&gateway.lan).filter(|lan| lan.prefixes.is_empty())?;
    let message =
        format!("no network is routed through {:?}; bring it up and give it an address", lan.interface);
    finding(Severity::Error, "no_lan", message)
}

/// An agent that is stopped or misconfigured says nothing about the way there, and is only a warning.
fn failed_probes(Evidence { config, failed_probes, .. }: &Evidence) -> Option<Finding> {
    let is_ours = |probe: &&FailedProbe| config.reaches(probe.remote);
    let is_a_hosts = |probe: &&FailedProbe| matches!(probe.failure.leg, Leg::NearHost | Leg::FarHost);
    let ours = failed_probes.iter().filter(is_ours);
    let gravest = ours.clone().min_by_key(is_a_hosts)?;
    let failure: String = gravest.failure.to_string().chars().take(MAX_QUOTED_CHARS).collect();
    let mut message =
        format!("the probe from {:?} to {} {}", gravest.host, gravest.remote, printable(&failure));
    if let count @ 2.. = ours.count() {
        message += &format!(" ({count} probes fail)");
    }
    if is_a_hosts(&gravest) {
        return finding(Severity::Warning, "probe_failed_on_host", message);
    }
    finding(Severity::Error, "probe_failed", message)
}

fn lost_data(Evidence { now, .. }: &Evidence) -> Option<Finding> {
    let bytes = Some(now.rc.early_lost_bytes).filter(|&bytes| bytes > 0)?;
    let message = format!(
        "up to {bytes} bytes that were completed early have been lost since the start; see the events"
    );
    summary_of_events(Severity::Warning, "early_data_lost", message)
}

fn failed_flows(Evidence { now, earlier, .. }: &Evidence) -> Option<Finding> {
    let count = Some(now.rc.flows_failed - earlier.rc.flows_failed).filter(|&count| count > 0)?;
    summary_of_events(
        Severity::Warning,
        "flow_failed",
        format!("flows have just failed ({count}); see the events"),
    )
}

fn paths_down(Evidence { now, .. }: &Evidence) -> Option<Finding> {
    let paths = &now.tunnel.paths;
    let down = paths.iter().filter(|path| path.state == PathState::Down).count();
    let message = (now.tunnel.up && down > 0).then(|| format!("paths down: {down} of {}", paths.len()))?;
    summary_of_events(Severity::Warning, "path_down", message)
}

fn limit_reached(Evidence { now, earlier, limits, .. }: &Evidence) -> Option<Finding> {
    let LimitUse { key, used, limit, .. } = limits.uses(&now.rc).into_iter().find(|usage| {
        usage.used as f64 >= NEARLY_FULL * usage.limit as f64
            || now.rc.drops[usage.refusal] > earlier.rc.drops[usage.refusal]
    })?;
    let message = format!("`limits.{key}` holds senders back or soon will ({used} of {limit}); raise it");
    finding(Severity::Warning, "limit_reached", message)
}

fn unequal_lans(Evidence { gateway, peer, .. }: &Evidence) -> Option<Finding> {
    let (here, there) = (gateway.lan.mtu, peer.site.as_ref()?.lan_mtu);
    let (ours, theirs) =
        largest_roce_mtu(here).zip(largest_roce_mtu(there)).filter(|(ours, theirs)| ours != theirs)?;
    let message = format!(
        "the LAN's MTU is {here} here and {there} at the other site; give QPs a RoCE MTU of at most {}",
        ours.min(theirs)
    );
    finding(Severity::Warning, "unequal_lan_mtus", message)
}
