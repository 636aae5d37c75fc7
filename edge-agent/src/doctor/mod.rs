//! `farqp-agent doctor`: checks this host and its way to the other sites, and says what mends each fault.

mod advice;
mod knock;
mod memlock;
mod mtu;
mod ports;
mod routes;
mod timeouts;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use farqp_client::agent::{Briefing, TunnelBriefing};
use farqp_client::{Check, EXIT_UNHEALTHY};
use serde::Serialize;

use crate::config::{Config, Remote};
use crate::gateway::Gateway;
use crate::host::{Choice, Host, Way, network, port};
use crate::probe::blame::{self, Evidence};
use advice::Advice;
use mtu::Limit;

#[derive(clap::Args)]
pub struct Args {
    /// A host at another site, to check the way there. It need not run an agent
    remote: Option<Remote>,
    /// Also ask this config's gateway [default: /etc/farqp-agent/agent.toml, if it can be used]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Diagnosis {
    checks: Vec<Check>,
    advice: Option<Advice>,
}

/// What is known of the way to the other sites.
struct Reach {
    way: Way,
    limits: Vec<Limit>,
    rtt_ms: Option<f64>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let mut diagnosis = Diagnosis::default();
    let setup = Config::load_or_default(args.config.as_deref())
        .and_then(|config| Ok((config.device, config.gateway.map(Gateway::new).transpose()?)));
    let (device, gateway) = match setup {
        Err(error) if args.config.is_none() => {
            // Its token is not for every user to read.
            let is_private = (error.downcast_ref::<io::Error>())
                .is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
            let check = if is_private { Check::ok } else { Check::error };
            diagnosis.checks.push(check("gateway", format!("not asked: {error:#}")));
            (None, None)
        }
        setup => setup?,
    };
    match Host::survey(&Choice { device: args.choice.device.clone().or(device), ..args.choice }) {
        Ok(host) => diagnosis.examine(&host, args.remote, gateway.as_ref()),
        Err(error) => diagnosis.checks.push(no_device(&error)),
    }
    diagnosis.checks.push(memlock::check());

    let mut out = io::stdout();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&diagnosis)?)?;
    } else {
        diagnosis.checks.iter().try_for_each(|check| writeln!(out, "{check}"))?;
        diagnosis.advice.iter().try_for_each(|advice| writeln!(out, "\n{advice}"))?;
    }
    Ok(if diagnosis.checks.iter().any(Check::is_error) { EXIT_UNHEALTHY.into() } else { ExitCode::SUCCESS })
}

pub fn no_device(error: &anyhow::Error) -> Check {
    Check::error("device", format!("{error:#}"))
}

/// For the service: the checks that send no packet, and that hold for every user of the host.
pub fn check_quietly(host: &Host, briefing: &Briefing) -> Vec<Check> {
    let mut diagnosis = Diagnosis::default();
    if let Some(reach) = diagnosis.find_way(host, None, Some(briefing)) {
        diagnosis.conclude(host, None, &reach);
    }
    diagnosis.checks
}

impl Diagnosis {
    fn examine(&mut self, host: &Host, remote: Option<Remote>, gateway: Option<&Gateway>) {
        let briefing = gateway.map(Gateway::briefing).transpose().unwrap_or_else(|error| {
            self.checks.push(Check::error("gateway", format!("{error:#}")));
            None
        });
        if let Some(mut reach) = self.find_way(host, remote, briefing.as_ref()) {
            if let Err(error) = self.knock(&mut reach, remote, gateway.filter(|_| briefing.is_some())) {
                self.checks.push(Check::warning("path", format!("can't send test packets: {error}")));
            }
            self.conclude(host, remote, &reach);
        }
    }

