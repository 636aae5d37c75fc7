//! Finds values that are well-formed, but out of range or at odds with each other.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use farqp_engine::tunnel::{MAX_CLASSES, MAX_PATHS, MAX_SOURCE_PORTS};
use serde_json::Value as Json;

use super::values::DEFAULT_PORT;
use super::{Class, Config, Field, Path, Problem, Rate, Rule, Size, Tunnel, with_fields};
use crate::keys::PublicKey;

/// The worker looks at every tunnel in each turn.
const MAX_TUNNELS: usize = 256;
/// In a tunnel. Each costs three policy rules, which the kernel tries in order.
const MAX_REMOTE_PREFIXES: usize = 256;
const MAX_RULES: usize = 256;
/// Below this, one datagram takes longer than a path may stay silent.
const RATES: RangeInclusive<Rate> = Rate(100_000)..=Rate(10_000_000_000_000);
const MEMORY: RangeInclusive<Size> = Size(16 << 20)..=Size(1 << 40);
/// A host has 2^24 QP numbers.
const FLOWS: RangeInclusive<u32> = 1..=1 << 24;
/// Each has 17 MiB of ring for each IP version, and a UDP port for each local address.
const WORKERS: RangeInclusive<u8> = 1..=64;
const WEIGHTS: RangeInclusive<u32> = 1..=1000;
const DSCPS: RangeInclusive<u8> = 0..=63;
/// `IFNAMSIZ`, less the terminator.
const MAX_INTERFACE_BYTES: usize = 15;

type Checked = Result<(), Problem>;

/// Refuses what serde would take, with a meaning that the writer can't have intended.
pub fn shape(json: &Json, field: &Field) -> Checked {
    match (json, field.dotted().as_str()) {
        (Json::Object(table), _) => table.iter().try_for_each(|(key, value)| shape(value, &field.key(key))),
        // serde would fill a table's keys from a list, in their order.
        (Json::Array(_), "" | "lan" | "api" | "tunnel.limits") => Err(field.misfit("a list")),
        (
            Json::Array(list),
            "lan.prefixes" | "tunnel.rule.hosts" | "tunnel.rule.ports" | "tunnel.rule.dscp",
        ) if list.is_empty() => Err(field
            .problem("an empty list would be no condition; write what should match, or leave the key out")),
        (Json::Array(list), _) => list.iter().enumerate().try_for_each(|(index, item)| match item {
            Json::Array(_) => Err(field.index(index).misfit("a list")),
            _ => shape(item, &field.index(index)),
        }),
        // TOML's `nan` and `inf` arrive as this too.
        (Json::Null, _) => Err(field.misfit("an empty value")),
        _ => Ok(()),
    }
}

pub fn by_itself(config: &Config) -> Checked {
    let name = &config.lan.interface;
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || "/:".contains(c);
    if name.is_empty()
        || name.len() > MAX_INTERFACE_BYTES
        || name.contains(is_odd)
        || name == farqp_io::TUN_NAME
    {
        let message = format!("{name:?} can't be the LAN's interface; write a name that `ip link` lists");
        return Err(Field::top("lan").key("interface").problem(message));
    }
    if let Some(network) = config.lan.floating_address.filter(|it| it.0.prefix_len() < it.0.max_prefix_len())
    {
        let message = format!("{network} is a network; write the one address that hosts route to");
        return Err(Field::top("lan").key("floating_address").problem(message));
    }
    check_api(config)?;
    within(&Field::top("workers"), config.workers, WORKERS)?;
    at_most(&Field::top("tunnel"), &config.tunnels, MAX_TUNNELS)?;
    for (index, (field, tunnel)) in config.tunnels_with_fields().enumerate() {
        check_identity(&field, tunnel, &config.tunnels[..index])?;
        check_prefixes(&field, tunnel, config, &config.tunnels[..index])?;
        check_paths(&field, tunnel, config)?;
        check_classes(&field, &tunnel.classes)?;
        at_most(&field.key("rule"), &tunnel.rules, MAX_RULES)?;
        with_fields(&field, "rule", &tunnel.rules).try_for_each(|(field, rule)| check_rule(&field, rule))?;
        let limits = field.key("limits");
        within(&limits.key("memory"), tunnel.limits.memory, MEMORY)?;
        within(&limits.key("flows"), tunnel.limits.flows, FLOWS)?;
        within(&limits.key("unpaired_flows"), tunnel.limits.unpaired_flows, FLOWS)?;
    }
    Ok(())
}

impl Config {
    pub fn check_against_own_key(&self, own: PublicKey) -> Checked {
        let mut keys =
            self.tunnels_with_fields().flat_map(|(field, tunnel)| keys_with_fields(&field, tunnel));
        let Some((field, _)) = keys.find(|&(_, key)| key == own) else { return Ok(()) };
        let message =
            "this is this site's own key; write the one that `farqp keygen` printed at the other site";
        Err(field.problem(message))
    }
}

