//! Configures, starts, asks and stops `farqp run` processes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::site::{Place, Site};
use crate::node::{Job, Node, wait_for};
use crate::paths::{program, quote, quote_path};

pub const PORT: u16 = 4792;
pub const API: &str = "http://127.0.0.1:8470";

/// What joins the two LANs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// Routers and no gateway: the baseline.
    Plain,
    Exact,
    Early,
}

pub struct Gateway {
    node: Node,
    pub config: PathBuf,
    log: PathBuf,
    job: Job,
}

/// Writes a new key, and returns its public half.
pub fn keygen(file: &Path) -> Result<String> {
    let command = format!("{} keygen --out {}", program("farqp"), quote_path(file));
    Ok(Node::Harness.run(&command)?.trim().to_owned())
}

impl Gateway {
    /// Starts a gateway on each site and waits for their tunnel. `extra` ends both configs.
    /// In `Plain` mode there are none, and the sites route.
    pub fn join(
        sites: &[Site; 2],
        mode: Mode,
        paths: usize,
        extra: &str,
        logs: &Path,
    ) -> Result<Vec<Gateway>> {
        if mode == Mode::Plain {
            return sites.iter().try_for_each(|site| super::site::forward(site.node())).map(|()| Vec::new());
        }
        let file = |place: Place, extension| logs.join(place.name("site")).with_extension(extension);
        let mut gateways = Vec::new();
        let keys = [keygen(&file(sites[0].place, "key"))?, keygen(&file(sites[1].place, "key"))?];
        for site in sites {
            let config = file(site.place, "toml");
            fs::write(&config, config_text(site.place, &keys[1 - site.place.side], mode, paths) + extra)?;
            gateways.push(Gateway::start(site.node(), config)?);
        }
        gateways.iter().try_for_each(Gateway::wait_ready)?;
        Ok(gateways)
    }

    /// Its log goes beside the config.
    pub fn start(node: &Node, config: PathBuf) -> Result<Self> {
        let log = config.with_extension("log");
        Ok(Self { job: launch(node, &config, &log, "")?, node: node.clone(), config, log })
    }

