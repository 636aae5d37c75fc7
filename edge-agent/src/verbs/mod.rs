//! RC queue pairs on a real device.
//!
//! The ibverbs crate's safe types stop at SEND from PSN 0, on a port that is up. WRITE, READ, atomics and
//! completion events need its raw bindings, so this module is the agent's only unsafe code.
#![allow(unsafe_code)]

mod handle;
mod inventory;
mod setup;

use std::ffi::CStr;
use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{io, ptr};

use anyhow::{Context, Result, ensure};
use farqp_verify::{Completion, CompletionKind, Device, Endpoint, Op, QpOptions, Shape, Work};
use ibverbs_sys::ibv_wc_opcode::*;
use ibverbs_sys::ibv_wr_opcode::*;
use ibverbs_sys::{self as sys, ibv_wc};

use handle::{Handle, check};
pub use inventory::ports;

/// A work request id carries its QP's index above this bit, since a failed completion has little else.
const QP_SHIFT: u32 = 48;

/// Fields drop in order, each before what it depends on.
pub struct Nic {
    qps: Vec<Handle<sys::ibv_qp>>,
    region: Handle<sys::ibv_mr>,
    memory: Vec<u8>,
    cq: Handle<sys::ibv_cq>,
    channel: Handle<sys::ibv_comp_channel>,
    _domain: Handle<sys::ibv_pd>,
    context: Handle<sys::ibv_context>,
    port: u8,
    gid_index: u8,
    peer_region: u64,
    peer_rkey: u32,
}

impl Nic {
    fn entry(&self, range: Range<usize>) -> sys::ibv_sge {
        let bytes = &self.memory[range];
        sys::ibv_sge { addr: bytes.as_ptr() as u64, length: bytes.len() as u32, lkey: self.region.get().lkey }
    }

    fn ops(&self) -> &sys::ibv_context_ops {
        &self.context.get().ops
    }

    fn poll(&mut self, out: &mut Vec<Completion>) -> Result<bool> {
        let mut batch = [ibv_wc::default(); 64];
        let poll_cq = self.ops().poll_cq.context("the driver cannot poll")?;
        // SAFETY: the CQ is live and the batch has room for the count given.
        let count = unsafe { poll_cq(self.cq.as_ptr(), batch.len() as i32, batch.as_mut_ptr()) };
        out.extend(batch[..usize::try_from(count).context("cannot poll the CQ")?].iter().map(completion));
        Ok(count > 0)
    }

    /// Sleeps until the armed CQ has an event, or for `timeout`.
    fn sleep(&mut self, timeout: Duration) -> Result<()> {
        let mut fd = libc::pollfd { fd: self.channel.get().fd, events: libc::POLLIN, revents: 0 };
        let (mut cq, mut tag) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and every pointer is to a local.
        unsafe {
            if libc::poll(&mut fd, 1, i32::try_from(timeout.as_millis())? + 1) == 1 {
                let failed = sys::ibv_get_cq_event(self.channel.as_ptr(), &mut cq, &mut tag) != 0;
                ensure!(!failed, "cannot read a completion event: {}", io::Error::last_os_error());
                sys::ibv_ack_cq_events(cq, 1);
            }
        }
        Ok(())
    }
}

impl Device for Nic {
    fn open(address: IpAddr, shape: Shape) -> Result<(Self, Endpoint)> {
        setup::open(address, shape)
    }

    fn connect(&mut self, peer: &Endpoint, mtu: usize, options: &QpOptions) -> Result<()> {
        (self.peer_region, self.peer_rkey) = (peer.region_address, peer.rkey);
        let mut pairs = self.qps.iter().zip(&peer.qpns);
        pairs.try_for_each(|(qp, &qpn)| {
            setup::connect(qp, (self.port, self.gid_index), (peer.address, qpn), mtu, options)
        })
    }

    fn memory(&mut self) -> &mut [u8] {
        &mut self.memory
    }

