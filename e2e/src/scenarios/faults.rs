//! Faults in mid-transfer. The transfer ends intact or with an error, and afterwards new QPs work.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use farqp_verify::Outcome::{self, Failed, Intact, Lost, Unchecked};
use libtest_mimic::Trial;

use super::{ordinary, row};
use crate::node::wait_for;
use crate::programs::verify::Verify;
use crate::rig::filter::Filter;
use crate::rig::gateway::Mode;
use crate::rig::testbed::{Setup, Testbed};

type Fault = (&'static str, fn(&mut Testbed) -> Result<()>);

const FAULTS: [Fault; 9] = [
    ("loss_on_near_lan", |bed| lan_loss(bed, 0)),
    ("loss_on_far_lan", |bed| lan_loss(bed, 1)),
    ("short_outage", short_outage),
    ("long_outage", long_outage),
    ("responder_vanishes", responder_vanishes),
    ("qpns_reused", qpns_reused),
    ("long_rnr", long_rnr),
    ("far_gateway_killed", |bed| restart(bed, 1, &[Intact])),
    ("near_gateway_killed", |bed| restart(bed, 0, &honest_endings(bed.setup.mode))),
];

/// A retry budget of about 2 s.
const IMPATIENT: &str = "--timeout 16";

pub fn rows(mode: Mode) -> Vec<Trial> {
    let with_recovery = |(name, fault): Fault| {
        row(&format!("faults::{name}"), Setup::new(mode, ordinary()), move |bed| {
            fault(bed)?;
            Verify::start(&bed.a, &bed.b, "--count 20")?.intact().map(drop)
        })
    };
    let small_table = Setup { config: "[tunnel.limits]\nflows = 4\n", ..Setup::new(mode, ordinary()) };
    FAULTS
        .into_iter()
        .map(with_recovery)
        .chain([row("faults::full_table", small_table, full_table)])
        .collect()
}

/// Only `early` may lose what it has completed.
pub fn honest_endings(mode: Mode) -> Vec<Outcome> {
    [Intact, Failed].into_iter().chain((mode == Mode::Early).then_some(Lost)).collect()
}

fn lan_loss(bed: &Testbed, side: usize) -> Result<()> {
    let verify = Verify::under_way(bed, "--timeout 17")?;
    let loss =
        Filter::dropping(&bed.sites[side].port("lan0"), &["udp dport 4791 numgen random mod 100 < 2"])?;
    verify.intact()?;
    ensure!(loss.hits()? > 0, "the LAN lost nothing");
    Ok(())
}

/// The default retry budget is about 7 s.
fn short_outage(bed: &mut Testbed) -> Result<()> {
    let verify = Verify::under_way(bed, "")?;
    bed.wan.cut(0)?;
    sleep(Duration::from_secs(2));
    bed.wan.restore(0)?;
    verify.intact().map(drop)
}

fn long_outage(bed: &mut Testbed) -> Result<()> {
    // With many QPs and long rounds, the cut finds requests in flight, not a pause for a check.
    let verify = Verify::under_way(
        bed,
        &format!("{IMPATIENT} --count 100000 --ops write,send,send,send,read,fetch-add"),
    )?;
    bed.wan.cut(0)?;
    verify.requester.expect("retry counter exceeded")?;
    // For the other QPs to fail too.
    sleep(Duration::from_secs(2));
    let late = Filter::counting(&bed.sites[1].port("lan0"), &["udp dport 4791"])?;
    bed.wan.restore(0)?;
    verify.finish(&honest_endings(bed.setup.mode)[1..])?;
    sleep(Duration::from_secs(1));
    let late = late.hits()?;
    ensure!(bed.setup.mode == Mode::Early || late == 0, "{late} packets of failed QPs crossed the far LAN");
    Ok(())
}

fn restart(bed: &mut Testbed, side: usize, allowed: &[Outcome]) -> Result<()> {
    let verify = Verify::under_way(bed, "")?;
    bed.gateways[side].kill()?;
    bed.gateways[side].restart()?;
    verify.finish(allowed).map(drop)
}

/// Then its host reboots, so the QPs that follow get the numbers of the dead ones.
fn responder_vanishes(bed: &mut Testbed) -> Result<()> {
    let verify = Verify::under_way(bed, &format!("{IMPATIENT} --count 100000 --ops send,read"))?;
    verify.responder.signal("KILL")?;
    verify.finish(&[Unchecked])?;
    // Out of retries, or refused by a QP that has outlived its memory for a moment.
    verify.requester.expect(") failed: ")?;
    bed.b.reset_rdma()
}

/// The new QPs have the old ones' numbers and PSNs, and the same seed makes their first packets alike.
fn qpns_reused(bed: &mut Testbed) -> Result<()> {
    for count in [1, 1, 8, 8] {
        Verify::start(&bed.a, &bed.b, &format!("--ops send --count {count}"))?.intact()?;
        bed.a.reset_rdma()?;
        bed.b.reset_rdma()?;
    }
    Ok(())
}

/// The responder posts no receive buffers for longer than the retry budget, which RNR does not draw on.
fn long_rnr(bed: &mut Testbed) -> Result<()> {
    let verify = Verify::under_way(bed, &format!("{IMPATIENT} --count 500 --ops send,send-imm"))?;
    let before = bed.b.counter("send_rnr_err")?;
    verify.responder.signal("STOP")?;
    wait_for("an RNR NAK", || Ok(bed.b.counter("send_rnr_err")? > before))?;
    sleep(Duration::from_secs(4));
    verify.responder.signal("CONT")?;
    verify.intact().map(drop)
}

/// Four QPs fill the table and go on, while a fifth is refused.
fn full_table(bed: &mut Testbed) -> Result<()> {
    let established = Verify::under_way(bed, "--qps 4 --seconds 12")?;
    Verify::start(&bed.a, &bed.b, &format!("{IMPATIENT} --qps 1"))?.finish(&[Failed])?;
    ensure!(bed.gateways[0].figure("/rdma/drops/flow_table_full")? > 0.0, "the refusal was not counted");
    established.intact().map(drop)
}
