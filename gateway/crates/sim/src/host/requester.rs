//! The half of a QP that sends requests, and goes back to the oldest one when something is lost.

use std::collections::VecDeque;
use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_wire::roce::{
    Opcode, Operation, Position, Psn, RcHeaders, RcPacket, RnrTimer, Syndrome, ack_timeout,
};

use super::port::{Port, unwrapped, unwrapped_near, wrapped};
use super::{HostEvent, Memory, Op, Outcome, Status, WorkRequest};

/// Soft-RoCE's timers count in kernel ticks, which are this long on Debian.
const KERNEL_TICK: Duration = Duration::from_millis(4);
const ENDLESS_RETRIES: u8 = 7;

/// A work request with the PSNs it takes.
#[derive(Clone, Copy, Debug)]
struct Posted {
    request: WorkRequest,
    start: u64,
    end: u64,
}

#[derive(Clone, Copy, Debug)]
enum Timer {
    Idle,
    Ack(Instant),
    Rnr(Instant),
}

/// An `Err` from any method is the status that fails the oldest work request, and the QP with it.
#[derive(Debug)]
pub(super) struct Requester {
    queue: VecDeque<Posted>,
    /// The index in `queue` of the request that holds `next`.
    cursor: usize,
    /// The READs and atomics before the cursor.
    open_reads: u8,
    unacknowledged: u64,
    next: u64,
    never_sent: u64,
    /// An answer is owed for everything before this.
    awaited: u64,
    since_ack_req: u32,
    timer: Timer,
    timeouts_in_a_row: u32,
    retries_used: u8,
    rnr_retries_used: u8,
    /// Set by a restart and cleared by progress, so that one loss costs one retry.
    has_restarted: bool,
    /// Whether the last response was a READ's FIRST or MIDDLE.
    is_inside_read: bool,
    /// Where the oldest READ was last asked again.
    resumed_at: Option<u64>,
}

impl Requester {
    pub fn new(first_psn: Psn) -> Self {
        let first = unwrapped(first_psn);
        Self {
            queue: VecDeque::new(),
            cursor: 0,
            open_reads: 0,
            unacknowledged: first,
            next: first,
            never_sent: first,
            awaited: first,
            since_ack_req: 0,
            timer: Timer::Idle,
            timeouts_in_a_row: 0,
            retries_used: 0,
            rnr_retries_used: 0,
            has_restarted: false,
            is_inside_read: false,
            resumed_at: None,
        }
    }

    pub fn post(&mut self, port: &Port, request: WorkRequest) {
        let start = self.queue.back().map_or(self.next, |last| last.end);
        let is_one_packet = request.op.needs_own_response() && request.op != Op::Read;
        let count = if is_one_packet { 1 } else { port.config.mtu.packets_for(request.len) };
        self.queue.push_back(Posted { request, start, end: start + u64::from(count) });
    }

    /// Completes the oldest request with `status`, and flushes the others.
    pub fn fail(&mut self, port: &Port, mut status: Status, events: &mut VecDeque<HostEvent>) {
        for Posted { request, .. } in self.queue.drain(..) {
            let status = std::mem::replace(&mut status, Status::Flushed);
            events.push_back(HostEvent::Completed { qpn: port.qpn, id: request.id, status, original: None });
        }
        self.timer = Timer::Idle;
    }

    pub fn can_send(&self, port: &Port) -> bool {
        self.queue.get(self.cursor).is_some_and(|posted| {
            self.next - self.unacknowledged < port.profile.window.into()
                && !matches!(self.timer, Timer::Rnr(_))
                && !(posted.request.op.needs_own_response() && self.open_reads >= port.config.read_depth)
        })
    }

    /// Only after [`Self::can_send`].
    pub fn send(&mut self, now: Instant, port: &mut Port, memory: &mut impl Memory) -> Buffer {
        let Posted { request, start, end } = self.queue[self.cursor];
        let (psn, mtu) = (self.next, port.config.mtu.bytes());
        let offset = (psn - start) as u32 * mtu;
        let rest = request.len - offset;
        let is_read = request.op.needs_own_response();
        self.next = if is_read { end } else { psn + 1 };
        let is_last = self.next == end;
        self.cursor += usize::from(is_last);
        self.open_reads += u8::from(is_read);
        if is_read && psn > start {
            self.resumed_at = Some(psn);
        }

        self.since_ack_req += 1;
        let ack_req = is_last || self.since_ack_req >= port.profile.ack_req_every;
        if ack_req {
            self.since_ack_req = 0;
        }
        if ack_req || port.profile.is_soft_roce() {
            self.awaited = self.next;
            if matches!(self.timer, Timer::Idle) {
                self.restart_timer(now, port);
            }
        }
        port.stats.requests_sent += 1;
        port.stats.requests_resent += u64::from(psn < self.never_sent);
        self.never_sent = self.never_sent.max(self.next);

        let (opcode, mut extensions) = request.packet_at(Position::new(psn == start, is_last), offset);
        if opcode == Opcode::FetchAdd && port.profile.is_soft_roce() {
            // Soft-RoCE leaves the unused operand uninitialised, so each resend differs.
            extensions.atomic.compare = port.stats.requests_sent;
        }
        let payload_len = if is_read && request.op != Op::AtomicWrite { 0 } else { rest.min(mtu) };
        let headers = RcHeaders { opcode, psn: wrapped(psn), ack_req, extensions };
        port.packet(&headers, payload_len, |out| {
            memory.load(request.local_address.wrapping_add(offset.into()), out)
        })
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.timer {
            Timer::Idle => None,
            Timer::Ack(deadline) | Timer::Rnr(deadline) => Some(deadline),
        }
    }

