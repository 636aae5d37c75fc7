//! A hub and its two peers, joined by a perfect wire, to show who may reach whom.

use std::net::SocketAddr;
use std::time::Duration;

use farqp_tunnel::{Fec, PathConfig, Side, Source};
use farqp_wire::IpHeader;
use farqp_wire::tunnel::CONTROL_MARK;

use super::*;

const HUB: usize = 0;
const EAST: usize = 1;
const WEST: usize = 2;
const STEP: Duration = Duration::from_millis(1);

fn wan_address(site: usize) -> SocketAddr {
    SocketAddr::from(([192, 0, 2, site as u8 + 1], 4792))
}

fn prefixes(list: &[&str]) -> Vec<ipnet::IpNet> {
    list.iter().map(|prefix| prefix.parse().unwrap()).collect()
}

fn pairing(own: usize, peer: usize) -> Pairing {
    Pairing {
        side: if own == HUB { Side::Client } else { Side::Server },
        control_key: [(own + peer) as u8; 32],
    }
}

fn tunnel_to(own: usize, peer: usize, remote_prefixes: &[&str]) -> TunnelConfig {
    TunnelConfig {
        id: TunnelId(peer as u32),
        remote_prefixes: prefixes(remote_prefixes),
        tunnel: tunnel::Config {
            pairings: vec![pairing(own, peer)],
            paths: vec![PathConfig::new(wan_address(own), Some(wan_address(peer)))],
            classes: Vec::new(),
            fec: Fec::Auto,
            memory_limit: 64 << 20,
        },
        rc: rc::Config::default(),
    }
}

fn hub_config() -> EngineConfig {
    EngineConfig {
        lan: Lan {
            prefixes: prefixes(&["10.0.0.0/8", "fd00::/64"]),
            own_addresses: prefixes(&["10.0.0.1/32"]),
        },
        tunnels: vec![
            tunnel_to(HUB, EAST, &["10.1.0.0/16", "fd01::/64"]),
            tunnel_to(HUB, WEST, &["10.2.0.0/16"]),
        ],
    }
}

struct Sites {
    engines: [Engine; 3],
    now: Instant,
}

impl Sites {
    /// East is set up far too generously, and so sends what the hub must refuse.
    fn connected() -> Self {
        let lan = |list| Lan { prefixes: prefixes(list), own_addresses: Vec::new() };
        let east = tunnel_to(EAST, HUB, &["10.0.0.0/16", "10.2.0.0/24", "198.51.100.0/24", "fd00::/64"]);
        let configs = [
            hub_config(),
            EngineConfig { lan: lan(&["0.0.0.0/0", "::/0"]), tunnels: vec![east] },
            EngineConfig {
                lan: lan(&["10.2.0.0/16"]),
                tunnels: vec![tunnel_to(WEST, HUB, &["10.0.0.0/16"])],
            },
        ];
        let mut sites = Self { engines: [1, 2, 3].map(Engine::new), now: Instant::ZERO };
        sites
            .engines
            .iter_mut()
            .zip(configs)
            .for_each(|(engine, config)| engine.configure(Instant::ZERO, config));
        for peer in [EAST, WEST] {
            let session = |side| Session { side, secret: [peer as u8; 32], lineage: 1 };
            sites.engines[peer].install_session(sites.now, TunnelId(HUB as u32), session(Side::Server));
            sites.engines[HUB].install_session(sites.now, TunnelId(peer as u32), session(Side::Client));
        }
        sites.run();
        sites
    }

    /// Runs for 100 ms, and returns the sites on whose LAN a packet came out.
    fn run(&mut self) -> Vec<usize> {
        let (mut reached, mut out) = (Vec::new(), vec![0; Transmit::MAX_LEN]);
        for site in (0..3).cycle().take(300) {
            self.now += STEP / 3;
            self.engines[site].handle_timeout(self.now);
            while self.engines[site].poll_lan(self.now).is_some() {
                reached.push(site);
            }
            while let Some(sent) = self.engines[site].poll_wan(self.now, &mut out) {
                let peer = (0..3).find(|&peer| wan_address(peer) == sent.remote).unwrap();
                for datagram in out[..sent.len].chunks_mut(sent.segment_size) {
                    self.engines[peer].handle_wan(self.now, arrival(peer, site), datagram);
                }
            }
        }
        reached
    }

    fn send(&mut self, site: usize, source: &str, destination: &str) -> Vec<usize> {
        let mut packet = [0; 100];
        IpHeader::new(source.parse().unwrap(), destination.parse().unwrap())
            .write(IpPacket::ICMP, &mut packet);
        self.engines[site].handle_lan(self.now, &packet);
        self.run()
    }

    /// What the hub has dropped since it was last asked.
    fn hub_drops(&mut self) -> Vec<(DropReason, u64)> {
        std::mem::take(&mut self.engines[HUB].drops).into_iter().filter(|(_, count)| *count > 0).collect()
    }
}

