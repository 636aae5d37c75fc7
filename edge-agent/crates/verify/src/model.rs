//! One QP's work requests, with what the responder must hold after them.

use std::collections::VecDeque;
use std::ops::Range;

use crate::protocol::{self, Check, QpOptions, QpState, Receipt};
use crate::{Completion, Op, Outcome, Report, Work};

/// The word of the target area that atomics work on.
const COUNTER: Range<usize> = 0..8;

pub struct QpModel {
    qp: usize,
    options: QpOptions,
    rng: fastrand::Rng,
    next_id: u64,
    /// The responder's target area once all that was posted has run.
    target: Vec<u8>,
    /// Where the next WRITE goes. None covers another before a check has seen it, or a READ that is open.
    cursor: usize,
    /// The WRITEs that succeeded since the last check.
    written: Vec<Range<usize>>,
    open: VecDeque<Posted>,
    /// Requests that ended in an error, and so may have run in full, in part or not at all.
    failed: Vec<Posted>,
    /// Of the messages posted since the last check.
    receipts: Vec<Receipt>,
}

struct Posted {
    work: Work,
    /// The bytes of the target area that it reads or writes.
    span: Range<usize>,
    /// An atomic's result.
    original: u64,
}

impl QpModel {
    pub fn new(qp: usize, options: QpOptions, rng: fastrand::Rng) -> Self {
        let mut target = vec![0; options.target(qp).len()];
        protocol::preset(qp, &mut target);
        let (written, open, failed, receipts) = Default::default();
        Self {
            qp,
            options,
            rng,
            next_id: 0,
            target,
            cursor: first_write(&options),
            written,
            open,
            failed,
            receipts,
        }
    }

    pub fn has_room(&self) -> bool {
        self.open.len() < self.options.depth.into()
            && self.cursor + self.options.max_size as usize <= self.target.len()
    }

    pub fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    pub fn posted(&self) -> u64 {
        self.next_id
    }

    pub fn open(&self) -> usize {
        self.open.len()
    }

    /// Draws the next work request and fills its buffer in `memory`.
    pub fn next(&mut self, ops: &[Op], memory: &mut [u8]) -> Work {
        let op = ops[self.rng.usize(..ops.len())];
        let span = self.choose_target(op);
        let start = self.options.buffer(self.qp, self.next_id).start;
        let original = u64::from_ne_bytes(*self.target.first_chunk().expect("it starts with the counter"));
        let work = Work {
            qp: self.qp,
            id: self.next_id,
            op,
            local: start..start + span.len(),
            remote: self.options.target(self.qp).start + span.start,
            immediate: self.rng.u32(..),
            // One comparison in four fails.
            compare: original ^ u64::from(self.rng.u8(..4) == 0),
            operand: self.rng.u64(..),
        };
        // Also for a READ or an atomic, so that a completion without data can't look right.
        let buffer = &mut memory[work.local.clone()];
        self.rng.fill(buffer);

        let target = &mut self.target[span.clone()];
        match op {
            Op::Write | Op::WriteImm => target.copy_from_slice(buffer),
            Op::FetchAdd => target.copy_from_slice(&original.wrapping_add(work.operand).to_ne_bytes()),
            Op::CompareSwap if work.compare == original => {
                target.copy_from_slice(&work.operand.to_ne_bytes())
            }
            _ => {}
        }
        if takes_receive(op) {
            let received = if op == Op::WriteImm { &[] } else { &*buffer };
            let immediate = (op != Op::Send).then_some(work.immediate);
            self.receipts.push(Receipt(span.len(), immediate, crc32fast::hash(received)));
        }
        self.next_id += 1;
        self.open.push_back(Posted { work: work.clone(), span, original });
        work
    }

