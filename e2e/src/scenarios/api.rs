//! The config API under traffic, and against its own description.

use std::path::Path;

use anyhow::{Result, ensure};
use farqp_sim::link::Link;
use libtest_mimic::Trial;
use serde_json::{Value, json};

use super::own_row;
use crate::node::{PATIENCE, wait_for};
use crate::paths::{self, quote_path};
use crate::programs::load::{Load, Timing};
use crate::rig::gateway::{API, Mode, keygen};
use crate::rig::lab::Lab;

pub fn rows() -> Vec<Trial> {
    vec![
        own_row("api", "changes_in_mid_transfer_fail_nothing", changes_in_mid_transfer),
        own_row("api", "schemathesis_finds_no_fault", schemathesis),
    ]
}

/// Each path in turn is removed at both sites and added again, and a tunnel comes and goes beside them.
fn changes_in_mid_transfer(name: &str) -> Result<()> {
    let (lab, _wan) = Lab::across(name, &[Link::rtt_ms(20).mbps(50), Link::rtt_ms(40).mbps(50)], "")?;
    let near = &lab.gateways[0];
    let load = Load::start(&lab, Timing::secs(0, 25), "--qps 4 --size 262144 --depth 4")?;
    let grows = |what: &str, pointer: &str| {
        let before = near.figure(pointer)?;
        wait_for(what, || {
            ensure!(load.is_running(), "the load ended before {what}");
            Ok(near.figure(pointer)? > before + 1e6)
        })
    };
    let goes_on = || grows("the transfer went on", "/rdma/goodput_tx_bytes");

    let key = keygen(&near.config.with_file_name("third.key"))?;
    for _ in 0..2 {
        goes_on()?;
        let mut removed = Vec::new();
        for (gateway, peer) in lab.gateways.iter().zip(["b", "a"]) {
            let paths = format!("/api/v1/config/tunnels/{peer}/paths");
            removed.push((
                gateway,
                serde_json::from_str::<Value>(&gateway.get(&format!("{paths}/0"))?)?,
                paths.clone(),
            ));
            gateway.write(&format!("DELETE {paths}/0"), &Value::Null)?;
        }
        let path = json!({"local": removed[0].1["local"]});
        let third =
            json!({"name": "c", "peer_key": key, "remote_prefixes": ["172.16.0.0/24"], "path": [path]});
        goes_on()?;
        near.write("POST /api/v1/config/tunnels", &third)?;
        near.write("DELETE /api/v1/config/tunnels/c", &Value::Null)?;
        for (gateway, path, paths) in removed {
            gateway.write(&format!("POST {paths}"), &path)?;
        }
        grows("the added path carried data", "/paths/1/sent_bytes/payload")?;
    }
    load.finish()?;
    ensure!(near.figure("/rdma/flows_opened")? == 4.0, "flows were begun anew");
    Ok(())
}

fn schemathesis(name: &str) -> Result<()> {
    let lab = Lab::back_to_back(name, Mode::Exact)?;
    let gateway = &lab.gateways[0];
    let tool = quote_path(&paths::root().join("venv/bin/schemathesis"));
    let settings = quote_path(&Path::new(env!("CARGO_MANIFEST_DIR")).join("schemathesis/schemathesis.toml"));
    // The event stream never ends, so it has a test of its own.
    let job = lab.sites[0].node().spawn(&format!(
        "cd {}; NO_PROXY='*' {tool} --config-file {settings} run {API}/api/v1/openapi.json -H {} \
         --exclude-path /api/v1/events/stream --max-examples 20 --seed 1 --no-color >schemathesis.log \
         || {{ cat schemathesis.log; false; }}",
        quote_path(&gateway.config.with_file_name("")),
        gateway.authorization(),
    ))?;
    job.succeed_within(3 * PATIENCE)?;
    gateway.stop()
}
