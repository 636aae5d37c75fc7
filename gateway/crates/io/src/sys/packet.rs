//! Packet sockets: their receive ring, fanout and batched sends. See packet(7).

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{SOL_PACKET, c_int, sockaddr_ll, tpacket2_hdr};
use socket2::SockFilter;

use super::{check, get_option, set_option};

pub const SEND_BATCH: usize = 64;
/// The kernel's 80 bytes and the largest RoCE packet, which has 4184.
const FRAME_BYTES: usize = 4352;
const BLOCK_BYTES: usize = 128 << 10;
const FRAMES_PER_BLOCK: usize = BLOCK_BYTES / FRAME_BYTES;
/// 4,110 packets: a 13 ms stall of the worker at 10 Gb/s. Past it the kernel drops and hosts resend.
const BLOCKS: usize = 137;

/// Version 2, since version 3 holds a packet back until its block is full or a timer fires.
#[derive(Debug)]
pub struct PacketRing {
    memory: NonNull<u8>,
    next: usize,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for PacketRing {}

impl PacketRing {
    pub fn map(socket: BorrowedFd) -> io::Result<Self> {
        set_option(socket, SOL_PACKET, libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V2 as c_int))?;
        let layout = libc::tpacket_req {
            tp_block_size: BLOCK_BYTES as _,
            tp_block_nr: BLOCKS as _,
            tp_frame_size: FRAME_BYTES as _,
            tp_frame_nr: (BLOCKS * FRAMES_PER_BLOCK) as _,
        };
        set_option(socket, SOL_PACKET, libc::PACKET_RX_RING, &layout)?;
        let (len, access) = (BLOCKS * BLOCK_BYTES, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: asks for a new mapping, which overlaps nothing.
        match unsafe {
            libc::mmap(std::ptr::null_mut(), len, access, libc::MAP_SHARED, socket.as_raw_fd(), 0)
        } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            memory => Ok(Self { memory: NonNull::new(memory.cast()).expect("mapped above zero"), next: 0 }),
        }
    }

    /// Shows the next packet to `handle`, cut if it was longer than a frame. Returns whether there was one.
    #[inline]
    pub fn take(&mut self, handle: impl FnOnce(&[u8])) -> bool {
        let offset = self.next / FRAMES_PER_BLOCK * BLOCK_BYTES + self.next % FRAMES_PER_BLOCK * FRAME_BYTES;
        // SAFETY: the frame lies inside the mapping and begins with an aligned status word. While that says
        // TP_STATUS_USER the kernel leaves the frame alone.
        unsafe {
            let frame = self.memory.add(offset);
            let status = AtomicU32::from_ptr(frame.cast().as_ptr());
            if status.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
                return false;
            }
            let header = frame.cast::<tpacket2_hdr>().read();
            let bytes = std::slice::from_raw_parts(frame.as_ptr(), FRAME_BYTES);
            handle(&bytes[header.tp_net.into()..][..header.tp_snaplen as usize]);
            status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
        }
        self.next = (self.next + 1) % (BLOCKS * FRAMES_PER_BLOCK);
        true
    }
}

impl Drop for PacketRing {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no slice of it outlives `take`.
        unsafe { libc::munmap(self.memory.as_ptr().cast(), BLOCKS * BLOCK_BYTES) };
    }
}

fn link_address(interface: u32, ether_type: u16) -> sockaddr_ll {
    sockaddr_ll {
        sll_family: libc::AF_PACKET as _,
        sll_protocol: ether_type.to_be(),
        sll_ifindex: interface as _,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    }
}

pub fn bind_packet_socket(socket: BorrowedFd, interface: u32, ether_type: u16) -> io::Result<()> {
    let address = link_address(interface, ether_type);
    // SAFETY: the kernel reads one sockaddr_ll, which outlives the call.
    check(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _) })
        .map(drop)
}

/// Of the interface that the socket is bound to, as it is now.
pub fn hardware_address(socket: BorrowedFd) -> io::Result<[u8; 6]> {
    let (mut address, mut len) = (link_address(0, 0), size_of::<sockaddr_ll>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes to `address`, which outlives the call.
    check(unsafe { libc::getsockname(socket.as_raw_fd(), (&raw mut address).cast(), &raw mut len) })?;
    Ok(std::array::from_fn(|index| address.sll_addr[index]))
}

/// Each frame that is sent then follows a `virtio_net_hdr`.
pub fn expect_virtio_headers(socket: BorrowedFd) -> io::Result<()> {
    set_option(socket, SOL_PACKET, libc::PACKET_VNET_HDR, &(1 as c_int))
}

/// Joins `group`, or starts one, whose members get packets as `program` says. Returns the group.
pub fn join_fanout(socket: BorrowedFd, group: Option<u16>, program: &[SockFilter]) -> io::Result<u16> {
    let kind = libc::PACKET_FANOUT_CBPF | if group.is_none() { libc::PACKET_FANOUT_FLAG_UNIQUEID } else { 0 };
    set_option(socket, SOL_PACKET, libc::PACKET_FANOUT, &(kind << 16 | u32::from(group.unwrap_or(0))))?;
    // SockFilter is a transparent sock_filter, and the kernel only reads it.
    let program = libc::sock_fprog { len: program.len() as _, filter: program.as_ptr().cast_mut().cast() };
    set_option(socket, SOL_PACKET, libc::PACKET_FANOUT_DATA, &program)?;
    get_option(socket, SOL_PACKET, libc::PACKET_FANOUT).map(|[joined]| joined as u16)
}

pub fn take_packet_drops(socket: BorrowedFd) -> io::Result<u32> {
    get_option(socket, SOL_PACKET, libc::PACKET_STATISTICS).map(|[_packets, drops]| drops)
}

/// Sends the first [`SEND_BATCH`] frames, each in two parts, and returns how many went.
pub fn send_frames<'a, const N: usize>(
    socket: BorrowedFd,
    frames: impl Iterator<Item = ([u8; N], &'a [u8])>,
) -> io::Result<usize> {
    let slice =
        |bytes: &[u8]| libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let mut parts = [const { MaybeUninit::uninit() }; SEND_BATCH];
    let mut messages = [const { MaybeUninit::<libc::mmsghdr>::uninit() }; SEND_BATCH];
    let mut count = 0;
    for ((part, message), (prefix, bytes)) in parts.iter_mut().zip(&mut messages).zip(frames) {
        let (prefix, slices) = part.write((prefix, [slice(bytes); 2]));
        slices[0] = slice(prefix);
        // SAFETY: mmsghdr is plain data, valid when zeroed.
        let header = &mut message.write(unsafe { std::mem::zeroed() }).msg_hdr;
        (header.msg_iov, header.msg_iovlen) = (slices.as_mut_ptr(), 2);
        count += 1;
    }
    // SAFETY: the first `count` messages are written, and all that they point to outlives the call.
    check(unsafe { libc::sendmmsg(socket.as_raw_fd(), messages.as_mut_ptr().cast(), count, 0) })
        .map(|sent| sent as usize)
}
