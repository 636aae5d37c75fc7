//! The plot that every seed follows: work, a fault in the middle of it, and proof of life afterwards.

use std::collections::BTreeMap;

use farqp_base::Instant;
use farqp_engine::{Event, rc};
use farqp_sim::prelude::*;
use fastrand::Rng;

use super::faults::Fault;
use super::network::{Draw, Network, draw_options, draw_profile, patient_options};

const MIN_WORK_REQUESTS: usize = 200;
/// In each round that is added because no fault has hit traffic yet.
const EXTRA_WORK_REQUESTS: usize = 30;
const OPS: [Op; 16] = [
    Op::Write,
    Op::Write,
    Op::Write,
    Op::Write,
    Op::WriteImmediate(0xfa12),
    Op::Send,
    Op::Send,
    Op::SendImmediate(7),
    Op::SendInvalidate(9),
    Op::Read,
    Op::Read,
    Op::Read,
    Op::FetchAdd(1),
    Op::CompareSwap { compare: 3, swap: 1000 },
    Op::AtomicWrite,
    Op::Flush,
];

/// What the stories came to, which shows that they are not idle.
#[derive(Debug, Default)]
pub struct Totals {
    stories: u64,
    stories_without_a_failure: u64,
    succeeded: usize,
    failed: usize,
    faults: BTreeMap<Fault, u64>,
}

impl Totals {
    pub fn add(&mut self, outcome: Outcome) {
        self.stories += 1;
        self.stories_without_a_failure += u64::from(outcome.failed == 0);
        self.succeeded += outcome.succeeded;
        self.failed += outcome.failed;
        outcome.faults.into_iter().for_each(|fault| *self.faults.entry(fault).or_default() += 1);
    }
}

pub struct Outcome {
    succeeded: usize,
    failed: usize,
    faults: Vec<Fault>,
}

pub struct Story {
    pub sim: Sim,
    pub random: Rng,
    pub network: Network,
    /// By site.
    pub hosts: Vec<Vec<HostId>>,
    /// The active ends of the connections that work is posted on.
    pub connections: Vec<(Qp, QpOptions)>,
    /// Of the slowest path.
    pub rtt: Duration,
    /// Whether something has happened that a QP need not survive.
    pub may_fail: bool,
    /// Only faults that every QP must survive, so that any failure is a bug.
    pub is_gentle: bool,
    /// The share of large messages, in percent.
    large_percent: u8,
    seed: u64,
    was_hit: bool,
    /// When every fault so far is over.
    calm_at: Instant,
    ops: Vec<Op>,
    posted: Vec<Work>,
}

pub fn tell(seed: u64) -> Outcome {
    let mut story = Story::begin(seed);
    let rounds = story.random.usize(1..=3);
    let mut faults = Vec::new();
    while faults.len() < rounds || !story.was_hit {
        let share =
            if faults.len() < rounds { MIN_WORK_REQUESTS.div_ceil(rounds) } else { EXTRA_WORK_REQUESTS };
        faults.push(story.round(share));
    }
    story.end(faults)
}

impl Story {
    fn begin(seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let network = Network::draw(seed, &mut random);
        let mut sim = network.setup.clone().start();
        let sites = network.tunnels.iter().map(|(_, high)| high.0).max().unwrap_or(0) + 1;
        let hosts = (0..sites).map(|site| {
            let more =
                (0..random.pick(&[0, 0, 1, 3])).map(|_| sim.add_host(Site(site), draw_profile(&mut random)));
            [HostId(site.into())].into_iter().chain(more).collect()
        });
        let hosts = hosts.collect();
        // A few kinds at a time reach states that an even mix of all would dilute.
        let ops = (0..random.pick(&[1, 2, 4, 16])).map(|_| random.pick(&OPS)).collect();
        let rtt = network.paths.iter().map(|link| link.rtt).max().unwrap_or_default();
        let may_fail = network.is_cramped;
        let (is_gentle, large_percent) = (random.chance(0.25), if random.chance(0.04) { 30 } else { 1 });
        let mut story = Self {
            sim,
            random,
            network,
            hosts,
            connections: Vec::new(),
            rtt,
            may_fail,
            is_gentle,
            large_percent,
            seed,
            was_hit: false,
            calm_at: Instant::ZERO,
            ops,
            posted: Vec::new(),
        };
        story.note(format_args!("paths {:#?}", story.network.paths));
        for _ in 0..story.random.spread(1, 12) {
            let is_impatient = story.random.chance(0.05);
            story.may_fail |= is_impatient;
            let (hosts, mut options) = (story.draw_hosts(), draw_options(&mut story.random, is_impatient));
            // Kept by a rebuilt connection, which then repeats its predecessor's addresses and bytes.
            options.data = story.random.bool().then_some(story.connections.len() as u64);
            story.connect(hosts, options);
        }
        story
    }

    /// A line in the trace.
    pub fn note(&self, text: std::fmt::Arguments) {
        self.sim.trace(text);
    }

    /// Two hosts that a tunnel joins.
    fn draw_hosts(&mut self) -> [HostId; 2] {
        let (low, high) = self.random.pick(&self.network.tunnels);
        let sites = if self.random.bool() { [low, high] } else { [high, low] };
        sites.map(|site| self.random.pick(&self.hosts[usize::from(site.0)]))
    }

