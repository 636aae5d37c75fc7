//! Times a path's round trips, and notices when it stops answering.

use std::time::Duration;

use farqp_base::Instant;

use crate::received::report_delay;

const FIRST_RTT: Duration = Duration::from_millis(100);
/// Also keeps NAT mappings alive.
const IDLE_PING: Duration = Duration::from_millis(500);
const DOWN_PING: Duration = Duration::from_millis(200);
const DOWN_AFTER: Duration = Duration::from_millis(1500);
/// This many reports sent show that the peer is busy, and that their loss is worth measuring.
const BUSY_PACKETS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Up,
    Silent,
    Down,
}

pub struct Health {
    pub liveness: Liveness,
    rtt: Option<Duration>,
    /// No packet has made the trip since the path came up, so `rtt` may be a stall's or another route's.
    is_guess: bool,
    jitter: Duration,
    answered_at: Instant,
    /// When the oldest packet was sent that asks for a report and has none.
    unanswered_since: Option<Instant>,
    pinged_at: Option<Instant>,
    /// Since the last ping.
    data_at: Option<Instant>,
    packets: u32,
}

impl Health {
    pub fn new() -> Self {
        Self {
            liveness: Liveness::Down,
            rtt: None,
            is_guess: true,
            jitter: Duration::ZERO,
            answered_at: Instant::ZERO,
            unanswered_since: None,
            pinged_at: None,
            data_at: None,
            packets: 0,
        }
    }

    pub fn rtt(&self) -> Duration {
        self.rtt.unwrap_or(FIRST_RTT)
    }

    pub fn measured_rtt(&self) -> Option<Duration> {
        self.rtt
    }

    pub fn handle_sent(&mut self, now: Instant, asks_for_report: bool, is_data: bool) {
        self.packets += 1;
        if asks_for_report {
            self.unanswered_since.get_or_insert(now);
        }
        if is_data {
            self.data_at = Some(now);
        }
    }

    pub fn handle_ping_sent(&mut self, now: Instant) {
        (self.pinged_at, self.data_at, self.packets) = (Some(now), None, 0);
    }

    /// `took` may include a stall, so it stands for the round trip only until there is a sample.
    pub fn handle_answer(&mut self, now: Instant, took: Duration, unanswered_since: Option<Instant>) {
        self.rtt.get_or_insert(took);
        self.is_guess |= self.liveness == Liveness::Down;
        (self.liveness, self.answered_at, self.unanswered_since) = (Liveness::Up, now, unanswered_since);
    }

    pub fn handle_sample(&mut self, sample: Duration) {
        let rtt = if std::mem::take(&mut self.is_guess) { sample } else { self.rtt() };
        self.jitter = (3 * self.jitter + rtt.abs_diff(sample)) / 4;
        self.rtt = Some((7 * rtt + sample) / 8);
    }

    /// From when a report is overdue.
    pub fn overdue_at(&self) -> Option<Instant> {
        let rtt = self.rtt();
        Some((self.unanswered_since? + rtt).max(self.answered_at) + 2 * report_delay(rtt))
    }

    /// When the path's state gets worse, unless a report comes.
    pub fn decline_at(&self) -> Option<Instant> {
        let patience = match self.liveness {
            Liveness::Up => self.rtt() / 2 + 4 * self.jitter + Duration::from_millis(20),
            Liveness::Silent => DOWN_AFTER.max(4 * self.rtt()),
            Liveness::Down => return None,
        };
        Some(self.overdue_at()? + patience)
    }

    /// `probes_tail` asks for a ping right after the last data, which shows up its loss at once.
    pub fn ping_at(&self, probes_tail: bool) -> Instant {
        let Some(pinged_at) = self.pinged_at else { return Instant::ZERO };
        if self.liveness == Liveness::Down {
            return pinged_at + DOWN_PING;
        }
        let rtt = self.rtt();
        let is_busy = self.data_at.is_some() || self.packets > BUSY_PACKETS;
        let regular = pinged_at + if is_busy { (rtt / 4).max(Duration::from_millis(10)) } else { IDLE_PING };
        let tail =
            self.data_at.filter(|_| probes_tail).map(|at| at + (rtt / 32).max(Duration::from_micros(500)));
        let overdue = self.overdue_at().map(|overdue_at| {
            let pause =
                (rtt / 16).max((pinged_at - overdue_at) / 8).clamp(Duration::from_millis(1), DOWN_PING);
            (overdue_at + 2 * self.jitter).max(pinged_at + pause)
        });
        tail.into_iter().chain(overdue).fold(regular, Instant::min)
    }
}
