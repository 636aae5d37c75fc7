//! Judges the machine's settings against what a config needs.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use anyhow::Context;
use farqp_client::largest_roce_mtu;
use farqp_io::{ENOUGH_BUFFER_BYTES, Interface, SOCKET_BUFFER_BYTES, TUN_NAME, WanSocket};

use super::Check;
use crate::config::Config;

/// `CAP_NET_ADMIN` and `CAP_NET_RAW`, as bits of `CapEff` in `/proc/self/status`.
const CAPABILITIES: u64 = 1 << 12 | 1 << 13;
/// The tunnel's datagrams are never smaller.
const LEAST_WAN_MTU: u32 = 1280;
const IPV6_FORWARDING: &str = "net/ipv6/conf/all/forwarding";
/// These merge UDP packets that are only passing through. Splitting them again changes what the ICRC covers.
const HARMFUL_ON_LAN: [&str; 2] = ["rx-udp-gro-forwarding", "rx-gro-list"];
/// The tunnel reads and writes whole batches only with these.
const WANTED_ON_WAN: [&str; 2] = ["rx-gro", "tx-udp-segmentation"];

/// What was found, apart from any judgement of it.
#[derive(Default)]
pub struct Machine {
    gateway_runs: bool,
    has_capabilities: bool,
    has_tun: bool,
    can_write_sysctls: bool,
    socket_buffer_bytes: usize,
    interfaces: Vec<Interface>,
    /// By path under `/proc/sys`.
    sysctls: BTreeMap<String, u8>,
}

fn ipv4_setting(interface: &str, name: &str) -> String {
    format!("net/ipv4/conf/{interface}/{name}")
}

