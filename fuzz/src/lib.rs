//! The bodies of the fuzz targets. Each takes any bytes, and panics only on a bug.

pub mod config;
pub mod packets;
pub mod terminator;
pub mod tunnel;

use arbitrary::{Arbitrary, Unstructured};

/// Reads `input` as a series of steps.
fn steps<'a, S: Arbitrary<'a>>(input: &'a [u8]) -> impl Iterator<Item = S> {
    let mut input = Unstructured::new(input);
    std::iter::from_fn(move || if input.is_empty() { None } else { input.arbitrary().ok() })
}

#[cfg(test)]
mod tests {
    #[test]
    fn seeded_noise_breaks_no_target() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            // Small numbers make frames and packets that fit together.
            let input: Vec<_> = (0..random.usize(..600)).map(|_| random.u8(..) >> random.u8(..8)).collect();
            for run in [super::config::run, super::packets::run, super::terminator::run, super::tunnel::run] {
                run(&input);
            }
        }
    }
}
