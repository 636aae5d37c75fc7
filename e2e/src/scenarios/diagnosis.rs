//! What the API, `netcheck` and `doctor` say about networks whose truth is known.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use farqp_sim::link::{Link, Policer};
use libtest_mimic::Trial;
use serde_json::Value;

use super::{own_row, row};
use crate::node::wait_for;
use crate::programs::perftest;
use crate::rig::gateway::Mode;
use crate::rig::lab::Lab;
use crate::rig::site::ip;
use crate::rig::testbed::{Setup, Testbed};

pub fn rows() -> Vec<Trial> {
    type Check = fn(&str) -> Result<()>;
    let checks: [(&str, Check); 3] = [
        ("netcheck_finds_a_policer", netcheck_finds_a_policer),
        ("netcheck_finds_a_bond", netcheck_finds_a_bond),
        ("doctor_reads_the_machine", doctor_reads_the_machine),
    ];
    let in_lab = |(name, check): (&str, Check)| own_row("diagnosis", name, check);
    let setup = Setup::new(Mode::Exact, Link::rtt_ms(100).mbps(20).loss(0.05));
    checks
        .map(in_lab)
        .into_iter()
        .chain([row("diagnosis::the_api_is_accurate", setup, the_api_is_accurate)])
        .collect()
}

fn within(share: f64, truth: f64) -> Range<f64> {
    (1.0 - share) * truth..(1.0 + share) * truth
}

fn the_api_is_accurate(bed: &mut Testbed) -> Result<()> {
    const SECS: usize = 20;
    const MARGIN_SECS: usize = 3;
    let (link, gateway) = (&bed.setup.links[0], &bed.gateways[0]);
    // While idle, since a load adds a queue to the delay that netem was given.
    let (true_rtt_ms, mut rtt_ms) = (link.rtt.as_secs_f64() * 1e3, 0.0);
    wait_for("the RTT to be within 5%", || {
        rtt_ms = gateway.figure("/rtt_ms")?;
        Ok(within(0.05, true_rtt_ms).contains(&rtt_ms))
    })?;

    let perftest_mbps = perftest::bandwidth_for(bed, "write", SECS, MARGIN_SECS, "-s 32768")?;
    let history =
        gateway.get(&format!("/api/v1/tunnels/{}/history?seconds=120", bed.sites[1].place.letter()))?;
    let points: Vec<Value> = serde_json::from_str(&history)?;
    // A point holds the two seconds before it.
    let busy = points.iter().skip_while(|point| point["goodput_tx_bps"] == 0);
    let measured: Vec<_> = busy.skip(MARGIN_SECS + 1).take(SECS - 2 * MARGIN_SECS).collect();
    let mean =
        |key| measured.iter().filter_map(|point| point[key].as_f64()).sum::<f64>() / measured.len() as f64;
    let (loss, mbps) = (mean("loss_before_fec"), mean("goodput_tx_bps") / 1e6);

    let figures = format!(
        "RTT {rtt_ms:.1} of {true_rtt_ms} ms, loss {loss:.4} of {}, goodput {mbps:.2} of {perftest_mbps:.2} Mb/s\n",
        link.loss
    );
    std::fs::write(bed.logs.join("figures.txt"), &figures)?;
    ensure!(within(0.2, link.loss).contains(&loss) && within(0.05, perftest_mbps).contains(&mbps), figures);
    Ok(())
}

/// The one path's report, which is also left with the logs.
fn netcheck(name: &str, link: Link) -> Result<Value> {
    let (lab, _wan) = Lab::across(name, &[link], "")?;
    let report = lab.sites[0].node().run(&lab.gateways[0].command("netcheck --json --seconds 12"))?;
    std::fs::write(lab.logs.join("netcheck.json"), &report)?;
    Ok(serde_json::from_str::<Value>(&report)?["paths"][0].take())
}

fn mbps(path: &Value, key: &str) -> Result<f64> {
    Ok(path[key].as_f64().with_context(|| format!("no {key} in {path}"))? / 1e6)
}

fn netcheck_finds_a_policer(name: &str) -> Result<()> {
    let policer = Some(Policer { rate_bps: 10_000_000, bucket_bytes: 64_000 });
    let path = netcheck(name, Link { policer, ..Link::rtt_ms(50) })?;
    let notes = path["notes"].to_string();
    ensure!(notes.contains("a policer") && !notes.contains("source_ports"), "{path:#}");
    ensure!(within(0.25, 10.0).contains(&mbps(&path, "capacity_bps")?), "{path:#}");
    ensure!(path["mtu"] == 1500 && path["peer_behind_nat"] == false, "{path:#}");
    Ok(())
}

fn netcheck_finds_a_bond(name: &str) -> Result<()> {
    let path = netcheck(name, Link { bond: 4, ..Link::rtt_ms(50).mbps(10) })?;
    ensure!(path["notes"].to_string().contains("`source_ports = 16` would raise it"), "{path:#}");
    ensure!(mbps(&path, "capacity_bps")? < 10.5 && mbps(&path, "sprayed_capacity_bps")? < 42.0, "{path:#}");
    Ok(())
}

fn doctor_reads_the_machine(name: &str) -> Result<()> {
    let lab = Lab::back_to_back(name, Mode::Exact)?;
    let (node, gateway) = (lab.sites[0].node(), &lab.gateways[0]);
    let doctor = || node.run(&format!("{} || echo exit $?", gateway.command("doctor")));
    let says = |lines: &[&str]| {
        let report = doctor()?;
        lines.iter().try_for_each(|line| {
            ensure!(report.contains(line), "{line:?} is missing from:\n{report}");
            Ok(())
        })
    };
    says(&["lan0 has MTU 4200, enough for any RoCE MTU", "wan0 has MTU 1500", "b: up, with an RTT"])?;
    ensure!(!doctor()?.contains("exit"), "a sound machine has errors:\n{}", doctor()?);

    ip(lab.sites[1].node(), "link set dev lan0 mtu 1500")?;
    wait_for("news of the other site's MTU", || {
        Ok(doctor()?.contains("4200 here and 1500 at the other site"))
    })?;
    says(&["a RoCE MTU of at most 1024"])?;

    node.run("ethtool -K lan0 rx-udp-gro-forwarding on")?;
    gateway.stop()?;
    ip(node, "link set dev wan0 down")?;
    says(&[
        "$ ethtool -K lan0 rx-udp-gro-forwarding off",
        "$ ip link set dev wan0 up",
        "is it running",
        "exit 3",
    ])
}
