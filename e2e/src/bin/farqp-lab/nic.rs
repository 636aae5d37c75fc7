//! Drives the software RC host on packet sockets, in batches.

use std::io::IoSliceMut;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use farqp_base::{Buffer, Instant};
use farqp_io::{Family, MacAddress, Poller, RoceSender, Waker};
use farqp_sim::WallClock;
use farqp_sim::host::{Host, Memory};
use farqp_wire::roce::{Qpn, RocePacket, UDP_PORT};
use nix::sys::socket::{MsgFlags, MultiHeaders, recvmmsg, setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use crate::next_hop::NextHop;

const BATCH: usize = 32;
/// Holds the largest RoCE packet. Longer packets are cut, and so ignored.
const SLOT_BYTES: usize = 4224;
/// Stands in for a NIC's ring, which a busy scheduler can't overrun.
const SOCKET_BUFFER_BYTES: usize = 64 << 20;

pub const DEFAULT_MODERATION_US: u64 = 200;

pub struct Nic<M> {
    pub host: Host<M>,
    pub clock: WallClock,
    /// As on a NIC, packets that follow this closely on others wake the host together, not one by one.
    pub moderation: Duration,
    /// With the next hop, once the peer is known.
    sender: Option<(RoceSender, MacAddress)>,
    receiver: Socket,
    /// Keeps the kernel from answering each packet with "port unreachable".
    _port: Socket,
    poller: Poller,
    /// Until then, arrivals don't wake the host.
    deaf_until: Instant,
    receive_headers: MultiHeaders<()>,
    slots: Box<[[u8; SLOT_BYTES]; BATCH]>,
    outgoing: Vec<(MacAddress, Buffer)>,
}

/// QPNs for `count` QPs. They start at random, so that several processes can share an address.
pub fn fresh_qpns(count: usize) -> impl Iterator<Item = Qpn> {
    (fastrand::u32(16..1 << 23)..).take(count).map(Qpn::new)
}

impl<M: Memory> Nic<M> {
    pub fn open(host: Host<M>, address: IpAddr) -> Result<Self> {
        let port_address = SocketAddr::new(address, UDP_PORT);
        let domain = Domain::for_address(port_address);
        let ether_type = (Family::of(address) as u16).to_be();
        let receiver = Socket::new(Domain::PACKET, Type::DGRAM, Some(i32::from(ether_type).into()))
            .context("cannot open a packet socket; run as root, or with CAP_NET_RAW and CAP_NET_ADMIN")?;
        setsockopt(&receiver, sockopt::RcvBufForce, &SOCKET_BUFFER_BYTES)?;
        let port = Socket::new(domain, Type::DGRAM, None)?;
        port.set_reuse_port(true)?;
        port.set_recv_buffer_size(0)?;
        port.bind(&port_address.into()).with_context(|| format!("cannot take {port_address}"))?;
        Ok(Self {
            host,
            clock: WallClock::start(),
            moderation: Duration::from_micros(DEFAULT_MODERATION_US),
            sender: None,
            receiver,
            _port: port,
            poller: Poller::new(Waker::new()?)?,
            deaf_until: Instant::ZERO,
            receive_headers: MultiHeaders::preallocate(BATCH, None),
            slots: Box::new([[0; SLOT_BYTES]; BATCH]),
            outgoing: Vec::with_capacity(BATCH),
        })
    }

    /// The one host that all QPs are connected to.
    pub fn set_peer(&mut self, address: IpAddr) -> Result<()> {
        let hop =
            NextHop::towards(address).with_context(|| format!("no Ethernet neighbour leads to {address}"))?;
        self.sender = Some((RoceSender::open(hop.interface)?, hop.mac));
        Ok(())
    }

    /// Sleeps until there is work or `deadline` comes, then moves one batch each way.
    /// Returns whether `also` can be read.
    pub fn turn(&mut self, deadline: Option<Instant>, also: Option<BorrowedFd>) -> Result<bool> {
        let deadline = self.host.poll_timeout().into_iter().chain(deadline).min();
        let pause =
            deadline.map_or(self.deaf_until, |deadline| deadline.min(self.deaf_until)) - self.clock.now();
        std::thread::sleep(pause);
        let sources = [self.receiver.as_fd()].into_iter().chain(also);
        self.poller.wait(sources, deadline.map(|deadline| deadline - self.clock.now()))?;
        if self.poller.is_ready(0) {
            self.receive()?;
        }
        self.host.handle_timeout(self.clock.now());
        self.send()?;
        Ok(self.poller.is_ready(1))
    }

    fn receive(&mut self) -> Result<()> {
        let mut slots = self.slots.each_mut().map(|slot| [IoSliceMut::new(slot)]);
        let (socket, headers) = (self.receiver.as_raw_fd(), &mut self.receive_headers);
        let received = recvmmsg(socket, headers, &mut slots, MsgFlags::MSG_DONTWAIT, None)?;
        let now = self.clock.now();
        let mut count = 0;
        for message in received {
            count += 1;
            if let Some(packet) = message.iovs().next().and_then(RocePacket::parse) {
                self.host.handle_packet(now, &packet);
            }
        }
        if count < BATCH {
            self.deaf_until = now + self.moderation;
        }
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        let Some((sender, next_hop)) = &self.sender else { return Ok(()) };
        let now = self.clock.now();
        let packets = std::iter::from_fn(|| self.host.poll_transmit(now)).take(BATCH);
        self.outgoing.clear();
        self.outgoing.extend(packets.map(|packet| (*next_hop, packet)));
        if self.outgoing.is_empty() {
            return Ok(());
        }
        match sender.send(&self.outgoing) {
            Err(error) if farqp_io::is_too_large(&error) => {
                Err(error).context("the RoCE MTU does not fit the LAN's")
            }
            // What the kernel refuses is lost, and RC sends it again.
            _ => Ok(()),
        }
    }
}
