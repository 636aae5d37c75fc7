//! The agent's config file.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, ensure};
use farqp_client::agent::MAX_PROBES;
use ipnet::IpNet;
use serde::Deserialize;

use crate::host::port::{LINK_LOCAL, is_link_local};

pub const DEFAULT_PATH: &str = "/etc/farqp-agent/agent.toml";
const DEFAULT_PORT: u16 = 4793;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    pub secret_file: Option<PathBuf>,
    pub trust: Vec<Network>,
    listen: Option<SocketAddr>,
    pub probe: Vec<Remote>,
    pub probe_interval_secs: u32,
    pub device: Option<String>,
    pub gateway: Option<GatewayConfig>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GatewayConfig {
    pub url: String,
    pub host: String,
    pub token_file: PathBuf,
    pub ca_file: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        let (secret_file, trust, listen, probe, device, gateway) = Default::default();
        Self { secret_file, trust, listen, probe, probe_interval_secs: 30, device, gateway }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("can't read {path:?}"))?;
        Self::parse(&text, path)
    }

    /// The file that is named, or else the usual one if it exists.
    pub fn load_or_default(path: Option<&Path>) -> Result<Self> {
        let usual = Some(Path::new(DEFAULT_PATH)).filter(|path| path.exists());
        path.or(usual).map_or_else(|| Ok(Self::default()), Self::load)
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let mut config: Self = toml_edit::de::from_str(text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(start).filter(|&byte| byte == b'\n').count();
            anyhow!("{}:{line}: {}", path.display(), error.message().trim())
        })?;
        config.check().with_context(|| path.display().to_string())?;
        let of_gateway = config
            .gateway
            .iter_mut()
            .flat_map(|gateway| gateway.ca_file.iter_mut().chain([&mut gateway.token_file]));
        for file in of_gateway.chain(&mut config.secret_file) {
            *file = path.parent().unwrap_or(path).join(&*file);
        }
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.secret_file.is_some() || (self.trust.is_empty() && self.probe.is_empty()),
            "secret_file: probes need one; write secret_file = \"probe.secret\""
        );
        ensure!(
            self.listen.is_none() || !self.trust.is_empty(),
            "trust: without it nobody is answered on `listen`; write trust = [\"10.2.0.0/24\"]"
        );
        if let Some(address) = self.listen.map(|listen| listen.ip()) {
            ensure!(!is_link_local(address), "listen: {address} {LINK_LOCAL}; write a routable address");
        }
        ensure!(self.probe.len() <= MAX_PROBES, "probe: write at most {MAX_PROBES} hosts");
        for (index, remote) in self.probe.iter().enumerate() {
            let is_new = self.probe[..index].iter().all(|earlier| earlier.ip() != remote.ip());
            ensure!(is_new, "probe: {} is there twice; remove one", remote.ip());
        }
        ensure!(self.probe_interval_secs > 0, "probe_interval_secs: write 1 or more");
        self.gateway.iter().try_for_each(GatewayConfig::check)
    }

    /// `None` if it trusts nobody.
    pub fn listen(&self) -> Option<SocketAddr> {
        // Where IPv6 is switched off, [::] can't be bound.
        let has_v6 = self.trust.iter().any(|network| network.0.addr().is_ipv6());
        let any: IpAddr = if has_v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        (!self.trust.is_empty()).then(|| self.listen.unwrap_or((any, DEFAULT_PORT).into()))
    }
}

impl GatewayConfig {
    fn check(&self) -> Result<()> {
        let plain = self.url.strip_prefix("http://").and_then(|rest| rest.trim_end_matches('/').parse().ok());
        if plain.is_some_and(|address: SocketAddr| address.ip().is_loopback()) {
            return Ok(());
        }
        ensure!(
            self.url.starts_with("https://"),
            "gateway.url: the token must not travel in the clear; write url = \"https://10.1.0.1:8470\""
        );
        ensure!(
            self.ca_file.is_some(),
            "gateway.ca_file: write the file of the API's certificate, or its authority's"
        );
        Ok(())
    }
}

/// Another agent.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Remote(pub SocketAddr);

