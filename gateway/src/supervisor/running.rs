//! The parts of a running gateway, and how a config is put into them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use farqp_engine::{EngineConfig, Lan, TunnelId};
use farqp_io::{LanView, Routing, WanSocket};
use tokio::sync::watch;

use super::change::Probation;
use super::machine;
use super::risk::{self, RiskMarker};
use crate::config::{self, Config, ConfigFile, Problem, networks};
use crate::control::{Peer, Site};
use crate::hosts::Hosts;
use crate::keys::PrivateKey;
use crate::telemetry::{Event, FlowStatus, Journal, Meter, Monitor, RATE_WINDOW, Severity};
use crate::worker::{DirectLan, Stopped, Workers};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

type NewSockets = Vec<(SocketAddr, WanSocket)>;

pub struct Running {
    pub file: ConfigFile,
    pub probation: Option<Probation>,
    pub risk: RiskMarker,
    pub journal: Arc<Journal>,
    pub hosts: Arc<Hosts>,
    pub key: PrivateKey,
    pub workers: Workers,
    /// In the config's order.
    pub tunnels: Vec<RunningTunnel>,
    pub lan: LanView,
    pub draining: bool,
    pub stopping: bool,
    /// Another gateway has the floating address. The tunnels then have no paths, and hold nothing.
    pub standby: bool,
    pub started: Instant,
    pub load_meter: Meter<Vec<f64>>,
    pub flow_cache: Option<(Instant, Arc<[FlowStatus]>)>,
    /// `None` when the LAN is not the kernel's.
    routing: Option<Routing>,
    direct: DirectLan,
    /// The local addresses that the worker has sockets for.
    bound: Vec<SocketAddr>,
    follows_clean_stop: bool,
    site: watch::Sender<Site>,
    next_id: u32,
}

pub struct RunningTunnel {
    pub id: TunnelId,
    pub config: config::Tunnel,
    pub peer: Peer,
    pub monitor: Monitor,
}

impl RunningTunnel {
    /// Whether its session and flows go on under `config`. A new name disturbs nothing.
    pub fn continues_as(&self, config: &config::Tunnel) -> bool {
        config.accepts(self.peer.state().keys.map_or(self.config.peer_key, |keys| keys.peer))
    }
}

impl Running {
    pub async fn start(
        file: ConfigFile,
        key: PrivateKey,
        routing: Option<Routing>,
        workers: Workers,
        protocol: u32,
    ) -> anyhow::Result<Self> {
        let locate = |problem| file.locate(&problem);
        let sockets = prepare(&file.config, routing.as_ref(), &[]).await.map_err(locate)?;
        let mut risk = RiskMarker::find(&file.state_dir());
        risk.mark(&file.config).map_err(locate)?;

        let journal = Arc::new(Journal::open(&file.state_dir().join("events.jsonl")));
        let follows_clean_stop = journal.newest(1, |_| true).iter().any(|event| event.kind == "stopped");
        let message =
            format!("farqp {VERSION} started as {:?}, with the key {}", file.config.name, key.public());
        journal.record(Event::new(Severity::Info, "started", message));
        risk.report_crash(&journal);

        let site = Site {
            name: String::new(),
            version: VERSION.into(),
            protocol,
            lan_mtu: 0,
            workers: file.config.workers(),
        };
        let mut running = Self {
            file: file.clone(),
            probation: None,
            risk,
            hosts: Arc::new(Hosts::open(&file.state_dir(), journal.clone())),
            journal,
            key,
            workers,
            tunnels: Vec::new(),
            lan: LanView::default(),
            draining: false,
            stopping: false,
            standby: false,
            started: Instant::now(),
            load_meter: Meter::new(RATE_WINDOW),
            flow_cache: None,
            routing,
            direct: DirectLan::default(),
            bound: Vec::new(),
            follows_clean_stop,
            site: watch::Sender::new(site),
            next_id: 0,
        };
        running.commit(file, sockets).await?;
        Ok(running)
    }