fn keys_with_fields(field: &Field, tunnel: &Tunnel) -> impl Iterator<Item = (Field, PublicKey)> + use<> {
    ["peer_key", "next_peer_key"].map(|key| field.key(key)).into_iter().zip(tunnel.peer_keys())
}

fn check_api(config: &Config) -> Checked {
    let (field, api) = (Field::top("api"), &config.api);
    if api.token_file == api.read_token_file {
        return Err(field
            .key("read_token_file")
            .problem("this is also `token_file`; write another file's name"));
    }
    match (&api.tls_cert_file, &api.tls_key_file) {
        (Some(_), None) => {
            Err(field.key("tls_cert_file").problem("its key is missing; write `tls_key_file` too"))
        }
        (None, Some(_)) => {
            Err(field.key("tls_key_file").problem("its certificate is missing; write `tls_cert_file` too"))
        }
        (Some(_), Some(_)) if api.is_on_loopback() => Err(field
            .key("tls_cert_file")
            .problem("the API uses no TLS on loopback; write another address in `listen`, or remove this")),
        _ => Ok(()),
    }
}

fn check_identity(field: &Field, tunnel: &Tunnel, earlier: &[Tunnel]) -> Checked {
    if earlier.iter().any(|other| other.name == tunnel.name) {
        return Err(field
            .key("name")
            .problem(format!("two tunnels are named {:?}; write another name", tunnel.name)));
    }
    if tunnel.next_peer_key == Some(tunnel.peer_key) {
        return Err(field
            .key("next_peer_key")
            .problem("this is also `peer_key`; remove it, or write the new key"));
    }
    for (field, key) in keys_with_fields(field, tunnel) {
        if let Some(other) = earlier.iter().find(|other| other.accepts(key)) {
            return Err(field.problem(format!(
                "tunnel {:?} has the same key; for a second way to that site, write another [[tunnel.path]] there",
                other.name
            )));
        }
    }
    Ok(())
}

fn check_prefixes(field: &Field, tunnel: &Tunnel, config: &Config, earlier: &[Tunnel]) -> Checked {
    let list = field.key("remote_prefixes");
    if tunnel.remote_prefixes.is_empty() {
        return Err(list.problem("this is empty; write the other site's networks, like [\"10.2.0.0/24\"]"));
    }
    at_most(&list, &tunnel.remote_prefixes, MAX_REMOTE_PREFIXES)?;
    for (index, &prefix) in tunnel.remote_prefixes.iter().enumerate() {
        let refuse = |message| Err(list.index(index).problem(message));
        if let Some(other) = tunnel.remote_prefixes[..index].iter().find(|other| other.overlaps(prefix.0)) {
            return refuse(format!("{prefix} overlaps {other} in the same list; write only the wider one"));
        }
        for other in earlier {
            if let Some(theirs) = other.remote_prefixes.iter().find(|theirs| theirs.overlaps(prefix.0)) {
                return refuse(format!(
                    "{prefix} of tunnel {:?} overlaps {theirs} of tunnel {:?}; write each address in one tunnel",
                    tunnel.name, other.name
                ));
            }
        }
        if let Some(local) = config.lan.prefixes.iter().find(|local| prefix.0.contains(&local.0)) {
            return refuse(format!(
                "{prefix} holds {local} of this site's LAN; write only the other site's networks"
            ));
        }
        let address = prefix.0.addr();
        if address.is_unspecified() || address.is_loopback() || address.is_multicast() {
            return refuse(format!("{prefix} can't be a site's network; write one like \"10.2.0.0/24\""));
        }
    }
    Ok(())
}

fn check_worker_ports(field: &Field, path: &Path, config: &Config) -> Checked {
    let more = config.workers() as u16 - 1;
    for (key, address) in [("local", Some(path.local)), ("remote", path.remote)] {
        if address.is_some_and(|address| address.0.port() > u16::MAX - more) {
            let message = format!("the other workers need the next {more} ports; write a lower port");
            return Err(field.key(key).problem(message));
        }
    }
    let mut locals = config.tunnels.iter().flat_map(|tunnel| &tunnel.paths).map(|other| other.local.0);
    let is_taken =
        |other: &SocketAddr| config.addresses_of_workers(path.local.0).skip(1).any(|own| own == *other);
    match locals.find(is_taken) {
        Some(other) => Err(field.key("local").problem(format!(
            "the other workers need the next {more} ports, and another path has {other}; write the same port in \
             both, or ports further apart"
        ))),
        None => Ok(()),
    }
}

