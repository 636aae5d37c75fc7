//! The software host as a device for `verify`, so that it can be checked against a real RDMA stack.

use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use farqp_sim::host::{self, Host, HostEvent, Memory, Profile, QpConfig, Receives, Status, WorkRequest};
use farqp_verify::{Completion, CompletionKind, Device, Endpoint, Op, QpOptions, Shape, Work};
use farqp_wire::roce::{Mtu, Psn, Qpn};
use rustc_hash::FxHashMap;

use crate::nic::{Nic, fresh_qpns};

const RKEY: u32 = 0x5a5a;
/// An emulated guest takes no more, and what overflows its queue has to be sent again.
const LINE_RATE_BPS: u64 = 200_000_000;

/// Addresses are offsets.
struct Region(Vec<u8>);

impl Memory for Region {
    fn grants(&self, rkey: u32, address: u64, len: u32) -> bool {
        rkey == RKEY && address.checked_add(len.into()).is_some_and(|end| end <= self.0.len() as u64)
    }

    fn load(&mut self, address: u64, out: &mut [u8]) {
        if !out.is_empty() {
            out.copy_from_slice(&self.0[address as usize..][..out.len()]);
        }
    }

    fn store(&mut self, address: u64, data: &[u8]) {
        if !data.is_empty() {
            self.0[address as usize..][..data.len()].copy_from_slice(data);
        }
    }

    fn update(&mut self, address: u64, change: impl FnOnce(u64) -> u64) -> u64 {
        let mut word = [0; 8];
        self.load(address, &mut word);
        self.store(address, &change(u64::from_ne_bytes(word)).to_ne_bytes());
        u64::from_ne_bytes(word)
    }
}

pub struct SoftwareDevice {
    nic: Nic<Region>,
    local: Endpoint,
    peer: Option<Endpoint>,
    depth: u8,
    /// By QP and id.
    posted: FxHashMap<(usize, u64), Work>,
    /// Receives may be posted before the QPs are connected.
    early_receives: Vec<(Qpn, Receives)>,
}

impl SoftwareDevice {
    fn qpn(&self, qp: usize) -> Qpn {
        Qpn::new(self.local.qpns[qp])
    }

    fn translate(&mut self, event: HostEvent) -> Result<Completion> {
        let (HostEvent::Completed { qpn, id, .. } | HostEvent::Received { qpn, id, .. }) = event;
        let qp = (qpn.get() - self.local.qpns[0]) as usize;
        let result = match event {
            HostEvent::Completed { status, original, .. } => {
                let work =
                    self.posted.remove(&(qp, id)).context("a completion for nothing that was posted")?;
                if let Some(original) = original {
                    self.memory()[work.local].copy_from_slice(&original.to_ne_bytes());
                }
                if status == Status::Success { Ok(work.op.completion()) } else { Err(format!("{status:?}")) }
            }
            HostEvent::Received { len, immediate: Some(immediate), is_write: true, .. } => {
                Ok(CompletionKind::Written { len: len as usize, immediate })
            }
            HostEvent::Received { len, immediate, .. } => {
                Ok(CompletionKind::Receive { len: len as usize, immediate })
            }
        };
        Ok(Completion { qp, id, result })
    }
}

impl Device for SoftwareDevice {
    fn open(address: IpAddr, shape: Shape) -> Result<(Self, Endpoint)> {
        // Soft-RoCE's window, since the peer is likely to be Soft-RoCE with its small socket buffers.
        let host = Host::new(Profile::SOFT_ROCE, LINE_RATE_BPS, Region(vec![0; shape.memory_bytes]));
        let local = Endpoint {
            address,
            qpns: fresh_qpns(shape.qps).map(Qpn::get).collect(),
            mtu: Mtu::B4096.bytes() as usize,
            region_address: 0,
            rkey: RKEY,
        };
        let device = Self {
            nic: Nic::open(host, address)?,
            local: local.clone(),
            peer: None,
            depth: shape.depth.try_into()?,
            posted: FxHashMap::default(),
            early_receives: Vec::new(),
        };
        Ok((device, local))
    }

    fn connect(&mut self, peer: &Endpoint, mtu: usize, options: &QpOptions) -> Result<()> {
        let config = QpConfig {
            mtu: Mtu::from_bytes(mtu).context("no RoCE MTU")?,
            timeout_code: options.timeout,
            retry_count: options.retry,
            read_depth: self.depth,
            ..QpConfig::default()
        };
        let end = |host: &Endpoint, qp: usize| host::Endpoint {
            address: host.address,
            qpn: Qpn::new(host.qpns[qp]),
            first_psn: Psn::new(options.psn),
        };
        (0..peer.qpns.len()).for_each(|qp| self.nic.host.open(config, end(&self.local, qp), end(peer, qp)));
        self.early_receives.drain(..).for_each(|(qpn, receives)| self.nic.host.post_receives(qpn, receives));
        self.nic.set_peer(peer.address)?;
        self.peer = Some(peer.clone());
        Ok(())
    }

    fn memory(&mut self) -> &mut [u8] {
        &mut self.nic.host.memory.0
    }

    fn post(&mut self, work: &Work) -> Result<()> {
        let peer = self.peer.as_ref().context("the QPs are not connected")?;
        let request = WorkRequest {
            id: work.id,
            op: match work.op {
                Op::Write => host::Op::Write,
                Op::WriteImm => host::Op::WriteImmediate(work.immediate),
                Op::Send => host::Op::Send,
                Op::SendImm => host::Op::SendImmediate(work.immediate),
                Op::Read => host::Op::Read,
                Op::FetchAdd => host::Op::FetchAdd(work.operand),
                Op::CompareSwap => host::Op::CompareSwap { compare: work.compare, swap: work.operand },
            },
            len: work.local.len().try_into()?,
            local_address: work.local.start as u64,
            remote_address: peer.region_address + work.remote as u64,
            rkey: peer.rkey,
        };
        self.nic.host.post(self.nic.clock.now(), self.qpn(work.qp), request);
        self.posted.insert((work.qp, work.id), work.clone());
        Ok(())
    }

    fn post_receive(&mut self, qp: usize, id: u64, buffer: Range<usize>) -> Result<()> {
        let receives = Receives { id, address: buffer.start as u64, len: buffer.len().try_into()?, count: 1 };
        match self.peer {
            Some(_) => self.nic.host.post_receives(self.qpn(qp), receives),
            None => self.early_receives.push((self.qpn(qp), receives)),
        }
        Ok(())
    }

    fn wait(&mut self, timeout: Duration, out: &mut Vec<Completion>) -> Result<()> {
        let (deadline, known) = (self.nic.clock.now() + timeout, out.len());
        loop {
            self.nic.turn(Some(deadline), None)?;
            while let Some(event) = self.nic.host.poll_event() {
                out.push(self.translate(event)?);
            }
            if out.len() > known || self.nic.clock.now() >= deadline {
                return Ok(());
            }
        }
    }
}
