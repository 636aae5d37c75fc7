//! Splits a gateway's config between engines that share nothing, each with its own host pairs.

use std::net::SocketAddr;

use crate::EngineConfig;

/// The address that the engine at `index` uses in place of a path's, at either end.
pub fn address_of_share(mut address: SocketAddr, index: usize) -> SocketAddr {
    address.set_port(address.port() + index as u16);
    address
}

impl EngineConfig {
    /// Caps and limits are divided, so that the engines together keep them.
    pub fn share(&self, index: usize, count: usize) -> Self {
        let mut share = self.clone();
        for tunnel in &mut share.tunnels {
            let (wan, rc) = (&mut tunnel.tunnel, &mut tunnel.rc);
            for path in &mut wan.paths {
                path.local = address_of_share(path.local, index);
                path.remote = path.remote.map(|remote| address_of_share(remote, index));
            }
            let caps = wan.paths.iter_mut().map(|path| &mut path.rate_bps);
            let reserved = wan.classes.iter_mut().map(|class| &mut class.reserved_bps);
            caps.chain(reserved).flatten().for_each(|bps| *bps /= count as u64);
            for limit in
                [&mut wan.memory_limit, &mut rc.memory_limit, &mut rc.max_flows, &mut rc.max_unpaired_flows]
            {
                *limit = limit.div_ceil(count);
            }
        }
        share
    }
}
