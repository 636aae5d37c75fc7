//! A NAT that gives each pair of addresses its own port, and forgets idle ones.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use farqp_base::Instant;

use super::Datagram;

#[derive(Debug)]
pub struct Nat {
    public: IpAddr,
    idle_limit: Duration,
    mappings: Vec<Mapping>,
    last_port: u16,
}

#[derive(Debug)]
struct Mapping {
    inside: SocketAddr,
    outside: SocketAddr,
    port: u16,
    /// Only outbound packets keep a mapping alive.
    last_used: Instant,
    is_broken: bool,
}

impl Nat {
    pub fn new(public: IpAddr, idle_limit: Duration) -> Self {
        Self { public, idle_limit, mappings: Vec::new(), last_port: 20_000 }
    }

    /// Forgets every mapping, so that the next packet out gets a new port.
    pub fn rebind(&mut self) {
        self.mappings.clear();
    }

    /// Drops the packets of every present mapping for good. A new source port gets a working one.
    pub fn break_mappings(&mut self) {
        self.mappings.iter_mut().for_each(|mapping| mapping.is_broken = true);
    }

    pub fn outbound(&mut self, now: Instant, datagram: Datagram) -> Option<Datagram> {
        self.expire(now);
        let (inside, outside) = (datagram.source, datagram.destination);
        let known = self.mappings.iter().position(|known| (known.inside, known.outside) == (inside, outside));
        let index = known.unwrap_or_else(|| {
            self.last_port += 1;
            self.mappings.push(Mapping {
                inside,
                outside,
                port: self.last_port,
                last_used: now,
                is_broken: false,
            });
            self.mappings.len() - 1
        });
        let mapping = &mut self.mappings[index];
        mapping.last_used = now;
        (!mapping.is_broken)
            .then(|| Datagram { source: SocketAddr::new(self.public, mapping.port), ..datagram })
    }

    pub fn inbound(&mut self, now: Instant, datagram: Datagram) -> Option<Datagram> {
        self.expire(now);
        let key = (datagram.destination, datagram.source);
        let mapping = self
            .mappings
            .iter()
            .find(|known| (SocketAddr::new(self.public, known.port), known.outside) == key)?;
        (!mapping.is_broken).then(|| Datagram { destination: mapping.inside, ..datagram })
    }

    fn expire(&mut self, now: Instant) {
        self.mappings.retain(|mapping| mapping.is_broken || now - mapping.last_used <= self.idle_limit);
    }
}

#[cfg(test)]
mod tests {
    use farqp_base::Buffer;
    use farqp_wire::Ecn;

    use super::*;

    fn datagram(source: SocketAddr, destination: SocketAddr) -> Datagram {
        Datagram { source, destination, ecn: Ecn::NotCapable, payload: Buffer::copy_from(&[]) }
    }

    #[test]
    fn a_mapping_lets_its_peer_in_until_it_idles_or_breaks() {
        let [inside, peer, stranger] =
            ["192.168.0.1:1", "10.9.0.2:1", "10.9.0.2:2"].map(|address| address.parse().unwrap());
        let second = |count| Instant::ZERO + Duration::from_secs(count);
        let mut nat = Nat::new([10, 9, 0, 1].into(), Duration::from_secs(20));

        let public = nat.outbound(second(0), datagram(inside, peer)).unwrap().source;
        assert_eq!(nat.inbound(second(20), datagram(peer, public)).unwrap().destination, inside);
        assert!(nat.inbound(second(20), datagram(stranger, public)).is_none());
        assert!(nat.inbound(second(21), datagram(peer, public)).is_none());
        assert_ne!(nat.outbound(second(21), datagram(inside, peer)).unwrap().source, public);
        nat.break_mappings();
        assert!(nat.outbound(second(100), datagram(inside, peer)).is_none());
    }
}
