//! Time and pooled buffers, shared by the state machines.

mod buffer;
mod time;

pub use buffer::{Buffer, BufferMut, prefetch};
pub use time::Instant;
