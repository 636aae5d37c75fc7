//! The settings to give programs on this host.

use std::fmt;
use std::net::IpAddr;

use farqp_client::text::printable;
use serde::Serialize;

use super::timeouts;
use crate::host::Way;

#[derive(Serialize)]
pub struct Advice {
    device: String,
    port: u8,
    address: IpAddr,
    gid_index: u32,
    roce_mtu: u32,
    /// `None` without a remote host or a gateway.
    rtt_ms: Option<f64>,
    ack_timeout: u8,
    settings: Vec<Setting>,
}

#[derive(Serialize)]
struct Setting {
    program: &'static str,
    /// For a shell.
    line: String,
}

impl Advice {
    pub fn new(way: &Way, remote: Option<IpAddr>, roce_mtu: u32, rtt_ms: Option<f64>) -> Self {
        let (device, port, index, address) =
            (&way.port.device, way.port.number, way.gid.index, way.gid.address);
        // UCX's default suits any distance on Earth.
        let timeout = rtt_ms.map_or(timeouts::UCX, timeouts::recommended);
        let remote = remote.map_or("REMOTE".into(), |remote| remote.to_string());
        let name = shell_words::quote(device);
        // A default that is longer stays. NCCL and NVMe have no MTU setting: they take the port's.
        let (nccl, ucx_ms) = (timeout.max(timeouts::NCCL), timeouts::one_try_ms(timeout.max(timeouts::UCX)));
        let settings = [
            (
                "perftest",
                format!("ib_write_bw -d {name} -i {port} -x {index} -m {roce_mtu} -u {timeout} {remote}"),
            ),
            (
                "NCCL",
                format!("export NCCL_IB_HCA=={name}:{port} NCCL_IB_GID_INDEX={index} NCCL_IB_TIMEOUT={nccl}"),
            ),
            (
                "UCX",
                format!(
                    "export UCX_NET_DEVICES={name}:{port} UCX_IB_GID_INDEX={index} UCX_IB_PATH_MTU={roce_mtu} \
                     UCX_RC_TIMEOUT={ucx_ms:.0}ms"
                ),
            ),
            ("NVMe-oF", format!("nvme connect -t rdma -w {address} -a {remote} -s 4420 -n NQN")),
        ];
        Self {
            device: device.clone(),
            port,
            address,
            gid_index: index,
            roce_mtu,
            rtt_ms,
            ack_timeout: timeout,
            settings: settings.map(|(program, line)| Setting { program, line }).into(),
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, port, gid_index, roce_mtu, ack_timeout, .. } = self;
        let distance = self.rtt_ms.map_or("any distance".into(), |ms| format!("an RTT of {ms:.0} ms"));
        write!(
            f,
            "Use {}/{port} with GID index {gid_index}, RoCE MTU {roce_mtu} and, for {distance}, ACK time-out {ack_timeout}:",
            printable(device)
        )?;
        self.settings
            .iter()
            .try_for_each(|Setting { program, line }| write!(f, "\n  {program:10}{}", printable(line)))
    }
}
