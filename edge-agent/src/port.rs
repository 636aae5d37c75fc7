//! Finds the RDMA device and RoCEv2 GID that have an IP address.

use std::ffi::CString;
use std::net::{IpAddr, Ipv6Addr};

use anyhow::{Result, bail, ensure};
use ibverbs::Gid;
use ibverbs_sys::IBV_GID_TYPE_ROCE_V2;

pub struct Port {
    pub device: CString,
    pub number: u8,
    pub gid_index: u8,
}

pub fn find(address: IpAddr) -> Result<Port> {
    let devices = ibverbs::devices().ok().filter(|devices| !devices.is_empty());
    let Some(devices) = devices else {
        bail!("this host has no RDMA device; load the NIC's driver, or add Soft-RoCE with `rdma link add`");
    };
    let mut usable = Vec::new();
    // A device whose port is down can't be opened.
    for (device, context) in devices.iter().filter_map(|device| Some((device.name()?, device.open().ok()?))) {
        for entry in context.gid_table().iter().filter(|entry| entry.gid_type == IBV_GID_TYPE_ROCE_V2) {
            let found = address_of(entry.gid);
            if found == address {
                return Ok(Port {
                    device: device.into(),
                    number: entry.port_num.try_into()?,
                    gid_index: entry.gid_index.try_into()?,
                });
            }
            if !matches!(found, IpAddr::V6(v6) if v6.is_unicast_link_local()) {
                usable.push(found.to_string());
            }
        }
    }
    ensure!(
        !usable.is_empty(),
        "no active RDMA port has a routable RoCEv2 address; see `rdma link` and `ip address`"
    );
    bail!("no active RDMA port has the address {address}; give --address one of {}", usable.join(", "))
}

fn address_of(gid: Gid) -> IpAddr {
    Ipv6Addr::from_bits(u128::from(gid.subnet_prefix()) << 64 | u128::from(gid.interface_id())).to_canonical()
}

pub fn gid_of(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}
