//! Decides whose turn it is: among classes by rate, priority and weight, within one in equal shares.

use std::collections::VecDeque;

use farqp_base::Instant;

use super::Span;
use crate::{ClassConfig, MAX_CLASSES, StreamId};

/// Two packets at RoCE MTU 4096, so that a small request and its successor go in one turn.
const QUANTUM_BYTES: i64 = 8800;
/// A reserved rate saves up at most this much while its class is idle or the path is busy.
const RESERVE_BURST_SECS: f64 = 0.02;

/// A stream's place in its class.
#[derive(Default)]
pub struct Turn {
    pub listed: bool,
    pub left_bytes: i64,
    /// The class's turn count at which the stream may have a new quantum without queueing for it.
    fresh_again_at: u64,
}

pub struct Class {
    pub config: ClassConfig,
    /// Streams that were idle. They go first, as in fq_codel, so a lone request waits for no bulk.
    pub fresh: VecDeque<StreamId>,
    pub resends: VecDeque<Span>,
    /// Copies of resends, each with the `sent_bytes` at which it joins them.
    pub spaced: VecDeque<(u64, Span)>,
    pub busy: VecDeque<StreamId>,
    turns: u64,
    /// Bytes served over weight. The class with the least is next.
    virtual_time: f64,
    reserve_bytes: f64,
    pub sent_bytes: u64,
    pub unsent_bytes: usize,
}

impl Class {
    fn new(config: ClassConfig) -> Self {
        Self {
            config,
            fresh: VecDeque::new(),
            resends: VecDeque::new(),
            spaced: VecDeque::new(),
            busy: VecDeque::new(),
            turns: 0,
            virtual_time: 0.0,
            reserve_bytes: 0.0,
            sent_bytes: 0,
            unsent_bytes: 0,
        }
    }

    fn has_work(&self) -> bool {
        !(self.has_only_copies() && self.spaced.is_empty())
    }

    fn has_only_copies(&self) -> bool {
        self.fresh.is_empty() && self.busy.is_empty() && self.resends.is_empty()
    }

    /// Called between datagrams, so that no copy shares one with its original.
    pub fn release_copies(&mut self) {
        let due = if self.has_only_copies() { u64::MAX } else { self.sent_bytes };
        while let Some((_, span)) = self.spaced.pop_front_if(|(at, _)| *at <= due) {
            self.resends.push_back(span);
        }
    }

    /// Lists a stream that has something to send again.
    pub fn enlist(&mut self, id: StreamId, turn: &mut Turn) {
        if std::mem::replace(&mut turn.listed, true) {
            return;
        }
        if self.turns >= turn.fresh_again_at || self.busy.is_empty() {
            self.refill(turn);
        }
        if turn.left_bytes > 0 { self.fresh.push_back(id) } else { self.requeue(id, turn) }
    }

    /// Sends a stream that used its quantum to the back.
    pub fn requeue(&mut self, id: StreamId, turn: &mut Turn) {
        self.turns += 1;
        self.refill(turn);
        self.busy.push_back(id);
    }

    fn refill(&self, turn: &mut Turn) {
        turn.left_bytes = turn.left_bytes.min(0) + QUANTUM_BYTES;
        turn.fresh_again_at = self.turns + self.busy.len() as u64;
    }
}

pub struct Classes {
    /// The default class is the last.
    all: Vec<Class>,
    by_dscp: [u8; 64],
    /// Of the class served last by weight. An idle class saves up nothing.
    virtual_time: f64,
    refilled_at: Instant,
}

impl Classes {
    pub fn new(configs: &[ClassConfig]) -> Self {
        let configs = &configs[..configs.len().min(MAX_CLASSES)];
        let class_of = |dscp| configs.iter().position(|config| config.dscps.contains(&(dscp as u8)));
        Self {
            all: configs.iter().cloned().chain([ClassConfig::new("default", &[])]).map(Class::new).collect(),
            by_dscp: std::array::from_fn(|dscp| class_of(dscp).unwrap_or(configs.len()) as u8),
            virtual_time: 0.0,
            refilled_at: Instant::ZERO,
        }
    }

    pub fn index_of(&self, dscp: u8) -> usize {
        self.by_dscp[usize::from(dscp & 63)].into()
    }

    pub fn of(&mut self, dscp: u8) -> &mut Class {
        let index = self.index_of(dscp);
        &mut self.all[index]
    }

    pub fn has_work(&self) -> bool {
        self.all.iter().any(Class::has_work)
    }

    pub fn next(&mut self, now: Instant) -> Option<usize> {
        if let [only] = &self.all[..] {
            return only.has_work().then_some(0);
        }
        let elapsed = (now - std::mem::replace(&mut self.refilled_at, now)).as_secs_f64();
        for class in &mut self.all {
            let rate = class.config.reserved_bps.unwrap_or(0) as f64 / 8.0;
            class.reserve_bytes = (class.reserve_bytes + rate * elapsed).min(rate * RESERVE_BURST_SECS);
        }
        let rank = |class: &Class| (class.reserve_bytes <= 0.0, !class.config.priority, class.virtual_time);
        let waiting = self.all.iter().enumerate().filter(|(_, class)| class.has_work());
        waiting
            .min_by(|(_, a), (_, b)| rank(a).partial_cmp(&rank(b)).expect("no NaN"))
            .map(|(index, _)| index)
    }

    pub fn charge(&mut self, index: usize, bytes: usize, first_attempt_bytes: usize) {
        let class = &mut self.all[index];
        class.sent_bytes += bytes as u64;
        if class.reserve_bytes > 0.0 {
            // A reservation is for what gets through, so resends don't use it up.
            class.reserve_bytes -= first_attempt_bytes as f64;
            return;
        }
        let start = class.virtual_time.max(self.virtual_time);
        class.virtual_time = start + bytes as f64 / f64::from(class.config.weight.max(1));
        if !class.config.priority {
            self.virtual_time = start;
        }
    }
}

impl std::ops::Deref for Classes {
    type Target = [Class];

    fn deref(&self) -> &[Class] {
        &self.all
    }
}

impl std::ops::DerefMut for Classes {
    fn deref_mut(&mut self) -> &mut [Class] {
        &mut self.all
    }
}
