//! One emulated path: a UDP relay on loopback, with the link model in the middle.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use farqp_base::{Buffer, Instant};
use farqp_engine::tunnel::Transmit;
use farqp_io::{ReceiveBatch, WanSocket};
use farqp_sim::link::{Datagram, Link, Pipe};
use farqp_wire::Ecn;

const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// Each array has site a's entry, then site b's.
pub struct Ports {
    /// Where each gateway sends to.
    pub sockets: [WanSocket; 2],
    /// Where each gateway listens.
    pub gateways: [SocketAddr; 2],
}

impl Ports {
    pub fn open() -> io::Result<Self> {
        let bind = || WanSocket::bind(ANY_LOOPBACK_PORT);
        let sockets = [bind()?, bind()?];
        // These close again at once, and leave two free ports behind.
        let gateways = [bind()?, bind()?];
        Ok(Self { sockets, gateways: [gateways[0].local_address()?, gateways[1].local_address()?] })
    }
}

pub struct Relay {
    pub ports: Ports,
    /// From each site.
    pub pipes: [Pipe<Datagram>; 2],
    outgoing: Vec<u8>,
}

impl Relay {
    pub fn new(ports: Ports, link: &Link) -> Self {
        Self {
            ports,
            pipes: [(); 2].map(|()| Pipe::new(link.clone(), fastrand::u64(..))),
            outgoing: Vec::new(),
        }
    }

    pub fn receive(&mut self, now: Instant, site: usize, batch: &mut ReceiveBatch) -> io::Result<()> {
        self.ports.sockets[site].receive(batch)?;
        for datagram in batch.datagrams() {
            let (source, destination) = (datagram.remote, self.ports.gateways[1 - site]);
            let payload = Buffer::copy_from(datagram.bytes);
            self.pipes[site].send(now, Datagram { source, destination, ecn: Ecn::NotCapable, payload });
        }
        Ok(())
    }

    /// Sends what has arrived, with equal datagrams in one system call.
    pub fn deliver(&mut self, now: Instant) {
        for site in 0..2 {
            let mut segment_len = 0;
            while let Some(Datagram { payload, .. }) = self.pipes[1 - site].receive(now) {
                let room = Transmit::MAX_LEN.min(Transmit::MAX_SEGMENTS * segment_len);
                if payload.len() != segment_len || self.outgoing.len() + segment_len > room {
                    self.flush(site, segment_len);
                    segment_len = payload.len();
                }
                self.outgoing.extend_from_slice(&payload);
            }
            self.flush(site, segment_len);
        }
    }

    fn flush(&mut self, site: usize, segment_len: usize) {
        // What a socket refuses is lost, as it would be on a WAN.
        let _ = self.ports.sockets[site].send(self.ports.gateways[site], &self.outgoing, segment_len, false);
        self.outgoing.clear();
    }
}
