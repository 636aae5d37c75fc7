//! The agent on Soft-RoCE hosts: what it measures, what it finds, and what its gateway then shows.

use std::fs;

use anyhow::{Context, Result, ensure};
use farqp_sim::link::Link;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use super::{ordinary, row};
use crate::node::{Job, PATIENCE, wait_for};
use crate::paths::program;
use crate::programs::agent::{self, Agent};
use crate::programs::perftest;
use crate::rig::filter::Filter;
use crate::rig::gateway::Mode;
use crate::rig::host::new_port;
use crate::rig::site::ip;
use crate::rig::testbed::Testbed;

const ROCE: &str = "udp dport 4791";

pub fn rows() -> Vec<Trial> {
    let near = || agent::setup(Mode::Exact, Link::rtt_ms(10).mbps(20));
    vec![
        row("agent::dropped_roce_turns_the_verdict_red_and_names_the_lan", near(), dropped_roce),
        row("agent::a_peer_that_vanishes_in_mid_probe_is_named", near(), vanishing_peer),
        row("agent::doctor_finds_five_faults_and_its_advice_works", near(), doctor),
        row("agent::a_bad_setup_gets_one_message", near(), bad_setup),
        row("agent::a_flow_names_its_process", near(), flow_names),
        row("agent::a_probe_passes", agent::setup(Mode::Early, ordinary().mbps(20)), probe_passes),
    ]
}

/// Over IPv6, since the other scenarios probe over IPv4.
fn probe_passes(bed: &mut Testbed) -> Result<()> {
    let [a, b] = Agent::pair(bed)?;
    let _answering = b.run()?;
    let measured = a.probe(&format!("{} --seconds 1 --depth 8 --qps 2", b.socket_at(&bed.b.address6)))?;
    ensure!(measured["verify"]["outcome"] == "intact" && measured["roce_mtu"] == 4096, "{measured:#}");
    // No machine is quick enough to beat the link, though `early` completes WRITEs faster than it carries them.
    let figure = |pointer| measured.pointer(pointer).and_then(Value::as_f64).context(pointer);
    ensure!(
        figure("/latency/p50_ms")? >= 50.0 && (1.0..20e6).contains(&figure("/goodput/bps")?),
        "{measured:#}"
    );
    ensure!(a.gateway.figure("/rdma/flows_failed")? == 0.0, "the probe left failed flows behind");
    Ok(())
}

fn flow_names(bed: &mut Testbed) -> Result<()> {
    let [a, b] = Agent::pair(bed)?;
    let services = [a.run()?, b.run()?];
    let [client, server] = perftest::endless_writes(bed)?;
    for (agent, job) in [(&a, &client), (&b, &server)] {
        let expected = json!({"host": agent.name, "name": "ib_write_bw", "pid": job.pid()});
        wait_for("a flow's process", || {
            Ok(agent.process_on_flow("ib_write_bw")?.as_ref() == Some(&expected))
        })?;
    }
    let flows = bed.sites[0].node().run(&a.gateway.command("flows"))?;
    ensure!(flows.contains(&format!("ib_write_bw[{}] on host-a", client.pid())), "{flows}");

    services
        .iter()
        .try_for_each(|service| service.signal("TERM").and_then(|()| service.succeed().map(drop)))?;
    let before = a.gateway.figure("/rdma/goodput_tx_bytes")?;
    wait_for("traffic to go on without agents", || {
        Ok(a.gateway.figure("/rdma/goodput_tx_bytes")? > before + 1e6)
    })
}

/// Both agents probe, so one LAN is the far one for a and the near one for b.
fn dropped_roce(bed: &mut Testbed) -> Result<()> {
    let [a, b] = Agent::pair(bed)?;
    let probing =
        |from: &Agent, to: &Agent| from.with("\n\n", &format!("\nprobe = [\"{}\"]\n\n", to.socket()))?.run();
    let _services = [probing(&a, &b)?, probing(&b, &a)?];
    let has_metric = |agent: &Agent, name: &str, end: &str| {
        let metrics = agent.gateway.get("/metrics")?;
        Ok(metrics.lines().any(|line| line.starts_with(name) && line.contains(end)))
    };
    let passing = || wait_for("a probe to pass", || has_metric(&a, "farqp_probe_success", "} 1"));
    passing()?;

    let filter = Filter::dropping(&bed.sites[1].port("lan0"), &[ROCE])?;
    for (agent, leg, words) in [(&a, "far_lan", "on the far LAN"), (&b, "near_lan", "on the near LAN")] {
        let mut tunnel = Value::Null;
        wait_for("a red verdict", || {
            tunnel = agent.gateway.tunnel()?;
            Ok(tunnel["findings"][0]["severity"] == "error"
                && tunnel["verdict"].to_string().contains("TCP passes"))
        })?;
        ensure!(tunnel["state"] == "up" && tunnel["verdict"].to_string().contains(words), "{tunnel:#}");
        ensure!(
            has_metric(agent, "farqp_probe_failed", &format!("leg=\"{leg}\"}} 1"))?,
            "no metric names {leg}"
        );
    }
    ensure!(filter.hits()? > 0, "nothing was dropped");
    drop(filter);
    passing()?;
    wait_for("the verdict to clear", || Ok(a.gateway.tunnel()?["findings"][0]["severity"] != "error"))
}

