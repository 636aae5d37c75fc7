//! A link model, a software RC host and a seeded simulator.
//!
//! A test is a story. The simulator checks the promises at every step and bounds every wait.
//!
//! ```
//! use farqp_sim::prelude::*;
//!
//! let mut sim = Sim::new(Link::rtt_ms(50).loss(0.01));
//! let write = sim.post_write(8 * MIB);
//! sim.run_until(|sim| sim.delivered_bytes(Qp::FIRST) >= MIB.into());
//! sim.cut_wan_for(ms(200));
//! assert_eq!(sim.wait_for(write), Status::Success);
//! sim.settle();
//! ```
//!
//! A failure prints the `SEED` that replays it. `TRACE=1` prints each LAN packet and event.

mod clock;
pub mod host;
pub mod link;
mod simulator;
pub mod workload;

pub use clock::WallClock;
pub use simulator::*;

/// What a story needs.
pub mod prelude {
    pub use std::time::Duration;

    pub use crate::host::{Op, Profile, QpConfig, Status};
    pub use crate::link::Link;
    pub use crate::simulator::*;
    pub use crate::workload::Workload;

    pub const KIB: u32 = 1 << 10;
    pub const MIB: u32 = 1 << 20;

    pub const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    pub const fn secs(count: u64) -> Duration {
        Duration::from_secs(count)
    }
}
