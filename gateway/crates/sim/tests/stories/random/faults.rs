//! The faults that a story draws from.

use farqp_base::Instant;
use farqp_sim::prelude::*;

use super::network::{Draw, patient_options};
use super::story::Story;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Fault {
    ShortOutage,
    /// About as long as the retry budget, or much longer.
    LongOutage,
    /// The WAN holds what is on it, and delivers it late.
    Stall,
    /// In the middle of an outage or a stall.
    RequesterGivesUp,
    PathCut,
    HeavyLoss,
    MtuBlackHole,
    NatRebinding,
    NearGatewayKilled,
    FarGatewayKilled,
    BothGatewaysKilled,
    LanLoss,
    /// Reordering, duplication and corruption.
    LanDisorder,
    LanOutage,
    ReceiverNotReady,
    BadRkey,
    RequesterVanishes,
    ResponderVanishes,
    Disconnect,
    /// Both ends are destroyed, and come back with the same QPNs and PSNs.
    QpnReuse,
}

impl Fault {
    pub fn draw(story: &mut Story) -> Self {
        loop {
            let fault = story.random.pick(<Self as strum::VariantArray>::VARIANTS);
            let is_possible = fault != Self::NatRebinding || story.network.has_nat;
            if is_possible && (fault.is_survivable() || !story.is_gentle) {
                return fault;
            }
        }
    }

    /// Whether a QP with a retry budget of seven seconds has to live through it.
    fn is_survivable(self) -> bool {
        matches!(
            self,
            Self::ShortOutage
                | Self::PathCut
                | Self::MtuBlackHole
                | Self::NatRebinding
                | Self::ReceiverNotReady
        )
    }

    /// Whether it surely met a request. `lan_damage` counts the packets that the LANs disturbed meanwhile.
    pub fn has_hit(self, lan_damage: u64) -> bool {
        match self {
            Self::LanLoss | Self::LanDisorder => lan_damage > 0,
            // These may have met nothing but the tunnel's own probes.
            Self::PathCut | Self::HeavyLoss | Self::MtuBlackHole => false,
            _ => true,
        }
    }

    /// Returns when it will be over.
    pub fn strike(self, story: &mut Story, victim: Qp) -> Instant {
        story.may_fail |= !self.is_survivable();
        let Story { sim, random, network, .. } = story;
        let hosts = [victim, victim.peer()].map(|end| sim.host_of(end));
        let [near, far] = hosts.map(|host| sim.site_of(host));
        let host = random.pick(&hosts);
        let path = random.usize(..network.paths.len());
        let time = match self {
            Self::LongOutage => ms(random.spread(1000, 20_000)),
            Self::Stall | Self::RequesterGivesUp | Self::LanOutage => ms(random.spread(50, 10_000)),
            Self::NearGatewayKilled | Self::FarGatewayKilled | Self::BothGatewaysKilled => {
                ms(random.spread(1, 10_000))
            }
            _ => ms(random.spread(10, 1000)),
        };
        let mut change_paths_for = |change: &dyn Fn(Link) -> Link| {
            for (path, link) in network.paths.iter().cloned().enumerate() {
                sim.change_path(path, change);
                sim.after(time, move |sim| {
                    sim.change_path(path, |now| Link { is_cut: now.is_cut, ..link.clone() })
                });
            }
        };
        match self {
            Self::HeavyLoss => change_paths_for(&|link| link.loss(0.4)),
            Self::MtuBlackHole => change_paths_for(&|link| link.mtu(1280)),
            Self::ShortOutage | Self::LongOutage => sim.cut_wan_for(time),
            Self::Stall => sim.stall_wan_for(time),
            Self::RequesterGivesUp => {
                if random.bool() {
                    sim.stall_wan_for(time)
                } else {
                    sim.cut_wan_for(time)
                }
                sim.after(time.mul_f64(random.f64()), move |sim| sim.destroy(victim));
            }
            Self::PathCut => sim.cut_path_for(path, time),
            Self::NatRebinding => (0..network.paths.len()).for_each(|path| sim.nat(path).rebind()),
            Self::NearGatewayKilled => sim.kill_gateway_for(near, time),
            Self::FarGatewayKilled => sim.kill_gateway_for(far, time),
            Self::BothGatewaysKilled => {
                sim.kill_gateway_for(near, time);
                sim.kill_gateway_for(far, time.mul_f64(random.f64()));
            }
            Self::LanLoss | Self::LanDisorder | Self::LanOutage => {
                let link = network.lan.clone();
                let reorder_by = Duration::from_micros(random.spread(10, 2000));
                sim.set_lan(
                    host,
                    match self {
                        Self::LanLoss => link.clone().loss(random.spread(2, 30) as f64 / 100.0),
                        Self::LanDisorder => {
                            link.clone().reordering(0.1, reorder_by).duplication(0.1).corruption(0.02)
                        }
                        _ => link.clone().cut(),
                    },
                );
                sim.after(time, move |sim| sim.set_lan(host, link));
            }
            Self::ReceiverNotReady => return starve_receiver(story, hosts),
            Self::BadRkey => drop(sim.post_with_bad_rkey(
                victim,
                random.pick(&[Op::Write, Op::Read, Op::FetchAdd(1)]),
                2000,
            )),
            Self::RequesterVanishes => sim.destroy(victim),
            Self::ResponderVanishes => sim.destroy(victim.peer()),
            Self::Disconnect => sim.disconnect(victim),
            Self::QpnReuse => rebuild(story, hosts),
        }
        if story.random.chance(0.1) {
            story.sim.rekey();
        }
        story.sim.now() + time
    }
}

