//! The half of a QP that executes requests in PSN order and answers them.

use std::collections::VecDeque;

use farqp_base::Buffer;
use farqp_wire::roce::{
    Aeth, Credits, Fatal, Opcode, Operation, Position, Psn, RcHeaders, RcPacket, Reth, Syndrome,
};

use super::port::{Port, unwrapped, unwrapped_near, wrapped};
use super::{HostEvent, Memory, Outcome, Receives};

/// Duplicates get no answer while this many responses wait for the port.
const MAX_WAITING_RESPONSES: usize = 4096;

/// One response, or the rest of a READ's.
#[derive(Clone, Copy, Debug)]
struct Response {
    psn: u64,
    /// One past its last PSN.
    end: u64,
    aeth: Aeth,
    body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Body {
    Verdict,
    Data { source: Reth, is_started: bool },
    Original(u64),
}

/// A SEND or WRITE whose last packet is still to come.
#[derive(Clone, Copy, Debug)]
struct Message {
    operation: Operation,
    address: u64,
    room: u32,
    received: u32,
}

#[derive(Debug)]
pub(super) struct Responder {
    expected: u64,
    /// One past the newest SEND or WRITE packet.
    placed: u64,
    msn: u32,
    message: Option<Message>,
    /// After one sequence NAK it is silent until the expected PSN comes.
    has_reported_gap: bool,
    receives: VecDeque<Receives>,
    responses: VecDeque<Response>,
    /// The newest READs and atomics, for duplicates.
    remembered: VecDeque<Response>,
}

impl Responder {
    pub fn new(first_psn: Psn) -> Self {
        let first = unwrapped(first_psn);
        Self {
            expected: first,
            placed: first,
            msn: 0,
            message: None,
            has_reported_gap: false,
            receives: VecDeque::new(),
            responses: VecDeque::new(),
            remembered: VecDeque::new(),
        }
    }

    pub fn post_receives(&mut self, receives: Receives) {
        if receives.count > 0 {
            self.receives.push_back(receives);
        }
    }

    pub fn handle_request(
        &mut self,
        port: &mut Port,
        packet: &RcPacket,
        memory: &mut impl Memory,
        events: &mut VecDeque<HostEvent>,
    ) -> Outcome {
        let psn = unwrapped_near(packet.psn(), self.expected);
        if psn < self.expected {
            port.stats.duplicates_received += 1;
            if self.responses.len() < MAX_WAITING_RESPONSES {
                self.answer_duplicate(port, packet, psn);
            }
        } else if psn > self.expected {
            if !std::mem::replace(&mut self.has_reported_gap, true) {
                port.stats.sequence_naks_sent += 1;
                self.answer(port, self.expected, Syndrome::SequenceNak);
            }
        } else if packet.opcode().takes_receive_buffer() && self.receives.is_empty() {
            // On Soft-RoCE the packets behind this one draw a sequence NAK as well.
            self.has_reported_gap = !port.profile.is_soft_roce();
            port.stats.rnr_naks_sent += 1;
            self.answer(port, psn, Syndrome::RnrNak(port.config.rnr_timer));
        } else {
            self.has_reported_gap = false;
            let result = if packet.opcode().needs_own_response() {
                self.execute_with_response(port, packet, memory)
            } else {
                self.place(port, packet, memory, events)
            };
            let Err(fatal) = result else { return Outcome::Executed };
            self.answer(port, psn, Syndrome::FatalNak(fatal));
            return Outcome::Refused(fatal);
        }
        Outcome::Noted
    }

