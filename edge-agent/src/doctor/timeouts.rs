//! Judges the usual ACK time-outs against a round trip.

use farqp_client::Check;

pub const UCX: u8 = 18;
pub const NCCL: u8 = 20;
/// What the kernel's connection manager gives NVMe over Fabrics and NFS.
const CM: u8 = 17;
/// Each program's default, and how to give it another.
const DEFAULTS: [(&str, u8, &str); 4] = [
    ("perftest", 14, "-u"),
    ("NVMe over Fabrics", CM, "SPDK's --transport-ack-timeout (the kernel's has no setting)"),
    ("UCX", UCX, "UCX_RC_TIMEOUT"),
    ("NCCL", NCCL, "NCCL_IB_TIMEOUT"),
];
const RETRIES: f64 = 7.0;
/// The request and its answer, and three resends on the WAN.
const ROUND_TRIPS: f64 = 4.0;
/// Twice the second that a gateway takes to restart.
const OUTAGE_MS: f64 = 2000.0;

pub fn one_try_ms(code: u8) -> f64 {
    4.096e-3 * 2f64.powi(code.into())
}

fn budget_ms(code: u8) -> f64 {
    RETRIES * one_try_ms(code)
}

/// The shortest that also outlasts a gateway's restart.
pub fn recommended(rtt_ms: f64) -> u8 {
    (1..31).find(|&code| budget_ms(code) >= ROUND_TRIPS * rtt_ms + OUTAGE_MS).unwrap_or(31)
}

pub fn check(rtt_ms: f64) -> Vec<Check> {
    let better = recommended(rtt_ms);
    let too_short = DEFAULTS.iter().filter(|(_, code, _)| budget_ms(*code) < ROUND_TRIPS * rtt_ms);
    let warn = |&(program, code, setting): &(&str, u8, &str)| {
        let message = format!(
            "{program} gives up after {:.0} ms by default, and a round trip takes {rtt_ms:.0} ms; give it {better} \
             ({:.0} ms a try) with {setting}",
            budget_ms(code),
            one_try_ms(better)
        );
        Check::warning("ACK time-out", message)
    };
    let mut checks: Vec<_> = too_short.map(warn).collect();
    if checks.is_empty() {
        let message = format!(
            "the defaults of NCCL, UCX, NVMe over Fabrics and perftest suit an RTT of {rtt_ms:.1} ms"
        );
        checks.push(Check::ok("ACK time-out", message));
    }
    checks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longer_round_trips_outgrow_the_defaults_one_by_one() {
        let warned =
            |rtt_ms| check(rtt_ms).iter().filter(|check| check.verdict != farqp_client::Verdict::Ok).count();
        assert_eq!([0.5, 100.0, 150.0, 1000.0].map(warned), [0, 0, 1, 2]);
        assert_eq!([0.5, 300.0, 600.0, 1500.0].map(recommended), [17, 17, 18, 19]);
    }
}
