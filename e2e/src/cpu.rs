//! CPU time, as the kernel counts it.

use std::fs;

use anyhow::{Context, Result};

const TICKS_PER_SEC: f64 = 100.0;

/// User and system time of all the threads that a process has now, to the nanosecond.
pub fn process_seconds(pid: u32) -> Result<f64> {
    let thread_ns = |thread: fs::DirEntry| -> Option<f64> {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()
    };
    let threads = fs::read_dir(format!("/proc/{pid}/task")).with_context(|| format!("{pid} has ended"))?;
    Ok(threads.flatten().filter_map(thread_ns).sum::<f64>() / 1e9)
}

/// The same, for every process that the harness has started and that still runs.
pub fn sandbox_seconds() -> Result<f64> {
    let pids = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(pids.filter_map(|pid| process_seconds(pid).ok()).sum())
}

/// Summed over the machine's cores. The kernel times idleness exactly, while it only samples what a busy core does.
pub fn idle_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/stat")?;
    let idle_and_waiting = stat.split_whitespace().skip(4).take(2).map(str::parse::<f64>);
    Ok(idle_and_waiting.sum::<Result<f64, _>>()? / TICKS_PER_SEC)
}

/// Those of the whole machine, whichever this process may use.
pub fn cores() -> Result<usize> {
    Ok(fs::read_to_string("/proc/stat")?.lines().skip(1).take_while(|line| line.starts_with("cpu")).count())
}