    fn post(&mut self, work: &Work) -> Result<()> {
        let mut entry = self.entry(work.local.clone());
        let mut request = sys::ibv_send_wr {
            wr_id: (work.qp as u64) << QP_SHIFT | work.id,
            sg_list: &mut entry,
            num_sge: 1,
            send_flags: sys::ibv_send_flags::IBV_SEND_SIGNALED.0,
            opcode: match work.op {
                Op::Write => IBV_WR_RDMA_WRITE,
                Op::WriteImm => IBV_WR_RDMA_WRITE_WITH_IMM,
                Op::Send => IBV_WR_SEND,
                Op::SendImm => IBV_WR_SEND_WITH_IMM,
                Op::Read => IBV_WR_RDMA_READ,
                Op::FetchAdd => IBV_WR_ATOMIC_FETCH_AND_ADD,
                Op::CompareSwap => IBV_WR_ATOMIC_CMP_AND_SWP,
            },
            ..Default::default()
        };
        request.__bindgen_anon_1.imm_data = work.immediate.to_be();
        // The atomic and RDMA forms of the union both start with the address.
        request.wr.rdma.remote_addr = self.peer_region.wrapping_add(work.remote as u64);
        if let Op::FetchAdd | Op::CompareSwap = work.op {
            request.wr.atomic.compare_add = if work.op == Op::FetchAdd { work.operand } else { work.compare };
            request.wr.atomic.swap = work.operand;
            request.wr.atomic.rkey = self.peer_rkey;
        } else {
            request.wr.rdma.rkey = self.peer_rkey;
        }
        let post_send = self.ops().post_send.context("the driver cannot send")?;
        // SAFETY: the entry lies in registered memory, which outlives the QP.
        check(
            unsafe { post_send(self.qps[work.qp].as_ptr(), &mut request, &mut ptr::null_mut()) },
            "post a request",
        )
    }

    fn post_receive(&mut self, qp: usize, id: u64, buffer: Range<usize>) -> Result<()> {
        let mut entry = self.entry(buffer);
        let wr_id = (qp as u64) << QP_SHIFT | id;
        let mut request = sys::ibv_recv_wr { wr_id, sg_list: &mut entry, num_sge: 1, next: ptr::null_mut() };
        let post_recv = self.ops().post_recv.context("the driver cannot receive")?;
        // SAFETY: as in `post`.
        check(
            unsafe { post_recv(self.qps[qp].as_ptr(), &mut request, &mut ptr::null_mut()) },
            "post a receive",
        )
    }

    fn wait(&mut self, timeout: Duration, out: &mut Vec<Completion>) -> Result<()> {
        let deadline = Instant::now() + timeout;
        let notify = self.ops().req_notify_cq.context("the driver has no completion events")?;
        while !self.poll(out)? && Instant::now() < deadline {
            // SAFETY: the CQ is live.
            check(unsafe { notify(self.cq.as_ptr(), 0) }, "arm the CQ")?;
            // A completion just before arming raises no event.
            if self.poll(out)? {
                break;
            }
            self.sleep(deadline.saturating_duration_since(Instant::now()))?;
        }
        Ok(())
    }
}

fn completion(wc: &ibv_wc) -> Completion {
    let immediate = wc.imm_data().map(u32::from_be);
    let result = match (wc.error(), wc.opcode(), immediate) {
        (Some((status, _)), ..) => {
            // SAFETY: it returns a static string for every value.
            Err(unsafe { CStr::from_ptr(sys::ibv_wc_status_str(status)) }.to_string_lossy().into_owned())
        }
        (_, IBV_WC_RDMA_WRITE, _) => Ok(CompletionKind::Write),
        (_, IBV_WC_SEND, _) => Ok(CompletionKind::Send),
        (_, IBV_WC_RDMA_READ, _) => Ok(CompletionKind::Read),
        (_, IBV_WC_FETCH_ADD, _) => Ok(CompletionKind::FetchAdd),
        (_, IBV_WC_COMP_SWAP, _) => Ok(CompletionKind::CompareSwap),
        (_, IBV_WC_RECV, _) => Ok(CompletionKind::Receive { len: wc.len(), immediate }),
        (_, IBV_WC_RECV_RDMA_WITH_IMM, Some(immediate)) => {
            Ok(CompletionKind::Written { len: wc.len(), immediate })
        }
        (_, opcode, _) => Err(format!("unexpected opcode {opcode}")),
    };
    Completion { qp: (wc.wr_id() >> QP_SHIFT) as usize, id: wc.wr_id() & ((1 << QP_SHIFT) - 1), result }
}