fn arrival(at: usize, from: usize) -> Arrival {
    Arrival {
        source: Source { local: wan_address(at), lane: 0 },
        remote: wan_address(from),
        congested: false,
    }
}

#[test]
fn tunnels_on_one_port_each_carry_their_own_prefixes() {
    let mut sites = Sites::connected();
    assert_eq!(sites.send(HUB, "10.0.0.5", "10.1.0.5"), [EAST]);
    assert_eq!(sites.send(HUB, "fd00::5", "fd01::5"), [EAST]);
    assert_eq!(sites.send(HUB, "10.0.0.5", "10.2.255.255"), [WEST]);
    assert_eq!(sites.send(EAST, "10.1.0.5", "10.0.0.5"), [HUB]);
    assert_eq!(sites.send(WEST, "10.2.0.5", "10.0.0.5"), [HUB]);
    assert_eq!(sites.hub_drops(), []);
}

#[test]
fn the_hub_refuses_what_is_not_between_its_lan_and_a_peers_prefixes() {
    let mut sites = Sites::connected();
    for (site, source, destination, reason) in [
        (EAST, "10.2.1.5", "10.0.0.5", DropReason::ForeignSource),
        (EAST, "10.3.0.5", "10.0.0.5", DropReason::ForeignSource),
        (EAST, "fd02::5", "fd00::5", DropReason::ForeignSource),
        (EAST, "10.1.0.5", "10.0.0.1", DropReason::DestinationNotOnLan),
        (EAST, "10.1.0.5", "10.2.0.5", DropReason::DestinationNotOnLan),
        (EAST, "10.1.0.5", "198.51.100.5", DropReason::DestinationNotOnLan),
        (HUB, "10.2.0.5", "10.1.0.5", DropReason::SourceNotOnLan),
        (HUB, "198.51.100.5", "10.1.0.5", DropReason::SourceNotOnLan),
        (HUB, "10.0.0.5", "10.3.0.0", DropReason::NoTunnel),
        (HUB, "fd00::5", "::ffff:10.1.0.5", DropReason::NoTunnel),
    ] {
        assert_eq!(sites.send(site, source, destination), [0; 0], "{source} to {destination}");
        assert_eq!(sites.hub_drops(), [(reason, 1)], "{source} to {destination}");
    }
}

#[test]
fn a_default_lan_prefix_covers_no_special_address() {
    let lan = Lan { prefixes: prefixes(&["0.0.0.0/0", "::/0"]), own_addresses: Vec::new() };
    let zones = Zones::new(&EngineConfig { lan, tunnels: Vec::new() });
    let zone = |address: &str| zones.of(address.parse().unwrap());
    for address in
        ["0.0.0.0", "127.0.0.1", "169.254.0.7", "239.1.1.1", "255.255.255.255", "::1", "fe80::1", "ff02::1"]
    {
        assert_eq!(zone(address), Zone::Elsewhere, "{address}");
    }
    assert_eq!([zone("1.0.0.0"), zone("fd00::1")], [Zone::Lan; 2]);
}

#[test]
fn removing_a_tunnel_leaves_the_other_running() {
    let mut sites = Sites::connected();
    let mut config = hub_config();
    config.tunnels.remove(0);
    sites.engines[HUB].configure(sites.now, config);
    assert_eq!(sites.send(HUB, "10.0.0.5", "10.2.0.5"), [WEST]);
    assert_eq!(sites.send(EAST, "10.1.0.5", "10.0.0.5"), [0; 0]);
}

#[test]
fn junk_is_counted_and_a_wrong_key_is_laid_to_the_tunnel_it_came_for() {
    let mut sites = Sites::connected();
    let hub = &mut sites.engines[HUB];
    hub.handle_lan(sites.now, &[0x45; 30]);
    hub.handle_wan(sites.now, arrival(HUB, WEST), &mut []);
    hub.handle_wan(sites.now, arrival(HUB, WEST), &mut [1; 100]);
    hub.handle_wan(sites.now, arrival(HUB, WEST), &mut [CONTROL_MARK; 100]);
    let blamed: Vec<_> =
        hub.snapshot(sites.now).tunnels.iter().map(|tunnel| tunnel.foreign_handshakes).collect();
    assert_eq!(blamed, [0, 1]);
    assert_eq!(
        sites.hub_drops(),
        [(DropReason::NotIp, 1), (DropReason::UnknownSession, 2), (DropReason::UnknownKey, 1)]
    );
}

#[test]
fn events_that_nobody_takes_are_bounded() {
    let mut sites = Sites::connected();
    for _ in 0..12 {
        (0..100).for_each(|_| {
            sites.engines[EAST].send_control(TunnelId(HUB as u32), pairing(EAST, HUB), b"hello")
        });
        sites.run();
    }
    assert!(matches!(sites.hub_drops()[..], [(DropReason::EventQueueFull, _)]));
    assert_eq!(std::iter::from_fn(|| sites.engines[HUB].poll_event()).count(), MAX_QUEUED_EVENTS);
}
