//! Keeps the shards of the newest blocks on one of the peer's paths, and repairs what is missing.

use farqp_base::Buffer;
use farqp_wire::tunnel::{Frame, Shard};

use super::code;
use crate::DropReason;

/// Parity follows its data directly, so only reordering keeps older blocks open.
const OPEN_BLOCKS: u64 = 16;

#[derive(Default)]
struct Block {
    number: u64,
    shards: Vec<(u8, Buffer)>,
    /// The number of data shards and their greatest length, once parity has told.
    shape: Option<(usize, usize)>,
}

#[derive(Default)]
pub struct Decoder {
    blocks: [Block; OPEN_BLOCKS as usize],
    newest: u64,
    /// Bit n is for block `newest - n`.
    whole: u64,
    padded: Vec<u8>,
}

impl Decoder {
    /// Fills `repaired` with any data shards that this one restores, and returns their length.
    pub fn handle_shard(
        &mut self,
        shard: Shard<'_>,
        repaired: &mut Vec<u8>,
    ) -> Result<Option<usize>, DropReason> {
        if shard.block > self.newest {
            self.whole = self.whole.unbounded_shl((shard.block - self.newest).min(64) as u32);
            self.newest = shard.block;
        }
        let age = self.newest - shard.block;
        if age >= OPEN_BLOCKS || self.whole >> age & 1 == 1 {
            return Ok(None);
        }
        let block = &mut self.blocks[(shard.block % OPEN_BLOCKS) as usize];
        if block.number != shard.block {
            (block.number, block.shape) = (shard.block, None);
            block.shards.clear();
        }
        if block.shards.iter().any(|&(index, _)| index == shard.index) {
            return Ok(None);
        }
        block.shards.push((shard.index, Buffer::copy_from(shard.bytes)));
        if shard.index >= Shard::FIRST_PARITY {
            block.shape.get_or_insert((shard.data_count.into(), shard.bytes.len()));
        }
        let Some((data_count, len)) = block.shape.filter(|&(count, _)| block.shards.len() >= count) else {
            return Ok(None);
        };

        let is_data = |index: u8| index < Shard::FIRST_PARITY;
        let fits = |(index, bytes): &(u8, Buffer)| {
            bytes.len() <= len && !(data_count as u8..Shard::FIRST_PARITY).contains(index)
        };
        if !block.shards.iter().all(fits) {
            return Err(DropReason::Malformed);
        }
        block.shards.sort_unstable_by_key(|&(index, _)| index);
        block.shards.truncate(data_count);
        let (stride, lacks_data) = (code::stride(len), !is_data(block.shards[data_count - 1].0));
        if lacks_data {
            self.padded.clear();
            for (position, (_, bytes)) in block.shards.iter().enumerate() {
                self.padded.extend_from_slice(bytes);
                self.padded.resize((position + 1) * stride, 0);
            }
            let indexes = block.shards.iter().map(|&(index, _)| index);
            code::repair(&indexes.zip(self.padded.chunks_exact(stride)).collect::<Vec<_>>(), repaired);
        }
        block.shards.clear();
        self.whole |= 1 << age;
        Ok(lacks_data.then_some(stride))
    }

    /// Takes back the claim to a block whose repaired frames were refused.
    pub fn disown(&mut self, block: u64) {
        self.whole &= !1_u64.unbounded_shl((self.newest - block).min(64) as u32);
    }

    /// Tells the sender which blocks need no resends.
    pub fn report(&self, path: u8) -> Option<Frame<'static>> {
        (self.whole != 0).then_some(Frame::Repaired { path, newest: self.newest, whole: self.whole })
    }
}
