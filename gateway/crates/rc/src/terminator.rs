//! Sorts each packet and record of one tunnel to the near side, the far side or the relay.

use farqp_base::{Buffer, Instant};
use farqp_wire::IpPacket;
use farqp_wire::roce::{CmKind, CmMessage, Opcode, RcPacket, RocePacket};

use crate::agenda::earliest;
use crate::barrier::{Barrier, Waiter};
use crate::connections::retry_budget;
use crate::context::{Context, Shared};
use crate::far::FarSide;
use crate::key::{Hosts, NearId};
use crate::near::NearSide;
use crate::packet::NETWORK_CONTROL_DSCP;
use crate::record::Record;
use crate::{Config, DropReason, Event, FlowSnapshot, Stats, StreamId, Wan};

/// Terminates the RC traffic of one tunnel, and relays everything else that is routed through it.
#[derive(Debug)]
pub struct Terminator {
    shared: Shared,
    sides: Sides,
}

#[derive(Debug, Default)]
struct Sides {
    near: NearSide,
    far: FarSide,
    is_far_next: bool,
}

impl Terminator {
    pub fn new(config: Config) -> Self {
        let mut shared = Shared::default();
        shared.config = config;
        Self { shared, sides: Sides::default() }
    }

    /// A running flow stops completing early at once if the rules say so. It starts once it has drained.
    pub fn reconfigure(&mut self, config: Config) {
        if config != self.shared.config {
            self.sides.near.reconfigure(&config);
            self.shared.config = config;
        }
    }

    fn with<T>(
        &mut self,
        now: Instant,
        wan: &mut dyn Wan,
        work: impl FnOnce(&mut Sides, &mut Context) -> T,
    ) -> T {
        work(&mut self.sides, &mut Context::new(now, wan, &mut self.shared))
    }

    /// An IP packet from the LAN that is routed into this tunnel.
    pub fn handle_lan(&mut self, now: Instant, packet: &[u8], wan: &mut impl Wan) {
        self.with(now, wan, |sides, cx| {
            if let Err(reason) = sides.handle_lan(cx, packet) {
                cx.shared.count(reason);
            }
        });
    }

    /// The next message of one of the peer's streams.
    pub fn handle_message(&mut self, now: Instant, stream: StreamId, message: Buffer, wan: &mut impl Wan) {
        self.with(now, wan, |sides, cx| {
            cx.shared.unreleased_bytes += message.footprint();
            if !sides.handle_message(cx, stream, &message) {
                cx.release(stream, message.footprint());
            }
        });
    }

    /// The peer closed or aborted one of its streams.
    pub fn handle_stream_end(&mut self, now: Instant, stream: StreamId, wan: &mut impl Wan) {
        self.with(now, wan, |sides, cx| {
            if let Some(id) = sides.far.requested_by(stream) {
                sides.far.handle_stream_end(cx, id);
            } else if let Some(id) = sides.near.answered_by(stream) {
                sides.near.handle_stream_end(cx, id);
            }
        });
    }

    pub fn handle_datagram(&mut self, now: Instant, datagram: Buffer, wan: &mut impl Wan) {
        self.with(now, wan, |sides, cx| match Record::decode(&datagram) {
            Some(Record::Packet) => sides.handle_signal(cx, 0, datagram, None),
            Some(Record::Signal { after, packet }) => {
                sides.handle_signal(cx, after, tail(&datagram, packet), None)
            }
            _ => cx.shared.count(DropReason::BadRecord),
        });
    }

    /// The first session began, or the peer lost its state. Every earlier stream is gone, both ways.
    pub fn handle_reset(&mut self, now: Instant, wan: &mut impl Wan) {
        self.with(now, wan, |sides, cx| {
            cx.shared.control = cx.wan.open(NETWORK_CONTROL_DSCP);
            cx.shared.barrier = Barrier::default();
            let early_flows = sides.far.handle_reset(cx);
            if early_flows > 0 {
                cx.send_control(Record::Interrupted(early_flows));
            }
            sides.near.handle_reset(cx);
        });
    }

    pub fn handle_timeout(&mut self, now: Instant, wan: &mut impl Wan) {
        self.with(now, wan, |sides, cx| {
            sides.near.handle_timeout(cx);
            sides.far.handle_timeout(cx);
        });
    }

    /// Asked after [`Self::poll_lan`] has yielded nothing.
    pub fn poll_timeout(&self) -> Option<Instant> {
        earliest([self.sides.near.poll_timeout(), self.sides.far.poll_timeout()])
    }

