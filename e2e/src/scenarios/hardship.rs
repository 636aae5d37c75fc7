//! A gateway on a machine that is unkind to it: small buffers, too much traffic, a clock that jumps.

use std::fs;

use anyhow::{Context, Result, ensure};
use farqp_sim::link::Link;
use libtest_mimic::Trial;
use serde_json::Value;

use super::own_row;
use crate::node::wait_for;
use crate::paths::{self, program, quote_path};
use crate::programs::load::{Load, Timing};
use crate::rig::gateway::{Gateway, keygen};
use crate::rig::guests;
use crate::rig::lab::Lab;

pub fn rows() -> Vec<Trial> {
    type Check = fn(&str) -> Result<()>;
    let checks: [(&str, Check); 3] = [
        ("capped_socket_buffers", capped_socket_buffers),
        ("overload", overload),
        ("clock_steps", clock_steps),
    ];
    let row = |(name, check): (&str, Check)| own_row("hardship", name, check);
    checks.map(row).into()
}

/// In a guest, whose kernel has the usual cap. A user namespace takes away the right to exceed it.
fn capped_socket_buffers(name: &str) -> Result<()> {
    let (guest, logs, farqp) = (&guests::get()?.hosts[1], paths::fresh_logs(name)?, program("farqp"));
    let key = keygen(&logs.join("peer.key"))?;
    let run = |namespaces: &str| {
        let script = format!(
            r#"cd $(mktemp --directory)
            ip link set lo up
            ip link add lan0 up type veth peer wan0
            {farqp} init --config a.toml --name a --lan lan0 --prefix 10.1.0.0/24 >/dev/null 2>&1
            echo '[[tunnel]]
                  name = "b"
                  peer_key = "{key}"
                  remote_prefixes = ["10.2.0.0/24"]
                  path = [{{ local = "127.0.0.1:4792" }}, {{ local = "127.0.0.1:4793" }}]' >>a.toml
            {farqp} run --config a.toml --log-json 2>log &
            until grep -q 'the API is at' log; do kill -0 $!; sleep 0.2; done
            kill -STOP $!
            dd if=/dev/zero bs=1200 count=1000 status=none >/dev/udp/127.0.0.1/4792
            kill -CONT $!
            until busybox wget -Y off -qO metrics 127.0.0.1:8470/metrics &&
                grep -q 'unknown_session.* [1-9]' metrics; do sleep 0.2; done
            kill $!; wait
            cat log; echo; cat metrics"#
        );
        let output = guest.run(&format!("unshare {namespaces} bash -ec {}", paths::quote(&script)))?;
        let (log, metrics) = output.split_once("\n\n").context("no metrics")?;
        let lines = log
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<Vec<Value>, _>>()
            .context(log.to_owned())?;
        let advises =
            |line: &&Value| line["level"] == "WARN" && line["message"].to_string().contains("208 KiB");
        anyhow::Ok((
            lines.iter().filter(advises).count(),
            metric(metrics, "socket_drops")?,
            metric(metrics, "path_lost")?,
        ))
    };
    guest.run("modprobe veth")?;
    let (privileged, capped) = (run("--net")?, run("--net --map-root-user")?);
    ensure!(privileged == (0, 0.0, 0.0), "warnings, drops and loss with privilege: {privileged:?}");
    ensure!(
        capped.0 == 1 && capped.1 > 0.0 && capped.2 == 0.0,
        "warnings, drops and loss without: {capped:?}"
    );
    Ok(())
}

fn series(metrics: &str) -> impl Iterator<Item = &str> {
    metrics.lines().filter(|line| line.starts_with("farqp_"))
}

/// The first series that holds `text`.
fn metric(metrics: &str, text: &str) -> Result<f64> {
    let line =
        series(metrics).find(|line| line.contains(text)).with_context(|| format!("no metric {text}"))?;
    Ok(line.rsplit(' ').next().unwrap_or_default().parse()?)
}

