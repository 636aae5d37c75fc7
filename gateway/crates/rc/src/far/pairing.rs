//! Learns which QPN a flow's responses go to, among the unpaired flows of one host pair.
//!
//! No request names its sender, and UCX and NCCL start every QP at PSN 0, so a matching PSN proves nothing.
//! Flows that could be confused therefore probe one at a time, and the far side sees who is answered.
//! Linux derives a connection's UDP port from its two QPNs, so flows whose ports differ and follow that
//! rule can't be confused.

use std::collections::VecDeque;
use std::time::Duration;

use farqp_base::Instant;
use farqp_wire::roce::{Psn, Qpn, RcPacket, Syndrome, default_source_port};

use crate::key::FarId;
use crate::packet::is_close;

/// Flows that can't be confused may probe at the same time.
const MAX_PROBES: usize = 32;
/// A responder may have executed this much beyond a probe, before a gateway restarted.
const MAX_EXECUTED_AHEAD: u32 = 1 << 22;
/// How long the answer to a probe that timed out is reckoned with.
pub(super) const DOUBT_TIME: Duration = Duration::from_secs(3);
/// Every slot for a probe timing out for all that time. Past it, the oldest is forgotten.
const MAX_DOUBTS: usize = 1024;

/// The answers at one PSN that a slow responder may still owe a flow that was active within [`DOUBT_TIME`].
const OWED_TO_OWNER: u32 = 32;

/// The flow that a response's QPN was paired with before.
#[derive(Clone, Copy, Debug)]
pub(super) struct Owner {
    pub responder: Qpn,
    /// Answers to it are still to be expected.
    pub is_recent: bool,
    pub active_at: Instant,
}

#[derive(Debug)]
struct Probe {
    flow: FarId,
    responder: Qpn,
    psn: Psn,
    port: u16,
    /// How often it was sent in this turn.
    sent: u32,
    /// How many of those times it was sent for an answer that may have been to no probe, and one more.
    missing: u32,
    /// Who was answered, and how many times in a row.
    votes: Option<(Qpn, u32)>,
}

/// Probes whose answers may yet come, and be taken for another's.
#[derive(Debug)]
struct Doubt {
    responder: Qpn,
    psn: Psn,
    port: u16,
    count: u32,
    /// What its turn added to the answers that the host pair's probes lack in all.
    missing: u32,
    until: Instant,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Vote {
    Paired(FarId),
    /// The answer could be a late one to another flow, so the probe is to be sent again.
    Again(FarId),
    /// READ data for the likely requester. The answer to the next probe is behind it.
    Busy(FarId),
}

#[derive(Debug, Default)]
pub(super) struct Pairing {
    /// Flows that wait for their turn.
    pub waiting: VecDeque<FarId>,
    probes: Vec<Probe>,
    doubts: VecDeque<Doubt>,
    /// An answer fitted no probe exactly. Until then they go one by one, whatever their PSNs.
    one_by_one_until: Instant,
    /// Each answer that named its probe by its port lets one more flow with a nearby PSN probe at once,
    /// until there is one that did not.
    named_answers: usize,
    has_unnamed_answer: bool,
    /// Whether the far side has it on its list of pairings to retire.
    pub is_listed: bool,
}

impl Pairing {
    pub fn may_probe(&self, now: Instant, psn: Psn, port: u16) -> bool {
        let limit = if now < self.one_by_one_until { 1 } else { MAX_PROBES };
        let mut close = self.probes.iter().filter(|probe| is_close(probe.psn, psn));
        let most_close = if self.has_unnamed_answer { 0 } else { self.named_answers };
        self.probes.len() < limit
            && close.clone().count() <= most_close
            && close.all(|probe| probe.port != port)
    }

    pub fn start(&mut self, flow: FarId, responder: Qpn, psn: Psn, port: u16) {
        self.probes.push(Probe { flow, responder, psn, port, sent: 1, missing: 1, votes: None });
    }

    /// The flow's probe timed out, or the flow ended.
    pub fn give_up(&mut self, now: Instant, flow: FarId) {
        let Some(index) = self.probes.iter().position(|probe| probe.flow == flow) else { return };
        let Probe { responder, psn, port, sent, missing, .. } = self.probes.swap_remove(index);
        if self.doubts.len() == MAX_DOUBTS {
            self.doubts.pop_front();
        }
        self.doubts.push_back(Doubt { responder, psn, port, count: sent, missing, until: now + DOUBT_TIME });
    }