    /// The next packet for the LAN. It may also put messages on the WAN.
    pub fn poll_lan(&mut self, now: Instant, wan: &mut impl Wan) -> Option<Buffer> {
        loop {
            while let Some(waiter) = self.shared.barrier.pop_released() {
                match waiter {
                    Waiter::Packet(packet) => self.shared.push_lan(packet),
                    Waiter::Far(id) => self.sides.far.wake(id),
                    Waiter::Near(id) => self.sides.near.wake(id),
                }
            }
            if let Some(packet) = self.shared.pop_lan() {
                return Some(packet);
            }
            if !self.sides.near.has_ready() && !self.sides.far.has_ready() {
                return None;
            }
            if let Some(packet) = self.with(now, wan, Sides::poll) {
                return Some(packet);
            }
        }
    }

    /// Whether flows may be taking turns at their responder, so that each moment's delay adds up.
    pub fn is_pairing(&self) -> bool {
        self.sides.far.is_pairing()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.shared.events.pop_front()
    }

    pub fn stats(&self) -> Stats {
        Stats {
            near_flows: self.sides.near.len(),
            far_flows: self.sides.far.len(),
            ..self.shared.stats.clone()
        }
    }

    /// Everything held here, including buffers that the tunnel shares or has delivered.
    pub fn memory_bytes(&self) -> usize {
        self.shared.memory_bytes() + self.sides.near.table_bytes() + self.sides.far.table_bytes()
    }

    /// The near flows, then the far ones.
    pub fn flows(&self, now: Instant) -> impl Iterator<Item = FlowSnapshot> {
        let Sides { near, far, .. } = &self.sides;
        let estimate = self.shared.estimate.latest;
        near.snapshots(now, estimate).chain(far.snapshots(now, estimate))
    }
}

/// `packet`, which ends `message`, without a copy.
fn tail(message: &Buffer, packet: &[u8]) -> Buffer {
    message.clone().skip(message.len() - packet.len())
}

impl Sides {
    fn poll(&mut self, cx: &mut Context) -> Option<Buffer> {
        self.is_far_next = !self.is_far_next;
        if self.is_far_next {
            self.far.poll(cx).or_else(|| self.near.poll(cx))
        } else {
            self.near.poll(cx).or_else(|| self.far.poll(cx))
        }
    }

    fn handle_lan(&mut self, cx: &mut Context, bytes: &[u8]) -> Result<(), DropReason> {
        let ip = IpPacket::parse(bytes).ok_or(DropReason::Malformed)?;
        let hosts = Hosts::outbound(&ip);
        if let Some(roce) = RocePacket::from_ip(ip) {
            let (rc, cm) = (roce.rc(), CmMessage::parse(&roce));
            if (rc.is_some() || cm.is_some() || roce.is_cnp()) && !roce.has_valid_icrc() {
                return Err(DropReason::BadIcrc);
            } else if let Some(message) = cm {
                return self.send_cm(cx, hosts, &message, ip.bytes());
            } else if rc.is_some_and(|packet| self.terminate(cx, hosts, &packet)) {
                return Ok(());
            } else if roce.is_cnp() {
                let qp = hosts.qp(roce.dest_qpn());
                // One QP's requests and responses share its rate, and a CNP does not say which were marked.
                if self.far.handle_cnp(qp) | self.near.handle_cnp(cx, qp) {
                    cx.shared.stats.cnps_received += 1;
                    return Ok(());
                }
            }
        }
        // Ping says nothing of memory, and should measure the path.
        let is_icmp = matches!(ip.protocol(), IpPacket::ICMP | IpPacket::ICMP_V6);
        let datagram = match if is_icmp { 0 } else { self.near.latest_mark(cx, hosts) } {
            0 => Buffer::copy_from(ip.bytes()),
            after => Record::Signal { after, packet: ip.bytes() }.encode(),
        };
        cx.shared.stats.relayed_tx_packets += 1;
        cx.wan.send_datagram(cx.now, ip.dscp(), datagram);
        Ok(())
    }

    /// Returns false for a packet that is to be relayed after all.
    fn terminate(&mut self, cx: &mut Context, hosts: Hosts, packet: &RcPacket) -> bool {
        if packet.opcode().is_request() {
            self.near.handle_request(cx, packet);
            return true;
        }
        let after = if packet.opcode() == Opcode::Acknowledge { 0 } else { self.near.latest_mark(cx, hosts) };
        self.far.handle_response(cx, packet, after)
    }

