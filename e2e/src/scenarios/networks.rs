//! The shapes that a site's LAN can have.

use anyhow::Result;
use libtest_mimic::Trial;

use super::{lossy, ordinary, row};
use crate::programs::verify::{End, Verify};
use crate::rig::gateway::Mode;
use crate::rig::host::Host;
use crate::rig::testbed::{Setup, Testbed};

pub fn rows(mode: Mode) -> Vec<Trial> {
    let setup = || Setup::new(mode, ordinary());
    let at_mtu = |roce_mtu: u32, lan_mtu| {
        row(&format!("networks::roce_mtu_{roce_mtu}"), Setup { lan_mtu, ..setup() }, move |bed| {
            let verify = Verify::start(&bed.a, &bed.b, "")?;
            verify.requester.expect(&format!("RoCE MTU {roce_mtu}"))?;
            verify.intact().map(drop)
        })
    };
    vec![
        at_mtu(1024, 1500),
        at_mtu(4096, 9000),
        row("networks::ipv6", setup(), ipv6),
        row("networks::vlan", Setup { vlan: Some(100), ..setup() }, |bed| {
            Verify::start(&bed.a, &bed.b, "")?.intact()?;
            lossy::rping(bed, &bed.b.address)
        }),
        row("networks::two_hosts_a_site", setup(), two_hosts_a_site),
        // Each short round ends with "done" by TCP, on which the responder reads its memory at once.
        row("networks::done_by_tcp", setup(), |bed| {
            let options = "--ops write --qps 2 --count 4 --max-size 1000000 --depth 4 --seconds 5";
            Verify::start(&bed.a, &bed.b, options)?.intact().map(drop)
        }),
    ]
}

fn ipv6(bed: &mut Testbed) -> Result<()> {
    let [a, b] = [&bed.a, &bed.b].map(|host| End { address: &host.address6, ..host.into() });
    Verify::start(a, b, "")?.intact()?;
    lossy::rping(bed, &bed.b.address6)
}

/// All four hosts number their QPs alike and start at PSN 0, so only addresses tell the flows apart.
fn two_hosts_a_site(bed: &mut Testbed) -> Result<()> {
    let second_a = Host::new(bed.sites[0].place, 3, bed.setup.lan_mtu, None)?;
    let second_b = Host::new(bed.sites[1].place, 3, bed.setup.lan_mtu, None)?;
    let pairs = [(&bed.a, &bed.b), (&second_a, &second_b), (&bed.b, &second_a), (&second_b, &bed.a)];
    let runs = pairs.map(|(requester, responder)| Verify::start(requester, responder, "--qps 2 --seconds 4"));
    runs.into_iter().try_for_each(|run| run?.intact().map(drop))
}
