//! A Debian machine that boots with systemd, in a site's network namespace.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::site::Site;
use crate::node::{Job, Node, PATIENCE, wait_for};
use crate::paths::{self, quote, quote_path};

pub struct Machine {
    /// Its root folder, as the harness sees it.
    pub root: PathBuf,
    network: String,
    console: PathBuf,
    container: Job,
}

impl Machine {
    pub fn new(site: &Site, logs: &Path) -> Result<Self> {
        let (root, network) = (logs.join("root"), site.namespace.name.clone());
        let (folder, tarball) = (quote_path(&root), quote_path(&paths::root().join("debian.tar")));
        Node::Harness.run(&format!(
            "mkdir {folder}; mount -t tmpfs -o mode=755 root {folder}; tar -C {folder} -xf {tarball}
             echo localhost >{folder}/etc/hostname; echo 127.0.0.1 localhost >{folder}/etc/hosts
             echo 'z /dev/net/tun 0666' >{folder}/etc/tmpfiles.d/as-udev-would.conf"
        ))?;
        let console = logs.join("console.log");
        let machine = Self { container: boot(&root, &network, &console)?, root, network, console };
        machine.wait_until_booted().map(|()| machine)
    }

    /// Runs a script as root, in /var/tmp.
    pub fn run(&self, script: &str) -> Result<String> {
        self.spawn(script)?.succeed()
    }

    pub fn spawn(&self, script: &str) -> Result<Job> {
        Node::Harness.spawn(&format!(
            "exec nsenter --all --target $(pgrep --parent {} systemd) env -i PATH=/usr/sbin:/usr/bin bash -ec {}",
            self.container.pid(),
            quote(&format!("cd /var/tmp\n{script}"))
        ))
    }

    /// As by pulling the plug.
    pub fn power_off(&self) -> Result<()> {
        Node::Harness.run(&format!("kill -KILL $(pgrep --parent {} systemd)", self.container.pid()))?;
        self.container.wait(PATIENCE).map(drop)
    }

    pub fn power_on(&mut self) -> Result<()> {
        self.container = boot(&self.root, &self.network, &self.console)?;
        self.wait_until_booted()
    }

    fn wait_until_booted(&self) -> Result<()> {
        wait_for("systemd to start up", || {
            ensure!(self.container.is_running(), "the machine stopped; see {}", self.console.display());
            Ok(self.run("systemctl is-active multi-user.target").is_ok())
        })
    }
}

/// Leaves its journal with the logs.
impl Drop for Machine {
    fn drop(&mut self) {
        let journal = quote_path(&self.root.join("var/log/journal"));
        let file = quote_path(&self.console.with_file_name("journal.log"));
        let root = quote_path(&self.root);
        let _ = Node::Harness
            .run(&format!("journalctl --directory {journal} >{file} || true; umount --lazy {root}"));
    }
}

/// The machine gets a control group of its own, whichever version of them the real one uses.
fn boot(root: &Path, network: &str, console: &Path) -> Result<Job> {
    let script = format!(
        "mount -t tmpfs none /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
         mkdir -p /sys/fs/cgroup/farqp-e2e; echo $$ >/sys/fs/cgroup/farqp-e2e/cgroup.procs
         mount -t tmpfs none /run/systemd --mkdir
         export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
         exec systemd-nspawn --boot --directory {} --machine farqp --network-namespace-path /run/netns/{network} \
           --capability CAP_NET_ADMIN,CAP_NET_RAW --register no --keep-unit --console pipe --resolv-conf off --link-journal no",
        quote_path(root)
    );
    Node::Harness.spawn(&format!(
        "exec unshare --mount sh -ec {} >>{} 2>&1",
        quote(&script),
        quote_path(console)
    ))
}
