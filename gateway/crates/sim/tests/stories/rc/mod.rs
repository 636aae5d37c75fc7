//! RC termination, seen from the hosts.

mod connections;
mod early;
mod errors;
mod hosts;
mod lan_loss;
mod limits;
mod outages;
mod pairing;
mod rates;
mod reads;
mod reuse;

use std::collections::HashMap;

use farqp_engine::Event;
use farqp_engine::rc::{self, Completion, Failure, FlowSnapshot, Limit, Role};
use farqp_sim::prelude::*;
use farqp_wire::roce::{Opcode, RcPacket, Syndrome};

const MODES: [Completion; 2] = [Completion::Exact, Completion::Early];
const PROFILES: [Profile; 2] = [Profile::SOFT_ROCE, Profile::NIC];

/// The payload that 200 Mb/s carry at WAN MTU 1500 and RoCE MTU 4096, after every header.
const CAPACITY_BPS: f64 = 200e6 * 0.935;

/// 200 Mb/s and 50 ms.
fn wan() -> Link {
    Link::rtt_ms(50)
}

/// The same set-up for each mode and each kind of host.
fn variants(setup: Setup) -> impl Iterator<Item = (Completion, Sim)> {
    MODES.into_iter().flat_map(move |mode| {
        let setup = setup.clone().completion(mode);
        PROFILES.into_iter().map(move |profile| {
            println!("{mode:?} with {:?}", profile.kind);
            (mode, setup.clone().hosts(profile).start())
        })
    })
}

fn qp() -> QpOptions {
    QpOptions::default()
}

/// A 67 ms timeout. Soft-RoCE would take 7 retries for endless.
fn impatient(options: QpOptions) -> QpOptions {
    options.with(|config| (config.timeout_code, config.retry_count) = (14, 6))
}

fn stats(sim: &Sim, site: Site) -> rc::Stats {
    sim.tunnel(site).rc
}

/// One small WRITE, after which the flow is paired.
fn pair(sim: &mut Sim, qp: Qp) {
    let write = sim.post(qp, Op::Write, 8);
    assert_eq!(sim.wait_for(write), Status::Success);
}

/// A flow whose requester is at site A.
fn near_flow(sim: &Sim, qp: Qp) -> FlowSnapshot {
    let is_it = |flow: &FlowSnapshot| {
        flow.role == Role::Near
            && flow.name.requester == sim.address(sim.host_of(qp))
            && flow.name.responder_qpn == sim.qpn(qp.peer()).get()
    };
    sim.flows(Site::A).into_iter().find(is_it).expect("the gateway lists the flow")
}

/// What an operator who looks twenty times in a second sees most often.
fn usual_limit(sim: &mut Sim, qp: Qp) -> Option<Limit> {
    let mut seen = HashMap::new();
    for _ in 0..20 {
        sim.run_for(ms(47));
        let limit = near_flow(sim, qp).limit;
        seen.entry(limit.map(|limit| limit as u8)).or_insert((0, limit)).0 += 1;
    }
    seen.into_values().find(|&(count, _)| count > 10).and_then(|(_, limit)| limit)
}

/// The cause and the lost bytes of each failed flow at site A.
fn failures(sim: &Sim) -> Vec<(Failure, u64)> {
    let failure = |(_, event): &(_, Event)| match *event {
        Event::Flow(rc::Event::FlowFailed { cause, lost_bytes, .. }) => Some((cause, lost_bytes)),
        _ => None,
    };
    sim.events(Site::A).iter().filter_map(failure).collect()
}

/// What an ACK or NAK says.
fn verdict(packet: &RcPacket) -> Option<Syndrome> {
    packet.aeth().filter(|_| packet.opcode() == Opcode::Acknowledge).map(|aeth| aeth.syndrome)
}

/// The RC packets that a captured host was sent.
fn received(sim: &Sim, host: HostId) -> impl Iterator<Item = RcPacket<'_>> {
    sim.captured(host).iter().filter(|seen| seen.direction == Direction::ToHost).filter_map(Captured::rc)
}

/// Drops the packet that is `offset` PSNs into the first QP's requests, the next time it passes.
fn drop_once(sim: &mut Sim, host: HostId, direction: Direction, offset: u32) {
    let psn = sim.first_psn(Qp::FIRST) + offset;
    sim.tap_once(host, direction, Verdict::Drop, move |packet| packet.psn() == psn);
}
