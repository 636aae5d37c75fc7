//! Gathers a path's protected datagrams into blocks, and pays for their parity from spare capacity.

use std::time::Duration;

use farqp_base::Instant;
use farqp_wire::tunnel::Shard;

use super::{LossModel, MAX_DATA_SHARDS, code};

/// What parity may take of a link that is never idle. Resending is cheaper there.
const FULL_LINK_SHARE: f64 = 0.007;
/// A stream is protected once the budget would cover this share of its backlog, so that bulk
/// leaves the budget to lone messages.
const BACKLOG_SHARE: f64 = 0.15;
/// A loss further than this many windows from the end is resent before the end is.
const TAIL_WINDOWS: f64 = 1.3;
/// Blocks of up to so many shards are charged this share, so that a lone request beside bulk is
/// covered on a slow link too.
const SMALL_BLOCK: (usize, f64) = (4, 0.25);
const MIN_BUDGET_BYTES: f64 = 65_536.0;

pub struct Encoder {
    /// The open block, or the one whose parity is being sent.
    block: u64,
    data: Vec<u8>,
    data_count: usize,
    stride: usize,
    longest: usize,
    opened_at: Instant,
    added_at: Instant,
    /// The last shard's stream had more to send.
    more_follows: bool,
    parity: Vec<u8>,
    parity_sent: usize,
    /// `None` on a clean path.
    model: Option<LossModel>,
    /// By number of data shards, filled as needed.
    parity_counts: [u8; MAX_DATA_SHARDS + 1],
    budget_bytes: f64,
}

impl Encoder {
    pub fn new(first_block: u64) -> Self {
        Self {
            block: first_block,
            data: Vec::new(),
            data_count: 0,
            stride: 0,
            longest: 0,
            opened_at: Instant::ZERO,
            added_at: Instant::ZERO,
            more_follows: false,
            parity: Vec::new(),
            parity_sent: 0,
            model: None,
            parity_counts: [0; MAX_DATA_SHARDS + 1],
            budget_bytes: MIN_BUDGET_BYTES,
        }
    }

    pub fn block(&self) -> u64 {
        self.block
    }

    pub fn is_on(&self) -> bool {
        self.model.is_some()
    }

    pub fn set_loss(&mut self, model: Option<LossModel>) {
        if !self.model.zip(model).is_some_and(|(old, new)| old.resembles(&new)) {
            (self.model, self.parity_counts) = (model, [0; MAX_DATA_SHARDS + 1]);
        }
    }

    /// `idle_bytes` is what the path could have carried while it had nothing to send.
    pub fn earn(&mut self, sent_bytes: usize, idle_bytes: f64, window_bytes: f64) {
        let earned = sent_bytes as f64 * FULL_LINK_SHARE + idle_bytes;
        self.budget_bytes = (self.budget_bytes + earned).min((window_bytes / 2.0).max(MIN_BUDGET_BYTES));
    }

    /// The most that a stream may have left to send and be protected. On a full path, a lone request.
    pub fn protected_backlog(&self, window_bytes: f64, is_full: bool) -> Option<usize> {
        let tail = if is_full { MIN_BUDGET_BYTES * 1.25 } else { TAIL_WINDOWS * window_bytes };
        (self.is_on() && self.budget_bytes > 0.0)
            .then(|| tail.min(self.budget_bytes / BACKLOG_SHARE) as usize)
    }

    /// Adds a datagram's frames, of at most `max_len` bytes, and returns the shard's header.
    pub fn add(&mut self, now: Instant, frames: &[u8], max_len: usize, more_follows: bool) -> Shard<'static> {
        if self.data_count == 0 {
            (self.opened_at, self.stride, self.longest) = (now, code::stride(max_len), 0);
        }
        self.data.extend_from_slice(frames);
        self.data_count += 1;
        self.more_follows = more_follows;
        self.data.resize(self.data_count * self.stride, 0);
        (self.longest, self.added_at) = (self.longest.max(frames.len()), now);
        Shard { block: self.block, index: self.data_count as u8 - 1, data_count: 0, bytes: &[] }
    }

    /// When the open block should stop waiting for more. Parity that comes late saves no time.
    pub fn close_at(&self, rtt: Duration) -> Option<Instant> {
        if !self.is_open() {
            return None;
        }
        let too_old = self.opened_at + rtt / if self.more_follows { 2 } else { 8 };
        Some(match self.data_count {
            MAX_DATA_SHARDS => self.added_at,
            _ if self.more_follows => too_old,
            _ => too_old.min(self.added_at + rtt / 64),
        })
    }

    fn is_open(&self) -> bool {
        self.data_count > 0 && self.parity.is_empty()
    }

    /// Computes the open block's parity. It must be sent before anything is added.
    pub fn close(&mut self) {
        if !self.is_open() {
            return;
        }
        let count = &mut self.parity_counts[self.data_count];
        if *count == 0 {
            *count = self.model.map_or(1, |model| model.parity_for(self.data_count) as u8);
        }
        let len = code::stride(self.longest);
        let data: Vec<&[u8]> = self.data.chunks_exact(self.stride).map(|shard| &shard[..len]).collect();
        self.parity.resize(usize::from(*count) * len, 0);
        code::encode(&data, &mut self.parity);
        let price = if self.data_count <= SMALL_BLOCK.0 { SMALL_BLOCK.1 } else { 1.0 };
        self.budget_bytes -= price * (usize::from(*count) * self.longest) as f64;
    }

    pub fn next_parity(&self) -> Option<Shard<'_>> {
        let bytes = self.parity.get(self.parity_sent * code::stride(self.longest)..)?.get(..self.longest)?;
        let index = Shard::FIRST_PARITY + self.parity_sent as u8;
        (!bytes.is_empty()).then_some(Shard {
            block: self.block,
            index,
            data_count: self.data_count as u8,
            bytes,
        })
    }

    /// Returns whether that was the block's last.
    pub fn parity_was_sent(&mut self) -> bool {
        self.parity_sent += 1;
        self.next_parity().is_none() && self.end_block()
    }

    /// Moves on to a new block, whatever became of this one. Returns whether there was one.
    pub fn end_block(&mut self) -> bool {
        let was_open = self.data_count > 0;
        self.block += u64::from(was_open);
        (self.data_count, self.parity_sent) = (0, 0);
        self.data.clear();
        self.parity.clear();
        was_open
    }
}
