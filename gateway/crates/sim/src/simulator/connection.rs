//! Opens and closes connections, either out of band or through connection management.

use std::time::Duration;

use farqp_base::Buffer;
use farqp_wire::roce::{CmEnd, CmKind, CmMessage, CmRequest, Envelope, Mtu, Psn, Qpn};

use super::flow::{Flow, Phase, Qp};
use super::{HostId, Sim};
use crate::host::{Endpoint, QpConfig};
use crate::workload::Requests;

/// Linux repeats an unanswered message this often, this far apart.
const CM_ATTEMPTS: u32 = 16;
const CM_TIMEOUT: Duration = Duration::from_secs(4);

/// How a connection is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpOptions {
    /// For both ends.
    pub config: QpConfig,
    /// The passive end's DSCP, where it differs.
    pub peer_dscp: Option<u8>,
    /// For both directions. `None` draws one for each.
    pub first_psn: Option<Psn>,
    /// The active and the passive end's. `None` takes each host's next.
    pub qpns: Option<[Qpn; 2]>,
    /// Connects through CM, to this port. Work requests wait until that is done.
    pub cm_port: Option<u16>,
    /// The receive buffers that each end starts with.
    pub receives: u64,
    /// Connections with the same value send the very same packets. `None` sends unique ones.
    pub data: Option<u64>,
}

impl Default for QpOptions {
    fn default() -> Self {
        Self {
            config: QpConfig::default(),
            peer_dscp: None,
            first_psn: None,
            qpns: None,
            cm_port: None,
            receives: u64::MAX,
            data: None,
        }
    }
}

impl QpOptions {
    pub fn with(mut self, change: impl FnOnce(&mut QpConfig)) -> Self {
        change(&mut self.config);
        self
    }

    pub fn dscp(self, dscp: u8) -> Self {
        self.with(|config| config.dscp = dscp)
    }

    pub fn first_psn(self, psn: u32) -> Self {
        Self { first_psn: Some(Psn::new(psn)), ..self }
    }

    pub fn qpns(self, active: u32, passive: u32) -> Self {
        Self { qpns: Some([active, passive].map(Qpn::new)), ..self }
    }

    pub fn cm(self, port: u16) -> Self {
        Self { cm_port: Some(port), ..self }
    }

    pub fn receives(self, receives: u64) -> Self {
        Self { receives, ..self }
    }

    pub fn data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }
}

impl Sim {
    /// Another connection like [`Qp::FIRST`].
    pub fn add_qp(&mut self) -> Qp {
        self.connect(HostId::A, HostId::B, self.setup.qp)
    }

    /// Returns the end on `active`.
    pub fn connect(&mut self, active: HostId, passive: HostId, options: QpOptions) -> Qp {
        let qp = Qp(self.flows.len());
        let hosts = [active, passive];
        let endpoints = [0, 1].map(|end| {
            let machine = &mut self.hosts[hosts[end].0];
            let qpn = options.qpns.map_or(machine.next_qpn, |qpns| qpns[end]);
            machine.next_qpn = machine.next_qpn.max(Qpn::new(qpn.get() + 1));
            let first_psn = options.first_psn.unwrap_or_else(|| Psn::new(self.random.u32(..)));
            Endpoint { address: machine.address, qpn, first_psn }
        });
        let dscps = [options.config.dscp, options.peer_dscp.unwrap_or(options.config.dscp)];
        for (end, (host, local)) in hosts.into_iter().zip(endpoints).enumerate() {
            let config = QpConfig { dscp: dscps[end], ..options.config };
            self.hosts[host.0].host.open(config, local, endpoints[1 - end]);
            self.qp_at.insert((host, local.qpn), Qp(self.flows.len()));
            let salt = options.data.map_or_else(|| self.random.u64(..), |data| data * 2 + end as u64);
            self.flows.push(Flow::new(host, local, config, Requests::new(salt), self.now));
        }
        self.connections.push(options);
        for end in [qp, qp.peer()] {
            self.judge_completion(end);
            self.post_receives(end, options.receives);
            if options.cm_port.is_none() {
                self.open(end);
            }
        }
        if let Some(port) = options.cm_port {
            let QpConfig { mtu, retry_count, timeout_code, .. } = options.config;
            let ports = Some((32_768 + (qp.0 / 2 % 28_000) as u16, port));
            let request = CmRequest {
                end: self.cm_end(qp),
                is_rc: true,
                mtu,
                retry_count,
                ack_timeout_code: timeout_code,
                ports,
            };
            self.ask(qp, CmKind::Request(request), CM_ATTEMPTS);
            self.after(CM_TIMEOUT * CM_ATTEMPTS, move |sim| {
                for end in [qp, qp.peer()] {
                    if sim.flows[end.0].phase == Phase::Connecting {
                        sim.destroy(end);
                    }
                }
            });
        }
        qp
    }

    pub(super) fn open(&mut self, qp: Qp) {
        if self.flows[qp.0].phase == Phase::Connecting {
            self.flows[qp.0].phase = Phase::Open;
            self.issue(qp);
        }
    }

    /// Destroys this end in silence, which frees its QPN. The other end lives on.
    pub fn destroy(&mut self, qp: Qp) {
        let flow = &mut self.flows[qp.0];
        if matches!(flow.phase, Phase::Connecting | Phase::Open) {
            let (host, qpn) = (flow.host, flow.endpoint.qpn);
            flow.phase = Phase::Destroyed(self.hosts[host.0].host.close(qpn));
            flow.workload = None;
            flow.ended_at.get_or_insert(self.now);
            self.take_completions(host);
            self.qp_at.remove(&(host, qpn));
            self.issue(qp);
        }
    }

