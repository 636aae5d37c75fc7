//! Boots the three guests that all scenarios share: an RDMA host for each site, and the WAN's router.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::image;
use crate::node::{Job, Node, wait_for};
use crate::paths::{self, quote_path};

/// The bridges that the guests' second NICs are on.
pub const LANS: [&str; 2] = ["lan-a", "lan-b"];
pub const WAN: &str = "wan";

pub struct Guests {
    pub hosts: [Node; 2],
    pub router: Node,
    _emulators: [Job; 3],
}

/// Boots them on first use.
pub fn get() -> Result<&'static Guests> {
    static GUESTS: OnceLock<Result<Guests>> = OnceLock::new();
    GUESTS.get_or_init(boot).as_ref().map_err(|error| anyhow!("the guests did not boot: {error:#}"))
}

fn boot() -> Result<Guests> {
    image::build_initrd()?;
    Node::Harness.run(
        "ip link add name management type bridge
         ip address add 192.168.0.254/24 dev management
         ip link set dev management up",
    )?;
    for bridge in [LANS[0], LANS[1], WAN] {
        Node::Harness.run(&format!("ip link add name {bridge} up type bridge mcast_snooping 0"))?;
    }
    // The first guest also reaches the WAN, so that a gateway can run in it.
    let emulators = [launch(1, &[LANS[0], WAN])?, launch(2, &[LANS[1]])?, launch(3, &[WAN])?];
    let [a, b, router] = [1, 2, 3].map(|number| SocketAddr::from(([192, 168, 0, number], 23)));
    for (address, emulator) in [a, b, router].iter().zip(&emulators) {
        wait_for("a guest to boot", || {
            ensure!(emulator.is_running(), emulator.error("stopped; its console is in target/e2e/logs"));
            Ok(TcpStream::connect_timeout(address, Duration::from_millis(200)).is_ok())
        })?;
    }
    let [a, b, router] = [a, b, router].map(Node::Guest);
    let soft_roce = "modprobe --all rdma_rxe rdma_ucm macvlan tun";
    for job in [a.spawn(soft_roce)?, b.spawn(soft_roce)?, router.spawn("modprobe --all sch_netem macvlan")?] {
        job.succeed()?;
    }
    Ok(Guests { hosts: [a, b], router, _emulators: emulators })
}

/// `eth0` is for management, and the others go to `bridges`.
fn launch(number: u8, bridges: &[&str]) -> Result<Job> {
    let mut nics = String::new();
    for (index, bridge) in ["management"].iter().chain(bridges).enumerate() {
        let tap = format!("tap{number}{index}");
        // A deep queue, so that a guest that waits for the CPU loses nothing.
        Node::Harness.run(&format!(
            "ip tuntap add dev {tap} mode tap; ip link set dev {tap} mtu 9000 txqueuelen 20000 master {bridge} up"
        ))?;
        // Without the virtio header there are no offloads, so netem sees single packets.
        nics += &format!(
            " -netdev tap,id={tap},ifname={tap},script=no,downscript=no,vnet_hdr=off \
              -device virtio-net-pci,netdev={tap},romfile=,rx_queue_size=1024,mac=02:01:00:00:0{number}:0{index}"
        );
    }
    let console = paths::fresh_logs(&format!("guest-{}", bridges[0]))?.join("console.log");
    // RDMA programs spin, and must not starve the gateways or the router's timers.
    let niceness = if bridges == [WAN] { 0 } else { 5 };
    // Emulation translates code anew for each address that it runs at, so `norandmaps` halves a command's time.
    Node::Harness.spawn(&format!(
        "cd {image}
         exec nice -n {niceness} qemu-system-x86_64 {accelerator} -m 2048 -nodefaults -display none -no-reboot \
           -serial file:{console} -kernel vmlinuz -initrd initrd {nics} \
           -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
           -virtfs local,path=../logs,mount_tag=logs,security_model=none \
           -append 'console=ttyS0 loglevel=5 panic=-1 no_timer_check mitigations=off init_on_alloc=0 norandmaps \
                    rcupdate.rcu_expedited=1 audit=0 apparmor=0 \
                    management=192.168.0.{number}/24'",
        image = quote_path(&image::directory()),
        accelerator = accelerator()?,
        console = quote_path(&console),
    ))
}

/// Some cloud machines have a `/dev/kvm` that opens and then cannot run a kernel. Their CPUs lack these flags.
fn accelerator() -> Result<&'static str> {
    let has_flag =
        fs::read_to_string("/proc/cpuinfo")?.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"));
    Ok(if has_flag && fs::exists("/dev/kvm")? {
        "-accel kvm -cpu host"
    } else {
        "-accel tcg -cpu qemu64,+rdrand"
    })
}
