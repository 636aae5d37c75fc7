//! Real time, for running hosts and links outside the simulator.

use farqp_base::Instant;

#[derive(Clone, Copy, Debug)]
pub struct WallClock(std::time::Instant);

impl WallClock {
    pub fn start() -> Self {
        Self(std::time::Instant::now())
    }

    pub fn now(&self) -> Instant {
        Instant::ZERO + self.0.elapsed()
    }
}
