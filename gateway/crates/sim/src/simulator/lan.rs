//! The hosts, each on its own switch port, and what tests may do to their packets.

use std::net::IpAddr;
use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_wire::IpPacket;
use farqp_wire::roce::{Qpn, RcPacket, RocePacket};

use super::{Sim, Site, trace};
use crate::host::{GeneratedMemory, Host, Profile};
use crate::link::{Link, Pipe};

/// Where Soft-RoCE starts, so that QPNs collide between hosts.
pub(super) const FIRST_QPN: Qpn = Qpn::new(16);

/// Hosts are numbered in the order they were added. The first ones are one for each site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HostId(pub usize);

impl HostId {
    /// The first QP's requester, at site A.
    pub const A: Self = Self(0);
    /// Its responder, at site B.
    pub const B: Self = Self(1);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    FromHost,
    ToHost,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::FromHost, Self::ToHost];
}

/// What a tap does with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Drop,
    /// Later packets overtake it.
    Delay(Duration),
    /// It passes, and a copy arrives this much later.
    Repeat(Duration),
}

/// A packet as it entered a host's link, before any tap or fault.
#[derive(Clone, Debug)]
pub struct Captured {
    pub time: Instant,
    pub direction: Direction,
    pub packet: Buffer,
}

impl Captured {
    pub fn rc(&self) -> Option<RcPacket<'_>> {
        RcPacket::parse(&self.packet)
    }
}

type Tap = Box<dyn FnMut(&RcPacket) -> Verdict>;

pub(super) struct Machine {
    pub host: Host<GeneratedMemory>,
    pub site: Site,
    pub address: IpAddr,
    pub pipes: [Pipe<Buffer>; 2],
    pub next_qpn: Qpn,
    taps: [Vec<Tap>; 2],
    capture: Option<Vec<Captured>>,
}

impl Machine {
    pub fn deadline(&self) -> Option<Instant> {
        self.pipes.iter().filter_map(Pipe::next_arrival).chain(self.host.poll_timeout()).min()
    }
}

impl Sim {
    /// Its link is the set-up's LAN.
    pub fn add_host(&mut self, site: Site, profile: Profile) -> HostId {
        let id = HostId(self.hosts.len());
        let neighbours = self.hosts.iter().filter(|machine| machine.site == site).count();
        let address = site.lan_address(neighbours as u16 + 2, self.setup.ipv6);
        let link = &self.setup.lan;
        self.hosts.push(Machine {
            host: Host::new(profile, link.rate_bps, GeneratedMemory::default()),
            site,
            address,
            pipes: Direction::BOTH.map(|_| Pipe::new(link.clone(), self.random.u64(..))),
            next_qpn: FIRST_QPN,
            taps: Default::default(),
            capture: None,
        });
        self.host_at.insert(address, id);
        id
    }

    pub fn address(&self, host: HostId) -> IpAddr {
        self.hosts[host.0].address
    }

    pub fn site_of(&self, host: HostId) -> Site {
        self.hosts[host.0].site
    }

    pub fn profile(&self, host: HostId) -> Profile {
        *self.hosts[host.0].host.profile()
    }

    /// Changes both directions of a host's link, and the rate that the host sends at.
    pub fn set_lan(&mut self, host: HostId, link: Link) {
        let machine = &mut self.hosts[host.0];
        machine.host.line_rate_bps = link.rate_bps;
        machine.pipes.iter_mut().for_each(|pipe| pipe.set_link(link.clone()));
    }

    pub fn lan(&self, host: HostId, direction: Direction) -> &Pipe<Buffer> {
        &self.hosts[host.0].pipes[direction as usize]
    }

    /// `tap` decides the fate of each RC packet that enters the host's link. Earlier taps go first.
    pub fn tap(
        &mut self,
        host: HostId,
        direction: Direction,
        tap: impl FnMut(&RcPacket) -> Verdict + 'static,
    ) {
        self.hosts[host.0].taps[direction as usize].push(Box::new(tap));
    }

