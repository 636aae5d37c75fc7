//! The erasure code: a Cauchy matrix over GF(2^8), whose rows don't depend on the block's size.

use farqp_wire::tunnel::Shard;
use rusty_erasure::matrix::invert_gauss_jordan;
use rusty_erasure::{best_kernels, gf};

/// The SIMD kernels fall back to scalar code for a tail shorter than this.
const VECTOR_BYTES: usize = 64;

/// The distance between shards of up to `len` bytes, which are filled up with zeros.
pub fn stride(len: usize) -> usize {
    len.next_multiple_of(VECTOR_BYTES)
}

fn coefficient(parity_index: u8, data_index: usize) -> u8 {
    gf::inv(parity_index ^ data_index as u8)
}

fn multiply(matrix: &[u8], inputs: &[&[u8]], out: &mut [u8]) {
    let kernels = best_kernels();
    let mut outputs: Vec<&mut [u8]> = out.chunks_exact_mut(inputs[0].len()).collect();
    (kernels.encode)(&(kernels.init)(matrix), inputs, &mut outputs);
}

/// Fills `parity` with shards as long as the data's.
pub fn encode(data: &[&[u8]], parity: &mut [u8]) {
    let rows = (Shard::FIRST_PARITY..=u8::MAX).take(parity.len() / data[0].len());
    let matrix: Vec<u8> =
        rows.flat_map(|row| (0..data.len()).map(move |column| coefficient(row, column))).collect();
    multiply(&matrix, data, parity);
}

/// Rebuilds the missing data shards, in order, from as many distinct shards as the block has data.
/// Only the missing columns are inverted, so the cost follows the loss and not the block's size.
pub fn repair(shards: &[(u8, &[u8])], out: &mut Vec<u8>) {
    let is_parity = |index: u8| index >= Shard::FIRST_PARITY;
    let rows: Vec<u8> = shards.iter().map(|&(index, _)| index).filter(|&index| is_parity(index)).collect();
    let missing =
        (0..shards.len()).filter(|&column| shards.iter().all(|&(index, _)| usize::from(index) != column));
    let missing: Vec<usize> = missing.collect();
    let mut square: Vec<u8> =
        rows.iter().flat_map(|&row| missing.iter().map(move |&column| coefficient(row, column))).collect();
    let mut inverse = vec![0; square.len()];
    invert_gauss_jordan(&mut square, &mut inverse, rows.len())
        .expect("every square of a Cauchy matrix inverts");

    let share = |row: u8, index: u8| {
        if is_parity(index) { u8::from(index == row) } else { coefficient(row, index.into()) }
    };
    let matrix = inverse.chunks_exact(rows.len()).flat_map(|weights| {
        let rows = &rows;
        shards.iter().map(move |&(index, _)| {
            weights.iter().zip(rows).fold(0, |sum, (&weight, &row)| sum ^ gf::mul(weight, share(row, index)))
        })
    });
    let inputs: Vec<&[u8]> = shards.iter().map(|&(_, bytes)| bytes).collect();
    out.resize(rows.len() * inputs[0].len(), 0);
    multiply(&matrix.collect::<Vec<u8>>(), &inputs, out);
}

#[cfg(test)]
mod tests {
    use reed_solomon_erasure::galois_8;

    use super::*;

    #[test]
    fn parity_matches_another_library_and_repairs_any_erasures() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (data_count, parity_count, len) =
                (rng.usize(1..=128), rng.usize(1..=70), stride(rng.usize(1..300)));
            let bytes: Vec<u8> = (0..data_count * len).map(|_| rng.u8(..)).collect();
            let data: Vec<&[u8]> = bytes.chunks(len).collect();
            let mut parity = vec![0xaa; parity_count * len];
            encode(&data, &mut parity);

            for (row, shard) in (128..=u8::MAX).zip(parity.chunks(len)) {
                let mut expected = vec![0; len];
                for (column, data) in (0..).zip(&data) {
                    galois_8::mul_slice_xor(galois_8::div(1, row ^ column), data, &mut expected);
                }
                assert_eq!(shard, expected, "seed {seed}");
            }

            let mut shards: Vec<(u8, &[u8])> = (0..).zip(data.clone()).skip(1).collect();
            shards.extend((128..=u8::MAX).zip(parity.chunks(len)));
            rng.shuffle(&mut shards);
            shards.truncate(data_count);
            let lost = (0..).zip(&data).filter(|(index, _)| shards.iter().all(|(kept, _)| kept != index));
            let mut repaired = Vec::new();
            repair(&shards, &mut repaired);
            assert_eq!(
                repaired,
                lost.flat_map(|(_, shard)| shard.iter().copied()).collect::<Vec<_>>(),
                "seed {seed}"
            );
        }
    }
}
