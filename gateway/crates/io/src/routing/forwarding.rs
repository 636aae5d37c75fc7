//! Turns on forwarding between the LAN and the TUN device, and no other.

use std::{fs, io};

use rtnetlink::packet_route::AddressFamily;

use super::rule::{Rule, Selector};
use crate::TUN_NAME;

const ALL_IPV4: &str = "ipv4/conf/all/forwarding";
/// IPv6 has only this one switch for every interface.
const ALL_IPV6: &str = "ipv6/conf/all/forwarding";

/// The rules that take back what forwarding would open, on a machine that wasn't a router before.
pub fn guards(families: &[AddressFamily], lan: &str, existing: &[Rule]) -> io::Result<Vec<Rule>> {
    let mut guards = Vec::new();
    if families.contains(&AddressFamily::Inet) && !is_on(ALL_IPV4)? {
        guards.push(Rule { family: AddressFamily::Inet, selector: Selector::RestFromLan(lan.into()) });
    }
    // The guard is also the only record that it was we who turned the switch on.
    let ipv6 = Rule { family: AddressFamily::Inet6, selector: Selector::RestForwarded };
    if existing.contains(&ipv6) || (families.contains(&AddressFamily::Inet6) && !is_on(ALL_IPV6)?) {
        guards.push(ipv6);
    }
    Ok(guards)
}

pub fn turn_on(families: &[AddressFamily], lan: &str) -> io::Result<()> {
    if families.contains(&AddressFamily::Inet) {
        set(&ipv4_switch(lan), true)?;
        set(&ipv4_switch(TUN_NAME), true)?;
    }
    if families.contains(&AddressFamily::Inet6) {
        set(ALL_IPV6, true)?;
    }
    Ok(())
}

/// Turns off what the guards among `rules` show that we turned on.
pub fn turn_off(rules: &[Rule]) -> io::Result<()> {
    rules.iter().try_for_each(|rule| match &rule.selector {
        Selector::RestFromLan(lan) => match set(&ipv4_switch(lan), is_on(ALL_IPV4)?) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        },
        Selector::RestForwarded => set(ALL_IPV6, false),
        _ => Ok(()),
    })
}

fn ipv4_switch(interface: &str) -> String {
    format!("ipv4/conf/{interface}/forwarding")
}

fn is_on(switch: &str) -> io::Result<bool> {
    Ok(fs::read_to_string(format!("/proc/sys/net/{switch}"))?.trim() != "0")
}

/// Writes only to change: a container may have the right value in a read-only `/proc/sys`.
fn set(switch: &str, on: bool) -> io::Result<()> {
    if is_on(switch)? == on {
        return Ok(());
    }
    let value = u8::from(on);
    fs::write(format!("/proc/sys/net/{switch}"), value.to_string()).map_err(|error| {
        io::Error::new(error.kind(), format!("can't set the sysctl net/{switch} to {value}: {error}"))
    })
}