    /// Applies `verdict` to the next RC packet that `matches`.
    pub fn tap_once(
        &mut self,
        host: HostId,
        direction: Direction,
        verdict: Verdict,
        mut matches: impl FnMut(&RcPacket) -> bool + 'static,
    ) {
        let mut verdict = Some(verdict);
        self.tap(host, direction, move |packet| {
            verdict.take_if(|_| matches(packet)).unwrap_or(Verdict::Pass)
        });
    }

    /// Starts recording the host's link, afresh.
    pub fn capture(&mut self, host: HostId) {
        self.hosts[host.0].capture = Some(Vec::new());
    }

    pub fn captured(&self, host: HostId) -> &[Captured] {
        self.hosts[host.0].capture.as_ref().expect("call `capture` first")
    }

    /// Puts a packet on the host's link.
    pub fn inject_lan(&mut self, host: HostId, direction: Direction, packet: Buffer) {
        let (now, machine) = (self.now, &mut self.hosts[host.0]);
        if self.is_tracing {
            trace::packet(now, host, direction, &packet);
        }
        if let Some(capture) = &mut machine.capture {
            capture.push(Captured { time: now, direction, packet: packet.clone() });
        }
        let mut verdicts = machine.taps[direction as usize]
            .iter_mut()
            .filter_map(|tap| Some(tap(&RcPacket::parse(&packet)?)));
        let verdict = verdicts.find(|&verdict| verdict != Verdict::Pass).unwrap_or(Verdict::Pass);
        let pipe = &mut machine.pipes[direction as usize];
        if let Verdict::Delay(delay) | Verdict::Repeat(delay) = verdict {
            pipe.deliver_at(now + delay, packet.clone());
        }
        if matches!(verdict, Verdict::Pass | Verdict::Repeat(_)) {
            pipe.send(now, packet);
        }
    }

    pub(super) fn host_for(&self, packet: &[u8]) -> Option<HostId> {
        self.host_at.get(&IpPacket::parse(packet)?.destination()).copied()
    }

    pub(super) fn send_to_host(&mut self, packet: Buffer) {
        if let Some(host) = self.host_for(&packet) {
            self.inject_lan(host, Direction::ToHost, packet);
        }
    }

    pub(super) fn deliver_from_hosts(&mut self) {
        for host in 0..self.hosts.len() {
            while let Some(packet) = self.hosts[host].pipes[Direction::FromHost as usize].receive(self.now) {
                let site = self.hosts[host].site;
                if self.setup.is_plain {
                    self.route_plainly(site, packet);
                } else if let Some(gateway) = &mut self.sites[site.index()].gateway {
                    gateway.handle_lan(self.now, &packet);
                }
            }
        }
    }

    pub(super) fn run_host(&mut self, host: HostId) {
        while let Some(packet) = self.hosts[host.0].pipes[Direction::ToHost as usize].receive(self.now) {
            match RocePacket::parse(&packet).filter(|roce| roce.is_cnp() || roce.rc().is_some()) {
                Some(roce) => self.receive_rc(host, &roce),
                None => self.receive_relayed(host, &packet),
            }
            self.take_completions(host);
        }
        self.hosts[host.0].host.handle_timeout(self.now);
        self.take_completions(host);
        while let Some(packet) = self.hosts[host.0].host.poll_transmit(self.now) {
            self.inject_lan(host, Direction::FromHost, packet);
        }
    }

    /// Whether any link that carries the hosts' own packets has changed one.
    pub(super) fn links_altered_packets(&self) -> bool {
        let lans = self.hosts.iter().flat_map(|machine| &machine.pipes).map(Pipe::stats);
        let plain = self.paths[0].pipes.iter().filter(|_| self.setup.is_plain).map(Pipe::stats);
        lans.chain(plain).any(|stats| stats.corrupted > 0)
    }
}
