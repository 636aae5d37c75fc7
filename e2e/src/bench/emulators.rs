//! The same link from netem and from the link model, measured without farqp.

use std::time::Duration;

use anyhow::Result;
use farqp_sim::link::Link;

use super::{Benchmark, benchmark};
use crate::paths;
use crate::programs::iperf::Iperf;
use crate::rig::model_wan::ModelWan;
use crate::rig::netem::Netem;
use crate::rig::site::Site;

pub fn rows() -> Vec<Benchmark> {
    let mut rows = Vec::new();
    for (loss, congestion_control) in [(0, "cubic"), (5, "bbr")] {
        let links = move || [Link::rtt_ms(50).mbps(50).loss(f64::from(loss) / 100.0)];
        rows.push(benchmark(format!("emulators::loss_{loss}::netem"), move |_| {
            let sites = Site::new_pair()?;
            let _wan = Netem::new(&sites, &links())?;
            measure(&sites, congestion_control)
        }));
        rows.push(benchmark(format!("emulators::loss_{loss}::model"), move |name| {
            let (sites, wan) = (Site::new_pair()?, ModelWan::new(&links(), &paths::fresh_logs(name)?)?);
            wan.attach(&sites)?;
            measure(&sites, congestion_control)
        }));
    }
    rows
}

fn measure(sites: &[Site; 2], congestion_control: &str) -> Result<String> {
    let ping = || {
        let peer = sites[1].place.wan(0, 2);
        let summary = sites[0]
            .node()
            .run(&format!("ping -q -c 1000 -i 0.01 {peer} | grep -Eo '[0-9.]+% packet loss|min.* ms'"))?;
        anyhow::Ok(summary.trim().replace('\n', ", "))
    };
    let idle = ping()?;
    let tcp = Iperf::start(sites, Duration::from_secs(12), &format!("-C {congestion_control}"))?;
    let loaded = ping()?;
    Ok(format!("idle: {idle}; {congestion_control} at {:.1} Mb/s: {loaded}", tcp.finish()?))
}
