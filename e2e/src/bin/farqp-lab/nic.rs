//! Drives the software RC host on packet sockets, in batches.

use std::io::{IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use farqp_base::{Buffer, Instant};
use farqp_io::{Poller, Waker};
use farqp_sim::WallClock;
use farqp_sim::host::{Host, Memory};
use farqp_wire::roce::{Qpn, RocePacket, UDP_PORT};
use nix::errno::Errno;
use nix::libc::{ETH_P_IP, ETH_P_IPV6};
use nix::sys::socket::{MsgFlags, MultiHeaders, bind, recvmmsg, sendmmsg, setsockopt, sockopt};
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
    ether_type: u16,
    ethernet_header: Vec<u8>,
    /// Takes whole frames, which spares each packet a route lookup.
    sender: Socket,
    receiver: Socket,
    /// Keeps the kernel from answering each packet with "port unreachable".
    _port: Socket,
    poller: Poller,
    /// Until then, arrivals don't wake the host.
    deaf_until: Instant,
    send_headers: MultiHeaders<()>,
    receive_headers: MultiHeaders<()>,
    slots: Box<[[u8; SLOT_BYTES]; BATCH]>,
    outgoing: Vec<Buffer>,
}

/// QPNs for `count` QPs. They start at random, so that several processes can share an address.
pub fn fresh_qpns(count: usize) -> impl Iterator<Item = Qpn> {
    (fastrand::u32(16..1 << 23)..).take(count).map(Qpn::new)
}

impl<M: Memory> Nic<M> {
    pub fn open(host: Host<M>, address: IpAddr) -> Result<Self> {
        let port_address = SocketAddr::new(address, UDP_PORT);
        let domain = Domain::for_address(port_address);
        let ether_type = if address.is_ipv6() { ETH_P_IPV6 } else { ETH_P_IP } as u16;
        let sender = Socket::new(Domain::PACKET, Type::RAW, None)
            .context("cannot open a packet socket; run as root, or with CAP_NET_RAW and CAP_NET_ADMIN")?;
        setsockopt(&sender, sockopt::SndBufForce, &SOCKET_BUFFER_BYTES)?;
        let receiver = Socket::new(Domain::PACKET, Type::DGRAM, Some(i32::from(ether_type.to_be()).into()))?;
        setsockopt(&receiver, sockopt::RcvBufForce, &SOCKET_BUFFER_BYTES)?;
        let port = Socket::new(domain, Type::DGRAM, None)?;
        port.set_reuse_port(true)?;
        port.set_recv_buffer_size(0)?;
        port.bind(&port_address.into()).with_context(|| format!("cannot take {port_address}"))?;
        Ok(Self {
            host,
            clock: WallClock::start(),
            moderation: Duration::from_micros(DEFAULT_MODERATION_US),
            ether_type,
            ethernet_header: Vec::new(),
            sender,
            receiver,
            _port: port,
            poller: Poller::new(Waker::new()?)?,
            deaf_until: Instant::ZERO,
            send_headers: MultiHeaders::preallocate(BATCH, None),
            receive_headers: MultiHeaders::preallocate(BATCH, None),
            slots: Box::new([[0; SLOT_BYTES]; BATCH]),
            outgoing: Vec::with_capacity(BATCH),
        })
    }

    /// The one host that all QPs are connected to.
    pub fn set_peer(&mut self, address: IpAddr) -> Result<()> {
        let hop =
            NextHop::towards(address).with_context(|| format!("no Ethernet neighbour leads to {address}"))?;
        self.ethernet_header = hop.ethernet_header(self.ether_type);
        Ok(bind(self.sender.as_raw_fd(), &hop.device)?)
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
        let now = self.clock.now();
        self.outgoing.clear();
        self.outgoing.extend(std::iter::from_fn(|| self.host.poll_transmit(now)).take(BATCH));
        if self.outgoing.is_empty() {
            return Ok(());
        }
        let slices: [_; BATCH] = std::array::from_fn(|index| {
            [&self.ethernet_header[..], self.outgoing.get(index).map_or(&[][..], |packet| packet)]
                .map(IoSlice::new)
        });
        let (socket, slices) = (self.sender.as_raw_fd(), &slices[..self.outgoing.len()]);
        match sendmmsg(socket, &mut self.send_headers, slices, [None; BATCH], [], MsgFlags::empty()) {
            // What a full queue refuses is lost, and RC sends it again.
            Ok(_) | Err(Errno::ENOBUFS) => Ok(()),
            Err(Errno::EMSGSIZE) => Err(Errno::EMSGSIZE).context("the RoCE MTU does not fit the LAN's"),
            Err(error) => Err(error).context("cannot send to the peer"),
        }
    }
}