    pub fn handle_timeout(&mut self, now: Instant, port: &mut Port) -> Result<(), Status> {
        match self.timer {
            Timer::Rnr(deadline) if deadline <= now => self.timer = Timer::Idle,
            Timer::Ack(deadline) if deadline <= now => {
                port.stats.timeouts += 1;
                // Only a whole timeout uses up the budget.
                if self.timeout(port) == ack_timeout(port.config.timeout_code) {
                    self.use_retry(port)?;
                }
                self.timeouts_in_a_row += 1;
                self.has_restarted = true;
                self.go_back();
            }
            _ => {}
        }
        Ok(())
    }

    fn timeout(&self, port: &Port) -> Option<Duration> {
        let whole = ack_timeout(port.config.timeout_code)?;
        let doubled = |first: Duration| first.saturating_mul(2u32.saturating_pow(self.timeouts_in_a_row));
        Some(port.profile.first_timeout.map_or(whole, |first| doubled(first).min(whole)))
    }

    fn restart_timer(&mut self, now: Instant, port: &Port) {
        if !matches!(self.timer, Timer::Rnr(_)) {
            let timeout = self.timeout(port).filter(|_| self.awaited > self.unacknowledged);
            self.timer = timeout.map_or(Timer::Idle, |timeout| Timer::Ack(now + in_ticks(port, timeout)));
        }
    }

    fn use_retry(&mut self, port: &Port) -> Result<(), Status> {
        if port.profile.is_soft_roce() && port.config.retry_count == ENDLESS_RETRIES {
            return Ok(());
        }
        self.retries_used += 1;
        if self.retries_used > port.config.retry_count { Err(Status::RetryExceeded) } else { Ok(()) }
    }

    fn go_back(&mut self) {
        (self.next, self.awaited) = (self.unacknowledged, self.unacknowledged);
        (self.cursor, self.open_reads, self.since_ack_req) = (0, 0, 0);
        self.timer = Timer::Idle;
    }

    /// Goes back at the cost of a retry, unless that was done since the last progress.
    fn restart_once(&mut self, port: &Port) -> Result<Outcome, Status> {
        if !self.has_restarted && !matches!(self.timer, Timer::Rnr(_)) {
            self.use_retry(port)?;
            self.has_restarted = true;
            self.go_back();
        }
        Ok(Outcome::Noted)
    }

    pub fn handle_response(
        &mut self,
        now: Instant,
        port: &mut Port,
        packet: &RcPacket,
        memory: &mut impl Memory,
        events: &mut VecDeque<HostEvent>,
    ) -> Result<Outcome, Status> {
        let before = self.unacknowledged;
        let outcome = self.apply_response(now, port, packet, memory, events)?;
        // On Soft-RoCE even a stale response restarts the timer.
        if self.unacknowledged > before || port.profile.is_soft_roce() {
            self.restart_timer(now, port);
        }
        Ok(outcome)
    }

    fn apply_response(
        &mut self,
        now: Instant,
        port: &mut Port,
        packet: &RcPacket,
        memory: &mut impl Memory,
        events: &mut VecDeque<HostEvent>,
    ) -> Result<Outcome, Status> {
        let is_soft_roce = port.profile.is_soft_roce();
        let psn = unwrapped_near(packet.psn(), self.unacknowledged);
        let verdict = packet.verdict();
        match verdict {
            Some(Syndrome::SequenceNak) => port.stats.sequence_naks_received += 1,
            Some(Syndrome::RnrNak(_)) => port.stats.rnr_naks_received += 1,
            _ => {}
        }

        if psn < self.unacknowledged {
            // Inside a READ response, Soft-RoCE acts on a stale NAK, and a stale ACK makes it lose its place.
            return match verdict.filter(|_| is_soft_roce && self.is_inside_read) {
                Some(Syndrome::Ack(_)) => {
                    self.is_inside_read = false;
                    Ok(Outcome::Noted)
                }
                Some(nak) => self.handle_nak(now, port, nak),
                None => Ok(Outcome::Noted),
            };
        }
        // Soft-RoCE takes a PSN that it never sent as an ACK for all that it has sent.
        if !is_soft_roce && psn >= self.never_sent {
            return Ok(Outcome::Noted);
        }

        // Any response acknowledges what lies before it.
        let head = loop {
            let Some(&head) = self.queue.front() else { return Ok(Outcome::Noted) };
            // While it resends, Soft-RoCE drops answers to requests that it has not sent again.
            let is_resent = if psn < head.end { self.next > head.start } else { self.next >= head.end };
            if is_soft_roce && !is_resent {
                return Ok(Outcome::Noted);
            } else if psn < head.end {
                break head;
            }
            let op = head.request.op;
            if op.needs_own_response() && !(is_soft_roce && matches!(op, Op::Flush | Op::AtomicWrite)) {
                return self.restart_once(port);
            }
            self.advance(port, head.end, None, events);
        };

        let op = head.request.op;
        if op.needs_own_response() && psn > self.unacknowledged {
            return if is_soft_roce { Ok(Outcome::Noted) } else { self.restart_once(port) };
        }
        match verdict {
            None => return self.take_answer(port, &head, packet, memory, events),
            Some(Syndrome::Ack(_)) if op.needs_own_response() && !is_soft_roce => {
                return self.restart_once(port);
            }
            // Soft-RoCE lets an ACK stand in for READ data or an atomic's result.
            Some(Syndrome::Ack(_)) => {
                let is_inside = (head.start + 1..head.end).contains(&self.next);
                port.stats.acks_inside_resend += u64::from(is_inside && psn + 1 == head.end);
                self.advance(port, psn + 1, None, events);
            }
            Some(nak) => {
                if psn > self.unacknowledged {
                    self.advance(port, psn, None, events);
                }
                return self.handle_nak(now, port, nak);
            }
        }
        Ok(Outcome::Noted)
    }