/// A new connection sends more messages than its peer has buffers, for up to ten seconds.
fn starve_receiver(story: &mut Story, hosts: [HostId; 2]) -> Instant {
    let time = ms(story.random.spread(5, 10_000));
    let mut options = patient_options().receives(story.random.u64(..3));
    options.config.rnr_timer = farqp_wire::roce::RnrTimer::from_code(if time > ms(200) { 0 } else { 20 });
    let qp = story.connect(hosts, options);
    for _ in 0..6 {
        let op = story.random.pick(&[Op::Send, Op::Send, Op::WriteImmediate(1)]);
        story.post(qp, op);
        story.post(qp, Op::Write);
    }
    story
        .sim
        .after(time, move |sim| [qp, qp.peer()].into_iter().for_each(|end| sim.post_receives(end, u64::MAX)));
    story.sim.now() + time
}

/// Rebuilds every connection that was opened between two hosts, with the partners shuffled.
fn rebuild(story: &mut Story, hosts: [HostId; 2]) {
    let sim = &mut story.sim;
    let is_between = |qp: Qp| hosts.contains(&sim.host_of(qp)) && hosts.contains(&sim.host_of(qp.peer()));
    let old: Vec<_> = story.connections.extract_if(.., |&mut (qp, _)| is_between(qp)).collect();
    let ends = |qp: Qp| if sim.host_of(qp) == hosts[0] { [qp, qp.peer()] } else { [qp.peer(), qp] };
    let (qpns, mut partners): (Vec<_>, Vec<_>) =
        old.iter().map(|&(qp, _)| ends(qp).map(|end| sim.qpn(end)).into()).unzip();
    if story.random.bool() {
        story.random.shuffle(&mut partners);
    }
    let old_ends = || old.iter().flat_map(|&(qp, _)| [qp, qp.peer()]);
    old_ends().for_each(|end| sim.destroy(end));
    // Sooner than this, the old QPs' packets would reach the new ones without any gateway.
    sim.run_for(secs(1) + story.rtt * 4);
    // `early` goes on delivering without its requester, and can't know that the responder is a new one.
    if old_ends().any(|end| sim.is_early(end) && !sim.is_drained(end)) {
        sim.run_for(secs(20));
    }
    for ((qpn, partner), (_, options)) in qpns.into_iter().zip(partners).zip(old) {
        story.connect(hosts, QpOptions { qpns: Some([qpn, partner]), receives: u64::MAX, ..options });
    }
}
