//! Judges the RDMA ports and their GIDs.

use farqp_client::{Check, Verdict};

use crate::host::Host;
use crate::host::port::{self, Gid, Port};

pub fn check(host: &Host) -> Vec<Check> {
    let has_usable = port::usable(&host.ports).is_ok();
    let mut checks = Vec::new();
    for port in &host.ports {
        match flaw(host, port) {
            None => checks.extend(describe(host, port)),
            Some(flaw) if !has_usable => checks.push(flaw),
            // Somebody gave it an address, so it is meant to work.
            Some(flaw) if port.routable_gids().next().is_some() => {
                checks.push(Check { verdict: Verdict::Warning, ..flaw });
            }
            Some(flaw) => checks.push(Check::ok(&flaw.topic, format!("unused: {}", flaw.message))),
        }
    }
    if has_usable && let Err(error) = host.gids() {
        checks.push(Check::error("GID", format!("{error:#}")));
    }
    checks
}

/// Why no traffic can leave the site from this port.
fn flaw(host: &Host, port: &Port) -> Option<Check> {
    let name = host.interface_name(port.interface);
    let interface = port.interface.and_then(|index| host.interface(index));
    Some(if !port.is_ethernet {
        let message = format!("{port} is InfiniBand, and farqp carries RoCEv2; switch the port to Ethernet");
        Check::error("port", message).fixed_by(&["devlink", "port", "set", "pci/ADDRESS/PORT", "type", "eth"])
    } else if !port.is_active && interface.is_some_and(|interface| !interface.is_enabled) {
        Check::error("port", format!("{port} is down, because {name} is switched off"))
            .fixed_by(&["ip", "link", "set", "dev", name, "up"])
    } else if !port.is_active {
        Check::error(
            "port",
            format!("{port} is down: {name} has no link; check the cable and the switch's port"),
        )
        .fixed_by(&["ethtool", name])
    } else if port.routable_gids().next().is_some() {
        return None;
    } else if !port.gids.is_empty() && port.gids.iter().all(|gid| !gid.is_v2) {
        Check::error(
            "GID",
            format!("{port} has no RoCEv2 GID; turn RoCEv2 on in the NIC's firmware or driver"),
        )
    } else {
        let flaws: String = flawed_gids(port).map(|line| format!("; {line}")).collect();
        Check::error(
            "GID",
            format!("{port} has no GID that can leave the site{flaws}; give {name} an IP address"),
        )
        .fixed_by(&["ip", "address", "add", "ADDRESS/LENGTH", "dev", name])
    })
}

fn describe(host: &Host, port: &Port) -> Vec<Check> {
    let routable = port.routable_gids().map(Gid::to_string).collect::<Vec<_>>().join(" or ");
    let mut checks = vec![
        Check::ok("port", format!("{port} is up, on {}", host.interface_name(port.interface))),
        Check::ok("GID", format!("{port}: use {routable}")),
    ];
    checks.extend(flawed_gids(port).map(|line| Check::ok("GID", format!("{port}: {line}"))));
    checks
}

fn flawed_gids(port: &Port) -> impl Iterator<Item = String> {
    port.gids.iter().filter_map(|gid| Some(format!("{gid} can't leave the site: it {}", gid.flaw()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table of a ConnectX, which has each address as RoCEv1 and as RoCEv2.
    fn port(device: &str, addresses: &[&str]) -> Port {
        let both =
            addresses.iter().flat_map(|address| [false, true].map(|is_v2| (is_v2, address.parse().unwrap())));
        let gids = both.zip(0..).map(|((is_v2, address), index)| Gid { index, is_v2, address, interface: 2 });
        let (device, gids) = (device.into(), gids.collect());
        Port {
            device,
            number: 1,
            is_active: true,
            is_ethernet: true,
            roce_mtu: 4096,
            interface: Some(2),
            gids,
        }
    }

    fn found(ports: &[Port], gid_index: Option<u32>) -> Vec<String> {
        let checks = check(&Host { ports: ports.into(), interfaces: Vec::new(), gid_index });
        let found = checks.iter().filter(|check| check.verdict != Verdict::Ok);
        found.map(|check| format!("{}: {}", check.verdict, check.message)).collect()
    }

    #[test]
    fn each_gid_that_cannot_leave_the_site_is_explained() {
        let ports = [port("mlx5_0", &["fe80::1", "10.1.0.5", "fd00::5"])];
        let advice = "use index 3 (10.1.0.5) or index 5 (fd00::5)";
        for (index, why) in [(0, "is RoCEv1"), (1, "is link-local"), (2, "is RoCEv1"), (9, "has no GID")] {
            let [finding] = &found(&ports, Some(index))[..] else { panic!("index {index}") };
            assert!(
                finding.starts_with("error") && finding.contains(why) && finding.ends_with(advice),
                "{finding}"
            );
        }
        for index in [None, Some(3), Some(5)] {
            assert_eq!(found(&ports, index), [""; 0]);
        }
    }

    #[test]
    fn a_spare_port_is_a_fault_only_when_it_is_the_last() {
        let good = port("mlx5_0", &["10.1.0.5"]);
        let unplugged = Port { is_active: false, ..port("mlx5_1", &["fe80::1"]) };
        let infiniband = Port { is_ethernet: false, ..port("mlx5_2", &["fe80::2"]) };
        let failed = Port { is_active: false, ..port("mlx5_3", &["10.1.1.5"]) };
        assert_eq!(found(&[good.clone(), unplugged.clone(), infiniband.clone()], None), [""; 0]);
        assert!(found(&[good, failed], None)[0].starts_with("warning: mlx5_3/1 is down"));
        let findings = found(&[unplugged, infiniband], None);
        assert!(findings[0].starts_with("error: mlx5_1/1 is down") && findings[1].contains("is InfiniBand"));
    }
}