    /// Destroys both ends: through CM if they were connected that way, or else at once.
    pub fn disconnect(&mut self, qp: Qp) {
        self.destroy(qp);
        if self.connections[qp.0 / 2].cm_port.is_none() {
            self.destroy(qp.peer());
        } else if let Phase::Destroyed(stats) = self.flows[qp.0].phase {
            self.flows[qp.0].phase = Phase::Disconnecting(stats);
            self.ask(qp, CmKind::Disconnect { receiver_qpn: self.qpn(qp.peer()) }, CM_ATTEMPTS);
        }
    }

    /// Destroys every QP of the host, and lets its QPNs start over.
    pub fn reboot(&mut self, host: HostId) {
        for qp in self.qps() {
            if self.flows[qp.0].host == host {
                self.destroy(qp);
            }
        }
        self.hosts[host.0].next_qpn = super::lan::FIRST_QPN;
    }

    pub fn is_connected(&self, qp: Qp) -> bool {
        self.flows[qp.0].phase == Phase::Open
    }

    /// Destroyed, with any disconnect request answered or given up.
    pub fn is_closed(&self, qp: Qp) -> bool {
        matches!(self.flows[qp.0].phase, Phase::Destroyed(_))
    }

    /// Neither failed nor destroyed.
    pub fn is_alive(&self, qp: Qp) -> bool {
        self.flows[qp.0].ended_at.is_none()
    }

    /// Whether the gateways' configs let its WRITEs and SENDs complete early.
    pub fn is_early(&self, qp: Qp) -> bool {
        self.flows[qp.0].is_early
    }

    /// Whether the responder has executed all that was posted.
    pub fn is_drained(&self, qp: Qp) -> bool {
        self.flows[qp.0].executed == self.flows[qp.0].records.len()
    }

    pub fn mtu(&self, qp: Qp) -> Mtu {
        self.flows[qp.0].mtu
    }

    pub fn qpn(&self, qp: Qp) -> Qpn {
        self.flows[qp.0].endpoint.qpn
    }

    pub fn first_psn(&self, qp: Qp) -> Psn {
        self.flows[qp.0].endpoint.first_psn
    }

    pub fn host_of(&self, qp: Qp) -> HostId {
        self.flows[qp.0].host
    }

    fn cm_end(&self, qp: Qp) -> CmEnd {
        let QpConfig { read_depth, rnr_retry_count, .. } = self.connections[qp.0 / 2].config;
        CmEnd {
            qpn: self.qpn(qp),
            expected_psn: self.first_psn(qp.peer()),
            responder_resources: read_depth,
            initiator_depth: read_depth,
            rnr_retry_count,
        }
    }

    /// Sends `kind`, and again for as long as the QP stays in the phase it is in.
    fn ask(&mut self, qp: Qp, kind: CmKind, attempts: u32) {
        let phase = self.flows[qp.0].phase;
        self.send_cm(qp, kind);
        self.after(CM_TIMEOUT, move |sim| match phase {
            _ if sim.flows[qp.0].phase != phase => {}
            _ if attempts > 1 => sim.ask(qp, kind, attempts - 1),
            Phase::Disconnecting(stats) => sim.flows[qp.0].phase = Phase::Destroyed(stats),
            _ => {}
        });
    }

    /// Communication ids are the ends' numbers, counted from one.
    fn send_cm(&mut self, qp: Qp, kind: CmKind) {
        let receiver_id = if matches!(kind, CmKind::Request(_)) { 0 } else { qp.peer().0 as u32 + 1 };
        let message = CmMessage { sender_id: qp.0 as u32 + 1, receiver_id, kind };
        let (from, to) = (self.host_of(qp), self.host_of(qp.peer()));
        let mut packet = [0; CmMessage::MAX_PACKET_LEN];
        let mut envelope = Envelope::new(self.address(from), self.address(to), Qpn::CM);
        // Tells the copies of a message apart, as a real host's do.
        envelope.source_port = 0xc000 | self.relayed.len() as u16;
        let len = message.write(&envelope, &mut packet);
        self.send_relayed(from, to, Buffer::copy_from(&packet[..len]));
    }

    pub(super) fn receive_cm(&mut self, message: CmMessage) {
        let qp = Qp(message.sender_id as usize - 1).peer();
        match (message.kind, self.flows[qp.0].phase) {
            (CmKind::Request(_), Phase::Connecting) => {
                self.ask(qp, CmKind::Reply(self.cm_end(qp)), CM_ATTEMPTS)
            }
            (CmKind::Reply(_), Phase::Connecting | Phase::Open) => {
                self.send_cm(qp, CmKind::ReadyToUse);
                self.open(qp);
            }
            (CmKind::ReadyToUse, _) => self.open(qp),
            (CmKind::Disconnect { .. }, _) => {
                self.destroy(qp);
                self.send_cm(qp, CmKind::Disconnected);
            }
            (CmKind::Disconnected, Phase::Disconnecting(stats)) => {
                self.flows[qp.0].phase = Phase::Destroyed(stats)
            }
            _ => {}
        }
    }
}
