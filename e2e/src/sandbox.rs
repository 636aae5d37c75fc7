//! Runs the harness in network, mount and PID namespaces of its own.
//!
//! That is all the cleaning up there is. However the harness ends, the kernel kills every process in the
//! PID namespace, and the devices and network namespaces go with them. No test packet can leave either.

use std::env;
use std::process::{self, Command, ExitCode};

use anyhow::{Context, Result};

use crate::node::Node;

const MARK: &str = "FARQP_E2E_SANDBOX";

pub fn is_inside() -> bool {
    env::var_os(MARK).is_some() && process::id() == 1
}

/// Runs this program again inside, with the same arguments.
pub fn enter() -> Result<ExitCode> {
    // `unshare` ignores Ctrl-C while it waits, so it is tied to the life of this process, which does not.
    let status = Command::new("setpriv")
        .args("--pdeathsig KILL unshare --net --mount --pid --mount-proc --kill-child".split(' '))
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(MARK, "1")
        .status()
        .context("cannot run setpriv; install util-linux")?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn furnish() -> Result<()> {
    let private =
        "for name in netns wireguard; do mkdir -p /run/$name; mount -t tmpfs $name /run/$name; done";
    Node::Harness.run(&format!("{private}; ip link set lo up")).map(drop)
}
