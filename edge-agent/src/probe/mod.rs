//! Real verbs through the gateways to another agent.

pub mod blame;
pub mod command;
mod measure;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use farqp_client::agent::{Leg, ProbeFailure};
use farqp_verify::{Op, Outcome, PeerError, QpOptions, Report, Session, Workload};
use serde::Serialize;
use socket2::{Domain, Socket, Type};

use crate::config::Remote;
use crate::gateway::Gateway;
use crate::handshake::{self, Secret};
use crate::host::{Choice, Host, Way};
use crate::verbs::Nic;
use blame::{Evidence, on};
use measure::{Goodput, Latency, Load, RequestFailed};

/// For the connection, and for each answer on it.
const TCP_PATIENCE: Duration = Duration::from_secs(10);
/// Seven tries of 1.07 s. Soft-RoCE would take 7 retries to mean forever.
const ACK_TIMEOUT: u8 = 18;
const RETRIES: u8 = 6;
const LATENCY_TIME: Duration = Duration::from_secs(3);

pub struct Plan {
    /// Empty for all.
    ops: &'static [Op],
    requests: u32,
    max_size: u32,
    latency_samples: usize,
    load: Option<Load>,
}

impl Plan {
    /// About 100 KB, with full packets both ways.
    pub const LIGHT: Self = Self {
        ops: &[Op::Write, Op::Send, Op::Read],
        requests: 24,
        max_size: 16 << 10,
        latency_samples: 5,
        load: None,
    };

    fn full(load: Load) -> Self {
        Self { ops: &[], requests: 100, max_size: 64 << 10, latency_samples: 1000, load: Some(load) }
    }
}

pub enum Progress {
    Doing(String),
    /// A step's name and its result.
    Done(&'static str, String),
}

type Listener<'a> = &'a dyn Fn(Progress);

#[derive(Serialize)]
pub struct Measured {
    pub address: IpAddr,
    pub roce_mtu: usize,
    pub verify: Report,
    pub latency: Latency,
    pub goodput: Option<Goodput>,
}

#[derive(Clone)]
pub struct Prober {
    pub secret_file: PathBuf,
    pub choice: Choice,
    pub gateway: Option<Gateway>,
}

struct Attempt<'a> {
    remote: Remote,
    way: Way,
    secret: Secret,
    gateway: Option<&'a Gateway>,
}

fn on_this_host(error: anyhow::Error) -> ProbeFailure {
    on(Leg::NearHost, format!("{error:#}"))
}

impl Prober {
    pub fn probe(&self, remote: Remote, plan: &Plan, listener: Listener) -> Result<Measured, ProbeFailure> {
        let secret = Secret::load(&self.secret_file).map_err(on_this_host)?;
        let way =
            Host::survey(&self.choice).and_then(|host| host.way_to(remote.ip())).map_err(on_this_host)?;
        let attempt = Attempt { remote, way, secret, gateway: self.gateway.as_ref() };

        listener(Progress::Doing(format!("connecting to {remote}")));
        let mut measured = attempt.on_qps(qp_options(1, 8, plan.max_size), 8, |session| {
            let Attempt { way: Way { port, gid, .. }, .. } = &attempt;
            listener(Progress::Done(
                "connect",
                format!("{port}, GID {gid}, to {remote}, RoCE MTU {}", session.mtu),
            ));
            let verify = verify(session, plan, listener)?;
            let latency =
                measure::latency(&mut session.device, plan.latency_samples, LATENCY_TIME, listener)?;
            listener(Progress::Done("latency", latency.to_string()));
            Ok(Measured { address: gid.address, roce_mtu: session.mtu, verify, latency, goodput: None })
        })?;

        // On QPs of their own, whose memory fits the load's messages. The last place is for a closing READ.
        if let Some(load) = plan.load {
            let (options, send_depth) = (qp_options(load.qps, 1, load.size), usize::from(load.depth) + 1);
            let goodput = attempt.on_qps(options, send_depth, |session| {
                measure::goodput(&mut session.device, load, listener)
            })?;
            let hint = if goodput.is_window_bound(&measured.latency) {
                "; that is the limit, so raise --size"
            } else {
                ""
            };
            listener(Progress::Done("goodput", format!("{goodput}{hint}")));
            measured.goodput = Some(goodput);
        }
        Ok(measured)
    }
}

