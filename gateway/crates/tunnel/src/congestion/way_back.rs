//! Tells how much of a round trip's queue lies on the way back, where sending less would not shorten it.

use farqp_base::Instant;

use super::Sample;

/// How fast two clocks may drift apart.
const DRIFT: f64 = 100e-6;

/// In doubt it errs toward the way out, so that drift never hides a queue of ours.
#[derive(Default)]
pub struct WayBack {
    /// What [`Sample::way_out`] would be without a queue, as of a time.
    empty_way_out: Option<(f64, Instant)>,
}

impl WayBack {
    /// `is_peers` says that the peer is sending much and we are not, so that any queue is taken for its own.
    pub fn queue(&mut self, now: Instant, sample: &Sample, base_rtt: f64, is_peers: bool) -> f64 {
        let least = sample.way_out - (sample.rtt - base_rtt);
        let known = self.empty_way_out.map_or(least, |(empty, at)| empty - DRIFT * (now - at).as_secs_f64());
        let empty = if is_peers { sample.way_out } else { known.clamp(least, sample.way_out) };
        self.empty_way_out = Some((empty, now));
        empty - least
    }

    /// What looked like a queue has proved to be distance.
    pub fn lengthen_way_out(&mut self, secs: f64) {
        self.empty_way_out.iter_mut().for_each(|(empty, _)| *empty += secs);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_queue_on_the_way_back_is_told_apart_and_drift_hides_none_of_ours() {
        let mut way_back = WayBack::default();
        let mut back_ms = |secs: u64, out: f64, back: f64| {
            let now = Instant::ZERO + Duration::from_secs(secs);
            let way_out = 777.0 - DRIFT * secs as f64 + out;
            let rtt = 0.05 + out + back;
            let sample =
                Sample { sent_at: now, rtt, way_out, is_peer_sending: false, flight: 0.0, sent_through: 0 };
            (way_back.queue(now, &sample, 0.05, false) * 1e3).round()
        };
        assert_eq!([back_ms(0, 0.0, 0.0), back_ms(1, 0.002, 0.004)], [0.0, 4.0]);
        assert!((2..200).all(|secs| back_ms(secs, 0.002, 0.0) == 0.0));
    }
}