    fn handle_nak(&mut self, now: Instant, port: &Port, nak: Syndrome) -> Result<Outcome, Status> {
        match nak {
            Syndrome::SequenceNak => {
                // A NIC pays a retry for every one of them.
                self.has_restarted &= port.profile.is_soft_roce();
                self.restart_once(port)
            }
            Syndrome::RnrNak(timer) => self.wait_for_receiver(now, port, timer),
            Syndrome::FatalNak(fatal) => Err(Status::Remote(fatal)),
            Syndrome::Ack(_) | Syndrome::Reserved(_) => Err(Status::BadResponse),
        }
    }

    fn wait_for_receiver(&mut self, now: Instant, port: &Port, timer: RnrTimer) -> Result<Outcome, Status> {
        if !matches!(self.timer, Timer::Rnr(_)) {
            self.rnr_retries_used += u8::from(port.config.rnr_retry_count != ENDLESS_RETRIES);
            if self.rnr_retries_used > port.config.rnr_retry_count {
                return Err(Status::RnrRetryExceeded);
            }
            self.go_back();
            self.timer = Timer::Rnr(now + in_ticks(port, timer.wait()));
        }
        Ok(Outcome::Noted)
    }

    /// Takes READ data or an atomic's result for the oldest unacknowledged PSN.
    fn take_answer(
        &mut self,
        port: &Port,
        head: &Posted,
        packet: &RcPacket,
        memory: &mut impl Memory,
        events: &mut VecDeque<HostEvent>,
    ) -> Result<Outcome, Status> {
        let (psn, opcode, request) = (self.unacknowledged, packet.opcode(), &head.request);
        let mtu = port.config.mtu.bytes();
        let offset = (psn - head.start) as u32 * mtu;
        let expected_len = if request.op == Op::Read { (request.len - offset).min(mtu) } else { 0 };
        let expected =
            if request.op.is_atomic() { Operation::AtomicAcknowledge } else { Operation::ReadResponse };
        let may_start = !self.is_inside_read || self.resumed_at == Some(psn);
        let fits = request.op.needs_own_response()
            && opcode.operation() == expected
            && if opcode.starts_message() { may_start } else { self.is_inside_read }
            && opcode.ends_message() == (psn + 1 == head.end)
            && packet.payload().len() == expected_len as usize
            && packet.aeth().is_none_or(|aeth| aeth.syndrome.is_ack());
        if !fits {
            return Err(Status::BadResponse);
        }
        if expected_len > 0 {
            memory.store(request.local_address.wrapping_add(offset.into()), packet.payload());
        }
        self.advance(port, psn + 1, packet.original(), events);
        self.is_inside_read = !opcode.ends_message();
        Ok(Outcome::Answered)
    }

    /// Progress to `psn`, which lies inside the oldest request or at its end.
    fn advance(&mut self, port: &Port, psn: u64, original: Option<u64>, events: &mut VecDeque<HostEvent>) {
        self.unacknowledged = psn;
        (self.retries_used, self.rnr_retries_used, self.timeouts_in_a_row) = (0, 0, 0);
        (self.has_restarted, self.is_inside_read) = (false, false);
        if let Some(Posted { request, .. }) = self.queue.pop_front_if(|head| head.end == psn) {
            if self.cursor > 0 {
                self.cursor -= 1;
                self.open_reads -= u8::from(request.op.needs_own_response());
            }
            let status = Status::Success;
            events.push_back(HostEvent::Completed { qpn: port.qpn, id: request.id, status, original });
        }
        self.next = self.next.max(psn);
    }
}

fn in_ticks(port: &Port, wait: Duration) -> Duration {
    let ticks = wait.as_nanos().div_ceil(KERNEL_TICK.as_nanos()) as u32;
    if port.profile.is_soft_roce() { KERNEL_TICK * ticks } else { wait }
}
