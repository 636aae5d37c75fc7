//! `farqp-agent verify`.

use anyhow::{Result, ensure};
use farqp_verify::{Outcome, Report};

use crate::node::{Job, Node, PATIENCE, wait_for};
use crate::paths::program;
use crate::rig::host::{Host, new_port};
use crate::rig::testbed::Testbed;

/// One end of a run.
pub struct End<'a> {
    pub node: &'a Node,
    pub program: &'a str,
    pub address: &'a str,
}

impl<'a> From<&'a Host> for End<'a> {
    fn from(host: &'a Host) -> Self {
        Self { node: &host.node, program: "farqp-agent", address: &host.address }
    }
}

pub struct Verify {
    pub requester: Job,
    pub responder: Job,
}

impl Verify {
    /// Returns once the QPs are connected.
    pub fn start<'a>(
        requester: impl Into<End<'a>>,
        responder: impl Into<End<'a>>,
        options: &str,
    ) -> Result<Self> {
        let (requester, responder) = (requester.into(), responder.into());
        let socket = std::net::SocketAddr::new(responder.address.parse()?, new_port());
        let spawn = |end: &End, options: &str| {
            let (program, address) = (program(end.program), end.address);
            end.node.spawn(&format!("exec {program} verify {socket} --address {address} {options}"))
        };
        let responder = spawn(&responder, "--listen")?;
        responder.expect("listening")?;
        let requester = spawn(&requester, &format!("--json {options}"))?;
        requester.expect("connected").map_err(|error| error.context(responder.error("is its responder")))?;
        Ok(Self { requester, responder })
    }

    /// Starts a run from `a` to `b`, and returns once data flows and the run has seconds still to go.
    pub fn under_way(bed: &Testbed, options: &str) -> Result<Self> {
        let delivered = || bed.sites[1].node().device_counter("lan0", "tx_bytes");
        let before = delivered()?;
        let verify = Self::start(&bed.a, &bed.b, &format!("--seconds 6 {options}"))?;
        wait_for("data to flow", || {
            ensure!(verify.requester.is_running(), verify.requester.error("ended too soon"));
            Ok(delivered()? > before + 500_000)
        })?;
        Ok(verify)
    }

    /// Waits for the requester's verdict, which must be one of `allowed`.
    pub fn finish(&self, allowed: &[Outcome]) -> Result<Report> {
        self.requester.wait(PATIENCE)?;
        let output = self.requester.output();
        let report: Report = serde_json::from_str(output.trim().lines().last().unwrap_or_default())
            .map_err(|_| self.requester.error("gave no verdict"))?;
        ensure!(allowed.contains(&report.outcome), "{report}\nresponder: {}", self.responder.output().trim());
        Ok(report)
    }

    pub fn intact(&self) -> Result<Report> {
        let report = self.finish(&[Outcome::Intact])?;
        self.responder.succeed()?;
        Ok(report)
    }
}
