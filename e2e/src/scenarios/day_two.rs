//! What an operator does to a running gateway, under checked Soft-RoCE traffic that must not notice.

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use super::{ordinary, row};
use crate::node::wait_for;
use crate::programs::verify::Verify;
use crate::rig::gateway::{Gateway, Mode, keygen};
use crate::rig::testbed::{Setup, Testbed};

/// Messages of many packets, which even `exact` acknowledges ahead of the responder.
pub const LARGE_MESSAGES: &str =
    "--depth 2 --max-size 250000 --count 12 --ops write,write,send,send,send,read";

pub fn rows() -> Vec<Trial> {
    let setup = |mode| Setup::new(mode, ordinary());
    vec![
        row("day_two::key_rotation", setup(Mode::Exact), key_rotation),
        row("day_two::graceful_restart", setup(Mode::Exact), |bed| restart(bed, Gateway::stop)),
        row("day_two::drain_then_kill", setup(Mode::Exact), |bed| restart(bed, drain_then_kill)),
        row("day_two::drain_then_kill", setup(Mode::Early), |bed| restart(bed, drain_then_kill)),
    ]
}

fn key_rotation(bed: &mut Testbed) -> Result<()> {
    let [rotates, peer] = &bed.gateways[..] else { unreachable!() };
    let (status, new) = (rotates.status()?, keygen(&bed.logs.join("new.key"))?);
    let old = status["public_key"].as_str().unwrap_or_default();
    let verify = Verify::under_way(bed, "--seconds 10")?;

    peer.reload_with(&format!("{old}\""), &format!("{old}\"\nnext_peer_key = \"{new}\""))?;
    rotates.reload_with(&format!("{}.key", bed.sites[0].place.name("site")), "new.key")?;
    wait_for("the new key to be in use", || Ok(peer.tunnel()?["peer"]["keys"]["peer"] == new))?;
    peer.reload_with(&format!("peer_key = \"{old}\"\nnext_"), "")?;

    ensure!(verify.requester.is_running(), "the traffic ended before the rotation did");
    verify.intact()?;
    ensure!(peer.events("peer_started")? == 1, "the session began afresh");
    Ok(())
}

/// So only the command can have saved the QPs.
fn drain_then_kill(gateway: &Gateway) -> Result<()> {
    let verdict = gateway.run("drain")?;
    ensure!(verdict.contains("safe to restart"), verdict);
    gateway.kill()
}

fn restart(bed: &mut Testbed, end: fn(&Gateway) -> Result<()>) -> Result<()> {
    let verify = ahead_of_the_responder(bed, &bed.gateways[0])?;
    end(&bed.gateways[0])?;
    bed.gateways[0].restart()?;
    verify.intact().map(drop)
}

/// Returns once `near` has been seen to acknowledge ahead, so that killing it is likely to fail a QP.
pub fn ahead_of_the_responder(bed: &Testbed, near: &Gateway) -> Result<Verify> {
    let verify = Verify::under_way(bed, LARGE_MESSAGES)?;
    wait_for("packets to be acknowledged ahead", || {
        ensure!(verify.requester.is_running(), verify.requester.error("ended too soon"));
        Ok(near.figure("/rdma/flows_ahead")? > 0.0)
    })?;
    Ok(verify)
}