/// A PSN of its own keeps a gateway from taking the QP for an earlier one with the same number.
fn qp_options(qps: u16, depth: u8, max_size: u32) -> QpOptions {
    QpOptions { qps, depth, max_size, psn: fastrand::u32(..1 << 24), timeout: ACK_TIMEOUT, retry: RETRIES }
}

fn verify(session: &mut Session<Nic>, plan: &Plan, listener: Listener) -> anyhow::Result<Report> {
    listener(Progress::Doing("verifying".into()));
    let workload = Workload { ops: plan.ops.into(), count: plan.requests, seconds: 0, seed: 1 };
    let report = session.verify(&workload, &|_| {})?;
    let what = report.finding.clone().unwrap_or_default();
    match report.outcome {
        Outcome::Intact => {
            let Report { operations, bytes, .. } = report;
            listener(Progress::Done(
                "verify",
                format!("{operations} work requests and {bytes} bytes are intact"),
            ));
            Ok(report)
        }
        Outcome::Wrong => Err(anyhow!(on(Leg::Unknown, format!("data arrived wrong: {what}")))),
        _ => Err(anyhow!(RequestFailed { qp: 0, what })),
    }
}

impl Attempt<'_> {
    /// Connects QPs for `work`, and says on which leg either of them failed.
    fn on_qps<T>(
        &self,
        options: QpOptions,
        send_depth: usize,
        work: impl FnOnce(&mut Session<Nic>) -> anyhow::Result<T>,
    ) -> Result<T, ProbeFailure> {
        let session = Session::open(self.call()?, None, options, send_depth, TCP_PATIENCE);
        let mut session = session.map_err(|error| self.explain(error))?;
        work(&mut session).map_err(|error| match error.downcast::<RequestFailed>() {
            Err(error) => self.explain(error),
            Ok(RequestFailed { qp, what }) => match session.ping() {
                Err(error) => self.explain(error.into()),
                Ok(()) => {
                    let trace = || self.gateway?.trace(session.peer.address, session.peer.qpns[qp]).ok();
                    self.evidence().only_tcp_passes(&what, trace)
                }
            },
        })
    }

    fn call(&self) -> Result<TcpStream, ProbeFailure> {
        let remote = self.remote;
        let stream =
            connect(self.way.gid.address, remote, TCP_PATIENCE).map_err(|error| match error.kind() {
                io::ErrorKind::ConnectionRefused => on(
                    Leg::FarHost,
                    format!("nothing listens on {remote}; start `farqp-agent run` there, with `trust`"),
                ),
                io::ErrorKind::TimedOut
                | io::ErrorKind::HostUnreachable
                | io::ErrorKind::NetworkUnreachable => self.evidence().nothing_passes(),
                _ => on(Leg::NearHost, format!("can't connect to {remote}: {error}")),
            })?;
        handshake::call(&stream, &self.secret)
            .map_err(|refusal| on(Leg::FarHost, format!("{remote} {refusal}")))?;
        Ok(stream)
    }

    fn explain(&self, error: anyhow::Error) -> ProbeFailure {
        match error.downcast_ref() {
            Some(PeerError::Silent) => self.evidence().nothing_passes(),
            Some(PeerError::Gone) => {
                on(Leg::FarHost, format!("the agent at {} went away; see its log", self.remote))
            }
            Some(other) => on(Leg::FarHost, other.to_string()),
            None => error.downcast().unwrap_or_else(on_this_host),
        }
    }

    fn evidence(&self) -> Evidence {
        Evidence::gather(&self.way, self.remote.ip(), self.gateway)
    }
}

/// From the RDMA port's address, so that TCP takes the way that RoCE does.
pub fn connect(from: IpAddr, remote: Remote, patience: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(remote.0), Type::STREAM, None)?;
    socket.bind(&SocketAddr::new(from, 0).into())?;
    socket.connect_timeout(&remote.0.into(), patience)?;
    socket.set_read_timeout(Some(patience))?;
    Ok(socket.into())
}
