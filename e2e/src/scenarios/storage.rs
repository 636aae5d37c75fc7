//! The kernel's own storage protocols: write, read back, and compare with what the server holds.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use super::{ordinary, row};
use crate::rig::gateway::Mode;
use crate::rig::host::new_port;
use crate::rig::testbed::{Setup, Testbed};

const MEBIBYTES: u32 = 8;

pub fn rows(mode: Mode) -> Vec<Trial> {
    let setup = || Setup::new(mode, ordinary());
    vec![row("storage::nvme_over_fabrics", setup(), nvme), row("storage::nfs_over_rdma", setup(), nfs)]
}

/// Direct I/O both ways, so that no cache stands in for the network. Small writes travel inside commands,
/// and large ones by RDMA READ.
fn write_and_read_back(bed: &Testbed, remote: &str, backing_file: &str) -> Result<()> {
    let output = bed.a.node.run(&format!(
        "data=$(mktemp); head -c {MEBIBYTES}M /dev/urandom >$data
         dd if=$data of={remote} bs=4k count=10 oflag=direct conv=notrunc status=none
         dd if=$data of={remote} bs=1M skip=40KiB seek=40KiB oflag=direct conv=notrunc,fsync status=none
         dd if={remote} bs=1M iflag=direct status=none | cmp - $data
         md5sum <$data; rm $data"
    ))?;
    let stored = bed.b.node.run(&format!("md5sum <{backing_file}"))?;
    ensure!(stored == output, "the server holds other bytes than were written");
    Ok(())
}

fn nvme(bed: &mut Testbed) -> Result<()> {
    let (port, address) = (new_port(), &bed.b.address);
    let (name, disk) = (format!("nqn.2027-01.test.farqp:{port}"), format!("/run/disk{port}"));
    bed.b.node.run(&format!(
        "modprobe nvmet-rdma
         flock /run/configfs.lock sh -c 'mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config'
         truncate -s {MEBIBYTES}M {disk}
         subsystem=/sys/kernel/config/nvmet/subsystems/{name}
         mkdir $subsystem $subsystem/namespaces/1 /sys/kernel/config/nvmet/ports/{port}
         echo 1 >$subsystem/attr_allow_any_host
         cd $subsystem/namespaces/1
         echo {disk} >device_path; echo 1 >buffered_io; echo 1 >enable
         cd /sys/kernel/config/nvmet/ports/{port}
         echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo {address} >addr_traddr; echo {port} >addr_trsvcid
         ln -s $subsystem subsystems/"
    ))?;
    // Without reconnection, a failed QP fails the test.
    let device = bed.a.node.run(&format!(
        "modprobe nvme-rdma
         echo transport=rdma,traddr={address},trsvcid={port},nqn={name},ctrl_loss_tmo=0 >/dev/nvme-fabrics
         until found=$(grep -lx {name} /sys/block/nvme*n1/device/subsysnqn 2>/dev/null | grep -o 'nvme[0-9]*n1'); do
           sleep 0.2
         done
         echo /dev/$found"
    ))?;
    write_and_read_back(bed, device.trim(), &disk)?;
    bed.a.node.run(&format!(
        "controller=$(dirname $(grep -lx {name} /sys/class/nvme/*/subsysnqn)); echo 1 >$controller/delete_controller"
    ))?;
    bed.b.node.run(&format!("rm /sys/kernel/config/nvmet/ports/{port}/subsystems/{name} {disk}")).map(drop)
}

/// The export goes straight into the kernel's caches, which spares the host machine NFS's daemons.
fn nfs(bed: &mut Testbed) -> Result<()> {
    // A guest has one NFS server, and its client would share one connection between two mounts of it.
    static SERVER: Mutex<()> = Mutex::new(());
    let _turn = SERVER.lock().unwrap_or_else(PoisonError::into_inner);
    /// NFSEXP_INSECURE_PORT, NFSEXP_NOSUBTREECHECK and NFSEXP_FSID.
    const EXPORT_FLAGS: u32 = 0x2 | 0x400 | 0x2000;
    let (port, client, server) = (new_port(), &bed.a.address, &bed.b.address);
    let directory = format!("/run/nfs{port}");
    bed.b.node.run(&format!(
        r"modprobe --all nfsd rpcrdma
          mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
          mkdir {directory}; mount -t tmpfs export {directory}
          cd /proc/fs/nfsd
          echo 10 >nfsv4gracetime; echo -3 +4 >versions; echo rdma {port} >portlist; echo 2 >threads
          cd /proc/net/rpc; expiry=$(($(date +%s) + 3600))
          echo nfsd {client} $expiry client{port} >auth.unix.ip/channel
          echo client{port} {directory} $expiry {EXPORT_FLAGS} 0 0 0 >nfsd.export/channel
          printf '%s\n' 'client{port} 1 \x00000000 '$expiry' {directory}' >nfsd.fh/channel"
    ))?;
    bed.a.node.run(&format!(
        "modprobe --all nfsv4 rpcrdma; mkdir {directory}
         mount --internal-only -t nfs4 -o vers=4.2,proto=rdma,port={port},addr={server},clientaddr={client} \
           {server}:/ {directory}"
    ))?;
    let file = format!("{directory}/file");
    write_and_read_back(bed, &file, &file)?;
    // NFS hides a failed QP by connecting again. The fourth field of its transport's line counts connections.
    let connections =
        bed.a.node.run("awk '$1 == \"xprt:\" && $2 == \"rdma\" { print $5 }' /proc/self/mountstats")?;
    ensure!(connections.trim() == "1", "NFS connected {} times", connections.trim());
    bed.a.node.run(&format!("umount {directory}"))?;
    bed.b.node.run("echo 0 >/proc/fs/nfsd/threads").map(drop)
}
