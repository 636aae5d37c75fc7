//! Sets one path's window and pace. Times are seconds and sizes bytes.
//!
//! Alone on a bottleneck, the window follows the queue and ignores loss. A queue or a loss that
//! this doesn't explain is put to a test: send less, and see what changes.

mod compete;
mod cruise;
mod cubic;
mod drain;
mod floor;
mod loss_test;
mod phase;
mod round;
mod start;
mod tally;
mod way_back;

use std::time::Duration;

use farqp_base::Instant;

pub use self::floor::LossFloor;
use self::loss_test::Ceiling;
use self::phase::Phase;
use self::round::Round;
use self::way_back::WayBack;
use crate::CongestionState;

const INITIAL_WINDOW_PACKETS: f64 = 64.0;
const MIN_WINDOW_PACKETS: f64 = 4.0;
/// Less than this is lost in the jitter of timers and batches.
const MIN_QUEUE: f64 = 0.001;
/// On a LAN, a round trip is too short to tell a queue from a gateway that waits for a CPU.
const MIN_ROUND: Duration = Duration::from_millis(8);

/// What a report says about the newest packet in it.
#[derive(Clone, Copy)]
pub struct Sample {
    pub sent_at: Instant,
    pub rtt: f64,
    /// Its arrival by the peer's clock, less its departure by ours.
    pub way_out: f64,
    /// Whether bulk data is coming the other way.
    pub is_peer_sending: bool,
    /// In flight once it was sent.
    pub flight: f64,
    /// All data sent on the path, up to and with it.
    pub sent_through: u64,
}

pub struct Controller {
    phase: Phase,
    window: f64,
    packet_bytes: f64,
    /// The round trip without queues.
    base_rtt: f64,
    way_back: WayBack,
    round: Round,
    pub loss: LossFloor,
    ceiling: Option<Ceiling>,
    /// When a test ended in which the loss had gone, though not surely for our sending less.
    relieved_at: Option<Instant>,
    /// The largest window that lately kept a short queue, and when. A competitor erodes it.
    peak: (f64, Instant),
    /// The largest window since a queue or a loss was last explained.
    explained: f64,
    /// A reaction shows only in the round after next.
    settling_rounds: u8,
}

impl Controller {
    pub fn new(now: Instant, packet_bytes: usize) -> Self {
        let window = INITIAL_WINDOW_PACKETS * packet_bytes as f64;
        Self {
            phase: Phase::starting(),
            window,
            packet_bytes: packet_bytes as f64,
            base_rtt: f64::INFINITY,
            way_back: WayBack::default(),
            round: Round::new(now, window),
            loss: LossFloor::default(),
            ceiling: None,
            relieved_at: None,
            peak: (0.0, now),
            explained: 0.0,
            settling_rounds: 0,
        }
    }

    pub fn window(&self) -> f64 {
        self.window
    }

    pub fn third_losses_per_window(&self) -> f64 {
        self.window / self.packet_bytes * self.loss.tally().rate().powi(3)
    }

    pub fn base_rtt(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.base_rtt).ok()
    }

    pub fn set_packet_bytes(&mut self, packet_bytes: usize) {
        self.packet_bytes = packet_bytes as f64;
    }

    /// Bytes a second.
    pub fn pace(&self, rtt: Duration, flight: f64) -> f64 {
        let gain = match self.phase {
            Phase::Starting(start) => start.pacing_gain(flight),
            _ if self.ceiling.is_some() => 1.02,
            _ => 1.1,
        };
        gain * self.window / rtt.as_secs_f64().max(1e-5)
    }

    pub fn state(&self) -> CongestionState {
        match self.phase {
            Phase::Starting(_) => CongestionState::Starting,
            Phase::Cruising(_) if self.ceiling.is_some() => CongestionState::Policed,
            Phase::Cruising(_) => CongestionState::Cruising,
            Phase::Competing(_) => CongestionState::Competing,
            Phase::Draining(_) | Phase::TestingLoss(_) => CongestionState::Testing,
        }
    }

    pub fn handle_arrivals(&mut self, packets: u64) {
        self.round.tally.count_arrivals(packets);
    }

    pub fn handle_delivery(&mut self, data_bytes: usize) {
        self.round.arrived_bytes += data_bytes as f64;
    }

    /// `run` is how many were lost in a row, this one included.
    pub fn handle_loss(&mut self, run: u32) {
        self.round.tally.count_loss(run);
    }

    pub fn handle_mark(&mut self) {
        self.round.marked = true;
    }

    /// Returns whether a round ended.
    pub fn handle_sample(&mut self, now: Instant, mut sample: Sample) -> bool {
        self.base_rtt = self.base_rtt.min(sample.rtt);
        let is_light = sample.flight < self.window / 4.0;
        let way_back = self.way_back.queue(now, &sample, self.base_rtt, is_light && sample.is_peer_sending);
        if sample.is_peer_sending {
            sample.rtt -= way_back;
        }
        let round = &mut self.round;
        let ends_round = sample.sent_at >= round.began_at && now - round.began_at >= MIN_ROUND;
        round.min_rtt = round.min_rtt.min(sample.rtt);
        round.max_rtt = round.max_rtt.max(sample.rtt);
        round.min_flight = round.min_flight.min(sample.flight);
        round.max_flight = round.max_flight.max(sample.flight);
        self.start_up(now, sample);
        if ends_round {
            let round = std::mem::replace(&mut self.round, Round::new(now, self.window));
            self.end_round(now, &round);
        }
        self.window = self.window.max(MIN_WINDOW_PACKETS * self.packet_bytes);
        ends_round
    }

    /// After an outage or a black hole, whose losses say nothing about the path's capacity.
    pub fn disregard_recent_loss(&mut self, now: Instant) {
        if let Phase::TestingLoss(test) = self.phase {
            (self.window, self.phase) = (test.window_before, Phase::cruising());
        }
        self.loss.forget_recent();
        self.round = Round::new(now, self.window);
    }

    /// The queue that we keep, so that the bottleneck never runs dry between two reports.
    fn target_queue(&self) -> f64 {
        (0.03 * self.base_rtt).max(MIN_QUEUE)
    }

    /// More than several tunnels keep between them.
    fn long_queue(&self) -> f64 {
        (0.16 * self.base_rtt).max(0.005)
    }
}
