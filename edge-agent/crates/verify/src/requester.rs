//! The role that posts the workload and judges it.

use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::model::QpModel;
use crate::protocol::{Check, Connection, Hello, PATIENCE, QpState};
use crate::{Args, Device, Endpoint, Op, Outcome, Report};

struct Requester<'a, D> {
    device: D,
    models: Vec<QpModel>,
    ops: &'a [Op],
    report: Report,
}

pub fn run<D: Device>(stream: TcpStream, args: &Args) -> Result<Report> {
    let Args { workload, qp: options, .. } = args;
    let mut connection = Connection::new(stream, Some(PATIENCE))?;
    let shape = options.shape()?;
    let (mut device, endpoint) = D::open(args.address.unwrap_or(connection.local_address()?), shape)?;
    connection.send(&Hello { options: *options, endpoint: endpoint.clone() })?;
    let peer: Endpoint = connection.expect()?;
    let mtu = options.agree(&endpoint, &peer)?;
    device.connect(&peer, mtu, options)?;
    eprintln!("connected {} QPs from {} to {}, RoCE MTU {mtu}", shape.qps, endpoint.address, peer.address);

    let mut rng = fastrand::Rng::with_seed(workload.seed);
    let mut requester = Requester {
        device,
        models: (0..shape.qps).map(|qp| QpModel::new(qp, *options, rng.fork())).collect(),
        ops: if workload.ops.is_empty() { Op::value_variants() } else { &workload.ops },
        report: Report::default(),
    };
    let start = Instant::now();
    let mut total = 0;
    while requester.is_intact() && (total == 0 || start.elapsed().as_secs() < workload.seconds) {
        total += u64::from(workload.count);
        while requester.is_intact() && requester.models.iter().any(|model| model.posted() < total) {
            requester.post_until(total)?;
            if requester.report.outcome <= Outcome::Failed {
                requester.check(&mut connection)?;
            }
        }
    }
    Ok(Report { seconds: start.elapsed().as_secs_f64(), ..requester.report })
}

impl<D: Device> Requester<'_, D> {
    fn is_intact(&self) -> bool {
        self.report.outcome == Outcome::Intact
    }

    /// Brings every QP to `total` completed requests, or to a full target area. A failure ends the posting.
    fn post_until(&mut self, total: u64) -> Result<()> {
        loop {
            let is_intact = self.is_intact();
            for model in &mut self.models {
                while is_intact && model.posted() < total && model.has_room() {
                    let work = model.next(self.ops, self.device.memory());
                    self.device.post(&work)?;
                }
            }
            if !self.complete_some()? {
                return Ok(());
            }
        }
    }

    /// Returns false when there is nothing more to wait for.
    fn complete_some(&mut self) -> Result<bool> {
        let open: usize = self.models.iter().map(QpModel::open).sum();
        if open == 0 || self.report.outcome >= Outcome::Hung {
            return Ok(false);
        }
        let mut completions = Vec::new();
        self.device.wait(PATIENCE, &mut completions)?;
        if completions.is_empty() {
            self.report.note(Outcome::Hung, format!("none of {open} requests completed in {PATIENCE:?}"));
        }
        for completion in completions {
            self.models[completion.qp].complete(completion, self.device.memory(), &mut self.report);
        }
        Ok(true)
    }

    fn check(&mut self, connection: &mut Connection) -> Result<()> {
        let checks: Vec<Check> = self.models.iter().map(QpModel::question).collect();
        let states: Vec<QpState> = match connection.send(&checks).and_then(|()| connection.expect()) {
            Ok(states) => states,
            Err(error) => {
                let before = self.report.finding.as_deref().unwrap_or("every request succeeded");
                self.report.note(Outcome::Unchecked, format!("{before}, and then {error:#}"));
                return Ok(());
            }
        };
        ensure!(states.len() == checks.len(), "the peer answered for {} QPs", states.len());
        for (qp, state) in states.iter().enumerate() {
            let Some(loss) = self.models[qp].judge(state, &mut self.report) else { continue };
            // A QP that lost data must say so, by its next request at the latest.
            if !self.models[qp].has_failed() {
                let work = self.models[qp].next(&[Op::Write], self.device.memory());
                self.device.post(&work)?;
                while self.complete_some()? {}
            }
            self.report.note(if self.models[qp].has_failed() { Outcome::Lost } else { Outcome::Wrong }, loss);
        }
        Ok(())
    }
}
