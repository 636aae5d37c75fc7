//! Where IP packets enter and leave the gateway by way of the kernel's routing.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;

use socket2::SockRef;

use crate::{SOCKET_BUFFER_BYTES, sys};

/// The name is also the lock: a network namespace has one set of routes, so it has one gateway.
pub const TUN_NAME: &str = "farqp0";

/// One whole IP packet for each read or write, never blocking.
#[derive(Debug)]
pub struct LanPort(File);

impl LanPort {
    /// Creates the TUN device, which needs `CAP_NET_ADMIN`.
    ///
    /// It has no offloads: the kernel's UDP segmentation rewrites the IP ID, which the ICRC covers.
    pub fn tun() -> io::Result<Self> {
        Self::named_tun(TUN_NAME)
    }

    /// As [`Self::tun`], for programs other than the gateway. A name has at most 15 bytes.
    pub fn named_tun(name: &str) -> io::Result<Self> {
        let file =
            OpenOptions::new().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
        sys::attach_tun(&file, name)?;
        Ok(Self(file))
    }

    /// A port whose LAN is the returned socket, which doesn't block either. Needs no privilege.
    pub fn pair() -> io::Result<(Self, UnixDatagram)> {
        let (port, lan) = UnixDatagram::pair()?;
        for socket in [&port, &lan] {
            socket.set_nonblocking(true)?;
            SockRef::from(socket).set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
        }
        Ok((Self(OwnedFd::from(port).into()), lan))
    }

    /// The device lasts until the last clone is dropped.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// The next packet, or `None` when none is waiting.
    #[inline]
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        match (&self.0).read(buffer) {
            Ok(len) => Ok(Some(&buffer[..len])),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    #[inline]
    pub fn send(&self, packet: &[u8]) -> io::Result<()> {
        (&self.0).write(packet).map(drop)
    }
}

impl AsFd for LanPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
