//! The system calls that std, socket2 and rustix don't wrap. All of the gateway's unsafe code is here.

mod packet;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use libc::c_int;
pub use packet::*;

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Turns an open `/dev/net/tun` into a new device of bare IP packets, which goes away with the file.
pub fn attach_tun(file: &File, name: &str) -> io::Result<()> {
    assert!(name.len() < libc::IFNAMSIZ);
    // SAFETY: ifreq is plain data, valid when zeroed.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_TUN_EXCL) as libc::c_short;
    // SAFETY: TUNSETIFF reads and writes one ifreq, which outlives the call.
    check(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) }).map(drop)
}

pub fn ppoll(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> io::Result<()> {
    let timeout = timeout.map(|span| libc::timespec {
        tv_sec: span.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: span.subsec_nanos() as _,
    });
    let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the kernel touches `fds.len()` entries and the timespec, which outlive the call.
    check(unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, timeout, std::ptr::null()) }).map(drop)
}

fn set_option<T>(socket: BorrowedFd, level: c_int, option: c_int, value: &T) -> io::Result<()> {
    let (pointer, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel reads `len` bytes of `value`, which outlives the call.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, pointer, len) }).map(drop)
}

fn get_option<const N: usize>(socket: BorrowedFd, level: c_int, option: c_int) -> io::Result<[u32; N]> {
    let mut words = [0; N];
    let (pointer, mut len) = (words.as_mut_ptr().cast(), size_of::<[u32; N]>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes to `words`, which outlives the call.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, pointer, &raw mut len) })?;
    Ok(words)
}

/// Sets a `SOL_SOCKET` option that takes an integer.
pub fn set_socket_option(socket: BorrowedFd, option: c_int, value: c_int) -> io::Result<()> {
    set_option(socket, libc::SOL_SOCKET, option, &value)
}

/// Datagrams that the kernel dropped because the socket's receive buffer was full.
pub fn socket_drops(socket: BorrowedFd) -> io::Result<u32> {
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    get_option::<{ DROPS + 1 }>(socket, libc::SOL_SOCKET, libc::SO_MEMINFO).map(|info| info[DROPS])
}
