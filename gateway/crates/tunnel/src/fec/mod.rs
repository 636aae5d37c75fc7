//! Systematic Reed-Solomon parity over the datagrams of one path, where a round trip would hurt.

pub mod code;
mod decoder;
mod encoder;
mod sizing;

pub use decoder::Decoder;
pub use encoder::Encoder;
pub use sizing::LossModel;

use farqp_wire::tunnel::Shard;

const MAX_DATA_SHARDS: usize = Shard::FIRST_PARITY as usize;
