//! Real gateways in this process, each with a socket for a LAN and its own loopback address for a WAN.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use farqp::api::{self, Server};
use farqp::config::ConfigFile;
use farqp::keys::PrivateKey;
use farqp::{Gateway, LanAccess};
use farqp_io::LanPort;
use farqp_wire::{IpHeader, IpPacket};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use ureq::http::{HeaderMap, Request};

/// Reaching it means a hang, not a slow machine.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "waited in vain for {what}"),
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A site's files and addresses. Its LAN is 10.`number`.0.0/24.
pub struct Site {
    pub number: u8,
    pub key: PrivateKey,
    pub wan: Ipv4Addr,
    folder: TempDir,
}

impl Site {
    pub fn new(number: u8) -> Self {
        Self::with_key(number, PrivateKey::generate())
    }

    pub fn with_key(number: u8, key: PrivateKey) -> Self {
        // No two sites share an address, even in test runs that overlap.
        static SITES: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let wan = Ipv4Addr::new(127, high | 0x80, low, SITES.fetch_add(1, Ordering::Relaxed));
        let site = Self { number, key, wan, folder: tempfile::tempdir().unwrap() };
        site.key.save(&site.file("site.key")).unwrap();
        site.configure("");
        site
    }

    /// Sites 1 and 2, each with a tunnel to the other that has `extra` among its keys.
    pub fn pair(extra: &str) -> (Self, Self) {
        let (a, b) = (Self::new(1), Self::new(2));
        a.configure(&a.tunnel_to(&b, extra));
        b.configure(&b.tunnel_to(&a, extra));
        (a, b)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn config_text(&self) -> String {
        fs::read_to_string(self.file("site.toml")).unwrap()
    }

    pub fn edit_config(&self, old: &str, new: &str) {
        assert!(self.config_text().contains(old));
        fs::write(self.file("site.toml"), self.config_text().replace(old, new)).unwrap();
    }

    pub fn configure(&self, tunnels: &str) {
        let Self { number, wan, .. } = self;
        let text = format!(
            "name = \"site {number}\"\nkey_file = \"site.key\" # keep me\n\
             [lan]\ninterface = \"lan0\"\nprefixes = [\"10.{number}.0.0/24\"]\n\
             [api]\nlisten = \"{wan}:18470\"\n{tunnels}"
        );
        fs::write(self.file("site.toml"), text).unwrap();
    }

    pub fn tunnel_to(&self, peer: &Site, extra: &str) -> String {
        let (number, key) = (peer.number, peer.key.public());
        format!(
            "[[tunnel]]\nname = \"to{number}\"\npeer_key = \"{key}\"\nremote_prefixes = [\"10.{number}.0.0/24\"]\n\
             {extra}\n[[tunnel.path]]\nlocal = \"{}:4792\"\nremote = \"{}:4792\"\n",
            self.wan, peer.wan
        )
    }

    pub fn start(&self) -> Running {
        self.try_start().unwrap()
    }

    pub fn try_start(&self) -> anyhow::Result<Running> {
        self.try_start_speaking(farqp::control::PROTOCOL_VERSION)
    }

    pub fn try_start_speaking(&self, protocol: u32) -> anyhow::Result<Running> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (port, lan) = LanPort::pair()?;
        let file = ConfigFile::load(&self.file("site.toml"))?;
        let server = runtime.block_on(Server::bind(&file))?;
        let gateway = runtime.block_on(Gateway::start_speaking(protocol, file, LanAccess::Port(port)))?;
        let (url, token) = (server.url(), api::read_token(&self.file("api.token"))?);
        runtime.spawn(server.serve(gateway.clone(), axum::Router::new()));
        Ok(Running { number: self.number, gateway, lan, url, token, runtime })
    }

    /// For after a crash, whose worker may hold the port for a moment longer.
    pub fn restart(&self) -> Running {
        wait_for("the port to be free", || self.try_start().ok())
    }
}

/// Dropping it is a crash: nothing is drained or written.
pub struct Running {
    pub number: u8,
    pub gateway: Gateway,
    pub lan: UnixDatagram,
    pub url: String,
    pub token: String,
    pub runtime: Runtime,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        let kind = if status < 400 { "application/json" } else { "application/problem+json" };
        assert_eq!(self.headers["content-type"], kind);
        serde_json::from_str(&self.text).unwrap()
    }
}

impl Running {
    /// `line` is like `GET /healthz`. Sends no token unless `headers` has one.
    pub fn ask(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = request.header("content-type", "application/json");
        let response = match body {
            "" => agent().run(request.body(()).unwrap()),
            body => agent().run(request.body(body).unwrap()),
        };
        let (parts, mut body) = response.unwrap().into_parts();
        Answer { status: parts.status.as_u16(), headers: parts.headers, text: body.read_to_string().unwrap() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET {path}"), &[], "").json(200)
    }

    /// Asks with the token.
    pub fn write(&self, line: &str, body: &Value) -> Answer {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.ask(line, &[("authorization", &format!("Bearer {}", self.token))], &body)
    }

    pub fn wait_ready(&self) {
        wait_for("the tunnels", || (self.ask("GET /readyz", &[], "").status == 200).then_some(()));
    }

    pub fn wait_for_event(&self, kind: &str) -> Value {
        wait_for(kind, || self.events(kind).pop())
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let events = self.get("/api/v1/events?limit=1000");
        events.as_array().unwrap().iter().filter(|event| event["kind"] == kind).cloned().collect()
    }

    pub fn host(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, self.number, 0, 5)
    }

    pub fn receive(&self) -> Option<Vec<u8>> {
        let mut packet = vec![0; 1 << 16];
        self.lan.recv(&mut packet).ok().map(|len| packet[..len].to_vec())
    }

    /// Sends a packet from a host here until it comes out there, whole.
    pub fn assert_reaches(&self, other: &Running) {
        self.assert_carries(self.host(), other);
    }

    pub fn assert_carries(&self, source: Ipv4Addr, other: &Running) {
        let mut packet: Vec<u8> = farqp::keys::random::<4000>().into();
        IpHeader::new(source.into(), other.host().into()).write(IpPacket::ICMP, &mut packet);
        wait_for("a packet to cross", || {
            self.lan.send(&packet).unwrap();
            std::iter::from_fn(|| other.receive()).find(|arrival| *arrival == packet)
        });
    }

    pub fn reload(&self) {
        self.runtime.block_on(self.gateway.reload());
    }

    pub fn wait_for_finding(&self, kind: &str) {
        let findings = || self.get("/api/v1/tunnels")[0]["findings"].take();
        wait_for(kind, || findings().as_array()?.iter().any(|finding| finding["kind"] == kind).then_some(()));
    }

    pub fn stop(self) {
        self.runtime.block_on(self.gateway.stop()).unwrap();
    }
}

pub fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(PATIENCE)).build().into()
}