fn check_paths(field: &Field, tunnel: &Tunnel, config: &Config) -> Checked {
    if tunnel.paths.iter().all(|path| path.backup) {
        let message =
            "a tunnel needs a path that is no backup; write [[tunnel.path]] with `local` and `remote`";
        return Err(field.key("path").problem(message));
    }
    at_most(&field.key("path"), &tunnel.paths, MAX_PATHS)?;
    for (index, (field, path)) in with_fields(field, "path", &tunnel.paths).enumerate() {
        check_endpoint(&field.key("local"), path.local.0, config)?;
        check_local(&field.key("local"), path.local.0, config)?;
        check_remote(&field.key("remote"), path, config)?;
        check_worker_ports(&field, path, config)?;
        if tunnel.paths[..index].iter().any(|other| (other.local, other.remote) == (path.local, path.remote))
        {
            return Err(
                field.problem("an earlier path has the same addresses; remove one, or write `source_ports`")
            );
        }
        within(&field.key("rate"), path.rate, RATES)?;
        within(&field.key("source_ports"), path.source_ports, 1..=MAX_SOURCE_PORTS)?;
    }
    Ok(())
}

fn check_endpoint(field: &Field, address: SocketAddr, config: &Config) -> Checked {
    if address.port() == 0 {
        let fixed = SocketAddr::new(address.ip(), DEFAULT_PORT);
        return Err(field.problem(format!("port 0 can't be called; write \"{fixed}\"")));
    }
    let mut remote_prefixes = config.tunnels.iter().flat_map(|tunnel| &tunnel.remote_prefixes);
    match remote_prefixes.find(|prefix| prefix.0.contains(&address.ip())) {
        Some(prefix) => Err(field.problem(format!(
            "{} lies in the remote prefix {prefix}, which is reached only through a tunnel; \
             write the gateway's WAN address",
            address.ip()
        ))),
        None => Ok(()),
    }
}

/// The kernel can't give one port both to a wildcard and to an address of its own.
fn check_local(field: &Field, local: SocketAddr, config: &Config) -> Checked {
    let mut locals = config.tunnels.iter().flat_map(|tunnel| &tunnel.paths).map(|path| path.local.0);
    let covers = |any: &SocketAddr| {
        any.ip().is_unspecified()
            && any.is_ipv4() == local.is_ipv4()
            && any.port() == local.port()
            && *any != local
    };
    match locals.find(covers) {
        Some(any) => {
            Err(field.problem(format!("{any} takes this port on every address; write that, or another port")))
        }
        None => Ok(()),
    }
}

fn check_remote(field: &Field, path: &Path, config: &Config) -> Checked {
    let (local, Some(remote)) = (path.local.0, path.remote.map(|remote| remote.0)) else { return Ok(()) };
    if remote.ip().is_unspecified() {
        Err(field.problem(format!(
            "{remote} is nobody's address; leave `remote` out if the peer has no fixed one"
        )))
    } else if remote.is_ipv4() != local.is_ipv4() {
        Err(field.problem(format!("{local} can't reach {remote}; write both as IPv4 or both as IPv6")))
    } else if remote == local {
        Err(field.problem("this is the same as `local`; write the other gateway's address"))
    } else {
        check_endpoint(field, remote, config)
    }
}

fn check_classes(field: &Field, classes: &[Class]) -> Checked {
    at_most(&field.key("class"), classes, MAX_CLASSES)?;
    for (index, (field, class)) in with_fields(field, "class", classes).enumerate() {
        let earlier = &classes[..index];
        if class.name.as_str() == "default" || earlier.iter().any(|other| other.name == class.name) {
            return Err(field
                .key("name")
                .problem(format!("{:?} names another class; write a new name", class.name)));
        }
        if class.dscp.is_empty() {
            return Err(field.key("dscp").problem("this is empty; write the class's marks, like [26]"));
        }
        for (field, &dscp) in with_fields(&field, "dscp", &class.dscp) {
            within(&field, Some(dscp), DSCPS)?;
            if let Some(other) = earlier.iter().find(|other| other.dscp.contains(&dscp)) {
                return Err(field.problem(format!("class {:?} has {dscp} too; write it in one", other.name)));
            }
        }
        within(&field.key("weight"), class.weight, WEIGHTS)?;
        within(&field.key("reserved_rate"), class.reserved_rate, RATES)?;
    }
    Ok(())
}

fn check_rule(field: &Field, rule: &Rule) -> Checked {
    if rule.hosts.is_empty() && rule.ports.is_empty() && rule.dscp.is_empty() {
        return Err(field.problem("this rule would match every flow; write `hosts`, `ports` or `dscp` in it"));
    }
    with_fields(field, "dscp", &rule.dscp).try_for_each(|(field, &dscp)| within(&field, Some(dscp), DSCPS))
}

fn within<T: PartialOrd + Display>(field: &Field, value: Option<T>, range: RangeInclusive<T>) -> Checked {
    match value.filter(|value| !range.contains(value)) {
        Some(value) => {
            Err(field.problem(format!("{value} is out of range; write {} to {}", range.start(), range.end())))
        }
        None => Ok(()),
    }
}

fn at_most<T>(list: &Field, items: &[T], limit: usize) -> Checked {
    if items.len() > limit {
        return Err(list.index(limit).problem(format!("there are {}; write at most {limit}", items.len())));
    }
    Ok(())
}