impl Remote {
    pub fn ip(self) -> IpAddr {
        self.0.ip()
    }
}

impl FromStr for Remote {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let found = match bare.parse::<IpAddr>() {
            Ok(address) => (address, DEFAULT_PORT).to_socket_addrs().ok().and_then(|mut all| all.next()),
            Err(_) if bare.contains(':') => bare.to_socket_addrs().ok().and_then(|mut all| all.next()),
            // The resolver would take 10.2.5 for 10.2.0.5.
            Err(_) if !bare.contains(char::is_alphabetic) => None,
            Err(_) => (bare, DEFAULT_PORT).to_socket_addrs().ok().and_then(|mut all| all.next()),
        };
        let found = found
            .ok_or_else(|| format!("{text:?} is no known host; write one like 10.2.0.5 or 10.2.0.5:4793"))?;
        Ok(Self((found.ip().to_canonical(), found.port()).into()))
    }
}

impl TryFrom<String> for Remote {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A prefix, or one address.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| format!("{text:?} is no network; write one like \"10.2.0.0/24\""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../configs/agent/agent.toml");
    const MANUAL: &str = include_str!("../../docs/agent.md");

    fn parse(text: &str) -> Result<Config> {
        Config::parse(text, Path::new("/etc/a.toml"))
    }

    #[test]
    fn the_example_loads_also_with_its_optional_keys_and_from_windows() {
        let config = parse(&format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))).unwrap();
        assert_eq!(config.listen(), "0.0.0.0:4793".parse().ok());
        assert_eq!(config.probe, [Remote("10.2.0.5:4793".parse().unwrap())]);
        assert_eq!(config.gateway.unwrap().token_file, Path::new("/etc/agent.token"));
        assert!(
            parse(&EXAMPLE.replace("\n#listen", "\nlisten").replace("\n#device", "\ndevice"))
                .unwrap()
                .device
                .is_some()
        );
    }

    #[test]
    fn the_example_and_the_manual_have_every_key() {
        // An unknown key's error lists the known ones.
        let errors = ["x = 1", "gateway.x = 1"].map(|text| parse(text).unwrap_err().to_string());
        let keys: Vec<_> = errors.iter().flat_map(|error| error.split('`').skip(3).step_by(2)).collect();
        assert!(keys.contains(&"trust") && keys.contains(&"ca_file"));
        for key in keys.into_iter().filter(|&key| key != "gateway") {
            assert!(EXAMPLE.contains(&format!("{key} = ")), "the example lacks {key}");
            assert!(MANUAL.contains(&format!("{key}` |")), "docs/agent.md lacks {key}");
        }
    }

    #[test]
    fn each_mistake_gets_its_place_and_its_remedy() {
        for (old, new, expected) in [
            ("\"10.2.0.0/24\"", "\"10.2.0.0/33\"", "/etc/a.toml:8: \"10.2.0.0/33\" is no network; write"),
            ("[\"10.2.0.5\"]", "[\"10.2.5\"]", "\"10.2.5\" is no known host; write"),
            ("[\"10.2.0.5\"]", "[\"10.2.0.5\", \"10.2.0.5:1\"]", "10.2.0.5 is there twice"),
            ("secret_file = ", "#", "secret_file: probes need one"),
            ("_secs = 30", "_secs = 0", "probe_interval_secs: write 1 or more"),
            ("#listen = \"10.1.0.5", "listen = \"[fe80::1]", "listen: fe80::1 is link-local"),
            ("https:", "http:", "must not travel in the clear"),
            ("ca_file = ", "#", "gateway.ca_file: write"),
        ] {
            let error = format!("{:#}", parse(&EXAMPLE.replace(old, new)).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_remote_may_leave_out_its_port() {
        for (text, expected) in [
            ("fd00::5", "[fd00::5]:4793"),
            ("[fd00::5]", "[fd00::5]:4793"),
            ("[fd00::5]:1", "[fd00::5]:1"),
            (" ::ffff:10.2.0.5", "10.2.0.5:4793"),
        ] {
            assert_eq!(text.parse::<Remote>().unwrap().to_string(), expected);
        }
    }
}