    /// Checks `config` against this machine and binds its new ports, leaving what runs as it is.
    pub async fn prepare(&self, config: &Config) -> Result<NewSockets, Problem> {
        config.check_against_own_key(self.key.public())?;
        prepare(config, self.routing.as_ref(), &self.bound).await
    }

    /// Puts a prepared config to work.
    pub async fn commit(&mut self, file: ConfigFile, sockets: NewSockets) -> anyhow::Result<()> {
        // After a failure here, following the routes' changes brings the old config's routes back.
        let lan = self.route(&file.config).await?;
        self.put_to_work(file, lan, sockets).await
    }

    pub async fn follow_routes(&mut self) -> anyhow::Result<()> {
        let lan = self.route(&self.file.config).await?;
        if lan == self.lan {
            return Ok(());
        }
        self.put_to_work(self.file.clone(), lan, Vec::new()).await
    }

    async fn put_to_work(
        &mut self,
        file: ConfigFile,
        lan: LanView,
        mut sockets: NewSockets,
    ) -> anyhow::Result<()> {
        if let Some(routing) = &self.routing {
            let opened =
                self.direct.follow(&self.workers, routing, lan.index, &file.config.remote_prefixes()).await;
            opened.context("can't open packet sockets on the LAN interface")?;
        }
        let standby = machine::is_standby(&file.config, &lan);
        if standby {
            sockets.clear();
        } else {
            // The floating address may have come since the config was prepared.
            let bound: Vec<_> = sockets.iter().map(|&(local, _)| local).chain(self.bound.clone()).collect();
            sockets
                .extend(machine::bind_paths(&file.config, &bound).map_err(|problem| file.locate(&problem))?);
        }
        let changes_role = std::mem::replace(&mut self.standby, standby) != standby;
        if changes_role {
            let (kind, message) = match standby {
                true => ("standby", "standing by, without the floating address"),
                false => ("active", "taking over from standing by"),
            };
            self.journal.record(Event::new(Severity::Info, kind, message));
        }

        let mut unused = std::mem::take(&mut self.tunnels);
        for config in &file.config.tunnels {
            let kept = unused.extract_if(.., |tunnel| !changes_role && tunnel.continues_as(config)).next();
            let mut tunnel = kept.unwrap_or_else(|| self.new_tunnel(config));
            tunnel.config = config.clone();
            tunnel.peer.set_keys(&self.key, config.peer_keys().filter(|_| !standby));
            self.tunnels.push(tunnel);
        }
        (self.file, self.lan, self.flow_cache) = (file, lan, None);
        let cause = if changes_role { "the floating address moved" } else { "the tunnel was removed" };
        Ok(self.configure(sockets, &unused, cause).await?)
    }

    pub async fn set_draining(&mut self, draining: bool) -> Result<(), Stopped> {
        self.draining = draining;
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

    fn new_tunnel(&mut self, config: &config::Tunnel) -> RunningTunnel {
        let id = TunnelId(self.next_id);
        self.next_id += 1;
        let peer = Peer::new(id, self.site.subscribe(), self.workers.clone());
        RunningTunnel { id, config: config.clone(), peer, monitor: Monitor::new(Instant::now()) }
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
        &mut self,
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
        for tunnel in &mut config.tunnels {
            tunnel.rc.is_draining = self.draining;
            // With a standby, the last to serve the peer may have been the other gateway.
            tunnel.rc.follows_clean_stop =
                self.follows_clean_stop && self.file.config.lan.floating_address.is_none();
            tunnel.tunnel.paths.retain(|_| !self.standby);
        }
        self.bound = config.locals().flat_map(|local| self.file.config.addresses_of_workers(local)).collect();
        for snapshot in self.workers.configure(&config, sockets).await?.tunnels {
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
    let lan = match routing {
        Some(routing) => machine::check(routing, config).await?,
        None => LanView::default(),
    };
    // A standby's WAN address may be floating too.
    if machine::is_standby(config, &lan) { Ok(Vec::new()) } else { machine::bind_paths(config, bound) }
}
