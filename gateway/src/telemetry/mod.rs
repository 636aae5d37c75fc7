//! What the gateway tells an operator: its state now, its recent past, and its events.

mod findings;
mod flows;
mod journal;
mod meter;
mod monitor;
mod status;

pub use findings::Finding;
pub use flows::{FlowLimit, FlowStatus};
pub use journal::{Event, Journal, Severity, unix_time_ms};
pub use meter::{Meter, PathPoint, Point, Rates};
pub use monitor::{HISTORY_SECS, Monitor, RATE_WINDOW};
pub use status::{GatewayStatus, LanStatus, LimitValues, State, Status, TunnelStatus};
