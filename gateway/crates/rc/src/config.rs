//! What an operator chooses for one tunnel's flows.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// When a WRITE or SEND completes at its requester.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, ToSchema,
)]
#[schema(as = CompletionMode)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Completion {
    /// After the real responder confirmed it.
    #[default]
    Exact,
    /// Once the near gateway holds it.
    Early,
}

/// Gives a completion mode to the flows that meet all of its conditions. An empty list is no condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub completion: Completion,
    /// Either host lies in one of these.
    pub hosts: Vec<IpNet>,
    /// The connection was made through CM, to a listening port in one of these.
    pub ports: Vec<RangeInclusive<u16>>,
    /// The flow's first request carries one of these.
    pub dscps: Vec<u8>,
}

/// What rules can tell flows apart by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Traits {
    pub hosts: [IpAddr; 2],
    pub port: Option<u16>,
    pub dscp: u8,
}

impl Rule {
    fn matches(&self, flow: &Traits) -> bool {
        fn admits<T>(conditions: &[T], is_met: impl Fn(&T) -> bool) -> bool {
            conditions.is_empty() || conditions.iter().any(is_met)
        }
        admits(&self.hosts, |net| flow.hosts.iter().any(|host| net.contains(host)))
            && admits(&self.ports, |ports| flow.port.is_some_and(|port| ports.contains(&port)))
            && admits(&self.dscps, |&dscp| dscp == flow.dscp)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// For flows that match no rule.
    pub completion: Completion,
    /// The first match counts.
    pub rules: Vec<Rule>,
    /// For the packets held on behalf of local hosts. Near it, senders are slowed and then refused.
    pub memory_limit: usize,
    /// In each direction. Past it, new flows are refused and established ones go on.
    pub max_flows: usize,
    /// Flows that no responder has answered yet. Past it, new flows are refused.
    pub max_unpaired_flows: usize,
    /// Flows catch up with their responders and stay there, so that a restart loses nothing.
    pub is_draining: bool,
    /// The gateway before this one accounted for all that it held, so the flows it left open lost nothing more.
    pub follows_clean_stop: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            completion: Completion::Exact,
            rules: Vec::new(),
            memory_limit: 4 << 30,
            max_flows: 1 << 18,
            max_unpaired_flows: 1 << 17,
            is_draining: false,
            follows_clean_stop: false,
        }
    }
}

impl Config {
    /// The flow's mode, and the index of the rule that gave it.
    pub(crate) fn completion_for(&self, flow: &Traits) -> (Completion, Option<usize>) {
        let rule = self.rules.iter().position(|rule| rule.matches(flow));
        (rule.map_or(self.completion, |index| self.rules[index].completion), rule)
    }
}
