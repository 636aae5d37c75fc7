//! Asks the kernel where frames for an address go.

use std::net::IpAddr;
use std::process::Command;

use anyhow::{Context, Result};
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::LinkAddr;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub struct NextHop {
    pub device: LinkAddr,
    mac: Vec<u8>,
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
        let device = getifaddrs()?
            .filter(|interface| interface.interface_name == dev)
            .find_map(|interface| interface.address?.as_link_addr().copied())
            .with_context(|| format!("{dev} has no link address"))?;
        let mac = lladdr.split(':').map(|byte| u8::from_str_radix(byte, 16)).collect::<Result<_, _>>()?;
        Ok(Self { device, mac })
    }

    pub fn ethernet_header(&self, ether_type: u16) -> Vec<u8> {
        [&self.mac[..], &self.device.addr().unwrap_or_default(), &ether_type.to_be_bytes()].concat()
    }
}

fn ip<T: DeserializeOwned>(arguments: &[&str]) -> Result<T> {
    let output = Command::new("ip").arg("-json").args(arguments).output().context("cannot run ip")?;
    let [answer] = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("no answer from `ip {}`", arguments.join(" ")))?;
    Ok(answer)
}
