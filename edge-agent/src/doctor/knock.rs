//! Measures the way to a host that runs nothing of ours, without privileges: a closed port answers too.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6, UdpSocket};
use std::time::{Duration, Instant};

use farqp_client::{ROCE_MTUS, ROCE_OVERHEAD_BYTES};
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};

use crate::config::Remote;
use crate::host::Way;
use crate::probe;

/// traceroute's, on which nothing listens.
const CLOSED_PORT: u16 = 33434;
/// What the kernel puts before a datagram's payload.
const IPV6_AND_UDP_BYTES: u32 = 48;
/// Linux answers a host's datagrams to closed ports once a second.
const ROUND: Duration = Duration::from_millis(1500);
const ROUNDS: usize = 3;
const TCP_PATIENCE: Duration = Duration::from_secs(5);

/// The largest RoCE MTU, up to the port's, whose packets reach `host`. `None` if it answers no size.
pub fn largest_mtu(way: &Way, host: IpAddr) -> io::Result<Option<u32>> {
    let sizes = ROCE_MTUS.into_iter().filter(|&mtu| mtu <= way.port.roce_mtu);
    let sockets: Vec<_> = sizes.map(|mtu| Ok((mtu, unfragmented(way, host)?))).collect::<io::Result<_>>()?;
    let is_answer = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    let mut largest = None;
    for round in 0..ROUNDS {
        // The largest goes first, and at first alone, so that the few answers a host gives go to it.
        for (mtu, socket) in sockets.iter().take(if round == 0 { 1 } else { sockets.len() }) {
            let payload = vec![0; (mtu + ROCE_OVERHEAD_BYTES - IPV6_AND_UDP_BYTES) as usize];
            largest = largest.max(socket.send(&payload).is_err_and(is_answer).then_some(*mtu));
        }
        let Some((full, socket)) = sockets.first() else { break };
        if largest == Some(*full) || socket.recv(&mut []).is_err_and(is_answer) {
            return Ok(Some(*full));
        }
        for (mtu, socket) in &sockets {
            largest = largest.max(socket.take_error()?.is_some_and(is_answer).then_some(*mtu));
        }
    }
    Ok(largest)
}

fn unfragmented(way: &Way, host: IpAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = if host.is_ipv4() { [0; 4].into() } else { [0u16; 8].into() };
    // An IPv4 route may have an IPv6 next hop.
    let source = if way.gid.address.is_ipv4() == host.is_ipv4() { way.gid.address } else { any };
    let socket = UdpSocket::bind((source, 0))?;
    socket.set_read_timeout(Some(ROUND))?;
    socket.connect::<SocketAddr>(match host {
        IpAddr::V4(v4) => {
            sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO)?;
            (v4, CLOSED_PORT).into()
        }
        IpAddr::V6(v6) => {
            sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::DO)?;
            SocketAddrV6::new(v6, CLOSED_PORT, 0, way.gid.interface).into()
        }
    })?;
    Ok(socket)
}

/// The quickest of three TCP handshakes, accepted or refused.
pub fn round_trip(way: &Way, remote: Remote) -> Option<Duration> {
    let time = |_| {
        let start = Instant::now();
        let outcome = probe::connect(way.gid.address, remote, TCP_PATIENCE);
        outcome
            .err()
            .is_none_or(|error| error.kind() == io::ErrorKind::ConnectionRefused)
            .then(|| start.elapsed())
    };
    (0..3).map_while(time).min()
}
