//! Writes the two gateways' keys and configs.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use super::relay::Ports;
use crate::config::ConfigFile;
use crate::keys::PrivateKey;

const NAMES: [&str; 2] = ["a", "b"];
const PREFIXES: [&str; 2] = ["10.1.0.0/24", "10.2.0.0/24"];

pub fn write(folder: &Path, [main, backup]: &[Ports; 2], api: SocketAddr) -> anyhow::Result<[ConfigFile; 2]> {
    let keys = NAMES.map(|_| PrivateKey::generate());
    let write_site = |site: usize| {
        let (name, peer) = (NAMES[site], 1 - site);
        keys[site].save(&folder.join(format!("{name}.key")))?;
        let config = format!(
            r#"name = "{name}"
key_file = "{name}.key"

[lan]
interface = "demo"
prefixes = ["{}"]

[api]
listen = "{api}"

[[tunnel]]
name = "{}"
peer_key = "{}"
remote_prefixes = ["{}"]

[[tunnel.path]]
local = "{}"
remote = "{}"

[[tunnel.path]]
local = "{}"
remote = "{}"
backup = true
"#,
            PREFIXES[site],
            NAMES[peer],
            keys[peer].public(),
            PREFIXES[peer],
            main.gateways[site],
            main.sockets[site].local_address()?,
            backup.gateways[site],
            backup.sockets[site].local_address()?,
        );
        let path = folder.join(format!("{name}.toml"));
        fs::write(&path, config)?;
        ConfigFile::load(&path)
    };
    Ok([write_site(0)?, write_site(1)?])
}
