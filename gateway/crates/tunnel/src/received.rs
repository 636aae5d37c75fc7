//! Remembers which packets arrived on one of the peer's paths, to refuse replays and to report.

use std::time::Duration;

use bitvec::prelude::*;
use farqp_base::Instant;
use farqp_wire::tunnel::{Frame, FrameWriter, Report};

use crate::DropReason;

/// Covers 78 ms of reordering at 10 Gb/s and 1500 B, in 8 KiB. Older datagrams drop as `TooOld`.
const REPLAY_WINDOW: u64 = 65_536;
/// How far back a report reaches, so that a long run of lost reports costs nothing.
const REPORT_BITS: u64 = 4096;
/// About one GRO batch.
const PACKETS_PER_REPORT: u32 = 64;
/// The last report of a burst has no successor to cover for it.
const REPEATS: u8 = 2;
const _: () = assert!(REPLAY_WINDOW.is_multiple_of(8) && REPORT_BITS * 2 < REPLAY_WINDOW);

/// How long a report may wait for more packets.
pub fn report_delay(rtt: Duration) -> Duration {
    (rtt / 64).clamp(Duration::from_micros(250), Duration::from_millis(3))
}

pub struct Received {
    /// A ring, indexed by packet number.
    seen: BitBox<u8, Lsb0>,
    /// One past the highest number.
    end: u64,
    newest_at: Instant,
    /// Everything from here to `end` arrived.
    solid_from: u64,
    floor: u64,
    /// The lowest number that came too late for an ordinary report.
    straggler: Option<u64>,
    marked: u64,
    late: u64,
    unreported: u32,
    repeats_left: u8,
    report_at: Option<Instant>,
}

fn slot(number: u64) -> usize {
    (number % REPLAY_WINDOW) as usize
}

impl Received {
    pub fn new() -> Self {
        Self {
            seen: bitbox![u8, Lsb0; 0; REPLAY_WINDOW as usize],
            end: 0,
            newest_at: Instant::ZERO,
            solid_from: 0,
            floor: 0,
            straggler: None,
            marked: 0,
            late: 0,
            unreported: 0,
            repeats_left: 0,
            report_at: None,
        }
    }

    pub fn expected(&self) -> u64 {
        self.end
    }

    pub fn check(&self, number: u64) -> Result<(), DropReason> {
        if number >= self.end {
            Ok(())
        } else if self.end - number > REPLAY_WINDOW {
            Err(DropReason::TooOld)
        } else if self.seen[slot(number)] {
            Err(DropReason::Replayed)
        } else {
            Ok(())
        }
    }

    pub fn mark(&mut self, now: Instant, number: u64, congested: bool) {
        if number >= self.end {
            if number > self.end {
                let skipped = self.end.max(number.saturating_sub(REPLAY_WINDOW))..number;
                skipped.for_each(|missing| self.seen.set(slot(missing), false));
                self.solid_from = number;
            }
            (self.end, self.newest_at) = (number + 1, now);
        } else {
            self.late += 1;
            if self.end - number > REPORT_BITS / 2 {
                self.straggler = Some(self.straggler.map_or(number, |lowest| lowest.min(number)));
            }
        }
        self.seen.set(slot(number), true);
        self.marked += u64::from(congested);
    }

    pub fn raise_floor(&mut self, floor: u64) {
        self.floor = self.floor.max(floor);
    }

    pub fn want_report(&mut self, now: Instant, delay: Duration) {
        self.unreported += 1;
        self.repeats_left = REPEATS;
        let due = if self.unreported >= PACKETS_PER_REPORT { now } else { now + delay };
        self.report_at = Some(self.report_at.map_or(due, |at| at.min(due)));
    }

    pub fn report_at(&self) -> Option<Instant> {
        self.report_at
    }

