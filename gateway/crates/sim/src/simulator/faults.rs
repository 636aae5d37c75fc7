//! Changes to the WAN and the gateways while a simulation runs.

use std::time::Duration;

use farqp_engine::TunnelConfig;

use super::gateway::Gateway;
use super::{Sim, Site, Way, promises};
use crate::link::{Link, Nat};

impl Sim {
    /// Changes both directions of a path.
    pub fn change_path(&mut self, path: usize, change: impl Fn(Link) -> Link) {
        Way::BOTH.into_iter().for_each(|way| self.change_way(path, way, &change));
    }

    pub fn change_way(&mut self, path: usize, way: Way, change: impl Fn(Link) -> Link) {
        let pipe = &mut self.paths[path].pipes[way as usize];
        let link = change(pipe.link().clone());
        // A gateway measures round trips with the queues in them, and a request then has one more way to go.
        let queue = Duration::from_secs_f64(link.queue_limit_bytes() as f64 * 8.0 / link.rate_bps as f64);
        self.max_age = self.max_age.max(promises::MAX_HOLD + (link.rtt + queue + link.reorder_by) * 2);
        pipe.set_link(link);
    }

    pub fn cut_path(&mut self, path: usize) {
        self.paths[path].cuts += 1;
        self.change_path(path, Link::cut);
    }

    /// Ends one cut. The path returns when every cut has ended.
    pub fn restore_path(&mut self, path: usize) {
        self.paths[path].cuts -= 1;
        let is_cut = self.paths[path].cuts > 0;
        self.change_path(path, |link| Link { is_cut, ..link });
    }

    /// Returns at once; the path comes back by itself.
    pub fn cut_path_for(&mut self, path: usize, time: Duration) {
        self.cut_path(path);
        self.after(time, move |sim| sim.restore_path(path));
    }

    pub fn cut_wan_for(&mut self, time: Duration) {
        (0..self.paths.len()).for_each(|path| self.cut_path_for(path, time));
    }

    /// Every path keeps what it holds, and delivers it when `time` is over.
    pub fn stall_wan_for(&mut self, time: Duration) {
        let until = self.now + time;
        self.paths.iter_mut().flat_map(|path| &mut path.pipes).for_each(|pipe| pipe.stall_until(until));
    }

    /// The NAT in front of site A on that path.
    pub fn nat(&mut self, path: usize) -> &mut Nat {
        self.paths[path].nat.as_mut().expect("the set-up has a NAT")
    }

    /// Site A fills the path with padding, as for `farqp netcheck`. Returns at once.
    pub fn set_test_load(&mut self, path: usize, source_ports: Option<u8>, time: Duration) {
        let gateway = self.sites[Site::A.index()].gateway.as_mut().expect("the gateway is running");
        gateway.set_test_load(self.now, path, source_ports, time);
    }

    /// Like `kill -9`: the gateway forgets everything and says nothing.
    pub fn kill_gateway(&mut self, site: Site) {
        let site = &mut self.sites[site.index()];
        (site.gateway, site.has_crashed) = (None, true);
    }

    /// Does nothing if it is running.
    pub fn start_gateway(&mut self, site: Site) {
        let site = &mut self.sites[site.index()];
        site.gateway.get_or_insert_with(|| Gateway::start(self.now, &site.config, &mut self.random));
    }

    /// Returns at once; the gateway comes back by itself.
    pub fn kill_gateway_for(&mut self, site: Site, time: Duration) {
        self.kill_gateway(site);
        self.after(time, move |sim| sim.start_gateway(site));
    }

    /// Changes each tunnel of a site, as a reload would.
    pub fn reconfigure(&mut self, site: Site, change: impl Fn(&mut TunnelConfig)) {
        let site = &mut self.sites[site.index()];
        site.config.tunnels.iter_mut().for_each(change);
        if let Some(gateway) = &mut site.gateway {
            gateway.configure(self.now, &site.config);
        }
        self.qps().for_each(|qp| self.judge_completion(qp));
    }

    /// Starts the handshake that would otherwise come each hour.
    pub fn rekey(&mut self) {
        self.sites.iter_mut().flat_map(|site| &mut site.gateway).for_each(|gateway| gateway.rekey(self.now));
    }
}
