//! What the near side learns from the real responder.

use farqp_base::Buffer;
use farqp_wire::roce::{Aeth, Envelope, Fatal, Opcode, Psn, RcPacket, Syndrome};
use farqp_wire::{Ecn, IpHeader};

use super::flow::{Ended, Flow, NotReady};
use crate::context::Context;
use crate::key::Hosts;
use crate::packet::{self, Seq};
use crate::record::Record;
use crate::{Completion, DropReason, Failure};

impl Flow {
    /// Handles a record of the flow's response stream. The credit of a packet is the flow's to return.
    pub fn handle_record(&mut self, cx: &mut Context, record: Record, message: &Buffer) -> Result<(), Ended> {
        if record == Record::Packet {
            self.unreleased_bytes += message.footprint();
        }
        if cx.now >= self.expires_at(&cx.estimate) && self.ledger.answered() == self.ledger.first {
            return Err(Ended(Failure::Stalled));
        }
        match record {
            Record::Packet => self.handle_data(cx, message),
            Record::Verdict { confirmed, is_lan_limited, packet } => {
                self.is_lan_limited = is_lan_limited;
                self.handle_verdict(cx, confirmed, packet)
            }
            Record::After(number) => {
                self.gate.after = number;
                Ok(())
            }
            Record::Gated => {
                self.keep_alive(cx);
                (self.progress_at, self.is_gated) = (cx.now, true);
                Ok(())
            }
            Record::Gone(cause) => self.give_up(cx, cause),
            _ => self.reject_record(cx),
        }
    }

    fn reject_record(&mut self, cx: &mut Context) -> Result<(), Ended> {
        cx.shared.count(DropReason::BadRecord);
        self.give_up(cx, Failure::ResponderError)
    }

