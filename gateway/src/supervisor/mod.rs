//! One running gateway: its workers, its peers and its routes, kept in step with its config.

mod change;
mod duties;
mod load;
mod machine;
mod observe;
mod risk;
mod running;

use std::sync::Arc;
use std::time::{Duration, Instant};

use farqp_io::{LanPort, Routing, RoutingChanges};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

use crate::config::ConfigFile;
use crate::control::PROTOCOL_VERSION;
use crate::hosts::Hosts;
use crate::telemetry::{Event, FlowStatus, Journal, Point, Severity, Status};
use crate::worker::{Stopped, Workers};
pub use change::{Change, ChangeReport, Refusal};
pub use load::LoadReading;
pub use machine::{check_remote_prefixes, claim_machine, explain_bind};
use running::Running;

/// How long a stop waits for what was acknowledged here to be confirmed. Docker kills after 10 s.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(8);
const DRAIN_POLL: Duration = Duration::from_millis(20);
/// Twenty looks at the worker in a row have then gone unanswered.
const STALLED_AFTER: Duration = Duration::from_secs(5);

pub enum LanAccess {
    /// Through a TUN device and the kernel's routing.
    Kernel(LanPort, Routing),
    /// Through this port, touching nothing on the machine. The config must list `lan.prefixes`.
    Port(LanPort),
}

impl LanAccess {
    /// Needs `CAP_NET_ADMIN` and `CAP_NET_RAW`, and fails if another gateway runs in this network namespace.
    pub async fn kernel() -> anyhow::Result<Self> {
        claim_machine().await.map(|(port, routing)| Self::Kernel(port, routing))
    }
}

/// A cheap handle. The gateway runs until [`Gateway::stop`].
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    /// Held for a whole change, so that changes happen one at a time.
    running: Mutex<Running>,
    workers: Workers,
    journal: Arc<Journal>,
    hosts: Arc<Hosts>,
    /// And when it was read.
    status: watch::Sender<(Arc<Status>, Instant)>,
    duties: Mutex<JoinSet<()>>,
}

/// Without a stop, as when the runtime goes away, the gateway ends the way it would in a crash.
impl Drop for Shared {
    fn drop(&mut self) {
        self.workers.abandon();
    }
}

impl Gateway {
    /// Needs a tokio runtime. An error names the config's line where there is one to blame.
    pub async fn start_with(file: ConfigFile, lan: LanAccess) -> anyhow::Result<Self> {
        Self::start_speaking(PROTOCOL_VERSION, file, lan).await
    }

    /// Lets a test play a gateway of another protocol version.
    pub async fn start_speaking(protocol: u32, file: ConfigFile, lan: LanAccess) -> anyhow::Result<Self> {
        let key = file.load_key()?;
        let (port, routing) = match lan {
            LanAccess::Kernel(port, routing) => (port, Some(routing)),
            LanAccess::Port(port) => (port, None),
        };
        let route_changes = routing.is_some().then(RoutingChanges::subscribe).transpose()?;
        let (workers, events) = Workers::spawn(&port, file.config.workers())?;
        drop(port);
        let mut running = Running::start(file, key, routing, workers.clone(), protocol).await?;

        let status = watch::Sender::new((running.sample().await?, Instant::now()));
        let (journal, hosts) = (running.journal.clone(), running.hosts.clone());
        let (running, duties) = (Mutex::new(running), Mutex::default());
        let gateway = Self(Arc::new(Shared { running, workers, journal, hosts, status, duties }));
        *gateway.0.duties.lock().await = duties::start(&gateway, events, route_changes);
        Ok(gateway)
    }

    /// At most a quarter of a second old.
    pub fn status(&self) -> Arc<Status> {
        self.0.status.borrow().0.clone()
    }

    /// Whether the worker has stopped answering.
    pub fn is_stalled(&self) -> bool {
        self.0.status.borrow().1.elapsed() > STALLED_AFTER
    }

    pub fn journal(&self) -> &Journal {
        &self.0.journal
    }

    pub(crate) fn hosts(&self) -> &Hosts {
        &self.0.hosts
    }

    /// One point a second for the last `seconds`, or `None` if there is no such tunnel.
    pub async fn history(&self, tunnel: &str, seconds: usize) -> Option<Vec<Point>> {
        self.0.running.lock().await.history(tunnel, seconds)
    }

    /// At most a second old, so that many readers cost the worker no more than one.
    pub async fn flows(&self) -> Result<Arc<[FlowStatus]>, Stopped> {
        self.0.running.lock().await.flows().await
    }

    /// Returns only if the data path ends, which before a stop means that it failed.
    pub async fn ended(&self) {
        self.0.workers.ended().await;
    }

    /// Traffic goes on while draining, but is acknowledged only as its responders confirm it.
    pub async fn set_draining(&self, draining: bool) -> Result<Arc<Status>, Stopped> {
        let mut running = self.0.running.lock().await;
        if running.draining != draining && !running.stopping {
            running.set_draining(draining).await?;
            let (kind, message) = match draining {
                true => ("draining", "draining for a restart"),
                false => ("drain_cancelled", "no longer draining"),
            };
            self.journal().record(Event::new(Severity::Info, kind, message));
        }
        drop(running);
        self.refresh().await
    }

    /// Drains, and closes the ports.
    pub async fn stop(&self) -> anyhow::Result<()> {
        let mut running = self.0.running.lock().await;
        running.stopping = true;
        running.set_draining(true).await?;
        drop(running);
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while Instant::now() < deadline && self.refresh().await?.flows_ahead() > 0 {
            tokio::time::sleep(DRAIN_POLL).await;
        }
        self.0.running.lock().await.finish().await?;
        self.0.duties.lock().await.shutdown().await;
        self.0.workers.stop().await?;
        self.journal().record(Event::new(Severity::Info, "stopped", "stopped"));
        Ok(())
    }

    async fn refresh(&self) -> Result<Arc<Status>, Stopped> {
        let status = self.0.running.lock().await.sample().await?;
        self.0.status.send_replace((status.clone(), Instant::now()));
        Ok(status)
    }
}
