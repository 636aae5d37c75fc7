//! Draws a topology: sites, paths, hosts and the settings of their QPs.

use farqp_engine::rc::{Completion, Rule};
use farqp_engine::tunnel::{ClassConfig, Fec};
use farqp_sim::host::Kind;
use farqp_sim::prelude::*;
use farqp_wire::roce::{Mtu, RnrTimer};
use fastrand::Rng;

const DSCPS: [u8; 3] = [0, 26, 46];

pub trait Draw {
    fn chance(&mut self, chance: f64) -> bool;
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T;
    /// Each order of magnitude is as likely as the next.
    fn spread(&mut self, low: u64, high: u64) -> u64;
}

impl Draw for Rng {
    fn chance(&mut self, chance: f64) -> bool {
        self.f64() < chance
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())]
    }

    fn spread(&mut self, low: u64, high: u64) -> u64 {
        (low as f64 * (high as f64 / low as f64).powf(self.f64())) as u64
    }
}

pub struct Network {
    pub setup: Setup,
    pub paths: Vec<Link>,
    pub lan: Link,
    /// The pairs of sites that have a tunnel.
    pub tunnels: Vec<(Site, Site)>,
    pub has_nat: bool,
    /// Limits so low that flows are refused.
    pub is_cramped: bool,
}

impl Network {
    pub fn draw(seed: u64, random: &mut Rng) -> Self {
        let paths: Vec<_> = (0..random.pick(&[1, 1, 2, 3])).map(|_| draw_path(random)).collect();
        let lan = Link::lan().mbps(random.spread(1000, 100_000));
        let mut setup = Setup::new(paths[0].clone()).seed(seed).lan(lan.clone());
        setup = paths[1..].iter().cloned().fold(setup, Setup::path);
        setup = setup.requester_and_responder(draw_profile(random), draw_profile(random));

        let mut tunnels = vec![(Site::A, Site::B)];
        for (low, high) in [(Site::A, Site(2)), (Site::B, Site(2))] {
            if random.chance(0.15) {
                tunnels.push((low, high));
                setup = setup.tunnel_between(low, high);
            }
        }
        if random.chance(0.25) {
            setup = setup.ipv6();
        }
        let has_nat = random.chance(0.15);
        if has_nat {
            setup = setup.nat(secs(20));
        }

        let is_cramped = random.chance(0.1);
        let memory_limit = random.chance(0.2).then(|| random.spread(1 << 20, 64 << 20) as usize);
        let (max_flows, fec) =
            (random.usize(2..8), random.pick(&[Fec::Auto, Fec::Auto, Fec::Auto, Fec::Off]));
        let (source_ports, has_classes) = (random.pick(&[1, 1, 1, 4]), random.chance(0.3));
        let (completion, rule) =
            (draw_completion(random), random.chance(0.2).then(|| draw_completion(random)));
        setup = setup.configure(move |config| {
            config.rc.completion = completion;
            config.rc.rules.extend(rule.map(|completion| Rule {
                completion,
                dscps: vec![26],
                ..Rule::default()
            }));
            config.tunnel.fec = fec;
            config.tunnel.paths.iter_mut().for_each(|path| path.source_ports = source_ports);
            if has_classes {
                let urgent =
                    ClassConfig { priority: true, duplicate: true, ..ClassConfig::new("urgent", &[46]) };
                config.tunnel.classes =
                    vec![urgent, ClassConfig { weight: 3, ..ClassConfig::new("storage", &[26]) }];
            }
            if let Some(limit) = memory_limit {
                (config.rc.memory_limit, config.tunnel.memory_limit) = (limit, limit);
            }
            if is_cramped {
                (config.rc.max_flows, config.rc.max_unpaired_flows) = (max_flows, max_flows / 2);
            }
        });
        Self { setup, paths, lan, tunnels, has_nat, is_cramped }
    }
}

fn draw_completion(random: &mut Rng) -> Completion {
    random.pick(&[Completion::Exact, Completion::Exact, Completion::Early])
}

fn draw_path(random: &mut Rng) -> Link {
    let mut link = Link::rtt_ms(random.spread(1, 200)).mbps(random.spread(50, 10_000));
    link = link.mtu(random.pick(&[1280, 1500, 1500, 9000]));
    if random.chance(0.7) {
        link = link.loss(random.spread(1, 100) as f64 / 1000.0);
    }
    if random.chance(0.2) {
        link = link.in_bursts_of(random.u32(2..6));
    }
    if random.chance(0.25) {
        link = link.reordering(random.f64() / 4.0, Duration::from_micros(random.spread(100, 20_000)));
    }
    if random.chance(0.2) {
        link = link.duplication(0.05).corruption(0.01);
    }
    match random.u8(..16) {
        0 => link.buffer_bytes(30_000),
        1 => link.policer(40, 64_000),
        2 => link.ecn_above(ms(1)),
        3 => link.bond(4),
        _ => link,
    }
}

pub fn draw_profile(random: &mut Rng) -> Profile {
    let base = random.pick(&[Profile::SOFT_ROCE, Profile::NIC]);
    if random.bool() {
        return base;
    }
    Profile {
        ack_req_every: random.pick(&[1, 16, base.ack_req_every]),
        mig_req: random.bool(),
        counts_ip_id: random.bool(),
        udp_checksum: random.bool(),
        sends_credits: random.bool(),
        first_timeout: (base.kind == Kind::Nic && random.chance(0.3)).then(|| ms(random.spread(1, 20))),
        ..base
    }
}

/// Soft-RoCE never gives up at a retry count of 7, and so would hang where it should fail.
pub fn patient_options() -> QpOptions {
    QpOptions::default().with(|config| config.retry_count = 6)
}

/// Only an impatient QP may fail while nothing is wrong.
pub fn draw_options(random: &mut Rng, is_impatient: bool) -> QpOptions {
    let mut options = patient_options().dscp(random.pick(&DSCPS));
    options.config.mtu = random.pick(&[Mtu::B256, Mtu::B256, Mtu::B512, Mtu::B1024, Mtu::B4096]);
    options.config.read_depth = random.pick(&[1, 4, 16]);
    options.config.rnr_timer = RnrTimer::from_code(random.pick(&[0, 12, 20, 24]));
    options.peer_dscp = random.chance(0.2).then(|| random.pick(&DSCPS));
    if is_impatient {
        options.config.timeout_code = random.u8(12..18);
        options.config.retry_count = random.u8(..7);
        options.config.rnr_retry_count = random.pick(&[0, 3, 7]);
    }
    match random.u8(..5) {
        0 | 1 => options.first_psn(0),
        2 => options.first_psn(0xff_ffff - random.u32(..100)),
        3 => options.cm(4420),
        _ => options,
    }
}
