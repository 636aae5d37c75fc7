//! `farqp init`: a new site's key and config, and the block that other sites need.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use farqp_io::Routing;
use toml_edit::Value;

use crate::config::{ConfigFile, DEFAULT_PORT, Name, Prefix};
use crate::files;
use crate::keys::{PrivateKey, PublicKey};

#[derive(clap::Args)]
pub struct Args {
    /// The config to create, with its key beside it; neither is ever overwritten
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// This site's name
    #[arg(long)]
    name: Name,
    /// The interface where the RDMA hosts are
    #[arg(long, value_name = "INTERFACE")]
    lan: String,
    /// Where other sites reach this gateway; leave it out if it has no fixed address
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// A network of this site, and may be repeated [default: those routed through the LAN interface]
    #[arg(long = "prefix", value_name = "PREFIX")]
    prefixes: Vec<Prefix>,
}

pub async fn main(args: Args) -> anyhow::Result<ExitCode> {
    let (path, key_path) = (&args.config, args.config.with_extension("key"));
    for file in [path, &key_path] {
        ensure!(!file.exists(), "{file:?} already exists; choose another --config or remove it");
    }
    ensure!(*path != key_path, "{path:?} is the name that the key gets; write a --config that ends in .toml");
    let prefixes = match args.prefixes.is_empty() {
        true => routed_through(&args.lan).await?,
        false => args.prefixes.clone(),
    };
    if let Some(address) = args.address.filter(|address| prefixes.iter().any(|net| net.0.contains(address))) {
        anyhow::bail!(
            "--address {address} lies in this site's own networks; write the gateway's WAN address"
        );
    }
    let key = PrivateKey::generate();
    let (config, block) = (own_config(&args, &key_path), tunnel_block(&args, key.public(), &prefixes));
    ConfigFile::parse(path, config.clone())?;

    key.save(&key_path)?;
    files::create_secret(path, config).with_context(|| format!("can't write {path:?}"))?;
    [path, &key_path].into_iter().try_for_each(|file| files::give_to_folder_owner(file))?;
    eprintln!(
        "Wrote {path:?} and {key_path:?}. Append this to each other site's config; it holds no secret."
    );
    io::stdout().write_all(block.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

async fn routed_through(lan: &str) -> anyhow::Result<Vec<Prefix>> {
    let routing = Routing::connect()?;
    let names = routing.interface_names().await?;
    ensure!(names.iter().any(|name| name == lan), "--lan: there is no {lan:?} here; write one of {names:?}");
    let prefixes = routing.view(lan).await?.prefixes;
    ensure!(
        !prefixes.is_empty(),
        "no network is routed through {lan:?}; give it an address, or write --prefix"
    );
    Ok(ipnet::IpNet::aggregate(&prefixes).into_iter().map(Prefix).collect())
}

fn quoted(text: impl ToString) -> Value {
    text.to_string().into()
}

fn list(prefixes: &[Prefix]) -> Value {
    prefixes.iter().map(quoted).collect()
}

fn own_config(args: &Args, key_path: &Path) -> String {
    let (name, lan) = (quoted(&args.name), quoted(&args.lan));
    let key_file = quoted(key_path.file_name().unwrap_or_default().display());
    let prefixes = match &args.prefixes[..] {
        [] => "# prefixes = [\"10.1.0.0/24\"]".into(),
        written => format!("prefixes = {}", list(written)),
    };
    format!(
        r#"# `farqp check --config FILE` checks this file, and SIGHUP makes a running gateway load it.

name = {name}
key_file = {key_file} # Private. Relative paths start at this file's folder.

[lan]
interface = {lan}
# The hosts that peers may reach. By default, all that is routed through the interface.
{prefixes}

[api]
# The dashboard and /metrics. Any address but loopback gets TLS, and needs a token.
listen = "127.0.0.1:8470"

# Append here what `farqp init` printed at each other site.
"#
    )
}

fn tunnel_block(args: &Args, key: PublicKey, prefixes: &[Prefix]) -> String {
    let any = match args.address {
        Some(IpAddr::V6(_)) => IpAddr::from(Ipv6Addr::UNSPECIFIED),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let remote = args.address.map_or("# No `remote`: that site calls this one.".into(), |address| {
        format!("remote = \"{}\"", SocketAddr::new(address, DEFAULT_PORT))
    });
    format!(
        r#"
[[tunnel]]
name = {}
peer_key = "{key}"
remote_prefixes = {}

[[tunnel.path]]
local = "{}"
{remote}
"#,
        quoted(&args.name),
        list(prefixes),
        SocketAddr::new(any, DEFAULT_PORT),
    )
}
