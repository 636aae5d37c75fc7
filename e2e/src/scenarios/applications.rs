//! Programs and middleware that know nothing of farqp.

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use super::{ordinary, row};
use crate::node::wait_for;
use crate::programs::perftest;
use crate::programs::verify::Verify;
use crate::rig::gateway::Mode;
use crate::rig::host::{GID_INDEX, Host, new_port};
use crate::rig::testbed::{Setup, Testbed};

/// Commands may name their host's `{device}` and `{gid}`, and the server's `{address}` and `{port}`.
struct Program {
    name: &'static str,
    server: &'static str,
    client: &'static str,
    /// What the client prints once it has done its work.
    proof: &'static str,
}

macro_rules! pingpong {
    ($kind:literal, $options:literal, $proof:literal) => {
        Program {
            name: concat!("ibv_", $kind, "_pingpong"),
            server: concat!("ibv_", $kind, "_pingpong -d {device} -g {gid} -p {port} -e -c ", $options),
            client: concat!(
                "ibv_",
                $kind,
                "_pingpong -d {device} -g {gid} -p {port} -e -c ",
                $options,
                " {address}"
            ),
            proof: $proof,
        }
    };
}

const PROGRAMS: &[Program] = &[
    pingpong!("rc", "-n 30 -s 32768 -m 4096", "30 iters in"),
    pingpong!("srq", "-n 160 -s 16384 -q 8", "160 iters in"),
    Program {
        name: "ucmatose",
        server: "ucmatose -b {address} -p {port} -c 16 -C 10 -S 5000",
        client: "ucmatose -s {address} -p {port} -c 16 -C 10 -S 5000",
        proof: "return status 0",
    },
    Program {
        name: "rstream",
        server: "rstream -b {address} -p {port} -T b -T v -I 10 -C 4 -S 40000",
        client: "rstream -s {address} -p {port} -T b -T v -I 10 -C 4 -S 40000",
        proof: "custom",
    },
    Program {
        name: "rdma_client",
        server: "rdma_server -s {address} -p {port}",
        client: "rdma_client -s {address} -p {port}",
        proof: "rdma_client: end 0",
    },
    Program {
        name: "libfabric",
        server: "FI_VERBS_IFACE={device} fi_pingpong -p verbs -e msg -d {device} -B {port} -c -I 20 -S 65536",
        client: "FI_VERBS_IFACE={device} fi_pingpong -p verbs -e msg -d {device} -P {port} -c -I 20 -S 65536 {address}",
        proof: "64k     20      =20",
    },
];

/// These use no RC, so the gateways only relay them. An RC flow runs beside each.
const RELAYED: &[Program] =
    &[pingpong!("ud", "-n 40 -s 2048", "40 iters in"), pingpong!("uc", "-n 30 -s 8192", "30 iters in")];

pub fn rows(mode: Mode) -> Vec<Trial> {
    let setup = || Setup::new(mode, ordinary());
    let mut rows = vec![
        row("applications::qperf", setup(), qperf),
        row("applications::tcp_and_ping_beside_rdma", setup(), tcp_and_ping),
    ];
    for Program { name, server, client, proof } in PROGRAMS {
        rows.push(row(&format!("applications::{name}"), setup(), |bed| {
            // Some send so little that a run may lose nothing.
            wait_for("a run with loss", || {
                run_pair(bed, server, client, proof)?;
                Ok(bed.wan.dropped()? > 0)
            })
        }));
    }
    for Program { name, server, client, proof } in RELAYED {
        rows.push(row(&format!("applications::{name}"), setup(), |bed| {
            let rc = Verify::start(&bed.a, &bed.b, "--qps 1 --seconds 3")?;
            run_pair(bed, server, client, proof)?;
            rc.intact().map(drop)
        }));
    }
    for test in ["tag_bw", "ucp_put_bw", "ucp_get"] {
        rows.push(row(&format!("applications::ucx_{test}"), setup(), move |bed| ucx(bed, test)));
    }
    for verb in ["write", "send", "read"] {
        rows.push(row(&format!("applications::ib_{verb}_bw_both_ways"), setup(), move |bed| {
            perftest::bandwidth(bed, verb, 100, "-b").map(drop)
        }));
    }
    rows
}

fn run_pair(bed: &Testbed, server: &str, client: &str, proof: &str) -> Result<()> {
    let port = new_port();
    let fill = |command: &str, host: &Host| {
        let command = command.replace("{device}", &host.device).replace("{gid}", &GID_INDEX.to_string());
        command.replace("{address}", &bed.b.address).replace("{port}", &port.to_string())
    };
    let output = bed.client_server(port, &fill(server, &bed.b), &fill(client, &bed.a))?;
    ensure!(output.contains(proof), "the client did not print \"{proof}\":\n{output}");
    Ok(())
}

fn ucx(bed: &Testbed, test: &str) -> Result<()> {
    let server = "UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES={device}:1 UCX_IB_GID_INDEX={gid} \
                  UCX_UD_VERBS_ETH_DGID_CHECK=n ucx_perftest -p {port}";
    run_pair(bed, server, &format!("{server} {{address}} -t {test} -s 65536 -n 40 -w 2"), "Final:")
}

/// Its server never ends, and its tests run for a time, so each must show a result.
fn qperf(bed: &mut Testbed) -> Result<()> {
    let port = new_port();
    let _server = bed.b.serve(&format!("qperf --listen_port {port}"), port)?;
    let tests = "rc_bw rc_rdma_write_bw rc_rdma_read_bw rc_lat";
    let client = format!("qperf {} --listen_port {port} --timeout 60 --time 1 -cm1 {tests}", bed.b.address);
    let output = bed.a.start(&client)?.succeed()?;
    let results = output.lines().filter_map(|line| line.split_once('=')?.1.split_whitespace().next());
    ensure!(results.filter(|&result| result != "0").count() == 4, "a test carried nothing:\n{output}");
    Ok(())
}

fn tcp_and_ping(bed: &mut Testbed) -> Result<()> {
    let rdma = Verify::start(&bed.a, &bed.b, "--seconds 4")?;
    let ping = bed.a.node.spawn(&format!("ping -c 20 -i 0.1 -s 3000 {}", bed.b.address))?;
    run_pair(bed, "iperf3 -s -1 -p {port}", "iperf3 -c {address} -p {port} -n 2M", "iperf Done")?;
    let replies = ping.succeed()?;
    ensure!(replies.contains(" 0% packet loss") && !replies.contains("wrong"), "{replies}");
    rdma.intact().map(drop)
}
