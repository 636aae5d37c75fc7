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
    let links = || [Link::rtt_ms(50).mbps(50).loss(0.05)];
    vec![
        benchmark("emulators::netem".into(), move |_| {
            let sites = Site::new_pair()?;
            let _wan = Netem::new(&sites, &links())?;
            measure(&sites)
        }),
        benchmark("emulators::model".into(), move |name| {
            let (sites, wan) = (Site::new_pair()?, ModelWan::new(&links(), &paths::fresh_logs(name)?)?);
            wan.attach(&sites)?;
            measure(&sites)
        }),
    ]
}

fn measure(sites: &[Site; 2]) -> Result<String> {
    let ping = format!(
        "ping -q -c 1000 -i 0.005 {} | grep -Eo '[0-9.]+% packet loss|rtt.* ms'",
        sites[1].place.wan(0, 2)
    );
    let idle = sites[0].node().run(&ping)?.trim().replace('\n', ", ");
    let carried = |options| Iperf::start(sites, Duration::from_secs(10), options)?.finish();
    let (under, over, bbr) =
        (carried("-u -b 40M -l 1400")?, carried("-u -b 70M -l 1400")?, carried("-C bbr")?);
    Ok(format!("{idle}; UDP {under:.1} of 40 and {over:.1} of 70 Mb/s; BBR {bbr:.1} Mb/s"))
}
