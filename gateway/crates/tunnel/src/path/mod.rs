//! Our direction of one path: what was sent on it, and what it has shown of itself.

mod health;
mod lanes;
mod ledger;
mod load;
mod meter;
mod mtu;
mod route;
mod send;

use std::collections::VecDeque;
use std::time::Duration;

use farqp_base::Instant;
use farqp_wire::tunnel::Report;

use self::health::Health;
pub use self::health::Liveness;
use self::lanes::Lanes;
use self::ledger::{Fate, Kind, Ledger, Outcome};
pub use self::meter::LossMeter;
use self::mtu::Mtu;
use self::route::Route;
pub use self::send::Sending;
use crate::clock::PeerClock;
use crate::congestion::{Controller, Sample};
use crate::fec::Encoder;
use crate::stream::{Inbox, Item, Outbox, Span};
use crate::{DatagramCounts, DropReason, Fec, PathConfig, PathState, PathStats, TestLoad, WireBytes};

/// How often a path that is down tries a new source port.
const FRESH_PORT_INTERVAL: Duration = Duration::from_secs(1);
/// What a path that is down remembers of its unanswered pings and reports.
const MAX_UNANSWERED: usize = 1024;

/// Where a path's numbering stands. A successor on the same number goes on from it, so no nonce repeats.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    packet: u64,
    block: u64,
}

pub struct Path {
    pub id: u8,
    pub config: PathConfig,
    pub route: Route,
    /// The peer's number for its direction of this path.
    pub peer_path: Option<u8>,
    /// Of a duplicated class's data on another path.
    pub copies: VecDeque<Span>,
    pub sent_bytes: WireBytes,
    pub datagrams: DatagramCounts,
    pub meter: LossMeter,
    fec: Fec,
    health: Health,
    ledger: Ledger,
    congestion: Controller,
    encoder: Encoder,
    mtu: Mtu,
    lanes: Lanes,
    outcomes: Vec<Outcome>,
    /// The first packet that the controller has not been told of. It is told in order, since losses
    /// are known later than the arrivals around them and would else be counted in another round.
    tallied: u64,
    /// How many in a row before it were lost.
    loss_run: u32,
    /// Packets below this were sent into an outage. Neither their loss nor their delay counts.
    judged_from: u64,
    /// One past the last packet whose data has no copy on another path.
    sole_end: u64,
    fresh_port_at: Instant,
    paced_until: Instant,
    /// When the window or the pace will let waiting data go.
    send_at: Option<Instant>,
    idle_since: Option<Instant>,
    busy_since: Instant,
    test_load: Option<TestLoad>,
}

impl Path {
    pub fn new(now: Instant, id: u8, config: PathConfig, fec: Fec, counters: Counters) -> Self {
        Self {
            id,
            route: Route::new(&config),
            lanes: Lanes::new(config.source_ports),
            config,
            peer_path: None,
            copies: VecDeque::new(),
            sent_bytes: WireBytes::default(),
            datagrams: DatagramCounts::default(),
            meter: LossMeter::default(),
            fec,
            health: Health::new(),
            ledger: Ledger::new(counters.packet, counters.block),
            congestion: Controller::new(now, 1500),
            encoder: Encoder::new(counters.block),
            mtu: Mtu::new(),
            outcomes: Vec::new(),
            tallied: counters.packet,
            loss_run: 0,
            judged_from: 0,
            sole_end: 0,
            fresh_port_at: now + 2 * FRESH_PORT_INTERVAL,
            paced_until: now,
            send_at: None,
            idle_since: None,
            busy_since: now,
            test_load: None,
        }
    }

    /// For a peer that has lost its state. Only the totals are kept.
    pub fn restart(&mut self, now: Instant) {
        let fresh = Self::new(now, self.id, self.config.clone(), self.fec, Counters::default());
        *self = Self { sent_bytes: self.sent_bytes, datagrams: self.datagrams, ..fresh };
    }

    pub fn reconfigure(&mut self, config: PathConfig, fec: Fec) {
        if config.source_ports != self.config.source_ports {
            self.lanes = Lanes::new(config.source_ports);
        }
        (self.config, self.fec) = (config, fec);
    }

    pub fn counters(&self) -> Counters {
        Counters { packet: self.ledger.next_number(), block: self.encoder.block() }
    }

    pub fn liveness(&self) -> Liveness {
        self.health.liveness
    }

    pub fn rtt(&self) -> Duration {
        self.health.rtt()
    }

    pub fn base_rtt(&self) -> Duration {
        self.congestion.base_rtt().unwrap_or_default()
    }

    pub fn random_loss(&self) -> f64 {
        self.congestion.loss.tally().rate()
    }

    /// How much must be sent between two datagrams for their fates to be nearly independent.
    pub fn burst_reach_bytes(&self) -> u64 {
        let reach = 3.0 * (self.congestion.loss.tally().mean_burst() - 1.0) * self.mtu.get() as f64;
        reach.min(self.congestion.window() / 4.0) as u64
    }

    fn cap(&self) -> f64 {
        self.config.rate_bps.map_or(f64::INFINITY, |bps| bps.max(1) as f64 / 8.0)
    }

