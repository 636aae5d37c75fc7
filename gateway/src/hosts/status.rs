//! A host as the API shows it.

use std::net::IpAddr;

use farqp_client::Check;
use farqp_client::agent::{HostPort, HostReport, Owner, Probe};
use serde::Serialize;
use utoipa::ToSchema;

use super::Heard;
use super::roster::Member;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HostState {
    /// Its agent reports, and finds no error.
    Healthy,
    /// Its agent reports an error or a failed probe.
    Faulty,
    /// Its agent has not reported for 20 s, or not since the gateway started.
    Silent,
}

/// The lists are empty while the host is silent.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct HostStatus {
    pub name: String,
    /// The addresses for which its token speaks.
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<IpAddr>,
    pub state: HostState,
    pub report_age_secs: Option<f64>,
    pub agent_version: Option<String>,
    pub findings: Vec<Check>,
    pub ports: Vec<HostPort>,
    pub processes: Vec<ProcessStatus>,
    pub probes: Vec<Probe>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ProcessStatus {
    #[serde(flatten)]
    pub owner: Owner,
    pub port: String,
    /// Its connected RC QPs, those that stay in this site included.
    pub qps: usize,
}

/// Who has one end of a flow.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct FlowProcess {
    pub host: String,
    #[serde(flatten)]
    pub owner: Owner,
}

impl HostStatus {
    pub(super) fn new(member: &Member, heard: Option<&Heard>) -> Self {
        let nothing = HostReport::default();
        let current = heard.and_then(Heard::current);
        let report = current.unwrap_or(&nothing);
        let is_faulty = report.findings.iter().any(Check::is_error)
            || report.probes.iter().any(|probe| probe.failure.is_some());
        let processes = report.processes.iter().map(|process| ProcessStatus {
            owner: process.owner.clone(),
            port: process.port.clone(),
            qps: process.qps.len(),
        });
        Self {
            name: member.name.as_str().into(),
            addresses: member.addresses.clone(),
            state: match current {
                None => HostState::Silent,
                Some(_) if is_faulty => HostState::Faulty,
                Some(_) => HostState::Healthy,
            },
            report_age_secs: heard.map(|heard| heard.at.elapsed().as_secs_f64()),
            agent_version: heard.map(|heard| heard.report.version.clone()),
            findings: report.findings.clone(),
            ports: report.ports.clone(),
            processes: processes.collect(),
            probes: report.probes.clone(),
        }
    }
}
