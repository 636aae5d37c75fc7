//! Builds a path's datagrams, as its window and pace allow.

use std::net::SocketAddr;
use std::time::Duration;

use farqp_base::Instant;
use farqp_wire::tunnel::{DataHeader, Frame, FrameWriter, Ping, Shard, TAG_LEN};

use super::ledger::Kind;
use super::load::pad;
use super::mtu::BASE_MTU;
use super::{FRESH_PORT_INTERVAL, Liveness, Path};
use crate::keys::{Keys, SEAL_OVERHEAD};
use crate::received::report_delay;
use crate::stream::{Attempt, Item, Outbox, Span, Taste};
use crate::{Source, Transmit};

/// A timer that fires this late costs no throughput.
const PACING_SLACK: Duration = Duration::from_micros(500);
/// While reports are overdue, the window opens as if they were coming, for this many round trips.
/// Lost or delayed reports then don't idle the link.
const COASTING_RTTS: f64 = 1.5;
/// The share of the window that may stay unused until there is room for a whole batch.
const MAX_DEFERRED: f64 = 1.0 / 16.0;
/// A lone request may run this far ahead of the pace and the window, which then make up for it.
const URGENT_PACKETS: f64 = 4.0;
/// A path that has not paused for this long is full, and a round trip saved would hardly show.
const FULL_AFTER_RTTS: u32 = 24;
const COMMON_THIRD_LOSSES: f64 = 16.0;
/// A datagram this close to full is padded, so that its batch can go on.
const MAX_PADDING: usize = 40;

/// What all of a tunnel's paths use to send.
pub struct Sending<'a> {
    pub now: Instant,
    pub keys: &'a mut Keys,
    /// What is in the datagram being built. Empty between datagrams.
    pub items: &'a mut Vec<Item>,
    /// Collects what should also go over a second path.
    pub to_copy: &'a mut Vec<Span>,
    pub credit_bytes: u64,
    pub out: &'a mut [u8],
}

fn frames_of(datagram: &mut [u8]) -> &mut [u8] {
    let end = datagram.len() - TAG_LEN;
    &mut datagram[DataHeader::LEN..end]
}

impl Path {
    fn ip_overhead(&self) -> usize {
        if self.config.local.is_ipv4() { 28 } else { 48 }
    }

    /// Seals and records the datagram at `out[start..][..len]`.
    fn finish(
        &mut self,
        tx: &mut Sending,
        start: usize,
        len: usize,
        kind: Kind,
        lane: u8,
        block: Option<u64>,
    ) {
        tx.keys.seal(self.id, self.ledger.next_number(), &mut tx.out[start..start + len]);
        let size = len + self.ip_overhead();
        self.ledger.record(tx.now, kind, lane, size, block, tx.items);
        self.health.handle_sent(tx.now, matches!(kind, Kind::Data | Kind::Signal), kind == Kind::Data);
        self.sent_bytes.headers += size as u64;
        for item in tx.items.drain(..) {
            let Item::Data(span) = item else { continue };
            let bytes = &mut self.sent_bytes;
            *if span.attempt == Attempt::First { &mut bytes.payload } else { &mut bytes.resends } +=
                u64::from(span.len);
            bytes.headers -= u64::from(span.len);
        }
    }

    fn finish_alone(
        &mut self,
        tx: &mut Sending,
        len: usize,
        kind: Kind,
        source: Source,
        remote: SocketAddr,
    ) -> Transmit {
        self.finish(tx, 0, len, kind, source.lane, None);
        if self.config.rate_bps.is_some() {
            self.pace(tx.now, len + self.ip_overhead(), self.cap());
        }
        Transmit { source, remote, len, segment_size: len, ecn_capable: false }
    }

    fn pace(&mut self, now: Instant, bytes: usize, rate: f64) {
        self.paced_until = self.paced_until.max(now - PACING_SLACK)
            + Duration::from_nanos((bytes as f64 / rate * 1e9) as u64);
    }