    /// Bytes a second.
    pub fn rate(&self) -> f64 {
        (self.congestion.window() / self.rtt().as_secs_f64().max(1e-5)).min(self.cap())
    }

    /// Seconds until a datagram sent now is delivered, allowing for the chance that it must be resent.
    pub fn delay(&self) -> f64 {
        self.rtt().as_secs_f64() * (0.5 + (10.0 * self.random_loss()).min(2.0))
    }

    pub fn handle_report(
        &mut self,
        now: Instant,
        report: &Report<'_>,
        clock: &mut PeerClock,
        bulk_heard_at: Option<Instant>,
    ) -> Result<(), DropReason> {
        if report.last >= self.ledger.next_number() {
            return Err(DropReason::Malformed);
        }
        let known = self.outcomes.len();
        let Some(newest) = self.ledger.handle_report(now, report, &mut self.outcomes) else { return Ok(()) };
        let way_out = clock.observe(now, newest.at, report.arrived_ns) as f64 / 1e9;
        if report.marked > self.meter.marked_reported {
            self.datagrams.congestion_marked += report.marked - self.meter.marked_reported;
            self.meter.marked_reported = report.marked;
            self.congestion.handle_mark();
        }
        // An errand may have come by a way that the path's own packets lack.
        if self.outcomes[known..].iter().all(|outcome| outcome.sent.kind == Kind::Errand) {
            return Ok(());
        }
        let outage = 2 * self.rtt() + Duration::from_millis(50);
        if self.liveness() == Liveness::Down || self.health.overdue_at().is_some_and(|at| now - at > outage) {
            self.judged_from = self.ledger.next_number();
            self.congestion.disregard_recent_loss(now);
        }
        let rtt = (now - newest.at)
            .saturating_sub(Duration::from_micros(report.delay_us))
            .max(Duration::from_micros(1));
        let asking = self.ledger.unreported().find(|sent| matches!(sent.kind, Kind::Data | Kind::Signal));
        self.health.handle_answer(now, rtt, asking.map(|sent| sent.at));
        if report.last < self.judged_from {
            return Ok(());
        }
        self.health.handle_sample(rtt);
        let mean_rtt = self.sprayed_rtt(now, &self.outcomes[known..]).unwrap_or(rtt).as_secs_f64();
        let sample = Sample {
            sent_at: newest.at,
            rtt: mean_rtt,
            way_out: way_out + mean_rtt - rtt.as_secs_f64(),
            is_peer_sending: bulk_heard_at.is_some_and(|at| now - at < rtt / 8),
            flight: newest.flight as f64,
            sent_through: newest.sent_through,
        };
        if self.congestion.handle_sample(now, sample) {
            self.ledger.end_round();
            self.lanes.end_round();
            self.encoder.set_loss(self.congestion.loss.model(now).filter(|_| self.fec == Fec::Auto));
            if self.ledger.flight_bytes() == 0
                && self.idle_since.is_some_and(|since| now - since > Duration::from_secs(1))
            {
                self.ledger.shrink();
            }
        }
        Ok(())
    }

    /// The newest packet always comes by the emptiest link, so a sprayed path goes by the mean.
    fn sprayed_rtt(&self, now: Instant, outcomes: &[Outcome]) -> Option<Duration> {
        if !self.lanes.is_spraying() {
            return None;
        }
        let rtts = outcomes
            .iter()
            .filter(|outcome| outcome.sent.kind == Kind::Data)
            .map(|outcome| now - outcome.sent.at);
        rtts.clone().sum::<Duration>().checked_div(rtts.count() as u32)
    }

    pub fn handle_repaired(&mut self, newest: u64, whole: u64) {
        self.ledger.handle_repaired(newest, whole);
    }

    /// Declares the losses that are due, and tells the streams all that has been learned.
    pub fn settle(&mut self, now: Instant, outbox: &mut Outbox, inbox: &mut Inbox) {
        self.ledger.declare_losses(now, self.health.rtt(), &mut self.outcomes);
        let mut outcomes = std::mem::take(&mut self.outcomes);
        for outcome in outcomes.drain(..) {
            self.learn_from(now, &outcome);
            let arrived = !matches!(outcome.fate, Fate::Lost | Fate::Unknown);
            for &item in self.ledger.items(&outcome.sent) {
                match (item, arrived) {
                    (Item::Data(span), true) => outbox.handle_arrived_span(&span),
                    (Item::Data(span), false) => outbox.handle_lost_span(span, self.copies_early(now)),
                    (Item::End { stream, aborts }, true) => outbox.handle_arrived_end(stream, aborts),
                    (Item::End { stream, .. }, false) => outbox.handle_lost_end(stream),
                    (Item::Credit(_), true) => {}
                    (Item::Credit(stream), false) => inbox.release(stream, 0),
                }
            }
        }
        self.outcomes = outcomes;
        self.tally_arrivals_below(self.ledger.first_unsettled());
        self.ledger.trim(now, self.health.rtt());
    }

