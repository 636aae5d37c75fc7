//! Moves RoCE packets on the LAN interface itself, in batches and past the kernel's IP layer.

use std::io;
use std::net::IpAddr;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Domain, Socket, Type};

use crate::filter;
use crate::sys::{self, PacketRing};
use crate::wan_socket::enlarge_buffers;

pub type MacAddress = [u8; 6];

/// An IP version, as Ethernet names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4 = libc::ETH_P_IP as isize,
    V6 = libc::ETH_P_IPV6 as isize,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// Gets a copy of each RoCE packet of one family. The routing rules drop the original.
#[derive(Debug)]
pub struct RoceReceiver {
    socket: Socket,
    ring: PacketRing,
}

impl RoceReceiver {
    /// One for each worker, in the order of [`crate::worker_of`]. Needs `CAP_NET_RAW`.
    pub fn open(interface: u32, family: Family, workers: usize) -> io::Result<Vec<Self>> {
        let mut group = None;
        let join = |_| {
            // Without a protocol it receives nothing, until it is bound with its filter in place.
            let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
            socket.attach_filter(&filter::roce_only(interface, family))?;
            let ring = PacketRing::map(socket.as_fd())?;
            sys::bind_packet_socket(socket.as_fd(), interface, family as u16)?;
            if workers > 1 {
                group = Some(sys::join_fanout(socket.as_fd(), group, &filter::by_host_pair(family))?);
            }
            Ok(Self { socket, ring })
        };
        (0..workers).map(join).collect()
    }

    /// Shows up to `most` IP packets to `handle`, and returns how many there were.
    #[inline]
    pub fn receive(&mut self, most: usize, mut handle: impl FnMut(&[u8])) -> usize {
        let count = (0..most).take_while(|_| self.ring.take(&mut handle)).count();
        if count == 0 {
            // The interface went down, which would end every wait until it is taken note of.
            let _ = self.socket.take_error();
        }
        count
    }

    /// Packets that found the ring full since the last call.
    pub fn take_drops(&self) -> io::Result<u32> {
        sys::take_packet_drops(self.socket.as_fd())
    }
}

impl AsFd for RoceReceiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A virtio header and an Ethernet header.
const PREFIX_LEN: usize = 24;
/// The kernel keeps this much of a frame beside its headers. The rest of the largest then fits one page,
/// where it would otherwise clear two.
const LINEAR_BYTES: usize = 128;

#[derive(Debug)]
pub struct RoceSender {
    socket: Socket,
    own_address: MacAddress,
}

impl RoceSender {
    /// The most that one call of [`Self::send`] takes.
    pub const BATCH: usize = sys::SEND_BATCH;

    /// Needs `CAP_NET_RAW`.
    pub fn open(interface: u32) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?;
        enlarge_buffers(&socket)?;
        sys::expect_virtio_headers(socket.as_fd())?;
        sys::bind_packet_socket(socket.as_fd(), interface, 0)?;
        Ok(Self { own_address: sys::hardware_address(socket.as_fd())?, socket })
    }

    /// Follows a change of the interface's hardware address.
    pub fn refresh(&mut self) {
        self.own_address = sys::hardware_address(self.socket.as_fd()).unwrap_or(self.own_address);
    }

    /// Sends IP packets to their next hops, and returns how many went. An error is the first one's.
    pub fn send(&self, packets: &[(MacAddress, impl Deref<Target = [u8]>)]) -> io::Result<usize> {
        let frames = packets.iter().map(|(next_hop, packet)| {
            let family = if packet[0] >> 4 == 6 { Family::V6 } else { Family::V4 };
            let mut prefix = [0; PREFIX_LEN];
            prefix[2..4].copy_from_slice(&(packet.len().min(LINEAR_BYTES) as u16).to_ne_bytes());
            prefix[10..16].copy_from_slice(next_hop);
            prefix[16..22].copy_from_slice(&self.own_address);
            prefix[22..].copy_from_slice(&(family as u16).to_be_bytes());
            (prefix, &packet[..])
        });
        sys::send_frames(self.socket.as_fd(), frames)
    }
}
