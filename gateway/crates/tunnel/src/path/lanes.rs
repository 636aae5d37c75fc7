//! Spreads a path's data over its source ports, favouring those whose link has the shorter queue.

/// A lane on a dead link is still tried now and then.
const WEIGHTS: (f64, f64) = (0.02, 8.0);

#[derive(Clone, Copy)]
struct Lane {
    weight: f64,
    /// Bytes sent over weight. The lane with the least is next.
    virtual_time: f64,
    rtt_sum: f64,
    samples: f64,
}

pub struct Lanes(Vec<Lane>);

impl Lanes {
    pub fn new(count: u8) -> Self {
        let count = count.clamp(1, crate::MAX_SOURCE_PORTS).into();
        Self(vec![Lane { weight: 1.0, virtual_time: 0.0, rtt_sum: 0.0, samples: 0.0 }; count])
    }

    pub fn is_spraying(&self) -> bool {
        self.0.len() > 1
    }

    pub fn next(&self) -> u8 {
        (0..)
            .zip(&self.0)
            .min_by(|(_, a), (_, b)| a.virtual_time.total_cmp(&b.virtual_time))
            .map_or(0, |(lane, _)| lane)
    }

    pub fn charge(&mut self, lane: u8, bytes: usize) {
        if let Some(lane) = self.0.get_mut(usize::from(lane)) {
            lane.virtual_time += bytes as f64 / lane.weight;
        }
    }

    pub fn observe(&mut self, lane: u8, rtt_secs: f64) {
        if let Some(lane) = self.0.get_mut(usize::from(lane)) {
            lane.rtt_sum += rtt_secs;
            lane.samples += 1.0;
        }
    }

    pub fn end_round(&mut self) {
        let (rtt_sum, samples) =
            self.0.iter().fold((0.0, 0.0), |(r, s), lane| (r + lane.rtt_sum, s + lane.samples));
        for lane in self.0.iter_mut().filter(|lane| lane.samples > 0.0 && lane.rtt_sum > 0.0) {
            lane.weight *= ((rtt_sum / samples) / (lane.rtt_sum / lane.samples)).clamp(0.7, 1.3).sqrt();
            (lane.rtt_sum, lane.samples) = (0.0, 0.0);
        }
        let mean_weight = self.0.iter().map(|lane| lane.weight).sum::<f64>() / self.0.len() as f64;
        self.0
            .iter_mut()
            .for_each(|lane| lane.weight = (lane.weight / mean_weight).clamp(WEIGHTS.0, WEIGHTS.1));
    }
}
