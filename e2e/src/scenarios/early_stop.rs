//! A gateway that ends while it holds data completed early either places that data or says that it didn't.

use anyhow::{Result, ensure};
use farqp_sim::link::Link;
use libtest_mimic::Trial;
use serde_json::Value;

use super::own_row;
use crate::node::wait_for;
use crate::programs::load::{Load, Timing};
use crate::rig::lab::Lab;
use crate::rig::model_wan::ModelWan;

type Ending = fn(&Lab, &ModelWan) -> Result<()>;

/// How the near gateway ends, and the report that must be there to read when it is back.
const ENDINGS: [(&str, Ending, Option<&str>); 3] = [
    ("sigterm_places_everything", |lab, _| lab.gateways[0].stop(), None),
    (
        "sigterm_in_an_outage_counts_the_bytes",
        |lab, wan| wan.set_cut(0, true).and_then(|()| lab.gateways[0].stop()),
        Some("early_data_lost"),
    ),
    (
        "a_crash_of_both_gateways_is_reported",
        |lab, _| lab.gateways.iter().try_for_each(|gateway| gateway.kill()),
        Some("early_data_may_be_lost"),
    ),
];

pub fn rows() -> Vec<Trial> {
    let row = |(name, ending, report): (&str, Ending, Option<&'static str>)| {
        own_row("early_stop", name, move |name| check(name, ending, report))
    };
    ENDINGS.map(row).into()
}

fn check(name: &str, ending: Ending, report: Option<&str>) -> Result<()> {
    let (mut lab, wan) = Lab::across(name, &[Link::rtt_ms(100).mbps(50)], "")?;
    lab.gateways[0].reload_with("\"exact\"", "\"early\"")?;
    let _load = Load::start(&lab, Timing::secs(0, 100), "--size 65536 --depth 16")?;
    wait_for("data to be at risk", || Ok(lab.gateways[0].figure("/rdma/bytes_at_risk")? > 500e3))?;
    ending(&lab, &wan)?;

    let near = &mut lab.gateways[0];
    near.restart()?;
    wait_for("the gateway to be back", || Ok(near.get("/healthz").is_ok()))?;
    if report.is_none() {
        // The peer knows that flows were open, which must raise no alarm after a clean stop.
        near.wait_ready()?;
        lab.hosts[0].node.run(&format!("ping -c 3 -i 0.2 -w 60 {}", lab.sites[1].place.lan(2)))?;
    }
    let mut reports: Vec<Value> = serde_json::from_str(&near.get("/api/v1/events")?)?;
    reports.retain(|event| event["kind"].as_str().is_some_and(|kind| kind.starts_with("early_data")));
    let is_right = match (report, reports.first()) {
        (Some("early_data_lost"), Some(event)) => event["lost_bytes"].as_u64() > Some(0),
        (wanted, found) => wanted == found.and_then(|event| event["kind"].as_str()),
    };
    ensure!(is_right, "wanted {report:?}, and the events have {reports:?}");
    Ok(())
}
