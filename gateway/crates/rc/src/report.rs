//! What a terminator tells an operator: counters, events and the state of each flow.

use std::fmt;
use std::net::IpAddr;

use enum_map::{Enum, EnumMap};
use serde::Serialize;
use strum::IntoStaticStr;
use utoipa::ToSchema;

use crate::Completion;

/// Why a packet went no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DropReason {
    /// From the LAN, and no IP packet.
    Malformed,
    BadIcrc,
    /// A request behind one that the LAN lost. The requester sends it again.
    OutOfSequence,
    /// The flow holds all that it may. The requester sends it again.
    FlowFull,
    /// At `memory_limit`.
    MemoryFull,
    /// At `max_flows`.
    FlowTableFull,
    /// At `max_unpaired_flows`.
    TooManyUnpaired,
    /// A request on a QP that has failed.
    FlowFailed,
    /// A response that is stale, out of order, or for no request.
    UnexpectedResponse,
    /// READ data that came faster than the WAN takes it. The far side asks again.
    ReadOverflow,
    /// Too much relayed traffic waits for early WRITEs.
    BarrierFull,
    /// A CM message while there is no session, or while too many wait for the WAN.
    CmQueueFull,
    /// The LAN port does not keep up with relayed traffic.
    LanQueueFull,
    /// The peer gateway sent something that makes no sense.
    BadRecord,
}

/// Totals since the start, then gauges. Bytes are RDMA payload unless they are called memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = RdmaStats)]
pub struct Stats {
    /// Delivered to the remote site: confirmed WRITEs and SENDs, and READ data.
    pub goodput_tx_bytes: u64,
    /// Delivered to this site.
    pub goodput_rx_bytes: u64,
    pub relayed_tx_packets: u64,
    pub relayed_rx_packets: u64,
    /// Requests that local hosts sent again, and that did not cross the WAN again.
    pub duplicate_requests: u64,
    /// ACKs sent ahead of the real responder's.
    pub local_acks: u64,
    /// Sequence NAKs to local requesters, after LAN loss, a full flow or a long silence.
    pub sequence_naks_sent: u64,
    /// RNR NAKs from local responders.
    pub rnr_naks_received: u64,
    pub cnps_sent: u64,
    pub cnps_received: u64,
    /// Packets sent on this LAN a second time.
    pub lan_resends: u64,
    /// Times that requests grew too old to deliver without a sign from their requester.
    pub expiries: u64,
    pub flows_opened: u64,
    pub flows_failed: u64,
    /// Completed early, and never confirmed by the responder.
    pub early_lost_bytes: u64,
    /// Flows in `early` that were open when this gateway last died.
    pub early_flows_interrupted: u64,
    #[schema(value_type = HashMap<String, u64>)]
    pub drops: EnumMap<DropReason, u64>,

    /// Flows whose requester is local.
    pub near_flows: usize,
    /// Flows whose responder is local.
    pub far_flows: usize,
    pub unpaired_flows: usize,
    /// Acknowledged in `early` and not yet confirmed: what a crash would lose now.
    pub bytes_at_risk: u64,
    /// Flows with packets acknowledged here and not yet confirmed. A restart now would fail their QPs.
    pub flows_ahead: usize,
    /// What counts against `memory_limit`.
    pub held_memory_bytes: usize,
}

/// Names a flow. QPNs are plain numbers here, as `rdma res show qp` prints them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct FlowName {
    #[schema(value_type = String)]
    pub requester: IpAddr,
    /// `None` until the flow is paired.
    pub requester_qpn: Option<u32>,
    #[schema(value_type = String)]
    pub responder: IpAddr,
    pub responder_qpn: u32,
}

impl fmt::Display for FlowName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.requester)?;
        if let Some(qpn) = self.requester_qpn {
            write!(f, " QP {qpn}")?;
        }
        write!(f, " -> {} QP {}", self.responder, self.responder_qpn)
    }
}

/// Why a flow ended with requests undelivered. Peers exchange its number, so new causes go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr, strum::Display, strum::FromRepr)]
#[repr(u8)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    #[strum(to_string = "the responder found a request invalid")]
    InvalidRequest,
    #[strum(to_string = "the responder refused access to its memory")]
    AccessError,
    #[strum(to_string = "the responder had an error of its own")]
    ResponderError,
    #[strum(to_string = "the responder stopped answering")]
    ResponderSilent,
    #[strum(to_string = "one of the QPs was replaced")]
    QpReplaced,
    #[strum(to_string = "other traffic waited too long for its WRITEs")]
    BarrierTimeout,
    #[strum(to_string = "nothing got through for too long")]
    Stalled,
    #[strum(to_string = "a gateway had no room for it")]
    NoRoom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// `lost_bytes` were completed early and never confirmed. In `exact` it is zero.
    FlowFailed { flow: FlowName, cause: Failure, lost_bytes: u64 },
    /// The peer says that this gateway died with that many flows open in `early`.
    EarlyDataMayBeLost { flows: u64 },
    /// CM shows a QP that gives up before an answer can cross the WAN.
    RetryBudgetTooShort { local: IpAddr, remote: IpAddr, budget_ms: u64, rtt_ms: u64 },
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FlowFailed { flow, cause, lost_bytes: 0 } => write!(f, "flow {flow} failed: {cause}"),
            Self::FlowFailed { flow, cause, lost_bytes } => {
                write!(f, "flow {flow} failed and lost up to {lost_bytes} completed bytes: {cause}")
            }
            Self::EarlyDataMayBeLost { flows } => {
                write!(f, "this gateway stopped with {flows} early flows open; completed data may be lost")
            }
            Self::RetryBudgetTooShort { local, remote, budget_ms, rtt_ms } => write!(
                f,
                "a QP between {local} and {remote} gives up after {budget_ms} ms, and a round trip takes \
                 {rtt_ms} ms; raise its ACK timeout"
            ),
        }
    }
}

/// This gateway's part in a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// The requester is local.
    Near,
    /// The responder is local.
    Far,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FlowState {
    Pairing,
    Active,
    Idle,
    /// Requests are held, and nothing has been confirmed for longer than `max_age`.
    Stalled,
    Failed,
}

/// What keeps a flow from going faster now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr, ToSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Limit {
    /// It posts no more.
    Application,
    /// The requester stops at a fixed number of unacknowledged packets.
    HostWindow,
    /// The READs and atomics that the requester keeps open.
    ReadDepth,
    /// Data queues for the tunnel, which knows why: congestion, a rate cap or the gateway's CPU.
    Wan,
    /// The responder's LAN or port.
    FarLan,
    /// The responder has no receive buffer posted.
    Receiver,
    /// It waits for early WRITEs on other QPs.
    Barrier,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct FlowSnapshot {
    #[serde(flatten)]
    pub name: FlowName,
    pub role: Role,
    pub state: FlowState,
    pub completion: Completion,
    /// The index of the rule that chose `completion`. Known on the near side.
    pub rule: Option<usize>,
    /// The listening port, if the connection was made through CM.
    pub port: Option<u16>,
    pub request_dscp: u8,
    pub response_dscp: Option<u8>,
    /// The RoCE MTU, once a packet has shown it.
    pub mtu: Option<u32>,
    /// Only the near side sees enough to say. The gateway refines it before showing it.
    #[serde(skip)]
    pub limit: Option<Limit>,
    /// Over the last second or so.
    pub goodput_bps: u64,
    pub delivered_bytes: u64,
    pub held_memory_bytes: usize,
    pub bytes_at_risk: u64,
    /// Near: requests that the host sent again. Far: requests that this gateway sent again.
    pub duplicates: u64,
}
