//! perftest's programs.

use anyhow::{Context, Result, ensure};

use crate::node::Job;
use crate::rig::host::{GID_INDEX, Host, new_port};
use crate::rig::testbed::Testbed;

/// With `-R` the client connects a second time, and doesn't wait for a slow server to listen again.
const NOBODY_LISTENS: &str = "RDMA_CM_EVENT_REJECTED; error: 8";
const ATTEMPTS: usize = 4;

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

/// Tries again when the client came before the server listened.
pub fn once_connected(attempt: impl FnMut() -> Result<String>) -> Result<String> {
    let came_too_soon = |error: &anyhow::Error| format!("{error:#}").contains(NOBODY_LISTENS);
    let mut attempts = std::iter::repeat_with(attempt).take(ATTEMPTS);
    attempts.find(|outcome| !outcome.as_ref().is_err_and(came_too_soon)).context(NOBODY_LISTENS)?
}

fn run(bed: &Testbed, verb: &str, count: u64, options: &str) -> Result<f64> {
    let output = once_connected(|| {
        let port = new_port();
        let [client, server] = commands(bed, &format!("ib_{verb}_bw -p {port} -N -Q 1 {options}"));
        bed.client_server(port, &server, &client)
    })?;
    let row = output.lines().skip_while(|line| !line.contains("BW average[MB/sec]")).nth(1);
    let columns: Vec<f64> =
        row.unwrap_or_default().split_whitespace().map_while(|word| word.parse().ok()).collect();
    let mebibytes_per_sec = *columns.get(3).with_context(|| format!("no result in:\n{output}"))?;
    ensure!(columns[1] >= count as f64, "fewer than {count} messages in:\n{output}");
    Ok(mebibytes_per_sec * 8.0 * 1.048_576)
}

/// The median that `ib_read_lat` finds, which is a whole round trip.
pub fn read_latency_ms(bed: &Testbed, options: &str) -> Result<f64> {
    let port = new_port();
    let [client, server] = commands(bed, &format!("ib_read_lat -p {port} {options}"));
    let output = bed.client_server(port, &server, &client)?;
    let row = output.lines().skip_while(|line| !line.contains("t_typical[usec]")).nth(1);
    let typical = row.and_then(|row| row.split_whitespace().nth(4)?.parse::<f64>().ok());
    Ok(typical.with_context(|| format!("no result in:\n{output}"))? / 1e3)
}

/// The client and the server of an `ib_write_bw` that runs until they are dropped.
pub fn endless_writes(bed: &Testbed) -> Result<[Job; 2]> {
    let port = new_port();
    let [client, server] = commands(bed, &format!("ib_write_bw -p {port} -t 2 -u 20 --run_infinitely"));
    let server = bed.b.serve(&server, port)?;
    Ok([bed.a.start(&client)?, server])
}

/// The client's and the server's.
fn commands(bed: &Testbed, program: &str) -> [String; 2] {
    let on = |host: &Host| format!("{program} -d {} -x {GID_INDEX} -F", host.device);
    [format!("{} {}", on(&bed.a), bed.b.address), on(&bed.b)]
}