    pub fn status(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.get("/api/v1/status")?)?)
    }

    /// How many there have been of this kind.
    pub fn events(&self, kind: &str) -> Result<usize> {
        Ok(self.get("/api/v1/events?limit=1000")?.matches(&format!("\"kind\":\"{kind}\"")).count())
    }

    pub fn wait_ready(&self) -> Result<()> {
        wait_for("the tunnel to come up", || {
            self.check_running()?;
            Ok(self.get("/readyz").is_ok())
        })
    }

    /// The gateway's one entry in `/api/v1/tunnels`.
    pub fn tunnel(&self) -> Result<Value> {
        let [tunnel] = serde_json::from_str::<[Value; 1]>(&self.get("/api/v1/tunnels")?)?;
        Ok(tunnel)
    }

    /// A number in [`Self::tunnel`], named by its JSON pointer.
    pub fn figure(&self, pointer: &str) -> Result<f64> {
        let tunnel = self.tunnel()?;
        tunnel.pointer(pointer).and_then(Value::as_f64).with_context(|| format!("no {pointer} in {tunnel}"))
    }

    pub fn pid(&self) -> u32 {
        self.job.pid()
    }

    /// User and system time of all its threads.
    pub fn cpu_seconds(&self) -> Result<f64> {
        crate::cpu::process_seconds(self.pid())
    }

    pub fn resident_kib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.job.pid()))?;
        let figure = status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1);
        Ok(figure.context("the gateway has no memory")?.parse()?)
    }

    pub fn kill(&self) -> Result<()> {
        self.job.signal("KILL")?;
        self.job.wait(crate::node::PATIENCE).map(drop)
    }

    pub fn restart(&mut self) -> Result<()> {
        self.restart_with("")
    }

    /// With these `NAME=value` words in its environment.
    pub fn restart_with(&mut self, variables: &str) -> Result<()> {
        self.job = launch(&self.node, &self.config, &self.log, variables)?;
        Ok(())
    }

    /// Fails unless the gateway was running, and ends cleanly on SIGTERM.
    pub fn stop(&self) -> Result<()> {
        self.check_running()?;
        self.job.signal("TERM")?;
        self.job.succeed().map(drop)
    }

    /// Changes the config file, and waits until the running gateway has loaded it.
    pub fn reload_with(&self, old: &str, new: &str) -> Result<()> {
        self.edit_config(old, new)?;
        self.reload()
    }

    pub fn reload(&self) -> Result<()> {
        let before = self.events("config_changed")?;
        self.job.signal("HUP")?;
        wait_for("the reload", || Ok(self.events("config_changed")? > before))
    }

    pub fn edit_config(&self, old: &str, new: &str) -> Result<()> {
        let text = fs::read_to_string(&self.config)?;
        ensure!(text.contains(old), "the config has no {old}");
        Ok(fs::write(&self.config, text.replace(old, new))?)
    }

    /// The shell words for a `farqp` subcommand that takes this gateway's config.
    pub fn command(&self, name: &str) -> String {
        format!("{} {name} --config {}", program("farqp"), quote_path(&self.config))
    }

    pub fn run(&self, subcommand: &str) -> Result<String> {
        self.node.run(&self.command(subcommand))
    }

    /// Sends `request`, such as `DELETE /api/v1/config/tunnels/b`, with the token. Fails if it is refused.
    pub fn write(&self, request: &str, body: &Value) -> Result<String> {
        let (method, path) = request.split_once(' ').context("a method and a path")?;
        let (token, body) = (self.authorization(), quote(&body.to_string()));
        self.node.run(&format!(
            "curl --noproxy '*' -sS --fail-with-body -H {token} -X {method} --json {body} '{API}{path}'"
        ))
    }

    /// The shell word for the header that carries the token.
    pub fn authorization(&self) -> String {
        format!("\"Authorization: Bearer $(cat {})\"", quote_path(&self.config.with_file_name("api.token")))
    }

    pub fn get(&self, path: &str) -> Result<String> {
        // An API that is open to the LAN has a certificate, and wants a token also for reading.
        let certificate = self.config.with_extension("state").join("api-cert.pem");
        if certificate.exists() {
            let (url, token) = (API.replace("http", "https"), self.authorization());
            let certificate = quote_path(&certificate);
            return self
                .node
                .run(&format!("curl --noproxy '*' -sSf --cacert {certificate} -H {token} '{url}{path}'"));
        }
        self.node.run(&format!("busybox wget -Y off -qO- {API}{path}"))
    }

    fn check_running(&self) -> Result<()> {
        ensure!(self.job.is_running(), "a gateway has stopped:\n{}", fs::read_to_string(&self.log)?);
        Ok(())
    }
}

/// Leaves the last statistics beside the log.
impl Drop for Gateway {
    fn drop(&mut self) {
        if let Ok(tunnel) = self.tunnel() {
            let _ = fs::write(self.log.with_extension("json"), format!("{tunnel:#}"));
        }
    }
}

fn launch(node: &Node, config: &Path, log: &Path, variables: &str) -> Result<Job> {
    node.spawn(&format!(
        "{variables} exec {} run --config {} >>{} 2>&1",
        program("farqp"),
        quote_path(config),
        quote_path(log)
    ))
}

fn config_text(place: Place, peer_key: &str, mode: Mode, paths: usize) -> String {
    let peer = place.opposite();
    let mut text = format!(
        r#"name = "{name}"
key_file = "{key}.key"

[lan]
interface = "lan0"

[[tunnel]]
name = "{peer_name}"
peer_key = "{peer_key}"
remote_prefixes = {prefixes:?}
completion = "{mode}"
"#,
        name = place.letter(),
        key = place.name("site"),
        peer_name = peer.letter(),
        prefixes = peer.prefixes(),
    );
    for path in 0..paths {
        let (local, remote) = (place.wan(path, 2), peer.wan(path, 2));
        text += &format!("\n[[tunnel.path]]\nlocal = \"{local}:{PORT}\"\nremote = \"{remote}:{PORT}\"\n");
    }
    text
}
