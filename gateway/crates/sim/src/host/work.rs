//! What a program asks of a host, and what it hears back.

use farqp_wire::roce::{AtomicEth, Extensions, Fatal, Opcode, Position, Qpn, Reth};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Write,
    WriteImmediate(u32),
    Send,
    SendImmediate(u32),
    /// Names the rkey to invalidate, which the software host carries but does not act on.
    SendInvalidate(u32),
    Read,
    FetchAdd(u64),
    CompareSwap {
        compare: u64,
        swap: u64,
    },
    Flush,
    /// Eight bytes.
    AtomicWrite,
}

impl Op {
    pub fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendImmediate(_) | Self::SendInvalidate(_))
    }

    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::WriteImmediate(_))
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd(_) | Self::CompareSwap { .. })
    }

    /// Whether only its own response completes it, and no ACK may.
    pub fn needs_own_response(self) -> bool {
        !self.is_send() && !self.is_write()
    }

    pub fn takes_receive_buffer(self) -> bool {
        self.is_send() || matches!(self, Self::WriteImmediate(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkRequest {
    pub id: u64,
    pub op: Op,
    pub len: u32,
    /// Where the data comes from, or where a READ puts it.
    pub local_address: u64,
    pub remote_address: u64,
    pub rkey: u32,
}

impl WorkRequest {
    /// The opcode and headers of the packet that starts `offset` bytes in.
    pub(crate) fn packet_at(&self, position: Position, offset: u32) -> (Opcode, Extensions) {
        let WorkRequest { op, remote_address, rkey, .. } = *self;
        let reth = Reth { address: remote_address.wrapping_add(offset.into()), rkey, len: self.len - offset };
        let atomic = |swap_or_add, compare| AtomicEth { address: remote_address, rkey, swap_or_add, compare };
        let pick = |[first, middle, last, only]: [Opcode; 4]| match position {
            Position::First => first,
            Position::Middle => middle,
            Position::Last => last,
            Position::Only => only,
        };
        let write = |last, only| pick([Opcode::WriteFirst, Opcode::WriteMiddle, last, only]);
        let send = |last, only| pick([Opcode::SendFirst, Opcode::SendMiddle, last, only]);
        let base = Extensions { reth, ..Extensions::default() };
        match op {
            Op::Write => (write(Opcode::WriteLast, Opcode::WriteOnly), base),
            Op::WriteImmediate(immediate) => (
                write(Opcode::WriteLastImmediate, Opcode::WriteOnlyImmediate),
                Extensions { immediate, ..base },
            ),
            Op::Send => (send(Opcode::SendLast, Opcode::SendOnly), base),
            Op::SendImmediate(immediate) => {
                (send(Opcode::SendLastImmediate, Opcode::SendOnlyImmediate), Extensions { immediate, ..base })
            }
            Op::SendInvalidate(invalidate_rkey) => (
                send(Opcode::SendLastInvalidate, Opcode::SendOnlyInvalidate),
                Extensions { invalidate_rkey, ..base },
            ),
            Op::Read => (Opcode::ReadRequest, base),
            Op::FetchAdd(add) => (Opcode::FetchAdd, Extensions { atomic: atomic(add, 0), ..base }),
            Op::CompareSwap { compare, swap } => {
                (Opcode::CompareSwap, Extensions { atomic: atomic(swap, compare), ..base })
            }
            Op::Flush => (Opcode::Flush, base),
            Op::AtomicWrite => (Opcode::AtomicWrite, base),
        }
    }
}

/// Receive buffers that lie one after another in memory, with ids that count up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receives {
    pub id: u64,
    pub address: u64,
    /// Of each buffer.
    pub len: u32,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success,
    RetryExceeded,
    RnrRetryExceeded,
    /// The responder sent a fatal NAK.
    Remote(Fatal),
    /// A response had the wrong opcode or length for its place.
    BadResponse,
    /// The QP had failed before this request's turn.
    Flushed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostEvent {
    Completed {
        qpn: Qpn,
        id: u64,
        status: Status,
        /// The value that an atomic found.
        original: Option<u64>,
    },
    Received {
        qpn: Qpn,
        id: u64,
        len: u32,
        immediate: Option<u32>,
        /// A WRITE with immediate data takes a buffer and leaves it untouched.
        is_write: bool,
    },
}

/// What became of a packet that reached a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A new request, in order.
    Executed,
    /// A new request that drew a fatal NAK.
    Refused(Fatal),
    /// READ data or an atomic's result that the requester took.
    Answered,
    /// Any other packet for a live QP: an ACK, a NAK, a CNP, a duplicate or one after a gap.
    Noted,
    BadIcrc,
    /// Not RC, or not for a live QP from its peer.
    Ignored,
}

/// Counters of one QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpStats {
    pub requests_sent: u64,
    /// Those among them that had been sent before.
    pub requests_resent: u64,
    pub timeouts: u64,
    /// Those for the end of the message that was being resent, which can shift Soft-RoCE's PSNs.
    pub acks_inside_resend: u64,
    pub sequence_naks_received: u64,
    pub rnr_naks_received: u64,
    pub cnps_received: u64,
    pub duplicates_received: u64,
    pub sequence_naks_sent: u64,
    pub rnr_naks_sent: u64,
}
