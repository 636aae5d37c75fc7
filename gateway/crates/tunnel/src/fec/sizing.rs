//! How much parity a block needs on a path with given loss.

use super::MAX_DATA_SHARDS;

/// For one block. A 1 MiB message is six blocks and a confirmation, a miss also slows the message behind it,
/// and the two together must stay well under one in a hundred.
const FAILURE_CHANCE: f64 = 1e-4;
const MAX_PARITY_SHARDS: usize = most_parity(MAX_DATA_SHARDS);

/// Long bursts would ask for more parity than data. Past this, resending is the better buy.
const fn most_parity(data_shards: usize) -> usize {
    data_shards / 2 + 4
}

/// Loss as a two-state chain, which covers single losses and bursts alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LossModel {
    pub rate: f64,
    pub mean_burst: f64,
}

impl LossModel {
    pub fn resembles(&self, other: &Self) -> bool {
        let close = |a: f64, b: f64| (a - b).abs() <= 0.1 * a.min(b);
        close(self.rate, other.rate) && close(self.mean_burst, other.mean_burst)
    }

    pub fn parity_for(&self, data_shards: usize) -> usize {
        let lost_after_lost = (1.0 - 1.0 / self.mean_burst).max(self.rate);
        let lost_after_arrived = self.rate * (1.0 - lost_after_lost) / (1.0 - self.rate);
        // The chance of each number of losses so far, with the last shard arrived or lost.
        let mut arrived = [0.0; MAX_PARITY_SHARDS + 1];
        let mut lost = arrived;
        (arrived[0], lost[1]) = (1.0 - self.rate, self.rate);
        for sent in 2.. {
            let (was_arrived, was_lost) = (arrived, lost);
            for losses in 0..=MAX_PARITY_SHARDS {
                arrived[losses] = was_arrived[losses] * (1.0 - lost_after_arrived)
                    + was_lost[losses] * (1.0 - lost_after_lost);
                if losses > 0 {
                    lost[losses] =
                        was_arrived[losses - 1] * lost_after_arrived + was_lost[losses - 1] * lost_after_lost;
                }
            }
            let Some(parity) = usize::checked_sub(sent, data_shards).filter(|&parity| parity > 0) else {
                continue;
            };
            let repairable: f64 = arrived[..=parity].iter().chain(&lost[..=parity]).sum();
            if 1.0 - repairable <= FAILURE_CHANCE || parity == most_parity(data_shards) {
                return parity;
            }
        }
        unreachable!("the loop ends at the most parity")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_losses_follow_the_binomial() {
        let parity = |rate, data_shards| LossModel { rate, mean_burst: 1.0 }.parity_for(data_shards);
        assert_eq!([parity(0.05, 1), parity(0.05, 3), parity(0.05, 48), parity(0.05, 128)], [3, 3, 11, 19]);
        assert_eq!([parity(0.01, 3), parity(0.01, 48)], [2, 5]);
    }

    #[test]
    fn bursts_get_more_up_to_a_bound() {
        let parity = |mean_burst| LossModel { rate: 0.01, mean_burst }.parity_for(48);
        assert!(parity(1.0) < parity(2.0) && parity(2.0) < parity(20.0));
        assert_eq!(parity(20.0), most_parity(48));
    }
}
