//! Lists and opens RDMA devices.

use std::ffi::CStr;
use std::net::Ipv6Addr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ibverbs_sys as sys;

use super::handle::{Handle, check};
use crate::host::port::{Gid, Port};

/// Verbs number the MTUs from 1, for twice this.
pub const MTU_UNIT: u32 = 128;

/// The ports of every device, or of the one that is named. Never empty.
pub fn ports(device: Option<&str>) -> Result<Vec<Port>> {
    // A kernel without RDMA has no list at all.
    let devices = ibverbs::devices();
    let mut names: Vec<_> =
        devices.iter().flatten().filter_map(|device| device.name()?.to_str().ok()).collect();
    if names.is_empty() {
        let has_hidden =
            Path::new("/sys/class/infiniband").read_dir().is_ok_and(|mut all| all.next().is_some());
        ensure!(
            !has_hidden,
            "libibverbs finds none of this host's RDMA devices; install ibverbs-providers, load ib_uverbs, and \
             give a container /dev/infiniband"
        );
        bail!("this host has no RDMA device; load the NIC's driver, or add Soft-RoCE with `rdma link add`");
    }
    names.sort();
    if let Some(wanted) = device {
        ensure!(names.contains(&wanted), "there is no RDMA device {wanted:?}, only {names:?}");
        return ports_of(wanted);
    }
    // One device that is broken or on its way out must not hide the others.
    let (found, failed): (Vec<_>, Vec<_>) = names.iter().map(|name| ports_of(name)).partition(Result::is_ok);
    let results = if found.is_empty() { failed } else { found };
    Ok(results.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

fn ports_of(device: &str) -> Result<Vec<Port>> {
    let context = open_device(device)?;
    let mut attributes = sys::ibv_device_attr::default();
    // SAFETY: the context is live.
    check(unsafe { sys::ibv_query_device(context.as_ptr(), &mut attributes) }, "query the device")?;
    let mut ports = Vec::new();
    let mut table = Vec::new();
    for number in 1..=attributes.phys_port_cnt {
        let mut port = sys::ibv_port_attr::default();
        // SAFETY: the context is live, and the call fills no more than this structure's older, shorter form.
        check(
            unsafe { sys::ibv_query_port(context.as_ptr(), number, (&raw mut port).cast()) },
            "query a port",
        )?;
        table.resize(table.len() + port.gid_tbl_len as usize, sys::ibv_gid_entry::default());
        ports.push(Port {
            device: device.into(),
            number,
            is_active: port.state == sys::ibv_port_state::IBV_PORT_ACTIVE,
            is_ethernet: u32::from(port.link_layer) == sys::IBV_LINK_LAYER_ETHERNET,
            roce_mtu: MTU_UNIT << port.active_mtu,
            interface: None,
            gids: Vec::new(),
        });
    }
    let entry_bytes = size_of::<sys::ibv_gid_entry>();
    // SAFETY: the table has room for the count given.
    let count = unsafe {
        sys::_ibv_query_gid_table(context.as_ptr(), table.as_mut_ptr(), table.len(), 0, entry_bytes)
    };
    table.truncate(usize::try_from(count).with_context(|| format!("cannot read the GIDs of {device}"))?);
    for port in &mut ports {
        port.gids.extend(table.iter().filter(|entry| entry.port_num == u32::from(port.number)).map(
            |entry| {
                Gid {
                    index: entry.gid_index,
                    is_v2: entry.gid_type == sys::IBV_GID_TYPE_ROCE_V2,
                    // SAFETY: both forms of the union are plain bytes.
                    address: Ipv6Addr::from(unsafe { entry.gid.raw }).to_canonical(),
                    interface: entry.ndev_ifindex,
                }
            },
        ));
    }
    Ok(ports)
}

pub fn open_device(name: &str) -> Result<Handle<sys::ibv_context>> {
    let mut count = 0;
    // SAFETY: the list has `count` entries, and an open device stays valid after the list is freed.
    unsafe {
        let list = sys::ibv_get_device_list(&mut count);
        ensure!(!list.is_null(), "cannot list RDMA devices");
        let mut devices = (0..count as usize).map(|index| *list.add(index));
        let device =
            devices.find(|&device| CStr::from_ptr(sys::ibv_get_device_name(device)).to_str() == Ok(name));
        let context = device.context("the RDMA device went away").and_then(|device| {
            Handle::new(sys::ibv_open_device(device), sys::ibv_close_device, &format!("open {name}"))
        });
        sys::ibv_free_device_list(list);
        context
    }
}
