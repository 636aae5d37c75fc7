//! Every verb across a long link that loses one packet in twenty.

use anyhow::{Result, ensure};
use farqp_sim::link::Link;
use libtest_mimic::Trial;

use super::row;
use crate::programs::perftest;
use crate::programs::verify::Verify;
use crate::rig::gateway::Mode;
use crate::rig::host::new_port;
use crate::rig::testbed::{Setup, Testbed};

pub fn rows(mode: Mode) -> Vec<Trial> {
    let setup = || Setup::new(mode, Link::rtt_ms(100).mbps(100).loss(0.05));
    let mut rows = vec![row("lossy::rping", setup(), |bed| rping(bed, &bed.b.address))];
    for (verb, count) in [("write", 100), ("send", 100), ("read", 100), ("atomic", 300)] {
        for (suffix, options) in [("", ""), ("_cm", "-R")] {
            rows.push(row(&format!("lossy::ib_{verb}_bw{suffix}"), setup(), move |bed| {
                perftest::bandwidth(bed, verb, count, options).map(drop)
            }));
        }
    }
    for (name, psn) in [("16_qps_at_psn_0", 0), ("psn_wrap", (1 << 24) - 100)] {
        rows.push(row(&format!("lossy::verify_{name}"), setup(), move |bed| {
            Verify::start(&bed.a, &bed.b, &format!("--qps 16 --psn {psn}"))?.intact().map(drop)
        }));
    }
    rows
}

pub fn rping(bed: &Testbed, address: &str) -> Result<()> {
    let port = new_port();
    let command = |role| format!("rping {role} -a {address} -p {port} -V -C 8 -S 20000");
    let output = bed.client_server(port, &command("-s"), &command("-c -v"))?;
    ensure!(
        output.contains("rdma-ping-7:") && !output.contains("mismatch"),
        "rping did not finish: {output:.500}"
    );
    Ok(())
}
