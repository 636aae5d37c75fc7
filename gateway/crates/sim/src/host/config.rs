//! How hosts and their QPs differ.

use std::net::IpAddr;
use std::time::Duration;

use farqp_wire::roce::{Mtu, Psn, Qpn, RnrTimer};

/// The two families of behaviour, where implementations disagree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Linux 6.12's rxe, with the faults that a gateway must stay clear of.
    SoftRoce,
    /// Hardware, as far as the qib driver and vendors' manuals describe it.
    Nic,
}

/// One RDMA device's habits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    pub kind: Kind,
    /// The PSNs that may be unacknowledged. One READ of any size may start within it.
    pub window: u32,
    /// AckReq is on each message's last packet, and on one in this many. At most `window`.
    pub ack_req_every: u32,
    pub mig_req: bool,
    /// Whether the IPv4 identification counts up or stays fixed.
    pub counts_ip_id: bool,
    pub udp_checksum: bool,
    /// Whether ACKs state the free receive buffers. As a requester the host never heeds them.
    pub sends_credits: bool,
    /// Adaptive retransmission: the timer starts at this and doubles up to the QP's timeout.
    pub first_timeout: Option<Duration>,
}

impl Profile {
    pub const SOFT_ROCE: Self = Self {
        kind: Kind::SoftRoce,
        window: 129,
        ack_req_every: 66,
        mig_req: false,
        counts_ip_id: true,
        udp_checksum: false,
        sends_credits: false,
        first_timeout: None,
    };

    /// It sends ECN-capable packets, answers marks with CNPs, and slows down on a CNP.
    pub const NIC: Self =
        Self { kind: Kind::Nic, window: 1 << 22, ack_req_every: 256, mig_req: true, ..Self::SOFT_ROCE };

    pub(super) fn is_soft_roce(&self) -> bool {
        self.kind == Kind::SoftRoce
    }
}

/// What a program sets on a QP, apart from whom it is connected to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpConfig {
    pub mtu: Mtu,
    /// The ACK timeout is 4.096 us x 2^code, and 0 turns it off.
    pub timeout_code: u8,
    /// On Soft-RoCE, 7 is endless.
    pub retry_count: u8,
    /// 7 is endless.
    pub rnr_retry_count: u8,
    /// The wait that this QP's RNR NAKs ask for.
    pub rnr_timer: RnrTimer,
    /// The READs and atomics that it keeps open, and that it remembers as a responder.
    pub read_depth: u8,
    pub dscp: u8,
    /// UCX gives many QPs one port. `None` derives it from the QPNs.
    pub source_port: Option<u16>,
}

/// A timeout of 1.07 s with 7 retries, at MTU 4096.
impl Default for QpConfig {
    fn default() -> Self {
        Self {
            mtu: Mtu::B4096,
            timeout_code: 18,
            retry_count: 7,
            rnr_retry_count: 7,
            rnr_timer: RnrTimer::from_code(12),
            read_depth: 16,
            dscp: 0,
            source_port: None,
        }
    }
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: IpAddr,
    pub qpn: Qpn,
    /// The PSN of the first request that this end sends.
    pub first_psn: Psn,
}
