//! The RDMA hosts that have an agent, and what each last reported.

mod roster;
mod status;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use farqp_client::agent::{HostReport, ProbeFailure};
use farqp_engine::rc::{FlowSnapshot, Role};

use crate::config::Name;
use crate::supervisor::Refusal;
use crate::telemetry::{Event, Journal, Severity};
use roster::{Member, Roster};
pub use status::{FlowProcess, HostState, HostStatus};

/// An agent reports at least every 5 s. After this long, what it said no longer counts.
const SILENCE: Duration = Duration::from_secs(20);

pub struct Hosts {
    state: Mutex<State>,
    journal: Arc<Journal>,
}

struct State {
    roster: Roster,
    /// By the host's name.
    heard: HashMap<String, Heard>,
    /// The name of each address's host.
    names: HashMap<IpAddr, String>,
}

struct Heard {
    at: Instant,
    report: HostReport,
    /// For each port's index and QPN, the peer's QPN and the process's index.
    qps: HashMap<(usize, u32), (u32, usize)>,
    is_silence_recorded: bool,
}

pub struct FailedProbe {
    pub host: String,
    pub remote: IpAddr,
    pub failure: ProbeFailure,
}

impl Hosts {
    pub fn open(state_dir: &Path, journal: Arc<Journal>) -> Self {
        let roster = Roster::open(state_dir.join("hosts.json"));
        if let Some(damage) = &roster.damage {
            journal.record(Event::new(Severity::Error, "hosts_unreadable", damage));
        }
        let state = State { names: names_in(&roster), roster, heard: HashMap::new() };
        Self { state: Mutex::new(state), journal }
    }

    pub fn add(&self, name: Name, addresses: Vec<IpAddr>, token: &str) -> Result<(), Refusal> {
        let message = format!("the host {name:?} was added");
        let mut state = self.state();
        state.roster.add(name, addresses, token)?;
        state.names = names_in(&state.roster);
        self.journal.record(Event::new(Severity::Info, "host_added", message));
        Ok(())
    }

    /// Its token stops working at once.
    pub fn remove(&self, name: &str) -> Result<(), Refusal> {
        let mut state = self.state();
        state.roster.remove(name)?;
        state.names = names_in(&state.roster);
        state.heard.remove(name);
        self.journal.record(Event::new(
            Severity::Info,
            "host_removed",
            format!("the host {name:?} was removed"),
        ));
        Ok(())
    }

    /// The name of the host whose token this is.
    pub fn holder_of(&self, token: &str) -> Option<String> {
        self.state().roster.holder_of(token).map(|member| member.name.as_str().into())
    }

    pub fn addresses(&self, name: &str) -> Result<Vec<IpAddr>, Refusal> {
        Ok(self.state().roster.member(name)?.addresses.clone())
    }

    pub fn hear(&self, name: &str, report: HostReport) -> Result<(), Refusal> {
        let heard = Heard::new(report);
        let mut state = self.state();
        state.roster.member(name)?;
        if state.heard.insert(name.into(), heard).is_some_and(|before| before.is_silence_recorded) {
            let message = format!("the agent of {name:?} reports again");
            self.journal.record(Event::new(Severity::Info, "agent_back", message));
        }
        Ok(())
    }

    pub fn record_silences(&self) {
        for (name, heard) in self.state().heard.iter_mut().filter(|(_, heard)| heard.current().is_none()) {
            if !std::mem::replace(&mut heard.is_silence_recorded, true) {
                let message = format!("the agent of {name:?} has stopped reporting");
                self.journal.record(Event::new(Severity::Warning, "agent_silent", message));
            }
        }
    }

    pub fn status(&self, name: &str) -> Result<HostStatus, Refusal> {
        let state = self.state();
        Ok(HostStatus::new(state.roster.member(name)?, state.heard.get(name)))
    }

    pub fn statuses(&self) -> Vec<HostStatus> {
        self.state().each().map(|(member, heard)| HostStatus::new(member, heard)).collect()
    }