    fn parse_response<'a>(&self, bytes: &'a [u8]) -> Option<RcPacket<'a>> {
        RcPacket::parse(bytes).filter(|packet| {
            packet.opcode().is_response() && Hosts::inbound(&packet.ip()) == self.responder.hosts
        })
    }

    /// The far side sends only responses that it has proved to be this flow's.
    fn pair(&mut self, cx: &mut Context, response: &RcPacket) -> Result<(), Ended> {
        if self.requester_qpn().is_some_and(|qpn| qpn != response.dest_qpn()) {
            return Err(Ended(Failure::QpReplaced));
        }
        if self.hint.take_if(|hint| hint.local_qpn != response.dest_qpn()).is_some() {
            cx.shared.connections.forget(self.responder);
            let (completion, rule) = self.completion_by(&cx.shared.config);
            self.is_outdated |= completion != self.completion;
            self.rule = rule;
        }
        let envelope = response.envelope();
        self.reply = Some(Envelope { ip: IpHeader { ecn: Ecn::NotCapable, ..envelope.ip }, ..envelope });
        Ok(())
    }

    fn handle_verdict(&mut self, cx: &mut Context, confirmed: Psn, bytes: &[u8]) -> Result<(), Ended> {
        let verdict = self.parse_response(bytes).filter(|packet| packet.opcode() == Opcode::Acknowledge);
        let Some((packet, aeth)) = verdict.and_then(|packet| Some((packet, packet.aeth()?))) else {
            return self.reject_record(cx);
        };
        self.pair(cx, &packet)?;
        let named = packet::seq_of(packet.psn(), self.ledger.confirmed());
        if aeth.syndrome.is_ack() && named >= self.seen_through && !self.ledger.could_have_accepted(named) {
            // The responder has executed what the requester was not seen to send. If requests are held, it
            // took them for duplicates of an earlier QP's. If none is, it answers one that was relayed.
            if self.ledger.is_drained() && !self.is_muted(cx) {
                cx.shared.push_lan(Buffer::copy_from(bytes));
            }
            return Err(Ended(Failure::QpReplaced));
        }
        self.confirm_before(cx, packet::seq_of(confirmed, self.ledger.confirmed()));
        match aeth.syndrome {
            Syndrome::Ack(_) if named + 1 == self.ledger.confirmed() => self.learn_counters(aeth, true),
            Syndrome::RnrNak(timer) => {
                self.learn_counters(aeth, false);
                // In `early` each of the requester's retries is answered here, so only the first is news.
                let awaits_retry = !self.is_early();
                if awaits_retry || self.not_ready.is_none() {
                    let waits_until = cx.now + timer.wait();
                    self.not_ready = Some(NotReady {
                        timer,
                        is_nak_owed: true,
                        is_reported: false,
                        awaits_retry,
                        waits_until,
                    });
                }
            }
            Syndrome::FatalNak(fatal) => {
                self.learn_counters(aeth, false);
                let cause = match fatal {
                    Fatal::InvalidRequest => Failure::InvalidRequest,
                    Fatal::Access => Failure::AccessError,
                    Fatal::Operation => Failure::ResponderError,
                };
                self.fail(cx, cause, fatal);
            }
            _ => {}
        }
        self.resolve_doubt();
        self.vouch(cx, false);
        Ok(())
    }

    fn handle_data(&mut self, cx: &mut Context, message: &Buffer) -> Result<(), Ended> {
        let Some(packet) = self.parse_response(message) else { return self.reject_record(cx) };
        self.pair(cx, &packet)?;
        let seq = packet::seq_of(packet.psn(), self.ledger.confirmed());
        self.confirm_before(cx, seq);
        if !self.ledger.is_awaited(seq, &packet) {
            return self.reject_record(cx);
        }
        let expected = self.ledger.expected();
        let is_first = self.ledger.confirm_with(cx.now, &packet);
        self.answers.push(seq, message.clone(), self.gate.after, is_first);
        cx.shared.stats.goodput_rx_bytes += packet.payload().len() as u64;
        self.goodput.add(cx.now, packet.payload().len());
        self.not_ready = None;
        if let Some(aeth) = packet.aeth().filter(|_| packet.opcode().ends_message()) {
            // A repeated READ is answered with the MSN of the day, not its own.
            self.learn_counters(aeth, false);
        }
        if self.ledger.expected() < expected {
            self.close_streams(cx);
            self.gap.declare_lost(cx.shared);
        }
        self.resolve_doubt();
        Ok(())
    }

    fn confirm_before(&mut self, cx: &mut Context, seq: Seq) {
        self.keep_alive(cx);
        (self.progress_at, self.is_ack_wanted, self.is_gated) = (cx.now, true, false);
        let confirmed = self.ledger.confirm_before(cx.now, seq);
        if confirmed.footprint == 0 {
            return;
        }
        self.not_ready = None;
        self.earned_bytes += confirmed.footprint;
        self.delivered.add(cx.now, cx.estimate.ahead_time(), confirmed.footprint);
        self.goodput.add(cx.now, confirmed.payload);
        cx.shared.stats.goodput_tx_bytes += confirmed.payload as u64;
        if self.completion == Completion::Early {
            let psn = packet::psn_of(self.ledger.confirmed());
            while self.marked.marks.pop_front_if(|mark| !mark.through.is_after(psn)).is_some() {}
        }
    }

    /// Takes the credits and the MSN of a response that stands at the confirmed PSN.
    fn learn_counters(&mut self, aeth: Aeth, is_msn_certain: bool) {
        if let Syndrome::Ack(credits) = aeth.syndrome {
            self.credits = credits;
        }
        if is_msn_certain || self.msn_offset.is_none() {
            self.msn_offset = Some(aeth.msn.wrapping_sub(self.ledger.message_counts().0));
        }
    }

    /// A responder that goes on where the flow stood is the old QP, so a late duplicate was a resend.
    fn resolve_doubt(&mut self) {
        if std::mem::take(&mut self.is_in_doubt) {
            self.is_ack_lost |= self.late_resend.is_some_and(|seq| seq >= self.fetched_through);
        }
    }
}