    fn choose_target(&mut self, op: Op) -> Range<usize> {
        if matches!(op, Op::FetchAdd | Op::CompareSwap) {
            return COUNTER;
        }
        // Half the sizes are spread evenly, and half over the powers of two, to reach small messages.
        let max = self.options.max_size as usize;
        let shift = if self.rng.bool() { 0 } else { self.rng.u32(..=max.ilog2()) };
        let len = self.rng.usize(1..=max >> shift);
        let end = match op {
            Op::Write | Op::WriteImm => {
                self.cursor += len;
                self.cursor
            }
            // Half the READs follow on the heels of the latest WRITE.
            _ if self.rng.bool() => self.cursor,
            _ => self.rng.usize(COUNTER.end + len..=self.cursor),
        };
        end - len..end
    }

    pub fn complete(&mut self, completion: Completion, memory: &[u8], report: &mut Report) {
        let Completion { qp, id, result } = completion;
        let Some(posted) = self.open.pop_front_if(|oldest| oldest.work.id == id) else {
            return report.note(Outcome::Wrong, format!("QP {qp}: request {id} completed out of turn"));
        };
        let Work { op, local, .. } = posted.work.clone();
        let describe = |what: &str| format!("QP {qp}: request {id} ({op:?} of {} bytes) {what}", local.len());
        let kind = match result {
            Ok(kind) => kind,
            Err(status) => {
                self.failed.push(posted);
                return report.note(Outcome::Failed, describe(&format!("failed: {status}")));
            }
        };
        let result = &memory[local.clone()];
        let fault = match op {
            _ if self.has_failed() => Some("succeeded after an earlier one failed"),
            _ if kind != op.completion() => Some("completed as another operation"),
            Op::Read if *result != self.target[posted.span.clone()] => Some("read wrong bytes"),
            Op::FetchAdd | Op::CompareSwap if *result != posted.original.to_ne_bytes() => {
                Some("returned a wrong value")
            }
            _ => None,
        };
        if let Some(fault) = fault {
            report.note(Outcome::Wrong, describe(fault));
        }
        if matches!(op, Op::Write | Op::WriteImm) {
            self.written.push(posted.span);
        }
        report.operations += 1;
        report.bytes += local.len() as u64;
    }

    /// What to ask the responder when no request is open: all that no failed request leaves in doubt.
    pub fn question(&self) -> Check {
        let mut spans = self.written.clone();
        if self.failed.iter().all(|failed| failed.span != COUNTER) {
            spans.push(COUNTER);
        }
        if self.failed.is_empty() {
            spans.push(0..self.target.len());
        }
        let in_doubt = self.failed.iter().filter(|failed| takes_receive(failed.work.op)).count();
        Check { spans, receipts: self.receipts.len() - in_doubt }
    }

    /// Judges the answer to [`Self::question`]. Describes data that succeeded and is not there, if any.
    pub fn judge(&mut self, state: &QpState, report: &mut Report) -> Option<String> {
        let mut loss = None;
        let (qp, check) = (self.qp, self.question());
        if !self.receipts.starts_with(&state.receipts) {
            report.note(
                Outcome::Wrong,
                format!("QP {qp}: the responder received other messages than were sent"),
            );
        } else if state.receipts.len() < check.receipts {
            loss = Some(format!("QP {qp}: a message succeeded and was never received"));
        }
        for (index, span) in check.spans.into_iter().enumerate() {
            if state.checksums.get(index) != Some(&crc32fast::hash(&self.target[span.clone()])) {
                // No mode completes an atomic early.
                if span == COUNTER {
                    report.note(Outcome::Wrong, format!("QP {qp}: the atomics left a wrong value"));
                }
                loss.get_or_insert(format!("QP {qp}: bytes {span:?} differ from what was written there"));
            }
        }
        self.receipts.clear();
        self.written.clear();
        self.cursor = first_write(&self.options);
        loss
    }
}

/// Leaves room before it for the largest READ.
fn first_write(options: &QpOptions) -> usize {
    COUNTER.end + options.max_size as usize
}

fn takes_receive(op: Op) -> bool {
    matches!(op, Op::WriteImm | Op::Send | Op::SendImm)
}
