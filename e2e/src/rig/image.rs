//! Builds what a guest boots: Debian's 6.12 kernel, and an initrd that mounts the host's root.
//!
//! Programs therefore run in a guest straight from the host's packages and from `target`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::node::{Node, PATIENCE};
use crate::paths::{self, quote_path};

const SCRIPTS: [(&str, &str); 3] = [
    ("init", include_str!("../../guest/init")),
    ("start", include_str!("../../guest/start")),
    ("modprobe", include_str!("../../guest/modprobe")),
];

pub fn directory() -> PathBuf {
    paths::root().join("guest")
}

fn run(script: &str) -> Result<()> {
    let directory = quote_path(&directory());
    Node::Harness
        .spawn(&format!("mkdir -p {directory}; cd {directory}\n{script}"))?
        .succeed_within(5 * PATIENCE)
        .map(drop)
}

/// It is downloaded and unpacked once, and never installed. This alone needs the machine's network.
pub fn fetch_kernel() -> Result<()> {
    if !directory().join("vmlinuz").exists() {
        eprintln!("fetching the guests' kernel into {}", directory().display());
        run("rm -rf kernel ./*.deb
             package=$(apt-cache depends linux-image-6.12-amd64 | grep -om1 'linux-image-6.12[.].*')
             apt-get download \"$package\"
             dpkg-deb --extract ./*.deb kernel
             rm ./*.deb
             depmod --basedir kernel \"$(ls kernel/lib/modules)\"
             cp kernel/boot/vmlinuz-* vmlinuz")
        .context("cannot fetch Debian 12's linux-image-6.12-amd64; run `apt-get update`")?;
    }
    Ok(())
}

pub fn build_initrd() -> Result<()> {
    let tree = directory().join("tree");
    fs::create_dir_all(&tree)?;
    for (name, script) in SCRIPTS {
        fs::write(tree.join(name), script)?;
    }
    // Numbered so that `init` loads each module after those it needs.
    run("rm -rf tree/modules; mkdir -p tree/modules tree/host
         chmod +x tree/init tree/start tree/modprobe
         cp /bin/busybox tree
         realpath kernel >tree/kernel-path
         modprobe --dirname kernel --set-version \"$(ls kernel/lib/modules)\" --show-depends --all virtio_net 9pnet_virtio 9p |
           awk '$1 == \"insmod\" && !seen[$2]++ { print 100 + NR, $2 }' |
           while read -r number module; do xz --decompress --stdout \"$module\" >tree/modules/$number; done
         cd tree; find . | cpio --quiet --create --format newc >../initrd")
}
