//! Finds the largest packet that a path carries, without trusting ICMP (RFC 8899).

use std::time::Duration;

use farqp_base::Instant;
use smallvec::SmallVec;

/// Every IPv6 path carries this, and IPv4 paths must too.
pub const BASE_MTU: usize = 1280;
/// What links and their usual encapsulations leave. A size between two loses at most a few percent.
const PLATEAUS: [usize; 17] =
    [1320, 1360, 1380, 1400, 1420, 1440, 1450, 1460, 1476, 1492, 1500, 1600, 2000, 4000, 8500, 8900, 9000];
/// Tried at once, so that the usual paths take one round trip.
const LIKELY: [usize; 2] = [1500, 9000];
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Mtu {
    current: usize,
    to_probe: SmallVec<[usize; 3]>,
    search_at: Instant,
    failed_searches: u32,
    /// Packets lost since one as large arrived: how many, the smallest, and when the first was sent.
    streak: Option<(u32, usize, Instant)>,
    /// When the newest full packet that arrived was sent.
    proved_at: Instant,
}

impl Mtu {
    pub fn new() -> Self {
        let at = Instant::ZERO;
        Self {
            current: BASE_MTU,
            to_probe: SmallVec::new(),
            search_at: at,
            failed_searches: 0,
            streak: None,
            proved_at: at,
        }
    }

    pub fn get(&self) -> usize {
        self.current
    }

    pub fn search_at(&self) -> Instant {
        self.search_at
    }

    pub fn next_probe(&mut self, now: Instant, rtt: Duration) -> Option<usize> {
        if now >= self.search_at {
            let next = PLATEAUS.into_iter().find(|&size| size > self.current);
            self.to_probe =
                LIKELY.into_iter().filter(|&size| next.is_some_and(|next| size > next)).chain(next).collect();
            self.search_at =
                now + (rtt.max(Duration::from_millis(25)) * (2 << self.failed_searches)).min(LONGEST_PAUSE);
            self.failed_searches = (self.failed_searches + 1).min(16);
        }
        self.to_probe.pop()
    }

    /// Returns whether the MTU rose.
    pub fn handle_arrival(&mut self, size: usize, sent_at: Instant, is_probe: bool) -> bool {
        self.streak.take_if(|&mut (_, smallest, _)| size >= smallest);
        if size + 32 >= self.current {
            self.proved_at = self.proved_at.max(sent_at);
        }
        let rose = is_probe && size > self.current;
        if rose {
            (self.current, self.search_at, self.failed_searches) = (size, Instant::ZERO, 0);
        }
        rose
    }

    /// Returns whether large packets have been vanishing for a round trip, so that the MTU fell.
    pub fn handle_loss(&mut self, size: usize, sent_at: Instant, rtt: Duration) -> bool {
        if size <= BASE_MTU || size > self.current || sent_at <= self.proved_at {
            return false;
        }
        let (count, smallest, since) = self.streak.unwrap_or((0, size, sent_at));
        self.streak = Some((count + 1, smallest.min(size), since));
        let fell = count >= 3 && sent_at - since >= rtt.max(Duration::from_millis(20));
        if fell {
            *self = Self::new();
        }
        fell
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settles_just_under_the_limit() {
        for (limit, found) in [(1280, 1280), (1412, 1400), (1500, 1500), (8941, 8900), (9216, 9000)] {
            let (mut mtu, rtt) = (Mtu::new(), Duration::from_millis(50));
            for now in (0..40).map(|round| Instant::ZERO + rtt * round) {
                let probes: Vec<_> = std::iter::from_fn(|| mtu.next_probe(now, rtt)).collect();
                for size in probes.into_iter().filter(|&size| size <= limit) {
                    mtu.handle_arrival(size, now, true);
                }
            }
            assert_eq!(mtu.get(), found);
        }
    }
}
