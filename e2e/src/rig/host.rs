//! An RDMA host: a Soft-RoCE device of its own, with its own addresses and QP numbers, in a site's guest.

use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Result, ensure};

use super::guests;
use super::site::{Place, ip};
use crate::node::{Job, Node, wait_for};

pub struct Host {
    pub node: Node,
    /// The name of both its network device and its RDMA device.
    pub device: String,
    pub address: String,
    pub address6: String,
}

/// The index of a host's IPv4 address among its GIDs. The link-local address comes before, and IPv6 after.
pub const GID_INDEX: u8 = 1;

impl Host {
    pub fn new(place: Place, number: u8, mtu: usize, vlan: Option<u16>) -> Result<Self> {
        let node = guests::get()?.hosts[place.side].clone();
        let device = format!("{}{number}", place.name("h"));
        let mut commands =
            format!("link add link eth1 name {device} mtu {mtu} up type macvlan mode bridge\n");
        let mut addressed = device.clone();
        if let Some(id) = vlan {
            addressed += &format!(".{id}");
            commands += &format!("link add link {device} name {addressed} type vlan id {id}\n");
        }
        ip(&node, &(commands + &place.host_commands(number, &addressed, mtu)))?;
        let host = Self { node, device, address: place.lan(number), address6: place.lan6(number) };
        host.add_rdma()?;
        Ok(host)
    }

    fn add_rdma(&self) -> Result<()> {
        self.node.run(&format!("rdma link add {0} type rxe netdev {0}", self.device)).map(drop)
    }

    /// As after a reboot: QP numbers start again, and nothing is left of the old QPs.
    pub fn reset_rdma(&self) -> Result<()> {
        self.node.run(&format!("rdma link delete {}", self.device))?;
        self.add_rdma()
    }

    /// Starts a program behind the kernel's own threads, which do Soft-RoCE's work while it spins.
    pub fn start(&self, command: &str) -> Result<Job> {
        self.node.spawn(&format!("exec nice -n 19 env {command}"))
    }

    /// Starts a server and waits until it listens on `port`, by TCP or by RDMA CM.
    pub fn serve(&self, command: &str, port: u16) -> Result<Job> {
        let job = self.start(command)?;
        let listeners = format!("ss -ltn; rdma resource show cm_id link {} state LISTEN", self.device);
        wait_for("a server to listen", || {
            ensure!(job.is_running(), job.error("ended before it listened"));
            Ok(self.node.run(&listeners)?.contains(&format!(":{port} ")))
        })?;
        Ok(job)
    }

    /// One of Soft-RoCE's counters, such as `sent_pkts`.
    pub fn counter(&self, name: &str) -> Result<u64> {
        let path = format!("/sys/class/infiniband/{}/ports/1/hw_counters/{name}", self.device);
        Ok(self.node.run(&format!("cat {path}"))?.trim().parse()?)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // Not awaited: what a failed scenario left mounted or connected can hold the device for good.
        let _ = self.node.run(&format!("ip link delete dev {} >/dev/null 2>&1 &", self.device));
    }
}

/// A port that no other scenario uses, since hosts of one site share a kernel.
pub fn new_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