    /// Executes one packet of a SEND or WRITE.
    fn place(
        &mut self,
        port: &Port,
        packet: &RcPacket,
        memory: &mut impl Memory,
        events: &mut VecDeque<HostEvent>,
    ) -> Result<(), Fatal> {
        let (opcode, payload) = (packet.opcode(), packet.payload());
        let operation = opcode.operation();
        let begin = |address, room| Message { operation, address, room, received: 0 };
        let mut message = match (self.message.take(), opcode.starts_message(), packet.reth()) {
            (Some(message), false, _) if message.operation == operation => message,
            (None, true, Some(target)) => begin(granted(memory, target)?.address, target.len),
            (None, true, None) => begin(self.receives[0].address, self.receives[0].len),
            _ => return Err(Fatal::InvalidRequest),
        };
        let (len, mtu) = (payload.len() as u32, port.config.mtu.bytes());
        let room = message.room - message.received;
        let has_right_len = match opcode.position() {
            Position::First | Position::Middle => len == mtu,
            Position::Last | Position::Only => len <= mtu && (operation == Operation::Send || len == room),
        };
        if !has_right_len || len > room {
            return Err(Fatal::InvalidRequest);
        }
        memory.store(message.address.wrapping_add(message.received.into()), payload);
        message.received += len;
        self.expected += 1;
        self.placed = self.expected;

        if !opcode.ends_message() {
            self.message = Some(message);
        } else {
            self.msn = self.msn.wrapping_add(1);
            let immediate = packet.immediate();
            if operation == Operation::Send || immediate.is_some() {
                let id = self.take_receive();
                events.push_back(HostEvent::Received {
                    qpn: port.qpn,
                    id,
                    len: message.received,
                    is_write: operation == Operation::Write,
                    immediate,
                });
            }
        }
        if packet.ack_req() {
            self.answer(port, self.expected - 1, self.ack(port));
        }
        Ok(())
    }

    fn take_receive(&mut self) -> u64 {
        let receives = &mut self.receives[0];
        let Receives { id, address, len, count } = *receives;
        *receives = Receives { id: id + 1, address: address.wrapping_add(len.into()), len, count: count - 1 };
        self.receives.pop_front_if(|receives| receives.count == 0);
        id
    }

    /// Executes a READ, an atomic, a FLUSH or an ATOMIC WRITE.
    fn execute_with_response(
        &mut self,
        port: &Port,
        packet: &RcPacket,
        memory: &mut impl Memory,
    ) -> Result<(), Fatal> {
        if self.message.is_some() {
            return Err(Fatal::InvalidRequest);
        }
        let opcode = packet.opcode();
        let body = if let Some(atomic) = packet.atomic() {
            granted(memory, Reth { address: atomic.address, rkey: atomic.rkey, len: 8 })?;
            if atomic.address % 8 != 0 {
                return Err(Fatal::InvalidRequest);
            }
            Body::Original(memory.update(atomic.address, |value| match opcode {
                Opcode::FetchAdd => value.wrapping_add(atomic.swap_or_add),
                _ if value == atomic.compare => atomic.swap_or_add,
                _ => value,
            }))
        } else {
            let target = granted(memory, packet.extensions().reth)?;
            if opcode == Opcode::AtomicWrite {
                if (target.len, packet.payload().len()) != (8, 8) {
                    return Err(Fatal::InvalidRequest);
                }
                memory.store(target.address, packet.payload());
            }
            let len = if opcode == Opcode::ReadRequest { target.len } else { 0 };
            Body::Data { source: Reth { len, ..target }, is_started: false }
        };

        let psn = self.expected;
        self.expected += u64::from(packet.psn_count(Some(port.config.mtu)).unwrap_or(1));
        self.msn = self.msn.wrapping_add(1);
        let response = Response { psn, end: self.expected, aeth: self.aeth(self.ack(port)), body };
        self.responses.push_back(response);
        self.remembered.push_back(response);
        if self.remembered.len() > port.config.read_depth.into() {
            self.remembered.pop_front();
        }
        Ok(())
    }