    /// Stops at the first fault, since the later checks would only echo it.
    fn find_way(
        &mut self,
        host: &Host,
        remote: Option<Remote>,
        briefing: Option<&Briefing>,
    ) -> Option<Reach> {
        self.checks.extend(ports::check(host));
        host.gids().ok()?;
        self.checks.extend(briefing.map(|briefing| enrolment(host, briefing)));
        let ((checks, way), tunnels): (_, Vec<&TunnelBriefing>) = match (remote.map(Remote::ip), briefing) {
            (Some(remote), _) => {
                let tunnel = briefing.and_then(|briefing| briefing.tunnel_to(remote));
                (routes::to_host(host, remote, briefing), tunnel.into_iter().collect())
            }
            (None, Some(briefing)) => routes::to_tunnels(host, briefing),
            (None, None) => (routes::to_anywhere(host), Vec::new()),
        };
        self.checks.extend(checks);
        let way = way?;
        let briefing = briefing.filter(|_| way.next_hop.is_some());
        if let Some((briefing, remote)) = briefing.zip(remote).filter(|_| tunnels.is_empty()) {
            self.checks.push(Check::error("tunnel", blame::no_tunnel(briefing, remote.ip()).message));
            return None;
        }
        Some(Reach {
            way,
            limits: briefing.map(|briefing| mtu::limits_told(briefing, &tunnels)).unwrap_or_default(),
            rtt_ms: tunnels
                .iter()
                .filter(|tunnel| tunnel.is_up)
                .map(|tunnel| tunnel.rtt_ms)
                .max_by(f64::total_cmp),
        })
    }

    /// Tries full packets on the next hop and on the remote host.
    fn knock(
        &mut self,
        reach: &mut Reach,
        remote: Option<Remote>,
        gateway: Option<&Gateway>,
    ) -> io::Result<()> {
        let Reach { way, limits, rtt_ms } = reach;
        let mut is_heard = |host| {
            let roce_mtu = knock::largest_mtu(way, host)?;
            // The port's own is all that can be tried, so it says nothing of what more would pass.
            let limit = roce_mtu.filter(|&mtu| mtu < way.port.roce_mtu);
            limits.extend(limit.map(|roce_mtu| Limit { place: format!("the way to {host}"), roce_mtu }));
            let size = roce_mtu.map(|mtu| format!("{host} answers packets of RoCE MTU {mtu}"));
            self.checks.extend(size.map(|size| Check::ok("path", size)));
            io::Result::Ok(roce_mtu.is_some())
        };
        if let Some(hop) = way.next_hop
            && !is_heard(hop)?
            && network::is_unresolved(hop, way.gid.interface)
        {
            self.checks.push(Check::error("path", Evidence::gather(way, hop, None).nothing_passes().message));
            return Ok(());
        }
        let Some(remote) = remote else { return Ok(()) };
        let (is_heard, round_trip) = (is_heard(remote.ip())?, knock::round_trip(way, remote));
        *rtt_ms = rtt_ms.or(round_trip.map(|time| time.as_secs_f64() * 1e3));
        match (is_heard, round_trip) {
            (true, _) => {}
            (false, Some(_)) => {
                let message =
                    format!("{} answers TCP and no UDP, so the MTU is untested; try `probe`", remote.ip());
                self.checks.push(Check::warning("path", message));
            }
            (false, None) => {
                let failure = Evidence::gather(way, remote.ip(), gateway).nothing_passes();
                self.checks.push(Check::error("path", failure.to_string()));
            }
        }
        Ok(())
    }

    fn conclude(&mut self, host: &Host, remote: Option<Remote>, Reach { way, limits, rtt_ms }: &Reach) {
        let (check, roce_mtu) = mtu::check(host, way, limits);
        self.checks.push(check);
        self.checks.extend(rtt_ms.iter().flat_map(|&rtt_ms| timeouts::check(rtt_ms)));
        self.advice = Some(Advice::new(way, remote.map(Remote::ip), roce_mtu, *rtt_ms));
    }
}

fn enrolment(host: &Host, Briefing { gateway, host_addresses, .. }: &Briefing) -> Check {
    if host_addresses.iter().any(|&address| port::find(&host.ports, address).is_ok()) {
        return Check::ok("gateway", format!("{gateway:?} knows this host"));
    }
    let message = format!(
        "{gateway:?} knows this host as {host_addresses:?}, which no RDMA port has, so its flows get no names; there, \
         run `farqp hosts remove` and `farqp hosts add` with the right addresses"
    );
    Check::warning("gateway", message)
}
