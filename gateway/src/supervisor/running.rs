//! The parts of a running gateway, and how a config is put into them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use farqp_engine::{EngineConfig, Lan, TunnelId, rc};
use farqp_io::{LanView, Routing, WanSocket};
use tokio::sync::watch;

use super::change::Probation;
use super::machine;
use super::risk::{self, RiskMarker};
use crate::config::{self, Config, ConfigFile, Problem, networks};
use crate::control::{PROTOCOL_VERSION, Peer, Site};
use crate::hosts::Hosts;
use crate::keys::PrivateKey;
use crate::telemetry::{Event, FlowStatus, Journal, Meter, Monitor, RATE_WINDOW, Severity};
use crate::worker::{Stopped, Worker};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

type NewSockets = Vec<(SocketAddr, WanSocket)>;

pub struct Running {
    pub file: ConfigFile,
    pub probation: Option<Probation>,
    pub risk: RiskMarker,
    pub journal: Arc<Journal>,
    pub hosts: Arc<Hosts>,
    pub key: PrivateKey,
    pub worker: Worker,
    /// In the config's order.
    pub tunnels: Vec<RunningTunnel>,
    pub lan: LanView,
    pub draining: bool,
    pub started: Instant,
    pub load_meter: Meter<f64>,
    pub flow_cache: Option<(Instant, Arc<[FlowStatus]>)>,
    /// `None` when the LAN is not the kernel's.
    routing: Option<Routing>,
    site: watch::Sender<Site>,
    next_id: u32,
}

pub struct RunningTunnel {
    pub id: TunnelId,
    pub config: config::Tunnel,
    pub peer: Peer,
    pub monitor: Monitor,
}

impl Running {
    pub async fn start(
        file: ConfigFile,
        key: PrivateKey,
        routing: Option<Routing>,
        worker: Worker,
    ) -> anyhow::Result<Self> {
        let locate = |problem| file.locate(&problem);
        let sockets = prepare(&file.config, routing.as_ref(), &[]).await.map_err(locate)?;
        let mut risk = RiskMarker::find(&file.state_dir());
        risk.mark(&file.config).map_err(locate)?;

        let journal = Arc::new(Journal::open(&file.state_dir().join("events.jsonl")));
        let message =
            format!("farqp {VERSION} started as {:?}, with the key {}", file.config.name, key.public());
        journal.record(Event::new(Severity::Info, "started", message));
        risk.report_crash(&journal);

        let site =
            Site { name: String::new(), version: VERSION.into(), protocol: PROTOCOL_VERSION, lan_mtu: 0 };
        let mut running = Self {
            file: file.clone(),
            probation: None,
            risk,
            hosts: Arc::new(Hosts::open(&file.state_dir(), journal.clone())),
            journal,
            key,
            worker,
            tunnels: Vec::new(),
            lan: LanView::default(),
            draining: false,
            started: Instant::now(),
            load_meter: Meter::new(RATE_WINDOW),
            flow_cache: None,
            routing,
            site: watch::Sender::new(site),
            next_id: 0,
        };
        running.commit(file, sockets).await?;
        Ok(running)
    }

    /// Checks `config` against this machine and binds its new ports, leaving what runs as it is.
    pub async fn prepare(&self, config: &Config) -> Result<NewSockets, Problem> {
        config.check_against_own_key(self.key.public())?;
        let paths = self.file.config.tunnels.iter().flat_map(|tunnel| &tunnel.paths);
        prepare(config, self.routing.as_ref(), &paths.map(|path| path.local.0).collect::<Vec<_>>()).await
    }

