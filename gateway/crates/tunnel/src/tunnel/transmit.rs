//! Decides what is sent next, and on which path.

use std::time::Duration;

use farqp_base::Instant;
use smallvec::SmallVec;

use super::Tunnel;
use crate::Transmit;
use crate::path::{Liveness, Path, Sending};
use crate::received::report_delay;
use crate::stream::Taste;

/// Indexes of paths.
type Ranking = SmallVec<[usize; 8]>;

/// Lower is better. Only the paths of the best tier carry data.
fn tier(path: &Path) -> (bool, bool, bool) {
    (path.liveness() == Liveness::Down, path.liveness() == Liveness::Silent, path.config.backup)
}

impl Tunnel {
    /// The paths that carry data now.
    pub(super) fn working_paths(&self) -> impl Iterator<Item = (usize, &Path)> {
        let usable = self.paths.iter().enumerate().filter(|(_, path)| path.route.remote.is_some());
        let best = usable.clone().map(|(_, path)| tier(path)).min();
        usable.filter(move |(_, path)| Some(tier(path)) == best)
    }

    /// The working paths, the quickest first.
    pub(super) fn ranking(&self) -> Ranking {
        let mut ranking: Ranking = self.working_paths().map(|(index, _)| index).collect();
        ranking.sort_unstable_by(|&a, &b| self.paths[a].delay().total_cmp(&self.paths[b].delay()));
        ranking
    }

    /// Reports go back the way the data came, so that each path's round trip is its own.
    pub(super) fn reply_path(&self, peer_path: u8) -> Option<usize> {
        let bound = self.paths.iter().position(|path| path.peer_path == Some(peer_path));
        bound.or_else(|| self.working_paths().next().map(|(index, _)| index))
    }

    /// Writes one GSO batch. `out` holds at least [`Transmit::MAX_LEN`].
    pub fn poll_transmit(&mut self, now: Instant, out: &mut [u8]) -> Option<Transmit> {
        if let Some((source, remote, datagram)) = self.control.pop() {
            let len = datagram.len();
            out[..len].copy_from_slice(&datagram);
            return Some(Transmit { source, remote, len, segment_size: len, ecn_capable: false });
        }
        if !self.keys.can_seal() {
            return None;
        }
        let ranking = self.ranking();
        self.poll_signals(now, out, &ranking).or_else(|| self.poll_data(now, out, &ranking))
    }

    fn poll_signals(&mut self, now: Instant, out: &mut [u8], ranking: &Ranking) -> Option<Transmit> {
        let due = self
            .peer_paths
            .iter()
            .enumerate()
            .filter(|(_, path)| path.received.report_at().is_some_and(|at| at <= now));
        let due: SmallVec<[_; 4]> = due.map(|(from, path)| (from, self.reply_path(path.id))).collect();
        let credit_bytes = self.inbox.credit_bytes();
        let mut tx = Sending {
            now,
            keys: &mut self.keys,
            items: &mut self.items,
            to_copy: &mut self.to_copy,
            credit_bytes,
            out,
        };

        self.paths.iter_mut().enumerate().find_map(|(index, path)| {
            // On a full path a repeat would take the place of data.
            let (rtt, repeats) = (path.rtt(), path.is_lossy(now) && !path.is_full(now));
            let is_best = ranking.first() == Some(&index) && path.liveness() != Liveness::Down;
            let signals = path.poll_signals(&mut tx, |frames, items| {
                if let Some(&(from, _)) = due.iter().find(|(_, reply_path)| *reply_path == Some(index)) {
                    let from = &mut self.peer_paths[from];
                    from.received.write_report(now, from.id, repeats.then(|| report_delay(rtt)), frames);
                    if let Some(repaired) = from.decoder.report(from.id).filter(|_| from.repair_reports > 0) {
                        from.repair_reports -= 1;
                        frames.push(repaired);
                    }
                }
                if is_best {
                    self.outbox.write_ends(frames, items);
                }
                if is_best && now >= self.credits_at && self.inbox.owes_credit() {
                    self.inbox.write_credits(frames, items);
                    if !self.inbox.owes_credit() {
                        self.credits_at = now + (rtt / 4).max(Duration::from_millis(1));
                    }
                }
            });
            signals.or_else(|| path.poll_probes(&mut tx))
        })
    }

    fn poll_data(&mut self, now: Instant, out: &mut [u8], ranking: &Ranking) -> Option<Transmit> {
        if ranking.first().is_some_and(|&best| self.paths[best].liveness() == Liveness::Up) {
            for path in self
                .paths
                .iter_mut()
                .filter(|path| path.liveness() == Liveness::Silent && path.has_sole_flight())
            {
                path.abandon(now, &mut self.outbox, &mut self.inbox);
            }
        }
        let others = (0..self.paths.len()).filter(|index| !ranking.contains(index));
        let (index, transmit) = ranking.iter().copied().chain(others).find_map(|index| {
            let taste = self.taste(index, ranking);
            let (keys, items, to_copy) = (&mut self.keys, &mut self.items, &mut self.to_copy);
            let mut tx = Sending { now, keys, items, to_copy, credit_bytes: 0, out };
            Some((index, self.paths[index].poll_data(&mut tx, &mut self.outbox, taste)?))
        })?;
        if !self.to_copy.is_empty() {
            let second = ranking.iter().find(|&&other| other != index && self.paths[other].takes_copies());
            match second {
                Some(&second) => self.paths[second].copies.extend(&self.to_copy),
                None => self.paths[index].note_uncopied(),
            }
            self.to_copy.clear();
        }
        Some(transmit)
    }

    /// A slower path gets data only while the quicker ones would deliver the backlog later than it.
    fn taste(&self, index: usize, ranking: &Ranking) -> Option<Taste> {
        let rank = ranking.iter().position(|&ranked| ranked == index)?;
        if rank == 0 {
            return Some(Taste::Urgent);
        }
        let delay = self.paths[index].delay();
        let quicker = ranking[..rank].iter().map(|&quicker| &self.paths[quicker]);
        let head_start: f64 = quicker.map(|path| path.rate() * (delay - path.delay())).sum();
        (self.outbox.backlog_bytes(1400) as f64 > head_start).then_some(Taste::Bulk)
    }

    pub(super) fn transmit_at(&self) -> Option<Instant> {
        if !self.keys.can_seal() {
            return None;
        }
        let can_reply =
            |id| self.reply_path(id).is_some_and(|index| self.paths[index].route.remote.is_some());
        let reports = self
            .peer_paths
            .iter()
            .filter_map(|path| path.received.report_at().filter(|_| can_reply(path.id)));
        let has_way = || self.working_paths().any(|(_, path)| path.liveness() != Liveness::Down);
        let credits = (self.inbox.owes_credit() && has_way()).then_some(self.credits_at);
        self.paths.iter().filter_map(Path::poll_timeout).chain(reports).chain(credits).min()
    }
}