    /// Weighs a response that no paired flow claims.
    pub fn vote(&mut self, now: Instant, packet: &RcPacket, owner: Option<Owner>) -> Option<Vote> {
        let (qpn, psn, port) = (packet.dest_qpn(), packet.psn(), packet.source_port());
        let verdict = packet.verdict();
        // A sequence NAK names a PSN that its QP has not been sent, and comes only once.
        if matches!(verdict, Some(Syndrome::SequenceNak | Syndrome::Reserved(_))) {
            return None;
        }
        let names = |probed, responder| probed == (psn, port) && port == default_source_port(qpn, responder);
        let named = self.probes.iter().position(|probe| names((probe.psn, probe.port), probe.responder));
        if named.is_none() && self.doubts.iter().any(|doubt| names((doubt.psn, doubt.port), doubt.responder))
        {
            self.named_answers += 1;
            return None;
        }
        let exact = named.or_else(|| self.probes.iter().position(|probe| probe.psn == psn));
        if exact.is_some() {
            self.named_answers += 1;
            self.has_unnamed_answer |= named.is_none();
        }
        let is_ambiguous = || self.probes.iter().filter(|probe| is_close(probe.psn, psn)).count() > 1;
        let index = match (exact, verdict) {
            (Some(_), _) if named.is_none() && is_ambiguous() => return None,
            (Some(index), _) => index,
            (None, None) => {
                let likely =
                    self.probes.iter().find(|probe| probe.votes.is_some_and(|(voted, _)| voted == qpn));
                return likely.map(|probe| Vote::Busy(probe.flow));
            }
            (None, Some(Syndrome::Ack(_))) => self.only_probe_before(now, psn)?,
            (None, Some(_)) => return None,
        };
        let probe = &mut self.probes[index];
        let is_successor = owner.is_some_and(|owner| owner.responder == probe.responder);
        if !is_successor && owner.is_some_and(|owner| owner.is_recent) {
            return None;
        }

        // Of k + 1 agreeing answers, at least one is not among the k that others may still be owed.
        let doubts = self
            .doubts
            .iter()
            .filter(|doubt| doubt.until > now && (exact.is_none() || is_close(doubt.psn, psn)));
        let others = (doubts.clone())
            .filter(|doubt| doubt.responder != probe.responder && (named.is_none() || doubt.port == port));
        // A turn sends again only when answered, so each leaves one answer missing, if not always its own.
        // Without this bound, the repeats of two slow flows would raise each other's k without end.
        let owed = others.map(|doubt| doubt.count).sum::<u32>().min(doubts.map(|doubt| doubt.missing).sum());
        let is_surprising = !is_successor && (owner.is_some() || exact.is_none());
        let is_contested = !is_successor && owner.is_some_and(|owner| now - owner.active_at < DOUBT_TIME);
        // A new QP's first answer names the probe. Anything later is that flow's, which may be owed hundreds.
        if is_contested && exact.is_none() {
            return None;
        }
        let agreeing = probe.votes.filter(|&(voted, _)| voted == qpn).map_or(0, |(_, count)| count) + 1;
        probe.votes = Some((qpn, agreeing));
        if agreeing > owed + if is_contested { OWED_TO_OWNER } else { is_surprising.into() } {
            // Its doubts stay, since the answer that paired it may be the first of several.
            Some(Vote::Paired(self.probes.swap_remove(index).flow))
        } else if matches!(verdict, Some(Syndrome::FatalNak(_))) {
            None
        } else {
            probe.sent += 1;
            probe.missing += u32::from(owner.is_some());
            Some(Vote::Again(probe.flow))
        }
    }

    /// A duplicate is answered with the newest PSN executed, which could follow any of several probes.
    fn only_probe_before(&mut self, now: Instant, psn: Psn) -> Option<usize> {
        self.probes.iter().find(|probe| psn.since(probe.psn) <= MAX_EXECUTED_AHEAD)?;
        self.one_by_one_until = now + DOUBT_TIME;
        (self.probes.len() == 1).then_some(0)
    }

    /// When there will be nothing left to remember. `None` while flows probe or wait.
    pub fn idle_at(&self) -> Option<Instant> {
        let until = self.doubts.back().map_or(Instant::ZERO, |doubt| doubt.until);
        (self.probes.is_empty() && self.waiting.is_empty()).then_some(until)
    }
}