    /// `repeat_after` is given when the way back loses packets.
    pub fn write_report(
        &mut self,
        now: Instant,
        path: u8,
        repeat_after: Option<Duration>,
        out: &mut FrameWriter,
    ) {
        let last = self.end - 1;
        let from = self.end.saturating_sub(REPORT_BITS).max(self.floor).min(last);
        // The older range goes first, or the sender would give it up on reading the newer.
        if let Some(straggler) = self.straggler.take().filter(|&straggler| straggler < from) {
            let first = straggler.max(self.end.saturating_sub(REPLAY_WINDOW - 8));
            self.write_range(now, path, first, (first + REPORT_BITS).min(from) - 1, out);
        }
        self.write_range(now, path, from, last, out);
        self.unreported = 0;
        self.report_at = repeat_after.filter(|_| self.repeats_left > 0).map(|delay| now + delay);
        self.repeats_left = self.repeats_left.saturating_sub(1);
    }

    fn write_range(&self, now: Instant, path: u8, from: u64, last: u64, out: &mut FrameWriter) {
        let byte_at = |number: u64| self.seen.as_raw_slice()[slot(number) / 8];
        let (first, bitmap_start) = if self.solid_from <= from {
            (self.solid_from, last + 1)
        } else {
            let first = from & !7;
            (first, (first..=last).step_by(8).find(|&number| byte_at(number) != u8::MAX).unwrap_or(last + 1))
        };
        let mut bitmap = [0; REPORT_BITS as usize / 8 + 1];
        let len = (last + 1 - bitmap_start).div_ceil(8) as usize;
        for (byte, number) in bitmap[..len].iter_mut().zip((bitmap_start..).step_by(8)) {
            *byte = byte_at(number);
        }
        out.push(Frame::Report(Report {
            path,
            first,
            bitmap_start,
            last,
            bitmap: &bitmap[..len],
            arrived_ns: self.newest_at.as_nanos(),
            delay_us: (now - self.newest_at).as_micros() as u64,
            marked: self.marked,
            late: self.late,
        }));
    }
}

/// Whether the report says that `number` arrived. `None` if it doesn't reach that far.
pub fn reported(report: &Report<'_>, number: u64) -> Option<bool> {
    (report.first..=report.last).contains(&number).then(|| {
        number
            .checked_sub(report.bitmap_start)
            .is_none_or(|bit| report.bitmap.view_bits::<Lsb0>()[bit as usize])
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use farqp_wire::tunnel::Frames;

    use super::*;

    #[test]
    fn replays_are_refused_to_the_windows_edge() {
        let mut received = Received::new();
        received.mark(Instant::ZERO, 5, false);
        received.mark(Instant::ZERO, 4 + REPLAY_WINDOW, false);
        assert_eq!(received.check(5), Err(DropReason::Replayed));
        assert_eq!(received.check(6), Ok(()));
        assert_eq!(received.check(4), Err(DropReason::TooOld));
    }

    #[test]
    fn reports_tell_the_truth_under_loss_jumps_and_reordering() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut received, mut arrived, mut newest) = (Received::new(), HashSet::new(), 0_u64);
            for step in 0..20_000 {
                newest += match rng.u32(..3000) {
                    0 => rng.u64(..100_000),
                    roll if roll < seed as u32 * 20 => 2,
                    _ => 1,
                };
                let number =
                    if rng.u32(..200) == 0 { newest.saturating_sub(rng.u64(..70_000)) } else { newest };
                match received.check(number) {
                    Ok(()) => {
                        assert!(arrived.insert(number), "seed {seed}: a replay passed");
                        received.mark(Instant::ZERO, number, false);
                    }
                    Err(reason) => assert!(reason == DropReason::TooOld || arrived.contains(&number)),
                }
                if step % 500 == 499 {
                    let mut datagram = [0; 1200];
                    received.write_report(Instant::ZERO, 0, None, &mut FrameWriter::new(&mut datagram));
                    for frame in Frames::new(&datagram) {
                        let Ok(Frame::Report(report)) = frame else { panic!("seed {seed}: {frame:?}") };
                        for number in report.first..=report.last {
                            assert_eq!(
                                reported(&report, number),
                                Some(arrived.contains(&number)),
                                "seed {seed}"
                            );
                        }
                    }
                }
            }
        }
    }
}
