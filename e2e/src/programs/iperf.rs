//! iperf3 between the WAN addresses of two sites.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::node::{Job, PATIENCE};
use crate::rig::host::new_port;
use crate::rig::site::{Site, tune_tcp};

pub struct Iperf {
    client: Job,
    _server: Job,
    duration: Duration,
}

impl Iperf {
    pub fn start(sites: &[Site; 2], duration: Duration, options: &str) -> Result<Self> {
        sites.iter().try_for_each(|site| tune_tcp(site.node()))?;
        let (address, port, seconds) = (sites[1].place.wan(0, 2), new_port(), duration.as_secs());
        let server = sites[1].node().spawn(&format!("exec iperf3 -s -1 -p {port} --forceflush"))?;
        server.expect("listening")?;
        let client = sites[0]
            .node()
            .spawn(&format!("exec iperf3 -c {address} -p {port} -t {seconds} -J {options}"))?;
        Ok(Self { client, _server: server, duration })
    }

    /// What the server received, in Mb/s.
    pub fn finish(self) -> Result<f64> {
        let result: Value = serde_json::from_str(&self.client.succeed_within(self.duration + PATIENCE)?)?;
        Ok(result["end"]["sum_received"]["bits_per_second"].as_f64().context("iperf3 gave no rate")? / 1e6)
    }
}