    pub fn failed_probes(&self) -> Vec<FailedProbe> {
        let mut failed = Vec::new();
        for (member, heard) in self.state().each() {
            let probes = heard.and_then(Heard::current).into_iter().flat_map(|report| &report.probes);
            failed.extend(probes.filter_map(|probe| {
                let failure = probe.failure.clone()?;
                Some(FailedProbe { host: member.name.as_str().into(), remote: probe.remote, failure })
            }));
        }
        failed
    }

    /// The process at this site's end of `flow`. Only the agent that speaks for that address is believed.
    pub fn process_of(&self, flow: &FlowSnapshot) -> Option<FlowProcess> {
        let name = &flow.name;
        let (address, qpn, peer_qpn) = match flow.role {
            Role::Near => (name.requester, name.requester_qpn?, Some(name.responder_qpn)),
            Role::Far => (name.responder, name.responder_qpn, name.requester_qpn),
        };
        let state = self.state();
        let host = state.names.get(&address)?;
        let heard = state.heard.get(host)?;
        let report = heard.current()?;
        let port = report.ports.iter().position(|port| port.addresses.contains(&address))?;
        // A flow outlives its QP, whose number may since have gone to another process.
        let &(_, process) =
            heard.qps.get(&(port, qpn)).filter(|(peer, _)| peer_qpn.is_none_or(|seen| seen == *peer))?;
        Some(FlowProcess { host: host.clone(), owner: report.processes[process].owner.clone() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

impl State {
    fn each(&self) -> impl Iterator<Item = (&Member, Option<&Heard>)> {
        self.roster.members().iter().map(|member| (member, self.heard.get(member.name.as_str())))
    }
}

impl Heard {
    fn new(mut report: HostReport) -> Self {
        // Twice the same remote would be twice the same metric series.
        report.probes.sort_by_key(|probe| probe.remote);
        report.probes.dedup_by_key(|probe| probe.remote);
        let ports: HashMap<_, _> = report.ports.iter().map(|port| &port.name).zip(0..).collect();
        let mut qps = HashMap::new();
        for (index, process) in report.processes.iter().enumerate() {
            let Some(&port) = ports.get(&process.port) else { continue };
            qps.extend(process.qps.iter().map(|qp| ((port, qp.qpn), (qp.peer_qpn, index))));
        }
        Self { at: Instant::now(), report, qps, is_silence_recorded: false }
    }

    fn current(&self) -> Option<&HostReport> {
        (self.at.elapsed() < SILENCE).then_some(&self.report)
    }
}

fn names_in(roster: &Roster) -> HashMap<IpAddr, String> {
    let of = |member: &Member| -> Vec<_> {
        member.addresses.iter().map(|&address| (address, member.name.as_str().into())).collect()
    };
    roster.members().iter().flat_map(of).collect()
}

#[cfg(test)]
mod tests {
    use farqp_client::agent::{Leg, Probe};

    use super::*;

    #[test]
    fn what_a_silent_agent_said_no_longer_counts() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Arc::new(Journal::open(&folder.path().join("events")));
        let hosts = Hosts::open(folder.path(), journal.clone());
        hosts.add("h".parse().unwrap(), vec![[10, 1, 0, 5].into()], "token").unwrap();
        let failure = Some(ProbeFailure { leg: Leg::FarLan, message: String::new() });
        let probes = vec![Probe { remote: [10, 2, 0, 5].into(), latency_ms: None, failure }];
        let report = HostReport { probes, ..HostReport::default() };
        let seen = || {
            hosts.record_silences();
            (hosts.status("h").unwrap().state, hosts.failed_probes().len())
        };

        hosts.hear("h", report.clone()).unwrap();
        assert_eq!(seen(), (HostState::Faulty, 1));
        hosts.state().heard.get_mut("h").unwrap().at -= SILENCE;
        assert_eq!([seen(), seen()], [(HostState::Silent, 0); 2]);
        hosts.hear("h", report).unwrap();
        let kinds: Vec<_> = journal.newest(9, |_| true).into_iter().map(|event| event.kind).collect();
        assert_eq!(kinds, ["host_added", "agent_silent", "agent_back"]);
    }
}
