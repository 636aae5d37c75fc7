//! A UDP socket that moves batches of datagrams, with ECN.

use std::io::{self, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use quinn_udp::{EcnCodepoint, RecvMeta, Transmit, UdpSocketState};
use socket2::{Domain, SockRef, Socket, Type};

use crate::sys;

/// Rides out a 13 ms stall of the worker at 10 Gb/s. Past it the kernel drops, see [`WanSocket::drops`].
pub const SOCKET_BUFFER_BYTES: usize = 16 << 20;
/// Less is worth a warning.
pub const ENOUGH_BUFFER_BYTES: usize = SOCKET_BUFFER_BYTES / 4;
/// GRO joins datagrams up to the largest IP packet.
const SLOT_BYTES: usize = 1 << 16;
/// A full batch still fits the L2 cache when it is decrypted.
const SLOTS: usize = 8;

pub(crate) fn enlarge_buffers(socket: &Socket) -> io::Result<()> {
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    for past_the_sysctl_cap in [libc::SO_RCVBUFFORCE, libc::SO_SNDBUFFORCE] {
        // Refused without privilege. `WanSocket::receive_buffer_bytes` tells what was granted.
        let _ = sys::set_socket_option(socket.as_fd(), past_the_sysctl_cap, SOCKET_BUFFER_BYTES as _);
    }
    Ok(())
}

/// Sets DF and ignores the kernel's idea of the path MTU, since the tunnel probes for itself.
#[derive(Debug)]
pub struct WanSocket {
    socket: UdpSocket,
    state: UdpSocketState,
    segmentation_offload: bool,
}

impl WanSocket {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.bind(&address.into())?;
        enlarge_buffers(&socket)?;
        let socket = UdpSocket::from(socket);
        let state = UdpSocketState::new((&socket).into())?;
        Ok(Self { segmentation_offload: state.max_gso_segments() > 1, socket, state })
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn receive_buffer_bytes(&self) -> io::Result<usize> {
        // Linux reports twice what it granted.
        Ok(SockRef::from(&self.socket).recv_buffer_size()? / 2)
    }

    /// Arrivals that found the receive buffer full. A GRO batch counts once.
    pub fn drops(&self) -> io::Result<u32> {
        sys::socket_drops(self.socket.as_fd())
    }

    /// Sends `batch` as datagrams of `segment_size` bytes; the last may be shorter.
    pub fn send(
        &mut self,
        destination: SocketAddr,
        batch: &[u8],
        segment_size: usize,
        ecn_capable: bool,
    ) -> io::Result<()> {
        let ecn = ecn_capable.then_some(EcnCodepoint::Ect0);
        let per_call = if self.segmentation_offload { batch.len() } else { segment_size };
        for contents in batch.chunks(per_call.max(1)) {
            let transmit =
                Transmit { destination, ecn, contents, segment_size: Some(segment_size), src_ip: None };
            if let Err(error) = self.state.try_send((&self.socket).into(), &transmit) {
                match error.raw_os_error() {
                    // The device can't checksum segments.
                    Some(libc::EIO) => self.segmentation_offload = false,
                    // A segment above the device's MTU, which quinn-udp takes as "stop setting ECN".
                    Some(libc::EINVAL) => self.state = UdpSocketState::new((&self.socket).into())?,
                    _ => {}
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// Replaces the contents of `batch` with what is waiting.
    pub fn receive(&self, batch: &mut ReceiveBatch) -> io::Result<()> {
        let mut slots = batch.storage.chunks_exact_mut(SLOT_BYTES);
        let mut slots: [_; SLOTS] =
            std::array::from_fn(|_| IoSliceMut::new(slots.next().unwrap_or_default()));
        batch.filled = 0;
        match self.state.recv((&self.socket).into(), &mut slots, &mut batch.meta) {
            Ok(filled) => batch.filled = filled,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// Whether a send failed because the datagram is above the interface's MTU.
pub fn is_too_large(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EMSGSIZE)
}

impl AsFd for WanSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Room for one [`WanSocket::receive`], reused for every call.
pub struct ReceiveBatch {
    storage: Box<[u8]>,
    meta: [RecvMeta; SLOTS],
    filled: usize,
}

pub struct Datagram<'a> {
    pub remote: SocketAddr,
    /// A router marked it CE.
    pub congested: bool,
    pub bytes: &'a mut [u8],
}

impl Default for ReceiveBatch {
    fn default() -> Self {
        Self { storage: vec![0; SLOTS * SLOT_BYTES].into(), meta: [RecvMeta::default(); SLOTS], filled: 0 }
    }
}

impl ReceiveBatch {
    pub fn is_full(&self) -> bool {
        self.filled == SLOTS
    }

    /// The datagrams as they were on the wire, with GRO undone.
    pub fn datagrams(&mut self) -> impl Iterator<Item = Datagram<'_>> {
        self.storage.chunks_exact_mut(SLOT_BYTES).zip(&self.meta[..self.filled]).flat_map(|(slot, meta)| {
            let (remote, congested) = (meta.addr, meta.ecn == Some(EcnCodepoint::Ce));
            slot[..meta.len].chunks_mut(meta.stride.max(1)).map(move |bytes| Datagram {
                remote,
                congested,
                bytes,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Poller, Waker};

    fn receive_lengths(socket: &WanSocket, count: usize) -> Vec<usize> {
        let mut poller = Poller::new(Waker::new().unwrap()).unwrap();
        let (mut batch, mut lengths) = (ReceiveBatch::default(), Vec::new());
        while lengths.len() < count {
            poller.wait([socket.as_fd()].into_iter(), Some(std::time::Duration::from_secs(10))).unwrap();
            assert!(poller.is_ready(0), "only {lengths:?} arrived");
            socket.receive(&mut batch).unwrap();
            lengths.extend(batch.datagrams().map(|datagram| datagram.bytes.len()));
        }
        lengths
    }

    #[test]
    fn a_batch_arrives_as_its_datagrams_with_or_without_offload() {
        let bind = || WanSocket::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let (mut sender, receiver) = (bind(), bind());
        for offload in [true, false] {
            sender.segmentation_offload = offload;
            sender.send(receiver.local_address().unwrap(), &[7; 2500], 1000, true).unwrap();
            assert_eq!(receive_lengths(&receiver, 3), [1000, 1000, 500]);
        }
        assert_eq!(receiver.drops().unwrap(), 0);
    }
}