/// The address that the kernel picks for a socket on `any`. Nothing is sent.
fn source_toward(any: IpAddr, remote: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(remote).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

impl Machine {
    pub async fn inspect(gateway_runs: bool) -> anyhow::Result<Self> {
        let interfaces = farqp_io::interfaces().await.context("can't list the network interfaces")?;
        let names = interfaces.iter().map(|interface| interface.name.as_str()).chain(["all"]);
        let keys =
            names.flat_map(|name| ["forwarding", "rp_filter"].map(|setting| ipv4_setting(name, setting)));
        let read = |key: String| {
            Some((fs::read_to_string(format!("/proc/sys/{key}")).ok()?.trim().parse().ok()?, key))
        };
        let sysctls =
            keys.chain([IPV6_FORWARDING.into()]).filter_map(read).map(|(value, key)| (key, value)).collect();

        let status = fs::read_to_string("/proc/self/status").context("can't read /proc/self/status")?;
        let capabilities = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
        let is_writable = |path| OpenOptions::new().write(true).open(path).is_ok();
        Ok(Self {
            gateway_runs,
            has_capabilities: capabilities.is_some_and(|bits| bits & CAPABILITIES == CAPABILITIES),
            has_tun: is_writable("/dev/net/tun"),
            can_write_sysctls: is_writable("/proc/sys/net/ipv4/conf/all/forwarding"),
            socket_buffer_bytes: WanSocket::bind((Ipv4Addr::UNSPECIFIED, 0).into())?
                .receive_buffer_bytes()?,
            interfaces,
            sysctls,
        })
    }

    pub(super) fn check(&self, config: &Config) -> Vec<Check> {
        let mut checks = vec![self.privileges(), self.socket_buffers()];
        match self.interfaces.iter().find(|interface| interface.name == config.lan.interface) {
            Some(lan) => {
                checks.extend([lan_mtu(lan), lan_offloads(lan)]);
                checks.extend(lan_pause(lan));
                checks.extend(self.forwarding(lan, config));
            }
            None => {
                let message =
                    format!("there is no interface {:?}; correct `lan.interface`", config.lan.interface);
                checks.push(Check::error("LAN", message).fixed_by(&["ip", "-brief", "address"]));
            }
        }
        let mut wans: Vec<&Interface> = Vec::new();
        let holder = |ip| self.interfaces.iter().find(|interface| interface.addresses.contains(&ip));
        let is_standby =
            config.lan.floating_address.is_some_and(|address| holder(address.0.addr()).is_none());
        for path in config.tunnels.iter().flat_map(|tunnel| &tunnel.paths) {
            let local = path.local.0.ip();
            let remote = path.remote.filter(|_| local.is_unspecified());
            let ip = remote.and_then(|remote| source_toward(local, remote.0)).unwrap_or(local);
            match holder(ip) {
                Some(wan) if !wans.contains(&wan) => wans.push(wan),
                None if !is_always_local(ip) && !is_standby => {
                    let message = format!("no interface has the address {ip}; correct the path's `local`");
                    checks.push(Check::error("WAN", message).fixed_by(&["ip", "-brief", "address"]));
                }
                _ => {}
            }
        }
        for wan in &wans {
            checks.extend([wan_mtu(wan), wan_offloads(wan), self.reverse_path(wan, wans.len())]);
            checks.extend(wan_pause(wan, config));
        }
        checks
    }

    fn sysctl(&self, key: &str) -> u8 {
        self.sysctls.get(key).copied().unwrap_or_default()
    }

    fn privileges(&self) -> Check {
        let topic = "privileges";
        if self.gateway_runs {
            Check::ok(topic, "the running gateway has what it needs")
        } else if !self.has_capabilities {
            Check::error(
                topic,
                "`farqp run` needs CAP_NET_ADMIN and CAP_NET_RAW; in a container, --cap-add each",
            )
            .fixed_by(&["sudo", "farqp", "run", "--config", "FILE"])
        } else if !self.has_tun {
            Check::error(topic, "/dev/net/tun can't be opened; in a container, --device /dev/net/tun")
                .fixed_by(&["modprobe", "tun"])
        } else {
            Check::ok(topic, "this user has CAP_NET_ADMIN, CAP_NET_RAW and /dev/net/tun")
        }
    }

    fn socket_buffers(&self) -> Check {
        let message = format!("this user gets {} KiB", self.socket_buffer_bytes >> 10);
        if self.socket_buffer_bytes >= ENOUGH_BUFFER_BYTES {
            return Check::ok("socket buffers", message);
        }
        let [receive, send] =
            ["rmem_max", "wmem_max"].map(|cap| format!("net.core.{cap}={SOCKET_BUFFER_BYTES}"));
        Check::warning(
            "socket buffers",
            message + ", which drops bursts; in a container, mend it on the host",
        )
        .fixed_by(&["sysctl", "-w", &receive, &send])
    }

    fn forwarding(&self, lan: &Interface, config: &Config) -> Vec<Check> {
        let prefixes = config.remote_prefixes();
        let mut keys = Vec::new();
        if prefixes.iter().any(|prefix| prefix.addr().is_ipv4()) {
            keys.extend([&lan.name, TUN_NAME].map(|name| ipv4_setting(name, "forwarding")));
        }
        keys.extend(prefixes.iter().any(|prefix| prefix.addr().is_ipv6()).then(|| IPV6_FORWARDING.into()));
        // The TUN device has no settings while the gateway is stopped.
        keys.retain(|key| self.sysctls.get(key) == Some(&0));
        if keys.is_empty() {
            vec![Check::ok("forwarding", "on")]
        } else if !self.gateway_runs && self.can_write_sysctls {
            vec![Check::ok("forwarding", "off; the gateway turns it on for the LAN alone")]
        } else {
            let off = |key: &String| {
                Check::error("forwarding", format!("{key} is off; in a container, set it with --sysctl"))
                    .fixed_by(&["sysctl", "-w", &format!("{key}=1")])
            };
            keys.iter().map(off).collect()
        }
    }

    /// A strict filter drops what comes in by another interface than the route back would take.
    fn reverse_path(&self, wan: &Interface, wan_count: usize) -> Check {
        let key = ipv4_setting(&wan.name, "rp_filter");
        match self.sysctl(&key).max(self.sysctl(&ipv4_setting("all", "rp_filter"))) {
            1 if wan_count > 1 => {
                let message = format!(
                    "strict on {}, which can drop one path's arrivals when there are several",
                    wan.name
                );
                Check::warning("reverse path", message).fixed_by(&["sysctl", "-w", &format!("{key}=2")])
            }
            _ => Check::ok("reverse path", format!("the filter on {} passes the tunnel", wan.name)),
        }
    }
}

/// A socket can take these without any interface listing them.
fn is_always_local(ip: IpAddr) -> bool {
    ip.is_unspecified() || ip.is_loopback()
}

fn down(topic: &'static str, Interface { name, .. }: &Interface) -> Check {
    Check::error(topic, format!("{name} is down, or has no carrier"))
        .fixed_by(&["ip", "link", "set", "dev", name, "up"])
}

fn lan_mtu(lan: &Interface) -> Check {
    let Interface { name, mtu, .. } = lan;
    match largest_roce_mtu(*mtu) {
        _ if !lan.is_up => down("LAN", lan),
        Some(4096) => Check::ok("LAN", format!("{name} has MTU {mtu}, enough for any RoCE MTU")),
        largest => Check::warning(
            "LAN",
            format!(
                "{name} has MTU {mtu}, so QPs at both sites need a RoCE MTU of at most {}; raise it if the switches allow",
                largest.unwrap_or_default()
            ),
        )
        .fixed_by(&["ip", "link", "set", "dev", name, "mtu", "4200"]),
    }
}

fn wan_mtu(wan: &Interface) -> Check {
    let Interface { name, mtu, .. } = wan;
    match *mtu {
        _ if !wan.is_up => down("WAN", wan),
        LEAST_WAN_MTU.. => Check::ok("WAN", format!("{name} has MTU {mtu}")),
        _ => Check::error("WAN", format!("{name} has MTU {mtu}, and the tunnel needs {LEAST_WAN_MTU}"))
            .fixed_by(&["ip", "link", "set", "dev", name, "mtu", "1500"]),
    }
}

fn switch_offloads(check: Check, interface: &Interface, offloads: &[&str], state: &str) -> Check {
    let settings = offloads.iter().flat_map(|&offload| [offload, state]);
    check.fixed_by(&["ethtool", "-K", &interface.name].into_iter().chain(settings).collect::<Vec<_>>())
}

fn lists(offloads: &[String], wanted: &str) -> bool {
    offloads.iter().any(|offload| offload == wanted)
}

fn lan_offloads(lan: &Interface) -> Check {
    let on: Vec<_> = HARMFUL_ON_LAN.into_iter().filter(|offload| lists(&lan.offloads, offload)).collect();
    if on.is_empty() {
        return Check::ok("offloads", format!("{} leaves RoCE packets as they are", lan.name));
    }
    let message = format!("{} merges forwarded UDP packets, which can spoil their ICRC", lan.name);
    switch_offloads(Check::warning("offloads", message), lan, &on, "off")
}

fn wan_offloads(wan: &Interface) -> Check {
    let is_wasted =
        |offload: &&str| lists(&wan.switchable_offloads, offload) && !lists(&wan.offloads, offload);
    let off: Vec<_> = WANTED_ON_WAN.into_iter().filter(is_wasted).collect();
    if off.is_empty() {
        return Check::ok("offloads", format!("{} batches datagrams as far as it can", wan.name));
    }
    let message = format!("{} has {} off, which costs CPU", wan.name, off.join(" and "));
    switch_offloads(Check::warning("offloads", message), wan, &off, "on")
}

fn lan_pause(Interface { name, pauses, missed_packets, .. }: &Interface) -> Option<Check> {
    Some(match ((*pauses)?, missed_packets) {
        (false, 1..) => Check::warning(
            "pause",
            format!(
                "{name} had no room for {missed_packets} packets and can't pause its switch; use PFC, or:"
            ),
        )
        .fixed_by(&["ethtool", "-A", name, "rx", "on", "tx", "on"]),
        (on, _) => Check::ok("pause", format!("{name} has pause frames {}", if on { "on" } else { "off" })),
    })
}

/// An interface that is also the LAN's is judged as the LAN's.
fn wan_pause(Interface { name, pauses, .. }: &Interface, config: &Config) -> Option<Check> {
    Some(if pauses.filter(|_| *name != config.lan.interface)? {
        Check::warning(
            "pause",
            format!("{name} uses pause frames, and a pause holds up every class and tunnel alike"),
        )
        .fixed_by(&["ethtool", "-A", name, "rx", "off", "tx", "off"])
    } else {
        Check::ok("pause", format!("{name} has pause frames off"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::keys::PrivateKey;
    use farqp_client::Verdict;

    fn config() -> Config {
        let tunnel = json!({
            "name": "b", "peer_key": PrivateKey::generate().public(), "remote_prefixes": ["10.2.0.0/24"],
            "path": [{ "local": "10.9.0.1:4792" }, { "local": "10.9.1.1:4792" }],
        });
        let config =
            json!({ "name": "a", "key_file": "a.key", "lan": { "interface": "lan0" }, "tunnel": [tunnel] });
        Config::from_json(&config).unwrap()
    }

    fn sound_machine() -> Machine {
        let interface = |name: &str, address: &str| Interface {
            name: name.into(),
            is_up: true,
            mtu: 9000,
            addresses: vec![address.parse().unwrap()],
            offloads: vec!["rx-gro".into()],
            switchable_offloads: vec!["rx-gro".into()],
            pauses: Some(false),
            missed_packets: 0,
        };
        Machine {
            has_capabilities: true,
            has_tun: true,
            can_write_sysctls: true,
            socket_buffer_bytes: SOCKET_BUFFER_BYTES,
            interfaces: vec![
                interface("lan0", "10.1.0.1"),
                interface("wan0", "10.9.0.1"),
                interface("w;$(x)", "10.9.1.1"),
            ],
            sysctls: [(ipv4_setting("lan0", "forwarding"), 0)].into(),
            gateway_runs: false,
        }
    }

    #[test]
    fn a_standby_lacks_the_wan_address_and_a_path_from_any_address_has_an_interface() {
        let (mut machine, mut config) = (sound_machine(), config());
        machine.interfaces[1].addresses = vec![Ipv4Addr::LOCALHOST.into()];
        machine.interfaces[1].mtu = 1200;
        config.lan.floating_address = serde_json::from_value(json!("10.1.0.9")).unwrap();
        let fixes = |config: &Config| -> Vec<_> {
            machine.check(config).into_iter().filter_map(|check| check.fix).collect()
        };
        assert!(fixes(&config).is_empty());
        config.tunnels[0].paths[0] =
            serde_json::from_value(json!({ "local": "0.0.0.0:4792", "remote": "127.0.0.1:4792" })).unwrap();
        assert_eq!(fixes(&config), ["ip link set dev wan0 mtu 1500"]);
    }

    #[test]
    fn each_fault_is_found_alone_and_has_its_command() {
        type Fault = (fn(&mut Machine), &'static [&'static str]);
        let faults: [Fault; 16] = [
            (|_| {}, &[]),
            (|m| m.has_capabilities = false, &["sudo farqp run --config FILE"]),
            (|m| m.has_tun = false, &["modprobe tun"]),
            (
                |m| m.socket_buffer_bytes = 208 << 10,
                &["sysctl -w 'net.core.rmem_max=16777216' 'net.core.wmem_max=16777216'"],
            ),
            (|m| m.can_write_sysctls = false, &["sysctl -w 'net/ipv4/conf/lan0/forwarding=1'"]),
            (|m| m.gateway_runs = true, &["sysctl -w 'net/ipv4/conf/lan0/forwarding=1'"]),
            (
                |m| _ = m.sysctls.insert(ipv4_setting("wan0", "rp_filter"), 1),
                &["sysctl -w 'net/ipv4/conf/wan0/rp_filter=2'"],
            ),
            (|m| _ = m.interfaces.remove(0), &["ip -brief address"]),
            (|m| m.interfaces[1].addresses.clear(), &["ip -brief address"]),
            (|m| m.interfaces[2].is_up = false, &["ip link set dev 'w;$(x)' up"]),
            (|m| m.interfaces[0].mtu = 1500, &["ip link set dev lan0 mtu 4200"]),
            (|m| m.interfaces[1].mtu = 1200, &["ip link set dev wan0 mtu 1500"]),
            (|m| m.interfaces[0].offloads.push("rx-gro-list".into()), &["ethtool -K lan0 rx-gro-list off"]),
            (|m| m.interfaces[1].offloads.clear(), &["ethtool -K wan0 rx-gro on"]),
            (|m| m.interfaces[0].missed_packets = 1, &["ethtool -A lan0 rx on tx on"]),
            (|m| m.interfaces[1].pauses = Some(true), &["ethtool -A wan0 rx off tx off"]),
        ];
        for (spoil, expected) in faults {
            let mut machine = sound_machine();
            spoil(&mut machine);
            let found = machine.check(&config()).into_iter().filter(|check| check.verdict != Verdict::Ok);
            assert_eq!(found.map(|check| check.fix.unwrap()).collect::<Vec<_>>(), expected);
        }
    }
}
