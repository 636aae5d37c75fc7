//! The seeded simulator: real engines, software hosts and model links, in virtual time.

mod addresses;
mod connection;
mod faults;
mod flow;
mod gateway;
mod handshake;
mod lan;
mod ledger;
mod measure;
mod promises;
mod relayed;
mod setup;
mod site;
mod trace;
mod traffic;
mod wan;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use farqp_base::Instant;
use farqp_engine::tunnel::Transmit;
use farqp_wire::roce::Qpn;
use rustc_hash::FxHashMap;

pub use addresses::Site;
pub use connection::QpOptions;
use flow::{Barrier, Flow};
pub use flow::{Qp, Work};
use lan::Machine;
pub use lan::{Captured, Direction, HostId, Verdict};
use relayed::Relayed;
pub use relayed::{Sent, Signal};
pub use setup::{Setup, seed_from_environment};
use site::SiteState;
use wan::Path;
pub use wan::Way;

use crate::link::{Link, Nat, Pipe};

/// Things happen on a grid this fine, so that a busy gateway works in batches, as a real one does.
const TICK: Duration = Duration::from_micros(10);
/// A wait in which no work request moves for this long is a hang.
const HANG_AFTER: Duration = Duration::from_secs(120);
/// No wait may be longer, even while other work goes on.
const LONGEST_WAIT: Duration = Duration::from_secs(1800);

type Action = Box<dyn FnOnce(&mut Sim)>;

/// A running network. It checks the promises at every step, and panics when one breaks.
pub struct Sim {
    setup: Setup,
    now: Instant,
    random: fastrand::Rng,
    is_tracing: bool,
    actions: BTreeMap<(Instant, u64), Action>,
    actions_planned: u64,

    sites: Vec<SiteState>,
    paths: Vec<Path>,
    batch: Vec<u8>,
    hosts: Vec<Machine>,
    host_at: FxHashMap<IpAddr, HostId>,

    /// Two flows for each connection.
    flows: Vec<Flow>,
    connections: Vec<QpOptions>,
    qp_at: FxHashMap<(HostId, Qpn), Qp>,
    relayed: Vec<Relayed>,
    relayed_by_bytes: FxHashMap<Vec<u8>, Sent>,
    barriers: FxHashMap<(HostId, HostId), Barrier>,
    /// The longest that a request may outlive its requester, on the slowest link so far.
    max_age: Duration,
    allows_failures: bool,
    last_progress: Instant,
    meters_reset_at: Instant,
}

impl Sim {
    /// The default [`Setup`] over one path, with the tunnel up.
    pub fn new(path: Link) -> Self {
        Setup::new(path).start()
    }

    fn build(setup: Setup) -> Self {
        let mut random = fastrand::Rng::with_seed(setup.seed);
        let paths = setup.paths.iter().enumerate().map(|(index, link)| {
            let nat = setup.nat_idle_limit.map(|limit| Nat::new(Site::A.nat_address(index), limit));
            Path::new(link.clone(), nat, &mut random)
        });
        let mut sim = Self {
            paths: paths.collect(),
            sites: setup.sites().map(|site| SiteState::new(setup.engine_config(site))).collect(),
            setup,
            now: Instant::ZERO,
            random,
            is_tracing: std::env::var_os("TRACE").is_some(),
            actions: BTreeMap::new(),
            actions_planned: 0,
            batch: vec![0; Transmit::MAX_LEN],
            hosts: Vec::new(),
            host_at: FxHashMap::default(),
            flows: Vec::new(),
            connections: Vec::new(),
            qp_at: FxHashMap::default(),
            relayed: Vec::new(),
            relayed_by_bytes: FxHashMap::default(),
            barriers: FxHashMap::default(),
            max_age: Duration::ZERO,
            allows_failures: false,
            last_progress: Instant::ZERO,
            meters_reset_at: Instant::ZERO,
        };
        // Sets `max_age`.
        (0..sim.paths.len()).for_each(|path| sim.change_path(path, |link| link));
        for site in sim.setup.sites() {
            sim.add_host(site, sim.setup.profiles[site.index() % 2]);
            if !sim.setup.is_plain {
                sim.start_gateway(site);
            }
        }
        sim.add_qp();
        sim
    }

    pub fn now(&self) -> Instant {
        self.now
    }

    /// For a test's own choices, so that they follow the seed.
    pub fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.random
    }

    pub fn after(&mut self, delay: Duration, action: impl FnOnce(&mut Self) + 'static) {
        self.actions_planned += 1;
        self.actions.insert((self.now + delay, self.actions_planned), Box::new(action));
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while self.step(end) {}
    }

    /// Whether `is_done` came true within `limit`.
    pub fn run_at_most(&mut self, limit: Duration, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        let end = self.now + limit;
        while !is_done(self) {
            if !self.step(end) {
                return is_done(self);
            }
        }
        true
    }

    /// Returns how long it took.
    ///
    /// # Panics
    /// On a hang.
    #[track_caller]
    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Duration {
        let start = self.now;
        while !is_done(self) {
            let end = (self.last_progress.max(start) + HANG_AFTER).min(start + LONGEST_WAIT);
            assert!(
                self.step(end),
                "a hang: waited {:?} in vain\n{}",
                self.now - start,
                self.unfinished_work()
            );
        }
        self.now - start
    }

    /// Goes to the next moment at which something happens, or to `end` if that comes first.
    fn step(&mut self, end: Instant) -> bool {
        let tick = TICK.as_nanos() as u64;
        let on_grid = |time: Instant| {
            Instant::from_nanos(time.as_nanos().max(self.now.as_nanos() + 1).next_multiple_of(tick))
        };
        let Some(now) =
            self.next_deadline().filter(|&next| next <= end).map(on_grid).filter(|&next| next <= end)
        else {
            self.now = self.now.max(end);
            return false;
        };
        self.now = now;
        while let Some(entry) = self.actions.first_entry().filter(|entry| entry.key().0 <= now) {
            entry.remove()(self);
        }
        self.deliver_from_paths();
        self.deliver_from_hosts();
        (0..self.sites.len() as u8).for_each(|site| self.run_gateway(Site(site)));
        for host in 0..self.hosts.len() {
            if self.hosts[host].deadline().is_some_and(|deadline| deadline <= now) {
                self.run_host(HostId(host));
            }
        }
        true
    }

    fn next_deadline(&self) -> Option<Instant> {
        let arrivals = self.paths.iter().flat_map(|path| &path.pipes).filter_map(Pipe::next_arrival);
        let gateways = self.sites.iter().filter_map(|site| site.gateway.as_ref()?.deadline);
        let hosts = self.hosts.iter().filter_map(Machine::deadline);
        arrivals
            .chain(gateways)
            .chain(hosts)
            .chain(self.actions.first_key_value().map(|(key, _)| key.0))
            .min()
    }

    fn unfinished_work(&self) -> String {
        let unfinished = self.flows.iter().filter(|flow| flow.outstanding() > 0).take(8);
        let lines = unfinished.map(|flow| {
            let oldest = &flow.records[flow.completed];
            format!("{:?} has {} requests executed and waits for {oldest:?}\n", flow.endpoint, flow.executed)
        });
        lines.collect()
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let (seed, time) = (self.setup.seed, self.now.as_secs_f64());
            eprintln!(
                "stopped at {time:.6} s of virtual time; replay with SEED={seed}, and TRACE=1 to see packets"
            );
        }
    }
}
