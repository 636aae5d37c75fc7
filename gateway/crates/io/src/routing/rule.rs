//! The gateway's policy rules, to and from their netlink form.

use farqp_wire::roce::UDP_PORT;
use ipnet::IpNet;
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleFlags, RuleMessage, RulePortRange};
use rtnetlink::packet_route::{AddressFamily, IpProtocol};

use super::{LAN_TABLE, PROTOCOL, TUNNEL_TABLE};
use crate::TUN_NAME;

/// Ahead of VRFs (1000), Tailscale (5210), wg-quick (32764) and the main table.
const FIRST_PRIORITY: u32 = 470;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub family: AddressFamily,
    pub selector: Selector,
}

/// In the order in which the kernel tries them. Those that name no table drop the packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// Looks up [`LAN_TABLE`].
    FromTunnel,
    RestFromTunnel,
    FromRemote(IpNet),
    /// The gateway has its own copy of these, from [`crate::RoceReceiver`].
    RoceToRemote(IpNet),
    /// Looks up [`TUNNEL_TABLE`].
    FromLan(String),
    ToRemote(IpNet),
    RestFromLan(String),
    /// Whatever this machine didn't send itself.
    RestForwarded,
}

impl Rule {
    /// `None` for somebody else's rule.
    pub fn parse(message: &RuleMessage) -> Option<Self> {
        if !message.attributes.contains(&RuleAttribute::Protocol(PROTOCOL)) {
            return None;
        }
        let (mut priority, mut prefix, mut interface) = (0, None, None);
        for attribute in &message.attributes {
            match attribute {
                RuleAttribute::Priority(value) => priority = *value,
                RuleAttribute::Source(address) => prefix = IpNet::new(*address, message.header.src_len).ok(),
                RuleAttribute::Destination(address) => {
                    prefix = IpNet::new(*address, message.header.dst_len).ok()
                }
                RuleAttribute::Iifname(name) => interface = Some(name.clone()),
                _ => {}
            }
        }
        let selector = match priority.checked_sub(FIRST_PRIORITY)? {
            0 => Selector::FromTunnel,
            1 => Selector::RestFromTunnel,
            2 => Selector::FromRemote(prefix?),
            3 => Selector::RoceToRemote(prefix?),
            4 => Selector::FromLan(interface?),
            5 => Selector::ToRemote(prefix?),
            6 => Selector::RestFromLan(interface?),
            7 => Selector::RestForwarded,
            _ => return None,
        };
        Some(Self { family: message.header.family, selector })
    }

    pub fn message(&self) -> RuleMessage {
        let mut message = RuleMessage::default();
        let header = &mut message.header;
        header.family = self.family;
        let from = |name: &str| RuleAttribute::Iifname(name.into());
        let (rank, matching, table) = match &self.selector {
            Selector::FromTunnel => (0, from(TUN_NAME), Some(LAN_TABLE)),
            Selector::RestFromTunnel => (1, from(TUN_NAME), None),
            Selector::FromRemote(prefix) => {
                header.src_len = prefix.prefix_len();
                (2, RuleAttribute::Source(prefix.addr()), None)
            }
            Selector::RoceToRemote(prefix) => {
                header.dst_len = prefix.prefix_len();
                (3, RuleAttribute::Destination(prefix.addr()), None)
            }
            Selector::FromLan(lan) => (4, from(lan), Some(TUNNEL_TABLE)),
            Selector::ToRemote(prefix) => {
                header.dst_len = prefix.prefix_len();
                (5, RuleAttribute::Destination(prefix.addr()), None)
            }
            Selector::RestFromLan(lan) => (6, from(lan), None),
            Selector::RestForwarded => {
                header.flags = RuleFlags::Invert;
                (7, from("lo"), None)
            }
        };
        header.action = if table.is_some() { RuleAction::ToTable } else { RuleAction::Blackhole };
        message.attributes =
            vec![RuleAttribute::Priority(FIRST_PRIORITY + rank), RuleAttribute::Protocol(PROTOCOL), matching];
        message.attributes.extend(table.map(RuleAttribute::Table));
        if matches!(self.selector, Selector::RoceToRemote(_)) {
            let port = RuleAttribute::DestinationPortRange(RulePortRange { start: UDP_PORT, end: UDP_PORT });
            message.attributes.extend([RuleAttribute::IpProtocol(IpProtocol::Udp), port]);
        }
        message
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_is_recognised_again() {
        let prefix = "10.2.0.0/24".parse().unwrap();
        for selector in [
            Selector::FromTunnel,
            Selector::RestFromTunnel,
            Selector::FromRemote(prefix),
            Selector::RoceToRemote(prefix),
            Selector::FromLan("lan0".into()),
            Selector::ToRemote(prefix),
            Selector::RestFromLan("lan0".into()),
            Selector::RestForwarded,
        ] {
            let rule = Rule { family: AddressFamily::Inet, selector };
            assert_eq!(Rule::parse(&rule.message()), Some(rule));
        }
        assert_eq!(Rule::parse(&RuleMessage::default()), None);
    }
}