    /// CM repeats a lost message only after seconds, so it travels reliably.
    fn send_cm(
        &mut self,
        cx: &mut Context,
        hosts: Hosts,
        message: &CmMessage,
        packet: &[u8],
    ) -> Result<(), DropReason> {
        if !cx.control_has_room() {
            return Err(DropReason::CmQueueFull);
        }
        self.observe_cm(cx, hosts, true, message);
        cx.shared.stats.relayed_tx_packets += 1;
        let signal = Record::Signal { after: self.near.latest_mark(cx, hosts), packet };
        // A disconnect that overtook the last ACK would fail a request that has succeeded.
        let is_sent = matches!(message.kind, CmKind::Disconnect { receiver_qpn }
            if self.far.send_farewell(cx, hosts.qp(receiver_qpn), signal));
        if !is_sent {
            cx.send_control(signal);
        }
        Ok(())
    }

    fn observe_cm(&mut self, cx: &mut Context, hosts: Hosts, is_from_local: bool, message: &CmMessage) {
        cx.shared.connections.observe(hosts, is_from_local, message, cx.shared.config.max_flows);
        match message.kind {
            CmKind::Disconnect { receiver_qpn } => {
                self.near.handle_disconnect(cx, hosts.qp(receiver_qpn), !is_from_local);
            }
            CmKind::Request(request) if request.is_rc => {
                // With less than this, one loss on the WAN fails the QP.
                if let Some(budget) = retry_budget(&request).filter(|&budget| budget < cx.estimate.rtt * 2) {
                    cx.shared.report(Event::RetryBudgetTooShort {
                        local: hosts.local,
                        remote: hosts.remote,
                        budget_ms: budget.as_millis() as u64,
                        rtt_ms: cx.estimate.rtt.as_millis() as u64,
                    });
                }
            }
            _ => {}
        }
    }

    /// Returns whether a flow has taken over the message's credit.
    fn handle_message(&mut self, cx: &mut Context, stream: StreamId, message: &Buffer) -> bool {
        let Some(record) = Record::decode(message) else {
            cx.shared.count(DropReason::BadRecord);
            return false;
        };
        if let Record::Signal { after, packet } = record {
            self.handle_signal(cx, after, tail(message, packet), self.near.answered_by(stream));
            return false;
        } else if let Some(id) = self.far.requested_by(stream) {
            self.far.handle_record(cx, id, record, message);
        } else if let Some(id) = self.near.answered_by(stream) {
            self.near.handle_record(cx, id, record, message);
        } else {
            self.handle_unbound(cx, stream, record);
            return false;
        }
        record == Record::Packet
    }

    /// A record of the control stream, the first of a flow's stream, or one for a flow that has ended.
    fn handle_unbound(&mut self, cx: &mut Context, stream: StreamId, record: Record) {
        let barrier = &mut cx.shared.barrier;
        match record {
            Record::Open(open) => self.far.handle_open(cx, stream, open),
            Record::Answers(request_stream) => self.near.bind_responses(cx, request_stream, stream),
            Record::Waiting { stream, stamp, is_retry } => {
                self.far.handle_waiting(cx, stream, stamp, is_retry)
            }
            Record::Mark(hosts, mark) => match barrier.add(hosts, mark) {
                Ok(()) => self.far.advance_barrier(barrier, hosts),
                Err(reason) => cx.shared.count(reason),
            },
            Record::MarksThrough(number) => barrier.know_through(number),
            Record::Withdrawn(hosts, stream) => {
                barrier.withdraw(stream);
                self.far.advance_barrier(barrier, hosts);
            }
            Record::Interrupted(flows) if !cx.shared.config.follows_clean_stop => {
                let count = &mut cx.shared.stats.early_flows_interrupted;
                *count = count.saturating_add(flows);
                cx.shared.report(Event::EarlyDataMayBeLost { flows });
            }
            _ => {}
        }
    }

    /// A relayed packet from the peer. It came on the response stream of `flow`, if any.
    fn handle_signal(&mut self, cx: &mut Context, after: u64, packet: Buffer, flow: Option<NearId>) {
        let Some(ip) = IpPacket::parse(&packet) else { return cx.shared.count(DropReason::BadRecord) };
        let hosts = Hosts::inbound(&ip);
        cx.shared.stats.relayed_rx_packets += 1;
        let cm = RocePacket::from_ip(ip).and_then(|roce| CmMessage::parse(&roce));
        match flow {
            Some(id) => self.near.handle_farewell(cx, id, after, packet),
            None => cx.shared.deliver_after(hosts, after, packet),
        }
        if let Some(message) = cm {
            self.observe_cm(cx, hosts, false, &message);
        }
    }
}
