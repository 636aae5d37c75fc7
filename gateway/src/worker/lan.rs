//! A worker's side of the LAN: RoCE on the interface itself, and the rest through the kernel's routing.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use farqp_base::{Buffer, Instant};
use farqp_io::{LanPort, MacAddress, RoceReceiver, RoceSender};
use farqp_wire::IpPacket;
use farqp_wire::roce::UDP_PORT;

use super::next_hops::NextHops;

/// Packets read from one source in one turn: 256 KiB at RoCE MTU 4096, which is sealed while still in cache.
const READS_PER_TURN: usize = 64;

/// The way past the kernel's routing, while the LAN interface is enabled.
pub struct Direct {
    pub receivers: Vec<RoceReceiver>,
    pub sender: RoceSender,
    pub next_hops: NextHops,
}

pub struct Lan {
    port: LanPort,
    /// Every worker writes to the port, and the first reads it.
    reads_port: bool,
    direct: Option<Direct>,
    batch: Vec<(MacAddress, Buffer)>,
    receive_drops: u64,
    pub send_errors: u64,
}

impl Lan {
    pub fn new(port: LanPort, reads_port: bool) -> Self {
        Self { port, reads_port, direct: None, batch: Vec::new(), receive_drops: 0, send_errors: 0 }
    }

    /// Returns what it replaces, since closing that takes long.
    pub fn set_direct(&mut self, direct: Option<Direct>) -> Option<Direct> {
        self.receive_drops();
        std::mem::replace(&mut self.direct, direct)
    }

    pub fn add_receiver(&mut self, receiver: RoceReceiver) {
        if let Some(direct) = &mut self.direct {
            direct.receivers.push(receiver);
        }
    }

    pub fn learn(&mut self, now: Instant, host: IpAddr, next_hop: Option<MacAddress>) {
        if let Some(direct) = &mut self.direct {
            direct.sender.refresh();
            direct.next_hops.learn(now, host, next_hop);
        }
    }

    pub fn receive_drops(&mut self) -> u64 {
        let drops = self.receivers().iter().flat_map(RoceReceiver::take_drops);
        self.receive_drops += drops.map(u64::from).sum::<u64>();
        self.receive_drops
    }

    fn receivers(&self) -> &[RoceReceiver] {
        self.direct.as_ref().map_or(&[], |direct| &direct.receivers)
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.receivers().iter().map(AsFd::as_fd).chain(self.reads_port.then(|| self.port.as_fd()))
    }

    /// `is_ready` counts as [`Self::sources`] does. Returns whether there may be more.
    #[inline]
    pub fn receive(
        &mut self,
        is_ready: impl Fn(usize) -> bool,
        buffer: &mut [u8],
        mut handle: impl FnMut(&[u8]),
    ) -> io::Result<bool> {
        let mut has_more = false;
        for (index, receiver) in self.direct.iter_mut().flat_map(|direct| &mut direct.receivers).enumerate() {
            if is_ready(index) {
                has_more |= receiver.receive(READS_PER_TURN, &mut handle) == READS_PER_TURN;
            }
        }
        if is_ready(self.receivers().len()) {
            for _ in 0..READS_PER_TURN {
                let Some(packet) = self.port.receive(buffer)? else { return Ok(has_more) };
                handle(packet);
            }
            has_more = true;
        }
        Ok(has_more)
    }

    /// The packet may wait for [`Self::flush`].
    #[inline]
    pub fn send(&mut self, now: Instant, packet: Buffer) {
        let is_roce = |ip: &IpPacket| {
            ip.protocol() == IpPacket::UDP && ip.ports().is_some_and(|(_, port)| port == UDP_PORT)
        };
        let next_hop = self.direct.as_mut().and_then(|direct| {
            direct.next_hops.of(now, IpPacket::parse(&packet).filter(is_roce)?.destination())
        });
        if next_hop.is_none() || self.batch.len() == RoceSender::BATCH {
            self.flush();
        }
        match next_hop {
            Some(next_hop) => self.batch.push((next_hop, packet)),
            None => self.send_errors += u64::from(self.port.send(&packet).is_err()),
        }
    }

    pub fn flush(&mut self) {
        let Some(direct) = &self.direct else { return };
        let mut rest = &self.batch[..];
        while !rest.is_empty()
            && let [(_, refused), behind @ ..] = &rest[direct.sender.send(rest).unwrap_or(0)..]
        {
            // The kernel's routing knows what is owed to one that is too large: fragments, or ICMP.
            self.send_errors += u64::from(self.port.send(refused).is_err());
            rest = behind;
        }
        self.batch.clear();
    }
}