/// Ten times the WAN's rate, on twice the QPs that fit, while a scraper asks and never reads.
fn overload(name: &str) -> Result<()> {
    const LIMIT_KIB: u64 = 16 << 10;
    let limits = "[tunnel.limits]\nflows = 8\nmemory = \"16 MiB\"\n";
    let (lab, _wan) = Lab::across(name, &[Link::rtt_ms(50).mbps(20)], limits)?;
    let near = &lab.gateways[0];
    ensure!(
        near.run("check")?.contains("at most 16 MiB and 8 flows in each direction"),
        "no limit is stated"
    );
    near.get("/metrics")?;
    let idle_kib = near.resident_kib()?;

    let _scraper = lab.sites[0].node().spawn(
        r"exec bash -c 'while :; do yes $'\''GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r'\'' >/dev/tcp/127.0.0.1/8470; done'",
    )?;
    let load = "--qps 8 --size 262144 --depth 8 --port-mbps 100";
    let established = Load::start(&lab, Timing::secs(0, 6), load)?;
    wait_for("the table to fill", || Ok(near.figure("/rdma/near_flows")? == 8.0))?;
    let _refused = Load::start(&lab, Timing::secs(0, 6), load)?;
    let mut peak_kib = idle_kib;
    wait_for("the established flows to end", || {
        peak_kib = peak_kib.max(near.resident_kib()?);
        Ok(!established.is_running())
    })?;
    let figures = format!(
        "{:.1} Mb/s; resident {idle_kib} KiB idle, {peak_kib} at most\n",
        established.finish()?.mbps()
    );
    fs::write(lab.logs.join("figures.txt"), &figures)?;
    ensure!(peak_kib - idle_kib <= 2 * LIMIT_KIB, figures);
    ensure!(metric(&near.get("/metrics")?, "flow_table_full")? > 0.0, "no metric names the full table");
    Ok(())
}

/// The wall clock goes an hour ahead, then an hour behind, under traffic and QP churn.
fn clock_steps(name: &str) -> Result<()> {
    let (mut lab, _wan) = Lab::across(name, &[Link::rtt_ms(20).mbps(20)], "")?;
    let offset = lab.logs.join("clock");
    fs::write(&offset, "+0")?;
    let faked = format!(
        "LD_PRELOAD='/usr/$LIB/faketime/libfaketimeMT.so.1' FAKETIME_DONT_FAKE_MONOTONIC=1 \
         FAKETIME_CACHE_DURATION=1 FAKETIME_TIMESTAMP_FILE={}",
        quote_path(&offset)
    );
    lab.gateways[0].stop()?;
    lab.gateways[0].restart_with(&faked)?;
    lab.gateways.iter().try_for_each(Gateway::wait_ready)?;

    let [near, far] = &lab.gateways[..] else { unreachable!() };
    let clock_ms = |gateway: &Gateway| gateway.status()?["time_ms"].as_i64().context("no time");
    let churn = || Load::run(&lab, Timing::secs(0, 1), "--qps 20 --size 4096 --depth 1");
    let (series_before, sessions) = (series(&near.get("/metrics")?).count(), near.figure("/sessions")?);
    let lasting = Load::start(&lab, Timing::secs(0, 6), "--size 4096 --depth 4")?;
    for hours in [1, -1] {
        fs::write(offset.with_extension("new"), format!("{hours:+}h"))?;
        fs::rename(offset.with_extension("new"), &offset)?;
        wait_for("the step", || Ok((clock_ms(near)? - clock_ms(far)?) / 3_500_000 == hours))?;
        churn()?;
    }
    lasting.finish()?;
    ensure!(series(&near.get("/metrics")?).count() == series_before, "the metrics have more series");
    ensure!(near.figure("/sessions")? == sessions && near.events("tunnel_down")? == 0, "the tunnel noticed");
    Ok(())
}
