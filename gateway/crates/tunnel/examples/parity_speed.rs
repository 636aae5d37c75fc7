//! Times the erasure code beside reed-solomon-erasure, on the block shapes of a path with 5% loss.

#[path = "../src/fec/code.rs"]
mod code;

use std::hint::black_box;
use std::time::{Duration, Instant};

use reed_solomon_erasure::galois_8::ReedSolomon;

const SHARD_BYTES: usize = 1439;

fn gigabytes_per_second(block_bytes: usize, mut code_one_block: impl FnMut()) -> f64 {
    let (start, mut blocks) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(300) {
        code_one_block();
        blocks += 1;
    }
    (blocks * block_bytes) as f64 / start.elapsed().as_secs_f64() / 1e9
}

fn main() {
    let mut random = fastrand::Rng::with_seed(1);
    println!("GB/s of data: encode, ours / theirs; repair, ours / theirs");
    for (data_count, parity_count) in [(3, 3), (48, 11), (128, 19)] {
        let (len, block_bytes) = (code::stride(SHARD_BYTES), data_count * SHARD_BYTES);
        let mut shards: Vec<Vec<u8>> =
            (0..data_count + parity_count).map(|_| vec![random.u8(..); len]).collect();
        let theirs = ReedSolomon::new(data_count, parity_count).expect("a valid shape");
        let their_encode =
            gigabytes_per_second(block_bytes, || theirs.encode(&mut shards).expect("equal shards"));
        let data: Vec<&[u8]> = shards[..data_count].iter().map(Vec::as_slice).collect();
        let (mut parity, mut repaired) = (vec![0; parity_count * len], Vec::new());
        let our_encode = gigabytes_per_second(block_bytes, || code::encode(black_box(&data), &mut parity));

        let mut fresh_losses = || random.choose_multiple(0..data_count, data_count.div_ceil(20));
        let our_repair = gigabytes_per_second(block_bytes, || {
            let lost = fresh_losses();
            let kept = (0..).zip(data.iter().copied()).filter(|&(index, _)| !lost.contains(&index.into()));
            let arrived: Vec<_> = kept.chain((128..).zip(parity.chunks(len)).take(lost.len())).collect();
            code::repair(&arrived, black_box(&mut repaired));
        });
        let mut flagged: Vec<_> = shards.iter().map(|shard| (shard.clone(), true)).collect();
        let their_repair = gigabytes_per_second(block_bytes, || {
            let lost = fresh_losses();
            flagged.iter_mut().enumerate().for_each(|(index, shard)| shard.1 = !lost.contains(&index));
            theirs.reconstruct_data(&mut flagged).expect("enough shards");
        });
        println!(
            "{data_count} + {parity_count}: {our_encode:.2} / {their_encode:.2}; {our_repair:.2} / {their_repair:.2}"
        );
    }
}