    /// Puts a prepared config to work. A tunnel is known by its peer's key, so a new name disturbs nothing.
    pub async fn commit(&mut self, file: ConfigFile, sockets: NewSockets) -> anyhow::Result<()> {
        let mut added = Vec::new();
        for config in &file.config.tunnels {
            if self.tunnels.iter().all(|tunnel| tunnel.config.peer_key != config.peer_key) {
                added.push(self.start_tunnel(config)?);
            }
        }
        // After a failure here, following the routes' changes brings the old config's routes back.
        self.lan = self.route(&file.config).await?;

        let mut unused: Vec<_> = self.tunnels.drain(..).chain(added).collect();
        for config in &file.config.tunnels {
            let kept = unused.extract_if(.., |tunnel| tunnel.config.peer_key == config.peer_key).next();
            self.tunnels.extend(kept.map(|tunnel| RunningTunnel { config: config.clone(), ..tunnel }));
        }
        (self.file, self.flow_cache) = (file, None);
        Ok(self.configure(sockets, &unused, "the tunnel was removed").await?)
    }

    pub async fn follow_routes(&mut self) -> anyhow::Result<()> {
        let lan = self.route(&self.file.config).await?;
        if std::mem::replace(&mut self.lan, lan) != self.lan {
            self.configure(Vec::new(), &[], "").await?;
        }
        Ok(())
    }

    pub async fn begin_draining(&mut self) -> Result<(), Stopped> {
        self.draining = true;
        self.configure(Vec::new(), &[], "").await
    }

    /// Ends every tunnel, and reports what was still at risk.
    pub async fn finish(&mut self) -> Result<(), Stopped> {
        let tunnels = std::mem::take(&mut self.tunnels);
        self.configure(Vec::new(), &tunnels, "the gateway stopped").await?;
        self.risk.clear(&self.journal);
        Ok(())
    }

    pub fn lan_prefixes(&self) -> Vec<ipnet::IpNet> {
        match &self.file.config.lan.prefixes[..] {
            [] => self.lan.prefixes.clone(),
            written => networks(written),
        }
    }

    fn start_tunnel(&mut self, config: &config::Tunnel) -> anyhow::Result<RunningTunnel> {
        let id = TunnelId(self.next_id);
        self.next_id += 1;
        let peer = Peer::start(id, &self.key, config.peer_key, self.site.subscribe(), self.worker.clone())?;
        Ok(RunningTunnel { id, config: config.clone(), peer, monitor: Monitor::new(Instant::now()) })
    }

    async fn route(&self, config: &Config) -> anyhow::Result<LanView> {
        let Some(routing) = &self.routing else { return Ok(LanView::default()) };
        routing
            .open(&config.lan.interface, &config.remote_prefixes())
            .await
            .context("can't set up the routes")
    }

    /// Tells the worker and the peers how things stand. `ended` are the tunnels that go, for `cause`.
    async fn configure(
        &self,
        sockets: NewSockets,
        ended: &[RunningTunnel],
        cause: &str,
    ) -> Result<(), Stopped> {
        let (name, lan_mtu) = (self.file.config.name.to_string(), self.lan.mtu);
        self.site.send_modify(|site| (site.name, site.lan_mtu) = (name, lan_mtu));

        let lan = Lan { prefixes: self.lan_prefixes(), own_addresses: self.lan.own_addresses.clone() };
        let tunnels =
            self.tunnels.iter().map(|tunnel| tunnel.config.for_engine(tunnel.id, self.key.public()));
        let mut config = EngineConfig { lan, tunnels: tunnels.collect() };
        for tunnel in config.tunnels.iter_mut().filter(|_| self.draining) {
            (tunnel.rc.completion, tunnel.rc.rules) = (rc::Completion::Exact, Vec::new());
        }
        let last_look = self.worker.call(|data_path, now| {
            let snapshot = data_path.engine.snapshot(now);
            data_path.configure(now, config, sockets);
            snapshot
        });
        for snapshot in last_look.await?.tunnels {
            if let Some(tunnel) = ended.iter().find(|tunnel| tunnel.id == snapshot.id) {
                risk::report_loss(
                    &self.journal,
                    tunnel.config.name.as_str(),
                    snapshot.rc.bytes_at_risk,
                    cause,
                );
            }
        }
        Ok(())
    }
}

async fn prepare(
    config: &Config,
    routing: Option<&Routing>,
    bound: &[SocketAddr],
) -> Result<NewSockets, Problem> {
    if let Some(routing) = routing {
        machine::check(routing, config).await?;
    }
    machine::bind_paths(config, bound)
}
