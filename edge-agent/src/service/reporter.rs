//! Tells the gateway about this host, soon after anything changes.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use farqp_client::agent::{Briefing, HostPort, HostReport, Process};
use farqp_client::{Check, Verdict};

use super::log;
use super::rounds::Results;
use crate::doctor;
use crate::gateway::Gateway;
use crate::host::{Choice, Host, resources};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// This opens every device, which takes a NIC's firmware milliseconds.
const EXAMINE_EVERY: Duration = Duration::from_secs(10);
/// At 36 bytes a QP and under 200 a process, these keep a report within the API's 1 MiB. The rest go unnamed.
const MAX_QPS: usize = 16_384;
const MAX_PROCESSES: usize = 1024;

pub struct Reporter {
    gateway: Gateway,
    choice: Choice,
    results: Results,
    briefing: Briefing,
    health: Option<(Instant, Health)>,
    sent: Option<(Instant, HostReport)>,
}

#[derive(Clone)]
struct Health {
    findings: Vec<Check>,
    ports: Vec<HostPort>,
}

impl Reporter {
    /// Fails unless the gateway takes the first report.
    pub fn start(gateway: Gateway, choice: Choice, results: Results) -> Result<Self> {
        let briefing = gateway.briefing()?;
        let mut reporter = Self { gateway, choice, results, briefing, health: None, sent: None };
        reporter.report_if_due()?;
        log(format!("reporting to the gateway {:?}", reporter.briefing.gateway));
        Ok(reporter)
    }

    pub fn keep_reporting(mut self) {
        let mut last_error = None;
        loop {
            thread::sleep(LOOK_EVERY);
            let error = self.report_if_due().err().map(|error| format!("{error:#}"));
            if error != last_error {
                log(error.as_deref().unwrap_or("the gateway takes reports again"));
            }
            last_error = error;
        }
    }

    fn report_if_due(&mut self) -> Result<()> {
        let report = self.compose();
        if self.sent.take_if(|(at, sent)| at.elapsed() >= HEARTBEAT || *sent != report).is_some()
            || self.sent.is_none()
        {
            self.briefing = self.gateway.report(&report)?;
            self.sent = Some((Instant::now(), report));
        }
        Ok(())
    }

    fn compose(&mut self) -> HostReport {
        self.health.take_if(|(at, _)| at.elapsed() >= EXAMINE_EVERY);
        let (_, health) =
            self.health.get_or_insert_with(|| (Instant::now(), examine(&self.choice, &self.briefing)));
        let Health { mut findings, ports } = health.clone();
        let mut processes = resources::processes(self.choice.device.as_deref()).unwrap_or_else(|error| {
            findings.push(Check::warning("processes", format!("cannot ask RDMA netlink: {error}")));
            Vec::new()
        });
        findings.extend(trim(&mut processes));
        let probes = self.results.lock().expect("no holder panics").values().cloned().collect();
        HostReport { version: env!("CARGO_PKG_VERSION").into(), findings, ports, processes, probes }
    }
}

fn examine(choice: &Choice, briefing: &Briefing) -> Health {
    let host = match Host::survey(choice) {
        Ok(host) => host,
        Err(error) => return Health { findings: vec![doctor::no_device(&error)], ports: Vec::new() },
    };
    let mut findings = doctor::check_quietly(&host, briefing);
    findings.retain(|check| check.verdict != Verdict::Ok);
    let ports = host.ports.iter().map(|port| HostPort {
        name: port.to_string(),
        interface: port.interface.map(|index| host.interface_name(index).into()),
        is_active: port.is_active,
        roce_mtu: port.roce_mtu,
        addresses: port.routable_gids().map(|gid| gid.address).collect(),
    });
    Health { findings, ports: ports.collect() }
}

/// Says so if anything was left out. Those with the fewest QPs are kept whole first.
fn trim(processes: &mut Vec<Process>) -> Option<Check> {
    let total = |processes: &[Process]| processes.iter().map(|process| process.qps.len()).sum::<usize>();
    let before = total(processes);
    if before <= MAX_QPS && processes.len() <= MAX_PROCESSES {
        return None;
    }
    processes.sort_by_key(|process| process.qps.len());
    processes.truncate(MAX_PROCESSES);
    let mut room = MAX_QPS;
    for process in processes.iter_mut() {
        process.qps.truncate(room);
        room -= process.qps.len();
    }
    Some(Check::warning("processes", format!("only {} of {before} QPs are reported", total(processes))))
}

#[cfg(test)]
mod tests {
    use farqp_client::agent::{Owner, QpPair};

    use super::*;

    #[test]
    fn a_crowded_host_still_fits_the_api() {
        let process = Process {
            owner: Owner { name: "\u{1}".repeat(15), pid: Some(1 << 22) },
            port: "rocep161s0f0/1".into(),
            qps: vec![QpPair { qpn: 0xff_ffff, peer_qpn: 0xff_ffff }; 50],
        };
        let mut processes = vec![process; 2000];
        assert_eq!(trim(&mut processes).unwrap().message, "only 16384 of 100000 QPs are reported");
        assert!(serde_json::to_vec(&processes).unwrap().len() < 900_000);
    }
}