    pub fn connect(&mut self, [active, passive]: [HostId; 2], mut options: QpOptions) -> Qp {
        // Ports follow the QPNs, or are all the same, or differ in every way from one connection to the next.
        let count = self.connections.len();
        let mixed = [None, Some(0xc000), None, Some(0xc000 + count as u16)][count % 4];
        options.config.source_port = [None, Some(0xc000), mixed][self.seed as usize % 3];
        let qp = self.sim.connect(active, passive, options);
        let qpns = [qp, qp.peer()].map(|end| self.sim.qpn(end).get());
        let profiles = [active, passive].map(|host| self.sim.profile(host));
        self.note(format_args!(
            "{qp:?} joins {active:?} and {passive:?}, QPNs {qpns:?}: {options:?} {profiles:?}"
        ));
        self.connections.push((qp, options));
        qp
    }

    /// Mostly an active end, so that some connections carry requests one way only.
    pub fn draw_qp(&mut self) -> Qp {
        let (qp, _) = self.random.pick(&self.connections);
        if self.random.chance(0.3) { qp.peer() } else { qp }
    }

    pub fn post(&mut self, qp: Qp, op: Op) {
        let mtu = self.sim.mtu(qp).bytes();
        let len = match self.random.u8(..100) {
            share if share < self.large_percent => self.random.u32(..60_000),
            85..89 => 0,
            89.. => mtu * self.random.u32(1..3),
            _ => self.random.spread(1, 4 * u64::from(mtu.min(1024))) as u32,
        };
        self.posted.push(self.sim.post(qp, op, len));
    }

    /// Posts `count` work requests in bursts, with news of completions in between.
    pub fn work(&mut self, count: usize) {
        let goal = self.posted.len() + count;
        // As a collective operation does. Flows that start together are the hardest to tell apart.
        if self.random.chance(0.3) {
            for (qp, _) in self.connections.clone() {
                let op = self.random.pick(&self.ops);
                self.post(qp, op);
            }
        }
        while self.posted.len() < goal {
            let pause = self.rtt.mul_f64(self.random.f64().powi(4) * 2.0);
            self.sim.run_for(pause);
            let qp = self.draw_qp();
            if self.random.chance(0.3) {
                let (from, to) = (self.sim.host_of(qp), self.sim.host_of(qp.peer()));
                self.sim.signal(from, to, self.random.pick(&Signal::ALL));
            }
            for _ in 0..self.random.spread(1, 24) {
                let op = self.random.pick(&self.ops);
                self.post(qp, op);
            }
        }
    }

    fn round(&mut self, work_requests: usize) -> Fault {
        let before = self.random.usize(1..work_requests);
        self.work(before);
        // The fault strikes a request that is on its way, at any point of that way.
        let fault = Fault::draw(self);
        if fault == Fault::QpnReuse {
            // A stall would carry old packets to the new QPs, with or without gateways.
            self.wait_for_calm();
        }
        let victim = self.live_qp();
        let last = self.sim.post(victim, self.random.pick(&self.ops), 3000);
        self.posted.push(last);
        let delay = self.rtt.mul_f64(self.random.f64() * 0.6);
        self.sim.run_at_most(delay, |sim| {
            sim.is_executed(last) || sim.status(last).is_some_and(|status| status != Status::Success)
        });
        self.post(victim, Op::Write);
        self.note(format_args!("{fault:?} strikes {victim:?}"));
        let lan_damage = self.lan_damage();
        let end = fault.strike(self, victim);
        self.work(work_requests - before);
        self.calm_at = self.calm_at.max(end);
        if self.random.chance(0.6) {
            self.wait_for_calm();
        }
        self.was_hit |= fault.has_hit(self.lan_damage() - lan_damage);
        fault
    }

    pub fn wait_for_calm(&mut self) {
        self.sim.run_for(self.calm_at - self.sim.now());
    }

    fn lan_damage(&self) -> u64 {
        let damage = |&host| Direction::BOTH.map(|way| self.sim.lan(host, way).stats().disturbed());
        self.hosts.iter().flatten().flat_map(damage).sum()
    }

    /// A QP with both ends alive, opened afresh if there is none.
    fn live_qp(&mut self) -> Qp {
        let qp = self.draw_qp();
        if [qp, qp.peer()].iter().all(|&end| self.sim.is_alive(end)) {
            return qp;
        }
        let (hosts, options) = (self.draw_hosts(), draw_options(&mut self.random, false));
        self.connect(hosts, options)
    }

    fn end(mut self, faults: Vec<Fault>) -> Outcome {
        self.wait_for_calm();
        self.sim.settle();
        // The barrier fails an early WRITE that is stuck behind a SEND, where a LAN would wait for the receiver.
        let mut events = (0..self.hosts.len() as u8).flat_map(|site| self.sim.events(Site(site)));
        self.may_fail |= faults.contains(&Fault::ReceiverNotReady)
            && events.any(|(_, event)| {
                matches!(event, Event::Flow(rc::Event::FlowFailed { cause: rc::Failure::BarrierTimeout, .. }))
            });
        let is_success = |work: &&Work| self.sim.status(**work) == Some(Status::Success);
        let succeeded = self.posted.iter().filter(is_success).count();
        if let Some(&work) = self.posted.iter().find(|work| !self.may_fail && !is_success(work)) {
            panic!("{work:?} got {:?} after no more than {faults:?}", self.sim.status(work));
        }

        if !self.network.is_cramped {
            self.sim.wait_until_up();
            let hosts = self.draw_hosts();
            let qp = self.connect(hosts, patient_options());
            for work in [Op::Write, Op::Read, Op::Send, Op::FetchAdd(1)].map(|op| self.sim.post(qp, op, 5000))
            {
                assert_eq!(self.sim.wait_for(work), Status::Success, "a new QP fails after {faults:?}");
            }
        }
        Outcome { succeeded, failed: self.posted.len() - succeeded, faults }
    }
}
