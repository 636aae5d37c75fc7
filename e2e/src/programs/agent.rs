//! `farqp-agent`'s `run`, `probe` and `doctor`, on a host that its gateway knows.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use farqp_sim::link::Link;
use serde_json::Value;

use crate::node::{Job, PATIENCE};
use crate::paths::{program, quote_path};
use crate::rig::gateway::{Gateway, Mode};
use crate::rig::host::{Host, new_port};
use crate::rig::testbed::{Setup, Testbed};

/// With the gateways' APIs open to their LANs.
pub fn setup(mode: Mode, link: Link) -> Setup {
    Setup { config: "\n[api]\nlisten = \"0.0.0.0:8470\"\n", ..Setup::new(mode, link) }
}

pub struct Agent<'a> {
    pub host: &'a Host,
    pub gateway: &'a Gateway,
    /// The host's, at its gateway.
    pub name: String,
    pub config: PathBuf,
    port: u16,
}

impl<'a> Agent<'a> {
    /// Enrols both hosts and writes their configs, with one secret and trust in each other's site.
    pub fn pair(bed: &'a Testbed) -> Result<[Self; 2]> {
        fs::write(bed.logs.join("probe.secret"), "a-secret-for-both-hosts\n")?;
        Ok([Self::enrol(bed, 0)?, Self::enrol(bed, 1)?])
    }

    fn enrol(bed: &'a Testbed, side: usize) -> Result<Self> {
        let (host, gateway, site) = ([&bed.a, &bed.b][side], &bed.gateways[side], &bed.sites[side]);
        let name = format!("host-{}", site.place.letter());
        let config = bed.logs.join(&name).with_extension("toml");
        let (token_file, port) = (config.with_extension("token"), new_port());
        let add =
            format!("hosts add {name} {} {} --out {}", host.address, host.address6, quote_path(&token_file));
        site.node().run(&gateway.command(&add))?;
        let text = format!(
            r#"secret_file = "probe.secret"
trust = {trust:?}
listen = "[::]:{port}"
device = "{device}"
probe_interval_secs = 1

[gateway]
url = "https://{address}:8470"
host = "{name}"
token_file = "{name}.token"
ca_file = "{state}.state/api-cert.pem"
"#,
            trust = site.place.opposite().prefixes(),
            device = host.device,
            address = site.place.lan(1),
            state = site.place.name("site"),
        );
        fs::write(&config, text)?;
        Ok(Self { host, gateway, name, config, port })
    }

    /// The same agent with one thing changed in its config.
    pub fn with(&self, old: &str, new: &str) -> Result<Self> {
        let text = fs::read_to_string(&self.config)?;
        ensure!(text.contains(old), "the config has no {old}");
        let config = self.config.with_file_name(format!("{}-{}.toml", self.name, new_port()));
        fs::write(&config, text.replacen(old, new, 1))?;
        Ok(Self { config, name: self.name.clone(), ..*self })
    }

    pub fn socket(&self) -> String {
        self.socket_at(&self.host.address)
    }

    pub fn socket_at(&self, address: &str) -> String {
        SocketAddr::new(address.parse().expect("a host's address"), self.port).to_string()
    }

    pub fn spawn(&self, command: &str) -> Result<Job> {
        self.host.node.spawn(&format!(
            "exec {} {command} --config {}",
            program("farqp-agent"),
            quote_path(&self.config)
        ))
    }

    /// Returns once it answers probes.
    pub fn run(&self) -> Result<Job> {
        let job = self.spawn("run")?;
        job.expect("running\n").map(|()| job)
    }

    /// What a probe that must pass has measured.
    pub fn probe(&self, options: &str) -> Result<Value> {
        let output = self.spawn(&format!("probe --json {options}"))?.succeed()?;
        Ok(json_in(&output)?["measured"].take())
    }

    /// The process that the gateway names on a flow, once there is one called `name`.
    pub fn process_on_flow(&self, name: &str) -> Result<Option<Value>> {
        let mut page: Value =
            serde_json::from_str(&self.gateway.get(&format!("/api/v1/flows?search={name}"))?)?;
        Ok(page.pointer_mut("/flows/0/process").map(Value::take))
    }
}

/// The exit status and the JSON of a `doctor` that has no config. `shell` runs first.
pub fn doctor(host: &Host, shell: &str, options: &str) -> Result<(i32, Value)> {
    let (program, device) = (program("farqp-agent"), &host.device);
    let job =
        host.node.spawn(&format!("{shell}\nexec {program} doctor --json --device {device} {options}"))?;
    Ok((job.wait(PATIENCE)?, json_in(&job.output())?))
}

/// The object that follows the progress lines.
fn json_in(output: &str) -> Result<Value> {
    let start = output.find("{\n").with_context(|| format!("no JSON in:\n{output}"))?;
    Ok(serde_json::from_str(&output[start..])?)
}
