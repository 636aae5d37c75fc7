//! The periodic probe of one remote host.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use farqp_client::agent::Probe;

use super::log;
use crate::config::Remote;
use crate::probe::{Plan, Prober};

/// The latest probe of each host.
pub type Results = Arc<Mutex<BTreeMap<IpAddr, Probe>>>;

/// Logs only what has changed.
pub fn keep_probing(prober: &Prober, remote: Remote, interval: Duration, results: &Results) {
    let mut last_leg = None;
    loop {
        let outcome = prober.probe(remote, &Plan::LIGHT, &|_| {});
        let leg = Some(outcome.as_ref().err().map(|failure| failure.leg));
        if std::mem::replace(&mut last_leg, leg) != leg {
            let result = outcome.as_ref().map_or_else(ToString::to_string, |_| "passed".into());
            log(format!("the probe of {remote} {result}"));
        }
        let latency_ms = outcome.as_ref().ok().map(|measured| measured.latency.p50_ms);
        let probe = Probe { remote: remote.ip(), latency_ms, failure: outcome.err() };
        results.lock().expect("no holder panics").insert(probe.remote, probe);
        // Hosts that were started together drift apart.
        thread::sleep(interval.mul_f64(0.9 + 0.2 * fastrand::f64()));
    }
}
