//! The thread that plays everything around the two gateways: hosts, paths, and plain RoCE beside them.

use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use farqp_base::{Buffer, Instant};
use farqp_io::{Poller, ReceiveBatch, Waker};
use farqp_sim::WallClock;
use farqp_sim::link::{Link, Pipe};
use serde::Serialize;
use tokio::sync::watch;

use super::Conditions;
use super::hosts::{Hosts, Reading};
use super::relay::{Ports, Relay};

/// Also how soon new conditions take effect.
const READING_INTERVAL: Duration = Duration::from_millis(250);
/// Work that falls due within this time is done in one wakeup.
const SHORTEST_SLEEP: Duration = Duration::from_micros(100);
/// After this many packets, the next source has its turn.
const BATCH: usize = 64;

/// The same traffic, carried in two ways.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Readings {
    pub farqp: Reading,
    /// Through routers, on a link that differs from the main path only in having jumbo frames.
    pub plain: Reading,
}

/// Arrays have site a's entry, then site b's.
pub struct World {
    lans: [UnixDatagram; 2],
    /// The main path, then the backup.
    paths: [Relay; 2],
    hosts: Hosts,
    plain_hosts: Hosts,
    plain_link: [Pipe<Buffer>; 2],
}

impl World {
    pub fn new(lans: [UnixDatagram; 2], paths: [Ports; 2], conditions: &Conditions) -> Self {
        let link = conditions.main_path();
        let mut world = Self {
            lans,
            paths: paths.map(|ports| Relay::new(ports, &link)),
            hosts: Hosts::new(&link),
            plain_hosts: Hosts::new(&link),
            plain_link: [(); 2].map(|()| Pipe::new(link.clone(), fastrand::u64(..))),
        };
        world.apply(conditions);
        world
    }

    fn apply(&mut self, conditions: &Conditions) {
        let main = conditions.main_path();
        for (path, link) in self.paths.iter_mut().zip([main.clone(), conditions.backup_path()]) {
            path.pipes.iter_mut().for_each(|pipe| pipe.set_link(link.clone()));
        }
        self.plain_link.iter_mut().for_each(|pipe| pipe.set_link(main.clone().mtu(Link::JUMBO_MTU)));
        self.hosts.fit_to(&main);
        self.plain_hosts.fit_to(&main);
    }

    /// Runs until the sender of `conditions` is dropped. The hosts start once `tunnel_is_up` has been true.
    pub fn run(
        mut self,
        mut conditions: watch::Receiver<Conditions>,
        readings: &watch::Sender<Readings>,
        tunnel_is_up: impl Fn() -> bool,
    ) -> anyhow::Result<()> {
        let (clock, mut poller) = (WallClock::start(), Poller::new(Waker::new()?)?);
        let (mut batch, mut packet) = (ReceiveBatch::default(), vec![0; Buffer::MAX_LEN]);
        let (mut next_reading, mut has_started) = (Instant::ZERO, false);
        loop {
            let timeout = (self.deadline().map_or(next_reading, |due| due.min(next_reading)) - clock.now())
                .max(SHORTEST_SLEEP);
            let relays = self.paths.iter().flat_map(|path| &path.ports.sockets).map(AsFd::as_fd);
            poller.wait(self.lans.iter().map(AsFd::as_fd).chain(relays), Some(timeout))?;
            let now = clock.now();
            for site in 0..2 {
                for _ in (0..BATCH).filter(|_| poller.is_ready(site)) {
                    let Ok(len) = self.lans[site].recv(&mut packet) else { break };
                    self.hosts.receive(now, site, &packet[..len]);
                }
                for path in (0..2).filter(|path| poller.is_ready(2 + 2 * path + site)) {
                    self.paths[path].receive(now, site, &mut batch)?;
                }
            }
            self.paths.iter_mut().for_each(|path| path.deliver(now));
            if has_started {
                self.run_hosts(now)?;
            }

            if now >= next_reading {
                next_reading = now + READING_INTERVAL;
                has_started = has_started || tunnel_is_up();
                readings.send_replace(Readings {
                    farqp: self.hosts.read(now),
                    plain: self.plain_hosts.read(now),
                });
                match conditions.has_changed() {
                    Ok(true) => self.apply(&conditions.borrow_and_update()),
                    Ok(false) => {}
                    Err(_) => return Ok(()),
                }
            }
        }
    }

    fn run_hosts(&mut self, now: Instant) -> anyhow::Result<()> {
        for site in 0..2 {
            while let Some(packet) = self.plain_link[1 - site].receive(now) {
                self.plain_hosts.receive(now, site, &packet);
            }
        }
        self.hosts.work(now)?;
        self.plain_hosts.work(now)?;
        for site in 0..2 {
            while let Some(packet) = self.hosts.ends[site].poll_transmit(now) {
                // A full socket is a full switch queue: the packet is lost.
                let _ = self.lans[site].send(&packet);
            }
            while let Some(packet) = self.plain_hosts.ends[site].poll_transmit(now) {
                self.plain_link[site].send(now, packet);
            }
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        let paths = self.paths.iter().flat_map(|path| &path.pipes).filter_map(Pipe::next_arrival);
        let plain = self.plain_link.iter().filter_map(Pipe::next_arrival);
        paths.chain(plain).chain(self.hosts.deadline()).chain(self.plain_hosts.deadline()).min()
    }
}
