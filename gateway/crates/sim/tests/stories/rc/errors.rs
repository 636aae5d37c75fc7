//! The responder's NAKs, which must reach the same work request as on a LAN.

use farqp_wire::roce::{Fatal, RnrTimer};

use super::*;

const ACCESS_ERROR: Status = Status::Remote(Fatal::Access);

#[test]
fn a_bad_rkey_fails_its_own_write_in_exact() {
    // The long ones are acknowledged locally past the packet that the NAK names.
    for (profile, len) in PROFILES.into_iter().flat_map(|profile| [(profile, KIB), (profile, MIB)]) {
        let mut sim = Setup::new(wan()).hosts(profile).start();
        let post = |sim: &mut Sim, number| match number {
            5 => sim.post_with_bad_rkey(Qp::FIRST, Op::Write, len),
            _ => sim.post_write(len),
        };
        let writes: Vec<Work> = (1..=10).map(|number| post(&mut sim, number)).collect();
        let statuses: Vec<Status> = writes.into_iter().map(|write| sim.wait_for(write)).collect();
        assert_eq!(statuses, [&[Status::Success; 4][..], &[ACCESS_ERROR], &[Status::Flushed; 5]].concat());
        assert_eq!(sim.qp_stats(Qp::FIRST).timeouts, 0);
        assert_eq!(failures(&sim), [(Failure::AccessError, 0)]);
    }
}

#[test]
fn a_bad_rkey_fails_the_qp_and_counts_the_loss_in_early() {
    let mut sim = Setup::new(wan()).early().start();
    pair(&mut sim, Qp::FIRST);
    for number in 1..=10 {
        let write = match number {
            5 => sim.post_with_bad_rkey(Qp::FIRST, Op::Write, 10_000),
            _ => sim.post_write(10_000),
        };
        assert_eq!(sim.wait_for(write), Status::Success);
    }
    assert_eq!(stats(&sim, Site::A).bytes_at_risk, 100_000);
    sim.run_for(secs(5));
    assert_eq!(failures(&sim), [(Failure::AccessError, 60_000)]);
    assert_eq!((stats(&sim, Site::A).early_lost_bytes, stats(&sim, Site::A).bytes_at_risk), (60_000, 0));
    let next = sim.post_write(8);
    assert_eq!(sim.wait_for(next), ACCESS_ERROR);
}

#[test]
fn a_fatal_nak_waits_for_the_read_data_before_it() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        let read = sim.post(Qp::FIRST, Op::Read, 256 * KIB);
        let bad = sim.post_with_bad_rkey(Qp::FIRST, Op::Read, 8 * KIB);
        assert_eq!([read, bad].map(|work| sim.wait_for(work)), [Status::Success, ACCESS_ERROR]);
    }
}

#[test]
fn a_fatal_nak_is_repeated_for_duplicates() {
    let mut sim = Sim::new(wan());
    pair(&mut sim, Qp::FIRST);
    sim.tap_once(HostId::A, Direction::ToHost, Verdict::Drop, |nak| verdict(nak) != Some(Syndrome::ACK));
    let bad = sim.post_with_bad_rkey(Qp::FIRST, Op::Write, 64 * KIB);
    assert_eq!(sim.wait_for(bad), ACCESS_ERROR);
    assert_eq!(sim.qp_stats(Qp::FIRST).timeouts, 1);
}

#[test]
fn the_first_packet_of_a_flow_can_fail() {
    for (_, mut sim) in variants(Setup::new(wan())) {
        let bad = sim.post_with_bad_rkey(Qp::FIRST, Op::Write, 64 * KIB);
        assert_eq!(sim.wait_for(bad), ACCESS_ERROR);
    }
}

fn without_receives(timer_code: u8, rnr_retry_count: u8) -> Setup {
    Setup::new(wan()).qp(qp().receives(0).with(|config| {
        (config.rnr_timer, config.rnr_retry_count) = (RnrTimer::from_code(timer_code), rnr_retry_count);
        (config.timeout_code, config.retry_count) = (14, 6);
    }))
}

#[test]
fn a_long_wait_for_a_receive_buffer_fails_nothing() {
    let cases = [(0, Op::Send), (1, Op::Send), (14, Op::WriteImmediate(7))];
    for (timer_code, op) in cases {
        for is_paired in [false, true] {
            for (_, mut sim) in variants(without_receives(timer_code, 7)) {
                if is_paired {
                    pair(&mut sim, Qp::FIRST);
                }
                // More than `early` acknowledges ahead, so that the requester is left waiting there too.
                sim.start(Qp::FIRST, Workload::new(op, MIB, 12).count(12));
                sim.run_for(secs(3));
                assert!(sim.qp_stats(Qp::FIRST).rnr_naks_received > 0);
                sim.post_receives(Qp::FIRST, 12);
                sim.settle();
                let crossed = sim.wan_stats(0, Way::Forward).offered_bytes;
                assert!(crossed < u64::from(15 * MIB), "{crossed} bytes crossed the WAN");
            }
        }
    }
}

#[test]
fn the_requester_counts_its_own_rnr_retries_in_exact() {
    for (profile, retries) in PROFILES.into_iter().flat_map(|profile| [(profile, 0), (profile, 3)]) {
        let mut sim = without_receives(14, retries).hosts(profile).start();
        let (write, send) = (sim.post_write(MIB), sim.post(Qp::FIRST, Op::Send, MIB));
        assert_eq!([write, send].map(|work| sim.wait_for(work)), [Status::Success, Status::RnrRetryExceeded]);
        // The far side never tried by itself, and took no sequence NAK behind an RNR NAK for loss.
        sim.post_receives(Qp::FIRST, 1);
        sim.run_for(secs(2));
        assert!(!sim.is_executed(send));
        assert_eq!(sim.qp_stats(Qp::FIRST.peer()).rnr_naks_sent, u64::from(retries) + 1);
    }
}

#[test]
fn early_hides_rnr_from_a_requester_that_is_not_waiting() {
    let mut sim = without_receives(14, 0).early().start();
    pair(&mut sim, Qp::FIRST);
    let send = sim.post(Qp::FIRST, Op::Send, 64 * KIB);
    assert_eq!(sim.wait_for(send), Status::Success);
    sim.run_for(secs(30));
    sim.post_receives(Qp::FIRST, 1);
    sim.run_until(|sim| sim.is_executed(send));
    assert_eq!((sim.qp_stats(Qp::FIRST).rnr_naks_received, failures(&sim)), (0, vec![]));
}
