//! perftest's bandwidth programs.

use anyhow::{Context, Result, ensure};

use crate::rig::host::{GID_INDEX, Host, new_port};
use crate::rig::testbed::Testbed;

/// Runs `ib_VERB_bw` for `count` messages and returns its average in Mb/s.
pub fn bandwidth(bed: &Testbed, verb: &str, count: u64, options: &str) -> Result<f64> {
    run(bed, verb, count, &format!("-n {count} {options}"))
}

/// As [`bandwidth`], but for a time, of which the average leaves out a margin at each end.
pub fn bandwidth_for(
    bed: &Testbed,
    verb: &str,
    secs: usize,
    margin_secs: usize,
    options: &str,
) -> Result<f64> {
    run(bed, verb, 1, &format!("-D {secs} -f {margin_secs} {options}"))
}

fn run(bed: &Testbed, verb: &str, count: u64, options: &str) -> Result<f64> {
    let port = new_port();
    let command = |host: &Host| {
        format!("ib_{verb}_bw -d {} -x {GID_INDEX} -p {port} -F -N -Q 1 {options}", host.device)
    };
    let output =
        bed.client_server(port, &command(&bed.b), &format!("{} {}", command(&bed.a), bed.b.address))?;
    let row = output.lines().skip_while(|line| !line.contains("BW average[MB/sec]")).nth(1);
    let columns: Vec<f64> =
        row.unwrap_or_default().split_whitespace().map_while(|word| word.parse().ok()).collect();
    let mebibytes_per_sec = *columns.get(3).with_context(|| format!("no result in:\n{output}"))?;
    ensure!(columns[1] >= count as f64, "fewer than {count} messages in:\n{output}");
    Ok(mebibytes_per_sec * 8.0 * 1.048_576)
}
