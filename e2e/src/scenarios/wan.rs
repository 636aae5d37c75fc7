//! Damage that starts on the WAN in mid-transfer, and that hosts must not notice.

use anyhow::{Result, ensure};
use farqp_sim::link::Link;
use libtest_mimic::Trial;

use super::row;
use crate::node::wait_for;
use crate::programs::verify::Verify;
use crate::rig::filter::Filter;
use crate::rig::gateway::Mode;
use crate::rig::testbed::{Setup, Testbed};

const RTT_MS: u64 = 50;

/// Netem's options, and a count that rises when they take effect.
type Damage = (&'static str, &'static str, fn(&Testbed) -> Result<u64>);

const DAMAGE: [Damage; 4] = [
    // 5% of packets, in runs of 20.
    ("burst_loss", "loss gemodel 0.263% 5% 100% 0%", |bed| bed.wan.dropped()),
    ("reordering", "reorder 10%", overtaking_pings),
    ("duplication", "duplicate 10%", |bed| Ok(bed.gateways[1].figure("/drops/replayed")? as u64)),
    ("corruption", "corrupt 5%", udp_checksum_errors),
];

pub fn rows(mode: Mode) -> Vec<Trial> {
    let setup = || Setup::new(mode, Link::rtt_ms(RTT_MS).mbps(100));
    let mut rows = Vec::new();
    for (name, options, evidence) in DAMAGE {
        rows.push(row(&format!("wan::{name}"), setup(), move |bed| {
            let verify = Verify::under_way(bed, "")?;
            let before = evidence(bed)?;
            bed.wan.impair(0, options)?;
            verify.intact()?;
            wait_for("a sign that netem did it", || Ok(evidence(bed)? > before))
        }));
    }
    for path in 0..2 {
        let setup = Setup { links: vec![Link::rtt_ms(40).mbps(60), Link::rtt_ms(70).mbps(40)], ..setup() };
        rows.push(row(&format!("wan::path_{path}_cut"), setup, move |bed| cut_path(bed, path)));
    }
    rows.push(row("wan::mtu_drops_to_1280", setup(), mtu_drop));
    rows
}

/// Netem reorders by letting some packets skip the delay.
fn overtaking_pings(bed: &Testbed) -> Result<u64> {
    // Spread out, since a busy machine can delay a whole volley by more than they gain.
    let replies =
        bed.sites[0].node().run(&format!("ping -c 100 -i 0.01 {}", bed.sites[1].place.wan(0, 2)))?;
    let times = replies.split_whitespace().filter_map(|word| word.strip_prefix("time=")?.parse::<f64>().ok());
    Ok(times.filter(|&ms| ms < 0.9 * RTT_MS as f64).count() as u64)
}

fn udp_checksum_errors(bed: &Testbed) -> Result<u64> {
    Ok(bed.sites[1]
        .node()
        .run("awk '$1 == \"Udp:\" { n = $8 } END { print n }' /proc/net/snmp")?
        .trim()
        .parse()?)
}

fn cut_path(bed: &mut Testbed, path: usize) -> Result<()> {
    let verify = Verify::under_way(bed, "--qps 16")?;
    let before = bed.wan.dropped()?;
    bed.wan.cut(path)?;
    verify.intact()?;
    ensure!(bed.wan.dropped()? > before, "the cut path carried nothing");
    Ok(())
}

/// A black hole: no ICMP says so.
fn mtu_drop(bed: &mut Testbed) -> Result<()> {
    let verify = Verify::under_way(bed, "")?;
    let black_hole = Filter::dropping(&bed.sites[1].port("wan0"), &["ip length > 1280"])?;
    verify.intact()?;
    ensure!(black_hole.hits()? > 0, "no packet was too large");
    Ok(())
}