/// The job must end with status 1, and with `words` in its only message.
fn refuses(job: &Job, words: &str) -> Result<()> {
    let (status, output) = (job.wait(PATIENCE)?, job.output());
    let steps = ["connect ", "verify ", "latency "];
    let messages: Vec<_> =
        output.trim().lines().filter(|line| !steps.iter().any(|step| line.starts_with(step))).collect();
    let is_clear = matches!(messages[..], [message] if message.contains(words));
    ensure!(
        status == 1 && is_clear,
        job.error(&format!("ended with {status}, and should say only {words:?}"))
    );
    Ok(())
}

fn vanishing_peer(bed: &mut Testbed) -> Result<()> {
    let [a, b] = Agent::pair(bed)?;
    let answering = b.run()?;
    let under_way = || {
        let probe = a.spawn(&format!("probe {} --seconds 300 --depth 2", b.socket()))?;
        probe.expect("verify ").map(|()| probe)
    };
    let probe = under_way()?;
    let unplugged = Filter::dropping(&bed.sites[1].port("lan0"), &["ether type ip"])?;
    refuses(&probe, "failed on the far LAN: the tunnel is up")?;
    drop(unplugged);

    let probe = under_way()?;
    answering.signal("KILL")?;
    refuses(&probe, "failed on the far host")
}

fn bad_setup(bed: &mut Testbed) -> Result<()> {
    let [a, b] = Agent::pair(bed)?;
    let _answering = b.run()?;
    let probe = format!("probe {}", b.socket());
    let [own, other] = [0, 1].map(|side| bed.sites[side].place.name("site"));
    fs::write(bed.logs.join("other.secret"), "the-secret-of-a-stranger")?;
    for (old, new, command, words) in [
        (":8470", ":8471", "run", "can't reach the gateway"),
        (":8470", ":8471", &probe, "failed on the near LAN: can't reach the gateway"),
        (&own, &other, "run", "is not the expected gateway"),
        ("host-a.token", "host-b.token", "run", "doesn't know the token"),
        ("host-a.token", "host-b.token", &probe, "doesn't know the token"),
        ("\"host-a\"", "\"host-b\"", "run", "may only report about the host \"host-a\""),
        ("probe.secret", "other.secret", &probe, "has another secret"),
    ] {
        refuses(&a.with(old, new)?.spawn(command)?, words)?;
    }
    refuses(
        &a.spawn(&format!("{probe} --gid-index 0"))?,
        "is link-local, which no router forwards; use index 1",
    )?;
    refuses(&a.spawn(&format!("probe {}:1", bed.b.address))?, "failed on the far host: nothing listens")?;
    let without_rdma = bed.wan.node().spawn(&format!("{} {probe}", program("farqp-agent")))?;
    refuses(&without_rdma, "this host has no RDMA device")?;

    ensure!(a.gateway.figure("/rdma/flows_opened")? == 0.0, "a probe that was refused sent RoCE");
    a.spawn(&probe)?.expect("verify ")
}

fn doctor(bed: &mut Testbed) -> Result<()> {
    let (host, place, remote) = (&bed.a, bed.sites[0].place, &*bed.b.address);
    // All that was found, and the whole answer.
    let found = |shell: &str, options: &str| {
        let (status, answer) = agent::doctor(host, shell, options)?;
        let checks = answer["checks"].as_array().context("no checks")?;
        let findings: Vec<_> = checks.iter().filter(|check| check["verdict"] != "ok").cloned().collect();
        ensure!(status == if findings.is_empty() { 0 } else { 3 }, "status {status} with {answer:#}");
        Ok((findings, answer))
    };
    let healthy = |options: &str| {
        let (findings, mut answer) = found("", options)?;
        ensure!(findings.is_empty(), "a healthy host has findings: {answer:#}");
        Ok(answer["advice"].take())
    };
    let finds = |shell: &str, options: &str, topic: &str, words: &str| {
        let (findings, answer) = found(shell, options)?;
        let is_right =
            matches!(&findings[..], [one] if one["topic"] == topic && one.to_string().contains(words));
        ensure!(is_right, "after `{shell}`, the only finding should be {topic}: {words}; it is {answer:#}");
        Ok(())
    };

    // A program that takes index 0 has a link-local GID. The advice makes it work.
    finds(
        "",
        "--gid-index 0",
        "GID",
        &format!("is link-local, which no router forwards; use index 1 ({})", host.address),
    )?;
    for remote in [remote, &bed.b.address6] {
        let (advice, port) = (healthy(remote)?, new_port());
        ensure!(advice["roce_mtu"] == 4096 && advice["rtt_ms"].as_f64() >= Some(10.0), "{advice:#}");
        let line = advice["settings"][0]["line"].as_str().context("no line for perftest")?;
        // This perftest sets up over IPv4 only, whichever GID it is given.
        let line =
            format!("{} -p {port} -n 5 -F", line.strip_suffix(remote).context("the line names no host")?);
        bed.client_server(
            port,
            &line.replace(&host.device, &bed.b.device),
            &format!("{line} {}", bed.b.address),
        )?;
    }
    ensure!(bed.gateways[0].get("/api/v1/flows")?.contains(&bed.b.address6), "no flow used IPv6");

    let (device, [network, _]) = (&host.device, place.opposite().prefixes());
    finds("ulimit -l 64", "", "memlock", "memlock unlimited")?;
    ip(bed.sites[0].node(), "link set dev lan0 mtu 1500")?;
    finds("", "", "MTU", &format!("ip link set dev {device} mtu 1500"))?;
    finds(
        &format!("ip route delete {network}"),
        remote,
        "route",
        &format!("ip route replace {remote}/32 via"),
    )?;
    finds(&format!("ip address flush dev {device} scope global"), remote, "GID", "ip address add")?;
    finds(&format!("ip link set dev {device} down"), remote, "port", &format!("ip link set dev {device} up"))
}