    fn ping(&self, tx: &Sending) -> Frame<'static> {
        Frame::Ping(Ping { floor: self.ledger.floor(), credit_bytes: tx.credit_bytes })
    }

    pub fn is_lossy(&self, now: Instant) -> bool {
        !self.congestion.loss.is_clean(now)
    }

    pub fn is_full(&self, now: Instant) -> bool {
        self.idle_since.is_none() && now - self.busy_since > FULL_AFTER_RTTS * self.rtt()
    }

    /// Whether data that was lost twice is worth sending twice. On a full path the copy takes the place of
    /// data, and pays only where third losses are so common that streams would always be waiting for one.
    pub fn copies_early(&self, now: Instant) -> bool {
        !self.is_full(now) || self.congestion.third_losses_per_window() > COMMON_THIRD_LOSSES
    }

    fn ping_at(&self) -> Instant {
        self.health.ping_at(self.idle_since.is_some_and(|since| self.is_lossy(since)))
    }

    /// Sends what `write` adds, if anything, and a ping if one is due. Signals pass the window.
    pub fn poll_signals(
        &mut self,
        tx: &mut Sending,
        write: impl FnOnce(&mut FrameWriter, &mut Vec<Item>),
    ) -> Option<Transmit> {
        let remote = self.route.remote?;
        let ping = (tx.now >= self.ping_at()).then(|| self.ping(tx));
        let mut frames = FrameWriter::new(frames_of(&mut tx.out[..BASE_MTU - self.ip_overhead()]));
        if let Some(ping) = ping {
            frames.push(ping);
        }
        write(&mut frames, tx.items);
        let len = Some(frames.written().len()).filter(|&len| len > 0)? + SEAL_OVERHEAD;
        let kind = if ping.is_some() || !tx.items.is_empty() { Kind::Signal } else { Kind::Report };
        let transmit = self.finish_alone(tx, len, kind, self.route.home, remote);
        if ping.is_some() {
            self.health.handle_ping_sent(tx.now);
            // Right behind a ping from home, so that home wins if the path has merely come back.
            if self.liveness() == Liveness::Down && tx.now >= self.fresh_port_at {
                self.fresh_port_at = tx.now + FRESH_PORT_INTERVAL;
                self.route.try_another_port();
            }
        }
        Some(transmit)
    }

    /// Sends a challenge, its response or an MTU probe.
    pub fn poll_probes(&mut self, tx: &mut Sending) -> Option<Transmit> {
        if let Some(errand) = self.route.next_errand() {
            let frame = errand.frame.unwrap_or(self.ping(tx));
            let mut frames = FrameWriter::new(frames_of(tx.out));
            frames.push(frame);
            let len = frames.written().len() + SEAL_OVERHEAD;
            return Some(self.finish_alone(tx, len, Kind::Errand, errand.source, errand.remote));
        }
        let remote = self.route.remote.filter(|_| self.liveness() == Liveness::Up)?;
        let len = self.mtu.next_probe(tx.now, self.rtt())? - self.ip_overhead();
        pad(frames_of(&mut tx.out[..len]));
        Some(self.finish_alone(tx, len, Kind::MtuProbe, self.route.home, remote))
    }

    /// How many bytes may go now. With none, notes when to look again.
    fn allowance(&mut self, now: Instant, pace: f64, is_urgent: bool) -> Option<usize> {
        let (rtt, packet) = (self.rtt(), self.mtu.get() as f64);
        let quantum = (pace * report_delay(rtt).as_secs_f64().min(0.001)).max(packet);
        let longest_coast = COASTING_RTTS * rtt.as_secs_f64();
        let overdue_at = self.health.overdue_at();
        let coasted = overdue_at.map_or(0.0, |at| (now - at).as_secs_f64().min(longest_coast));
        let advance = if is_urgent { URGENT_PACKETS * packet } else { 0.0 };
        let paced_until = self.paced_until - Duration::from_secs_f64(advance / pace);
        let excess = self.ledger.flight_bytes() as f64 - self.congestion.window() - advance;
        let room = coasted * self.rate() - excess;
        // A whole batch costs the kernel little more than a part.
        let least = if is_urgent { 0.0 } else { quantum.min(MAX_DEFERRED * self.congestion.window()) };
        if room <= least {
            let coast = (excess + quantum) / self.rate();
            let opens_at =
                overdue_at.filter(|_| coast <= longest_coast).map(|at| at + Duration::from_secs_f64(coast));
            self.send_at = opens_at.map(|at| at.max(paced_until).max(now + Duration::from_micros(1)));
        } else if now < paced_until {
            self.send_at = Some(paced_until);
        } else {
            return Some(room.min(quantum).ceil() as usize);
        }
        None
    }

    /// Sends one batch of data and parity. Without a `taste`, only what is the path's own already.
    pub fn poll_data(
        &mut self,
        tx: &mut Sending,
        outbox: &mut Outbox,
        taste: Option<Taste>,
    ) -> Option<Transmit> {
        self.send_at = None;
        let remote = self.route.remote.filter(|_| self.liveness() != Liveness::Down)?;
        let has_backlog = (taste.is_some() && outbox.has_work()) || self.test_load.is_some();
        self.close_block_if_due(tx.now);
        if !has_backlog && self.copies.is_empty() && self.encoder.next_parity().is_none() {
            self.idle_since.get_or_insert(tx.now);
            return None;
        }
        if let Some(since) = self.idle_since.take() {
            let idle = tx.now - since.max(self.paced_until);
            if idle > self.rtt() / 4 {
                self.busy_since = tx.now;
            }
            self.encoder.earn(0, idle.as_secs_f64() * self.rate(), self.congestion.window());
        }
        let pace = self.congestion.pace(self.rtt(), self.ledger.flight_bytes() as f64).min(self.cap());
        let is_urgent = !self.copies.is_empty() || (taste == Some(Taste::Urgent) && outbox.has_fresh());
        let allowance = self.allowance(tx.now, pace, is_urgent)?;

        let source = match self.lanes.next() {
            0 => self.route.home,
            lane => Source { lane, ..self.route.home },
        };
        let segment_size = self.mtu.get() - self.ip_overhead();
        let most = allowance
            .div_ceil(self.mtu.get())
            .min(Transmit::MAX_SEGMENTS)
            .min(Transmit::MAX_LEN / segment_size);
        let (mut len, mut count) = (0, 0);
        while count < most && len == count * segment_size {
            let written = self.write_datagram(tx, outbox, taste, len, source.lane);
            let Some(datagram_len) = written.or_else(|| self.write_padding(tx, len, source.lane)) else {
                break;
            };
            (len, count) = (len + datagram_len, count + 1);
        }
        if count == 0 {
            self.idle_since = Some(tx.now);
            return None;
        }
        let bytes = len + count * self.ip_overhead();
        self.pace(tx.now, bytes, pace);
        self.lanes.charge(self.lanes.next(), bytes);
        self.encoder.earn(bytes, 0.0, self.congestion.window());
        Some(Transmit { source, remote, len, segment_size: segment_size.min(len), ecn_capable: true })
    }

    fn close_block_if_due(&mut self, now: Instant) {
        if self.encoder.close_at(self.rtt()).is_some_and(|at| at <= now) {
            self.encoder.close();
        }
    }

    /// Returns the datagram's length.
    fn write_datagram(
        &mut self,
        tx: &mut Sending,
        outbox: &mut Outbox,
        taste: Option<Taste>,
        start: usize,
        lane: u8,
    ) -> Option<usize> {
        let segment_size = self.mtu.get() - self.ip_overhead();
        let space = frames_of(&mut tx.out[start..start + segment_size]);
        let (mut block, mut parity_bytes) = (None, 0);

        let mut frames = FrameWriter::new(space);
        if let Some(parity) = self.encoder.next_parity() {
            frames.push(Frame::Shard(parity));
            (block, parity_bytes) = (Some(parity.block), parity.bytes.len() as u64);
        } else {
            outbox.fill_copies(&mut self.copies, &mut frames, tx.items);
        }
        let mut len = frames.written().len();
        if len == 0 {
            let taste = taste?;
            let pick = outbox.pick(tx.now, taste)?;
            let protected = self.encoder.protected_backlog(self.congestion.window(), self.is_full(tx.now));
            let protected = protected.filter(|&most| pick.backlog_bytes <= most);
            let is_protected = protected.is_some();
            let (header, body) = space.split_at_mut(if is_protected { Shard::HEADER_LEN } else { 0 });
            let (max_len, mut frames) = (body.len(), FrameWriter::new(body));
            // Parity is as long as what it covers, so bulk doesn't fill up a protected datagram.
            outbox.fill(pick, taste, protected.unwrap_or(usize::MAX), &mut frames, tx.items);
            len = header.len() + frames.written().len();
            if is_protected {
                let shard = self.encoder.add(tx.now, frames.written(), max_len, pick.backlog_bytes > max_len);
                FrameWriter::new(header).push(Frame::Shard(shard));
                block = Some(shard.block);
            }
            if pick.duplicate {
                tx.to_copy.extend(tx.items.iter().filter_map(|item| match *item {
                    Item::Data(span) => Some(Span { attempt: Attempt::DUPLICATE, ..span }),
                    _ => None,
                }));
            } else {
                self.sole_end = self.ledger.next_number() + 1;
            }
        }
        // A shard takes the rest of its datagram, so padding one would change it.
        if block.is_none() && space.len() - len <= MAX_PADDING {
            space[len..].fill(0);
            len = space.len();
        }

        self.finish(tx, start, len + SEAL_OVERHEAD, Kind::Data, lane, block);
        if parity_bytes > 0 {
            self.sent_bytes.headers -= parity_bytes;
            self.sent_bytes.parity += parity_bytes;
            if self.encoder.parity_was_sent() {
                self.ledger.end_block();
            }
        } else if block.is_some() {
            self.close_block_if_due(tx.now);
        }
        Some(len + SEAL_OVERHEAD)
    }

    fn write_padding(&mut self, tx: &mut Sending, start: usize, lane: u8) -> Option<usize> {
        self.test_load?;
        let len = self.mtu.get() - self.ip_overhead();
        pad(frames_of(&mut tx.out[start..start + len]));
        self.finish(tx, start, len, Kind::Data, lane, None);
        Some(len)
    }

    /// What was just sent has no copy after all.
    pub fn note_uncopied(&mut self) {
        self.sole_end = self.ledger.next_number();
    }

    /// Whether the path has room for more copies of another path's data.
    pub fn takes_copies(&self) -> bool {
        self.copies.len() < 64 + self.congestion.window() as usize / 64
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.route.remote?;
        let (rtt, liveness) = (self.rtt(), self.liveness());
        let close_at = self.encoder.close_at(rtt).filter(|_| liveness != Liveness::Down);
        let search_at = (liveness == Liveness::Up).then(|| self.mtu.search_at());
        let deadlines = [
            self.send_at,
            close_at,
            search_at,
            self.ledger.loss_at(rtt),
            self.health.decline_at(),
            self.test_load_until(),
        ];
        Some(deadlines.into_iter().flatten().fold(self.ping_at(), Instant::min))
    }
}
