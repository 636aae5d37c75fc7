//! Reliable streams over lossy long-haul paths.

mod config;
mod event;
mod stats;

pub use config::*;
pub use event::*;
pub use stats::*;