    fn learn_from(&mut self, now: Instant, &Outcome { number, sent, fate }: &Outcome) {
        let (size, is_data) = (usize::from(sent.size), sent.kind == Kind::Data);
        if fate == Fate::Arrived && self.mtu.handle_arrival(size, sent.at, sent.kind == Kind::MtuProbe) {
            self.congestion.set_packet_bytes(size);
            // A block's shards share one greatest length.
            self.encoder.close();
        }
        if !matches!(fate, Fate::Arrived | Fate::Late) {
            self.tally_arrivals_below(number);
            self.tallied = number + 1;
        }
        let is_before_first_answer = fate != Fate::Arrived && self.datagrams.arrived == 0;
        if is_before_first_answer
            || matches!(sent.kind, Kind::MtuProbe | Kind::Errand)
            || matches!(fate, Fate::Late | Fate::Unknown)
        {
            return;
        }
        let counts = DatagramCounts {
            arrived: (fate == Fate::Arrived).into(),
            arrived_bytes: if fate == Fate::Arrived { sent.size.into() } else { 0 },
            lost: (fate != Fate::Arrived).into(),
            unrepaired: (fate == Fate::Lost && is_data && sent.has_items()).into(),
            congestion_marked: 0,
        };
        self.datagrams += counts;
        self.meter.count(now, counts);
        if is_data && self.lanes.is_spraying() {
            let rtt = if fate == Fate::Arrived { now - sent.at } else { self.rtt().mul_f32(1.5) };
            self.lanes.observe(sent.lane, rtt.as_secs_f64());
        }
        if fate == Fate::Arrived {
            self.congestion.handle_delivery(if is_data { size } else { 0 });
        } else if self.mtu.handle_loss(size, sent.at, self.rtt()) {
            self.judged_from = self.ledger.next_number();
            self.congestion.disregard_recent_loss(now);
            self.congestion.set_packet_bytes(self.mtu.get());
            self.end_block();
        } else if number >= self.judged_from {
            self.loss_run += 1;
            self.congestion.handle_loss(self.loss_run);
        }
    }

    fn tally_arrivals_below(&mut self, number: u64) {
        if number > self.tallied {
            self.congestion.handle_arrivals(number - self.tallied);
            (self.tallied, self.loss_run) = (number, 0);
        }
    }

    fn end_block(&mut self) {
        self.encoder.end_block();
        self.ledger.end_block();
    }

    /// Hands all that is in flight back to the streams, for other paths to carry.
    pub fn abandon(&mut self, now: Instant, outbox: &mut Outbox, inbox: &mut Inbox) {
        self.end_block();
        self.copies.clear();
        self.ledger.abandon(&mut self.outcomes);
        self.settle(now, outbox, inbox);
    }

    /// Whether data waits on this path alone.
    pub fn has_sole_flight(&self) -> bool {
        self.sole_end > self.ledger.first_unsettled()
    }

    fn has_flight(&self) -> bool {
        self.ledger.flight_bytes() > 0
    }

    pub fn handle_timeout(&mut self, now: Instant, outbox: &mut Outbox, inbox: &mut Inbox) {
        self.end_test_load_if_due(now);
        if self.ledger.loss_at(self.rtt()).is_some_and(|at| at <= now) {
            self.settle(now, outbox, inbox);
        }
        if self.health.decline_at().is_some_and(|at| at <= now) {
            self.health.liveness =
                if self.liveness() == Liveness::Up { Liveness::Silent } else { Liveness::Down };
            self.fresh_port_at = now;
        }
        if self.liveness() == Liveness::Down
            && (self.has_flight() || self.ledger.unreported().len() > MAX_UNANSWERED)
        {
            self.abandon(now, outbox, inbox);
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.ledger.memory_bytes()
    }

    pub fn stats(&self, now: Instant, is_standby: bool) -> PathStats {
        let (loss_before_fec, loss_after_fec) = LossMeter::fractions([&self.meter], now);
        let is_clean = self.congestion.loss.is_clean(now);
        PathStats {
            local: self.config.local,
            remote: self.route.remote,
            state: match self.liveness() {
                Liveness::Up if is_standby => PathState::Standby,
                Liveness::Up => PathState::Up,
                Liveness::Silent => PathState::Silent,
                Liveness::Down => PathState::Down,
            },
            congestion: self.congestion.state(),
            rtt_ms: self.health.measured_rtt().unwrap_or_default().as_secs_f64() * 1e3,
            base_rtt_ms: self.base_rtt().as_secs_f64() * 1e3,
            mtu: self.mtu.get(),
            loss_before_fec,
            loss_after_fec,
            random_loss: if is_clean { 0.0 } else { self.random_loss() },
            mean_burst_datagrams: if is_clean { 0.0 } else { self.congestion.loss.tally().mean_burst() },
            window_bytes: self.congestion.window() as u64,
            in_flight_bytes: self.ledger.flight_bytes(),
            rate_bps: (self.rate() * 8.0) as u64,
            rate_capped: self.rate() >= self.cap(),
            sent_bytes: self.sent_bytes,
            datagrams: self.datagrams,
        }
    }
}