    fn answer_duplicate(&mut self, port: &Port, packet: &RcPacket, psn: u64) {
        let is_soft_roce = port.profile.is_soft_roce();
        if !packet.opcode().needs_own_response() {
            let newest = if is_soft_roce { self.placed } else { self.expected } - 1;
            if is_soft_roce || packet.ack_req() {
                self.answer(port, newest, self.ack(port));
            }
            return;
        }

        let Some(&first) = self.remembered.iter().find(|known| (known.psn..known.end).contains(&psn)) else {
            return;
        };
        let body = match (first.body, packet.opcode().operation(), packet.reth()) {
            (Body::Data { source: whole, .. }, Operation::Read, Some(asked)) => {
                let offset = (psn - first.psn) as u32 * port.config.mtu.bytes();
                let rest = Reth {
                    address: whole.address.wrapping_add(offset.into()),
                    len: whole.len - offset,
                    ..whole
                };
                if asked != rest {
                    return;
                }
                // Soft-RoCE goes on with MIDDLE or LAST, where others start with FIRST or ONLY.
                Body::Data { source: rest, is_started: is_soft_roce && offset > 0 }
            }
            (
                Body::Data { source: Reth { len: 0, .. }, .. },
                Operation::Flush | Operation::AtomicWrite,
                _,
            )
            | (Body::Original(_), Operation::Atomic, _) => first.body,
            _ => return,
        };
        let again = Response { psn, body, ..first };
        if is_soft_roce {
            self.responses.push_back(again);
        } else {
            // A NIC breaks off what it was sending and starts over from here.
            self.responses.retain(|waiting| waiting.body == Body::Verdict || waiting.end != again.end);
            let place = self.responses.iter().position(|waiting| waiting.end > psn);
            self.responses.insert(place.unwrap_or(self.responses.len()), again);
        }
    }

    fn ack(&self, port: &Port) -> Syndrome {
        if !port.profile.sends_credits {
            return Syndrome::ACK;
        }
        let buffers = self.receives.iter().fold(0u64, |sum, receives| sum.saturating_add(receives.count));
        Syndrome::Ack(Credits::at_most(buffers.try_into().unwrap_or(u32::MAX)))
    }

    fn aeth(&self, syndrome: Syndrome) -> Aeth {
        Aeth { syndrome, msn: self.msn }
    }

    fn answer(&mut self, port: &Port, psn: u64, syndrome: Syndrome) {
        // A NIC lets one verdict stand for an ACK that it has not sent yet.
        if !port.profile.is_soft_roce() {
            self.responses.pop_back_if(|last| last.body == Body::Verdict && last.aeth.syndrome.is_ack());
        }
        self.responses.push_back(Response {
            psn,
            end: psn + 1,
            aeth: self.aeth(syndrome),
            body: Body::Verdict,
        });
    }

    pub fn can_send(&self) -> bool {
        !self.responses.is_empty()
    }

    /// Only after [`Self::can_send`].
    pub fn send(&mut self, port: &mut Port, memory: &mut impl Memory) -> Buffer {
        let response = &mut self.responses[0];
        let mut headers = RcHeaders::new(Opcode::Acknowledge, wrapped(response.psn));
        headers.extensions.aeth = response.aeth;
        response.psn += 1;
        let (mut address, mut len) = (0, 0);
        match &mut response.body {
            Body::Verdict => {}
            Body::Original(original) => {
                headers.opcode = Opcode::AtomicAcknowledge;
                headers.extensions.original = *original;
            }
            Body::Data { source, is_started } => {
                headers.opcode =
                    Opcode::read_response(Position::new(!*is_started, response.psn == response.end));
                (address, len) = (source.address, source.len.min(port.config.mtu.bytes()));
                *source =
                    Reth { address: address.wrapping_add(len.into()), len: source.len - len, ..*source };
                *is_started = true;
            }
        }
        self.responses.pop_front_if(|response| response.psn == response.end);
        port.packet(&headers, len, |out| memory.load(address, out))
    }
}

/// An empty range needs no key.
fn granted(memory: &impl Memory, range: Reth) -> Result<Reth, Fatal> {
    if range.len == 0 || memory.grants(range.rkey, range.address, range.len) {
        Ok(range)
    } else {
        Err(Fatal::Access)
    }
}
