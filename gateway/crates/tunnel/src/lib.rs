//! Reliable streams over lossy long-haul paths.
//!
//! A [`Tunnel`] reads no clock and no socket. Its driver tells it what happened, then asks:
//!
//! ```text
//! handle_datagram, handle_timeout, send, ...      tell
//! poll_event until None                           deliver
//! poll_transmit until None                        send
//! poll_timeout                                    sleep
//! ```

mod clock;
mod config;
mod congestion;
mod control;
mod event;
mod fec;
mod keys;
mod path;
mod received;
mod stats;
mod stream;
mod tunnel;

pub use config::*;
pub use control::is_control;
pub use event::*;
pub use stats::*;
pub use tunnel::Tunnel;
