//! One seed picks a network, a workload and faults. The simulator checks the promises throughout.
//!
//! `SEEDS=100000` runs that many, `SEEDS=500..900` a range, and `SEED=n` replays one.

mod faults;
mod network;
mod story;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use farqp_sim::seed_from_environment;

const SAMPLE: u64 = 2000;
/// More failures than this are likely the same one.
const MAX_FAILURES: usize = 20;

fn seeds() -> Range<u64> {
    let number = |text: &str| text.parse().expect("SEEDS is a count, or a range such as 500..900");
    match (seed_from_environment(), std::env::var("SEEDS")) {
        (Some(seed), _) => seed..seed + 1,
        (None, Ok(text)) => {
            text.split_once("..").map_or_else(|| 0..number(&text), |(from, to)| number(from)..number(to))
        }
        (None, Err(_)) => 0..SAMPLE,
    }
}

/// In each, a new QP's first packet lands just past what a stalled flow of its responder's QPN expects.
#[test]
fn a_stalled_flow_sends_no_nak_to_a_reused_qpn() {
    for seed in [44953, 51611, 80143] {
        story::tell(seed);
    }
}

/// In each, the first report that a path gets has been held for seconds.
#[test]
fn a_stall_is_not_taken_for_distance() {
    for seed in [13488, 24049, 27499, 28497, 55315, 76545, 93477] {
        story::tell(seed);
    }
}

/// In each, a stall ends the start with next to no rate measured.
#[test]
fn a_stall_does_not_stop_the_pace() {
    for seed in [9325, 48442, 81566, 99774] {
        story::tell(seed);
    }
}

#[test]
fn random_stories_keep_every_promise() {
    let (pending, failed) = (Mutex::new(seeds()), Mutex::new(Vec::new()));
    let next = || pending.lock().unwrap().next().filter(|_| failed.lock().unwrap().len() < MAX_FAILURES);
    let totals = Mutex::new(story::Totals::default());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    match catch_unwind(|| story::tell(seed)) {
                        Ok(outcome) => totals.lock().unwrap().add(outcome),
                        Err(_) => failed.lock().unwrap().push(seed),
                    }
                }
            });
        }
    });
    println!("{:#?}", totals.into_inner().unwrap());
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "replay each with SEED=n: {failed:?}");
}
