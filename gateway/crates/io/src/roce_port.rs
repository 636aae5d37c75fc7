//! Moves RoCE packets on the LAN interface itself, in batches and past the kernel's IP layer.

use std::io;
use std::net::IpAddr;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Domain, Socket, Type};

use crate::sys::{self, PacketRing};
use crate::{SOCKET_BUFFER_BYTES, filter};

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
            group = Some(sys::join_fanout(socket.as_fd(), group, &filter::by_host_pair(family))?);
            Ok(Self { socket, ring })
        };
        (0..workers).map(join).collect()
    }

    /// Shows up to `most` IP packets to `handle`.
    #[inline]
    pub fn receive(&mut self, most: usize, mut handle: impl FnMut(&[u8])) {
        let count = (0..most).take_while(|_| self.ring.take(&mut handle)).count();
        if count == 0 {
            // The interface went down, which would end every wait until it is taken note of.
            let _ = self.socket.take_error();
        }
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

#[derive(Debug)]
pub struct RoceSender {
    socket: Socket,
    interface: u32,
}

impl RoceSender {
    /// The most that one call of [`Self::send`] takes.
    pub const BATCH: usize = sys::SEND_BATCH;

    /// Needs `CAP_NET_RAW`.
    pub fn open(interface: u32) -> io::Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), None)?;
        socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
        // Refused inside a user namespace, where the line above has done what can be done.
        let _ = sys::set_socket_option(socket.as_fd(), libc::SO_SNDBUFFORCE, SOCKET_BUFFER_BYTES as _);
        Ok(Self { socket, interface })
    }

    /// Sends IP packets to their next hops, and returns how many went before one was refused.
    pub fn send(&self, packets: &[(MacAddress, impl Deref<Target = [u8]>)]) -> usize {
        let frames = packets.iter().map(|(next_hop, packet)| {
            let family = if packet[0] >> 4 == 6 { Family::V6 } else { Family::V4 };
            (sys::link_address(self.interface, family as u16, *next_hop), &packet[..])
        });
        sys::send_frames(self.socket.as_fd(), frames).unwrap_or(0)
    }
}
