//! Asks the kernel where frames for an address go.

use std::net::IpAddr;
use std::process::Command;

use anyhow::{Context, Result};
use farqp_io::MacAddress;
use nix::net::if_::if_nametoindex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub struct NextHop {
    pub interface: u32,
    pub mac: MacAddress,
}

#[derive(Deserialize)]
struct Route {
    dev: String,
    gateway: Option<IpAddr>,
}

#[derive(Deserialize)]
struct Neighbour {
    lladdr: String,
}

impl NextHop {
    /// The neighbour is known once any packet, such as a TCP handshake, has gone that way.
    pub fn towards(address: IpAddr) -> Result<Self> {
        let Route { dev, gateway } = ip(&["route", "get", &address.to_string()])?;
        let Neighbour { lladdr } =
            ip(&["neighbour", "show", &gateway.unwrap_or(address).to_string(), "dev", &dev])?;
        let mac: Vec<_> =
            lladdr.split(':').map(|byte| u8::from_str_radix(byte, 16)).collect::<Result<_, _>>()?;
        Ok(Self { interface: if_nametoindex(&*dev)?, mac: mac[..].try_into()? })
    }
}

fn ip<T: DeserializeOwned>(arguments: &[&str]) -> Result<T> {
    let output = Command::new("ip").arg("-json").args(arguments).output().context("cannot run ip")?;
    let [answer] = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("no answer from `ip {}`", arguments.join(" ")))?;
    Ok(answer)
}
