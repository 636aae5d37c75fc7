//! The datagrams that two gateways exchange.

mod frame;
mod header;
mod writer;

pub use frame::{Fragment, Frame, Frames, Malformed, Ping, Report, Shard};
pub use header::{CONTROL_MARK, DataHeader, TAG_LEN};
pub use writer::FrameWriter;

#[cfg(test)]
mod tests;
