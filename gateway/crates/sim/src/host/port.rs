//! What both halves of a QP share: its settings, its way onto the wire, and its counters.

use farqp_base::{Buffer, BufferMut};
use farqp_wire::Ecn;
use farqp_wire::roce::{Envelope, MAX_HEADERS_LEN, Psn, Qpn, RcHeaders, default_source_port};

use super::{Endpoint, Profile, QpConfig, QpStats};

/// The class that ConnectX gives its congestion notifications.
const CNP_DSCP: u8 = 48;

#[derive(Debug)]
pub(super) struct Port {
    pub profile: Profile,
    pub config: QpConfig,
    pub qpn: Qpn,
    pub envelope: Envelope,
    pub stats: QpStats,
}

impl Port {
    pub fn new(profile: Profile, config: QpConfig, local: Endpoint, remote: Endpoint) -> Self {
        let mut envelope = Envelope {
            source_port: config.source_port.unwrap_or(default_source_port(local.qpn, remote.qpn)),
            udp_checksum: profile.udp_checksum,
            mig_req: profile.mig_req,
            ..Envelope::new(local.address, remote.address, remote.qpn)
        };
        envelope.ip.dscp = config.dscp;
        envelope.ip.ecn = if profile.is_soft_roce() { Ecn::NotCapable } else { Ecn::Ect0 };
        Self { profile, config, qpn: local.qpn, envelope, stats: QpStats::default() }
    }

    pub fn packet(&mut self, headers: &RcHeaders, payload_len: u32, fill: impl FnOnce(&mut [u8])) -> Buffer {
        self.envelope.ip.id = self.envelope.ip.id.wrapping_add(self.profile.counts_ip_id.into());
        let mut packet = BufferMut::with_len(self.envelope.rc_len(headers.opcode, payload_len as usize));
        self.envelope.write_rc_with(&mut packet, headers, payload_len as usize, fill);
        packet.freeze()
    }

    pub fn cnp(&self) -> Buffer {
        let mut envelope = self.envelope;
        envelope.ip.dscp = CNP_DSCP;
        let mut packet = [0; MAX_HEADERS_LEN];
        let len = envelope.write_cnp(&mut packet);
        Buffer::copy_from(&packet[..len])
    }
}

/// A PSN on an endless line. It starts one turn in, so that half a turn back is never negative.
pub(super) fn unwrapped(first: Psn) -> u64 {
    u64::from(first.get()) + (1 << 24)
}

/// The place of `psn` on that line that is nearest to `near`.
pub(super) fn unwrapped_near(psn: Psn, near: u64) -> u64 {
    near.wrapping_add_signed(psn.offset_from(wrapped(near)).into())
}

pub(super) fn wrapped(psn: u64) -> Psn {
    Psn::new(psn as u32)
}
