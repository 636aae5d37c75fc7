//! The role that posts the workload and judges it.

use std::net::{IpAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::model::QpModel;
use crate::protocol::{Check, Connection, Hello, MAX_MEMORY_BYTES, PATIENCE, PeerError, QpState};
use crate::{Device, Endpoint, Op, Outcome, QpOptions, Report, Shape, Workload};

/// QPs that are connected to a responder's. It serves them until this is dropped.
pub struct Session<D> {
    pub device: D,
    pub local: Endpoint,
    pub peer: Endpoint,
    pub mtu: usize,
    options: QpOptions,
    connection: Connection,
}

struct Requester<'a, D> {
    device: &'a mut D,
    models: Vec<QpModel>,
    ops: &'a [Op],
    report: Report,
    announce: &'a dyn Fn(&str),
}

impl<D: Device> Session<D> {
    /// `patience` is for each answer over TCP. A [`PeerError`] is the responder's fault, any other this host's.
    pub fn open(
        stream: TcpStream,
        address: Option<IpAddr>,
        options: QpOptions,
        send_depth: usize,
        patience: Duration,
    ) -> Result<Self> {
        let mut connection = Connection::new(stream, Some(patience))?;
        let shape = Shape { send_depth, ..options.shape(MAX_MEMORY_BYTES)? };
        let (mut device, local) = D::open(address.unwrap_or(connection.local_address()?), shape)?;
        let answer: Result<Endpoint, String> = connection.ask(&Hello { options, endpoint: local.clone() })?;
        let peer = answer.map_err(PeerError::Refused)?;
        let mtu = options.agree(&local, &peer)?;
        device.connect(&peer, mtu, &options)?;
        Ok(Self { device, local, peer, mtu, options, connection })
    }

    /// Must come before any other use of the QPs. `announce` hears of a failed request at once, since the
    /// rest of such a run can take long.
    pub fn verify(&mut self, workload: &Workload, announce: &dyn Fn(&str)) -> Result<Report> {
        let mut rng = fastrand::Rng::with_seed(workload.seed);
        let mut requester = Requester {
            device: &mut self.device,
            models: (0..self.options.qps)
                .map(|qp| QpModel::new(qp.into(), self.options, rng.fork()))
                .collect(),
            ops: if workload.ops.is_empty() { Op::value_variants() } else { &workload.ops },
            report: Report::default(),
            announce,
        };
        let start = Instant::now();
        let mut total = 0;
        while requester.is_intact() && (total == 0 || start.elapsed().as_secs() < workload.seconds) {
            total += u64::from(workload.count);
            while requester.is_intact() && requester.models.iter().any(|model| model.posted() < total) {
                requester.post_until(total)?;
                if requester.report.outcome <= Outcome::Failed {
                    requester.check(&mut self.connection)?;
                }
            }
        }
        Ok(Report { seconds: start.elapsed().as_secs_f64(), ..requester.report })
    }

    /// Whether the responder still answers over TCP.
    pub fn ping(&mut self) -> Result<(), PeerError> {
        self.connection.ask::<Vec<QpState>>(&Vec::<Check>::new()).map(drop)
    }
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
        let before = self.report.outcome;
        for completion in completions {
            self.models[completion.qp].complete(completion, self.device.memory(), &mut self.report);
        }
        if let Some(finding) = self.report.finding.as_ref().filter(|_| self.report.outcome > before) {
            (self.announce)(finding);
        }
        Ok(true)
    }

    fn check(&mut self, connection: &mut Connection) -> Result<()> {
        let checks: Vec<Check> = self.models.iter().map(QpModel::question).collect();
        let states: Vec<QpState> = match connection.ask(&checks) {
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
