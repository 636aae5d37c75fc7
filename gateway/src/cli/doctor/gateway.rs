//! Judges what a running gateway says about itself.

use serde_json::Value;

use super::Check;
use crate::cli::table::{items, milliseconds, percent, text};

/// Above this, bursts already wait for the worker.
const HIGH_LOAD: f64 = 0.8;

/// The drops that point to a fault in the setup: where they are counted, and what they mean.
const TELLING_DROPS: [(&str, &str); 6] = [
    ("/drops/source_not_on_lan", "from hosts outside `lan.prefixes`; add their network there"),
    ("/drops/foreign_source", "from a peer's hosts outside its `remote_prefixes`; add their network there"),
    (
        "/drops/destination_not_on_lan",
        "from a peer for addresses outside this LAN; correct its `remote_prefixes`",
    ),
    (
        "/worker/wan_receive_drops",
        "at a full WAN socket; the worker was stalled, or the socket's buffer is small",
    ),
    ("/worker/lan_receive_drops", "at a full LAN ring; the worker was stalled, or hosts outran it"),
    ("/worker/lan_send_errors", "because the kernel refused them for the LAN"),
];

fn count(of: &Value, pointer: &str) -> u64 {
    of.pointer(pointer).and_then(Value::as_u64).unwrap_or_default()
}

pub(super) fn check(status: &Value, tunnels: &[Value]) -> Vec<Check> {
    let load = percent(&status["worker_load"]);
    let mut checks = vec![match status["worker_load"].as_f64() {
        Some(HIGH_LOAD..) => Check::warning(
            "gateway",
            format!("its worker is {load} busy; use more `workers`, larger MTUs or a faster core"),
        ),
        _ => Check::ok(
            "gateway",
            format!("farqp {} runs, and its worker is {load} busy", text(&status["version"])),
        ),
    }];
    for (pointer, meaning) in TELLING_DROPS {
        if let packets @ 1.. = count(status, pointer) {
            checks.push(Check::warning("drops", format!("{packets} since the start, {meaning}")));
        }
    }
    if tunnels.is_empty() {
        checks.push(Check::warning("tunnel", "there is none; add a [[tunnel]] to the config"));
    }
    checks.extend(tunnels.iter().flat_map(check_tunnel));
    checks
}

fn check_tunnel(tunnel: &Value) -> Vec<Check> {
    let about = |message: &str| format!("{}: {message}", text(&tunnel["name"]));
    let mut checks = Vec::new();
    if tunnel["state"] == "up" {
        let (rtt, loss) = (milliseconds(&tunnel["rtt_ms"]), percent(&tunnel["loss_before_fec"]));
        checks.push(Check::ok("tunnel", about(&format!("up, with an RTT of {rtt} and {loss} loss"))));
    }
    checks.extend(items(&tunnel["findings"]).iter().map(|finding| {
        let judge = if finding["severity"] == "error" { Check::error } else { Check::warning };
        judge("tunnel", about(&text(&finding["message"])))
    }));
    if let packets @ 1.. = count(tunnel, "/rdma/drops/bad_icrc") {
        let message =
            format!("{packets} packets came with a bad ICRC; a NAT, an offload or a cable changes them");
        checks.push(Check::warning("drops", about(&message)));
    }
    checks.push(match (count(tunnel, "/rdma/lan_resends"), count(tunnel, "/rdma/cnps_received")) {
        (0, _) => Check::ok("ECN", about("this LAN has lost none of its requests")),
        (resent, 0) => Check::warning(
            "ECN",
            about(&format!(
                "{resent} requests were resent on this LAN and no host has sent a CNP; if a switch drops them, \
                 turn on ECN marking there and DCQCN on the hosts"
            )),
        ),
        (resent, cnps) => Check::ok("ECN", about(&format!("hosts sent {cnps} CNPs; {resent} requests were resent"))),
    });
    checks
}
