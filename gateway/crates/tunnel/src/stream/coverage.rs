//! Which bytes of one message have arrived.

use smallvec::SmallVec;

/// Sorted ranges that neither touch nor overlap. Two cover a message of three datagrams.
#[derive(Debug, Default)]
pub struct Coverage(SmallVec<[(u32, u32); 2]>);

impl Coverage {
    pub fn insert(&mut self, start: u32, end: u32) {
        let from = self.0.partition_point(|&(_, range_end)| range_end < start);
        let to = self.0.partition_point(|&(range_start, _)| range_start <= end);
        if from == to {
            self.0.insert(from, (start, end));
        } else {
            self.0[from] = (start.min(self.0[from].0), end.max(self.0[to - 1].1));
            if to > from + 1 {
                self.0.drain(from + 1..to);
            }
        }
    }

    pub fn contains(&self, start: u32, end: u32) -> bool {
        self.0.iter().any(|&(range_start, range_end)| range_start <= start && end <= range_end)
    }

    pub fn pieces(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_bitmap() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mut coverage, mut model) = (Coverage::default(), [false; 40]);
            for _ in 0..12 {
                let mut range = || {
                    let start = rng.u32(..32);
                    (start, start + rng.u32(1..8))
                };
                let ((start, end), (from, to)) = (range(), range());
                coverage.insert(start, end);
                model[start as usize..end as usize].fill(true);
                assert_eq!(
                    coverage.contains(from, to),
                    model[from as usize..to as usize].iter().all(|&set| set)
                );
            }
        }
    }
}
