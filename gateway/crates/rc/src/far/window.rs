//! How many packets the far side keeps in flight on its LAN, and how long it waits for an answer.

use std::time::Duration;

const INITIAL_PACKETS: f32 = 16.0;
/// 16 MiB at MTU 4096: a millisecond at 100 Gb/s, or ten at 10 Gb/s.
const MAX_PACKETS: f32 = 4096.0;
/// Spreads its multiples evenly over 0 to 1.
const GOLDEN_STEP: f32 = 0.618_034;
const CUT: f32 = 0.7;
/// One loss costs a whole window of resends, so a small window probes only once in this many rounds.
const ROUNDS_PER_PACKET: f32 = 16.0;
/// A window above `QUEUE_PACKETS` that delays packets this much only fills the responder's queue.
const QUEUE_DELAY: Duration = Duration::from_millis(8);
const QUEUE_PACKETS: f32 = 128.0;

/// A LAN answers in microseconds, but a software responder is not always scheduled.
const MIN_TIMEOUT: Duration = Duration::from_millis(5);
const MAX_TIMEOUT: Duration = Duration::from_millis(400);

#[derive(Debug)]
pub(super) struct Window {
    packets: f32,
    /// It doubles each round up to here.
    threshold: f32,
    /// Rounds the window up as often as its fraction says, or flows with tiny windows share unequally.
    dither: f32,
    smoothed_rtt: Duration,
    rtt_deviation: Duration,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            packets: INITIAL_PACKETS,
            threshold: MAX_PACKETS,
            dither: 0.0,
            smoothed_rtt: Duration::ZERO,
            rtt_deviation: Duration::ZERO,
        }
    }
}

impl Window {
    pub fn packets(&self) -> u32 {
        (self.packets + self.dither) as u32
    }

    /// For packets that were confirmed while the window was what held the flow back.
    pub fn grow(&mut self, confirmed: u32) {
        if self.packets >= QUEUE_PACKETS && self.smoothed_rtt > QUEUE_DELAY {
            return;
        }
        let confirmed = confirmed as f32;
        self.dither = (self.dither + GOLDEN_STEP).fract();
        self.packets = if self.packets < self.threshold {
            (self.packets + confirmed).min(self.threshold)
        } else {
            let per_round = (self.packets / INITIAL_PACKETS).sqrt().max(1.0) / ROUNDS_PER_PACKET;
            (self.packets + per_round * confirmed / self.packets).min(MAX_PACKETS)
        };
    }

    /// For a loss or a CNP, once a round.
    pub fn cut(&mut self) {
        self.packets = (self.packets * CUT).max(1.0);
        self.threshold = self.packets;
    }

    /// Goes on with a single packet, and returns quickly to the present size if that is answered.
    pub fn restart(&mut self) {
        if self.packets > 1.0 {
            self.threshold = self.threshold.min(INITIAL_PACKETS).max(self.packets);
        }
        (self.packets, self.dither) = (1.0, 0.0);
    }

    /// RFC 6298.
    pub fn sample(&mut self, rtt: Duration) {
        if self.smoothed_rtt.is_zero() {
            (self.smoothed_rtt, self.rtt_deviation) = (rtt, rtt / 2);
        } else {
            self.rtt_deviation = (self.rtt_deviation * 3 + self.smoothed_rtt.abs_diff(rtt)) / 4;
            self.smoothed_rtt = (self.smoothed_rtt * 7 + rtt) / 8;
        }
    }

    pub fn timeout(&self, timeouts_in_a_row: u8) -> Duration {
        let first = (self.smoothed_rtt + self.rtt_deviation * 4).max(self.smoothed_rtt * 2).max(MIN_TIMEOUT);
        (first * (1 << timeouts_in_a_row.min(8))).min(MAX_TIMEOUT)
    }
}
