//! Takes from the machine what a config needs, and explains what stands in the way.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Once;

use anyhow::{Context, anyhow};
use farqp_io::{
    ENOUGH_BUFFER_BYTES, LanPort, LanView, RoceSender, Routing, SOCKET_BUFFER_BYTES, TUN_NAME, WanSocket,
};

use crate::config::{Config, Field, Problem, with_fields};

pub async fn claim_machine() -> anyhow::Result<(LanPort, Routing)> {
    let port = LanPort::tun().map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => anyhow!(
            "not allowed to create the device {TUN_NAME}; run as root, or with CAP_NET_ADMIN, CAP_NET_RAW and access to \
             /dev/net/tun (`farqp demo` needs none)"
        ),
        ErrorKind::NotFound => anyhow!(
            "/dev/net/tun is missing; run `modprobe tun`, or give a container `--device /dev/net/tun`"
        ),
        ErrorKind::ResourceBusy => anyhow!(
            "the device {TUN_NAME} exists, so another gateway runs here; stop it, or add this tunnel to its config"
        ),
        _ => anyhow!("can't create the device {TUN_NAME}: {error}"),
    })?;
    RoceSender::open(0).context("not allowed to open packet sockets; run as root, or with CAP_NET_RAW")?;
    let routing = Routing::connect().context("can't open a netlink socket")?;
    Ok((port, routing))
}

/// Refuses a config whose routes would lead nowhere, or cut the machine off from its own networks.
pub async fn check(routing: &Routing, config: &Config) -> Result<LanView, Problem> {
    let (field, lan) = (Field::top("lan").key("interface"), &config.lan.interface);
    let unreadable = |error| field.problem(format!("can't ask the kernel about it: {error}"));
    let mut names = routing.interface_names().await.map_err(unreadable)?;
    names.retain(|name| name != TUN_NAME && name != "lo");
    if !names.contains(lan) {
        return Err(field.problem(format!("{lan:?} is not a network interface here; write one of {names:?}")));
    }
    let view = routing.view(lan).await.map_err(unreadable)?;
    check_remote_prefixes(config, &view).map(|()| view)
}

pub fn is_standby(config: &Config, view: &LanView) -> bool {
    config.lan.floating_address.is_some_and(|address| !view.own_addresses.contains(&address.0))
}

pub fn check_remote_prefixes(config: &Config, view: &LanView) -> Result<(), Problem> {
    for (field, tunnel) in config.tunnels_with_fields() {
        for (field, prefix) in with_fields(&field, "remote_prefixes", &tunnel.remote_prefixes) {
            if let Some(own) = view.own_addresses.iter().find(|&&own| prefix.overlaps(own)) {
                return Err(field.problem(format!(
                    "{prefix} holds {}, an address of this machine; write only the other site's networks",
                    own.addr()
                )));
            }
        }
    }
    Ok(())
}

/// A socket for each local address of `config` that is not among `bound`.
pub fn bind_paths(config: &Config, bound: &[SocketAddr]) -> Result<Vec<(SocketAddr, WanSocket)>, Problem> {
    let mut added: Vec<(SocketAddr, WanSocket)> = Vec::new();
    for (field, tunnel) in config.tunnels_with_fields() {
        for (field, path) in with_fields(&field, "path", &tunnel.paths) {
            for local in config.addresses_of_workers(path.local.0) {
                if !bound.contains(&local) && added.iter().all(|(known, _)| *known != local) {
                    let explain = |error| {
                        field.key("local").problem(match bound.iter().find(|&&old| overlap(old, local)) {
                            Some(old) => format!(
                                "this gateway holds the port as {old}; edit the file and restart, or write another port"
                            ),
                            None => explain_bind("UDP", local, &error),
                        })
                    };
                    let socket = WanSocket::bind(local).map_err(explain)?;
                    warn_of_small_buffers(&socket);
                    added.push((local, socket));
                }
            }
        }
    }
    Ok(added)
}

/// Whether one is the other's port on every address.
fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    (one.port(), one.is_ipv4()) == (other.port(), other.is_ipv4())
        && (one.ip().is_unspecified() || other.ip().is_unspecified())
}

pub fn explain_bind(protocol: &str, address: SocketAddr, error: &io::Error) -> String {
    let (ip, port) = (address.ip(), address.port());
    match error.kind() {
        ErrorKind::AddrInUse => format!(
            "{protocol} port {port} on {ip} is in use; stop what `ss -lnp sport = {port}` shows, or write another port"
        ),
        ErrorKind::AddrNotAvailable => {
            format!("{ip} is not an address of this machine; write one that `ip address` lists")
        }
        ErrorKind::PermissionDenied => {
            format!("{protocol} port {port} needs privilege; write one above 1023")
        }
        _ => format!("can't listen on {address}: {error}"),
    }
}

fn warn_of_small_buffers(socket: &WanSocket) {
    static WARNED: Once = Once::new();
    if let Some(granted) = socket.receive_buffer_bytes().ok().filter(|&bytes| bytes < ENOUGH_BUFFER_BYTES) {
        WARNED.call_once(|| {
            tracing::warn!(
                "socket buffers are capped at {} KiB, which drops bursts; on the host, run \
                 `sysctl -w net.core.rmem_max={SOCKET_BUFFER_BYTES} net.core.wmem_max={SOCKET_BUFFER_BYTES}`",
                granted >> 10
            );
        });
    }
}
