//! RoCE moves on the LAN interface itself, and still goes where the kernel would send it.

use anyhow::{Context, Result, ensure};
use farqp_sim::link::Link;
use libtest_mimic::Trial;

use super::own_row;
use crate::node::wait_for;
use crate::programs::verify::{End, Verify};
use crate::rig::gateway::Mode;
use crate::rig::lab::Lab;
use crate::rig::site::ip;

/// Leaves the CPU to other scenarios.
const CAP: &str = "rate = \"100 Mb/s\"\nlocal = ";

type Check = fn(&mut Lab) -> Result<()>;

pub fn rows() -> Vec<Trial> {
    let checks: [(&str, Check); 5] = [
        ("roce_passes_the_kernel_by", passes_the_kernel_by),
        ("a_new_next_hop_is_followed", follows_the_next_hop),
        ("the_interface_goes_down_and_up", outlasts_the_interface),
        ("the_interface_is_a_bridge", works_on_a_bridge),
        ("each_worker_gets_its_own_hosts", sorts_by_worker),
    ];
    let row = |(name, check): (&str, Check)| {
        own_row("lan_port", name, move |name| {
            let mut lab = Lab::back_to_back(name, Mode::Exact)?;
            lab.gateways.iter().try_for_each(|gateway| gateway.reload_with("local = ", CAP))?;
            check(&mut lab)
        })
    };
    checks.map(row).into()
}

fn start(lab: &Lab, addresses: [String; 2], seconds: u32) -> Result<Verify> {
    let [a, b] = [0, 1].map(|side| End {
        node: &lab.hosts[side].node,
        program: "farqp-lab",
        address: &addresses[side],
    });
    Verify::start(a, b, &format!("--ops write --qps 2 --count 40 --max-size 100000 --seconds {seconds}"))
}

fn hosts(lab: &Lab) -> [String; 2] {
    lab.sites.each_ref().map(|site| site.place.lan(2))
}

/// Waits until the far gateway sends a thousand packets, and only a few of them through the kernel.
fn wait_for_the_direct_way(lab: &Lab) -> Result<()> {
    let far = lab.sites[1].node();
    let counts = || {
        anyhow::Ok([far.device_counter("lan0", "tx_packets")?, far.device_counter("farqp0", "rx_packets")?])
    };
    wait_for("RoCE to pass the kernel by", || {
        let before = counts()?;
        wait_for("data to flow", || Ok(counts()?[0] > before[0] + 1000))?;
        Ok(counts()?[1] < before[1] + 100)
    })
}

fn passes_the_kernel_by(lab: &mut Lab) -> Result<()> {
    for addresses in [hosts(lab), lab.sites.each_ref().map(|site| site.place.lan6(2))] {
        let verify = start(lab, addresses, 4)?;
        wait_for_the_direct_way(lab)?;
        verify.intact()?;
    }
    let near = lab.sites[0].node();
    let (all, routed) =
        (near.device_counter("lan0", "rx_packets")?, near.device_counter("farqp0", "tx_packets")?);
    ensure!(routed < all / 4, "the kernel routed {routed} of {all} packets");

    ensure!(near.run("nft list ruleset")?.matches("udp dport 4791 drop").count() == 2, "no shortcut");
    lab.gateways[0].kill()?;
    wait_for("the rules to die with the gateway", || Ok(near.run("nft list ruleset")?.trim().is_empty()))
}

/// With `br_netfilter`, a rule that drops RoCE would act before the worker has its copy.
fn works_on_a_bridge(lab: &mut Lab) -> Result<()> {
    let site = &lab.sites[0];
    ip(
        site.node(),
        "address flush dev lan0\nlink set dev lan0 down\nlink set dev lan0 name port0
         link add name lan0 type bridge nf_call_iptables 1\nlink set dev port0 master lan0 up",
    )?;
    site.configure_lan(Link::JUMBO_MTU)?;
    ip(&lab.hosts[0].node, "neighbour flush dev eth0")?;
    start(lab, hosts(lab), 1)?.intact()?;
    ensure!(site.node().run("nft list ruleset")?.trim().is_empty(), "the bridge has a shortcut");
    Ok(())
}

/// The responder comes to lie behind a router, which it plays itself under a new hardware address.
/// Neither its old address nor its own neighbour entry leads to it any more.
fn follows_the_next_hop(lab: &mut Lab) -> Result<()> {
    let verify = start(lab, hosts(lab), 8)?;
    wait_for_the_direct_way(lab)?;
    let [host, router] = [2, 3].map(|number| lab.sites[1].place.lan(number));
    ip(&lab.hosts[1].node, &format!("address add {router}/24 dev eth0"))?;
    ip(
        lab.sites[1].node(),
        &format!(
            "neighbour replace {router} dev lan0 lladdr 02:00:00:00:00:03\nroute add {host} via {router}
             neighbour replace {host} dev lan0 lladdr 02:00:00:00:00:99"
        ),
    )?;
    ip(&lab.hosts[1].node, "link set dev eth0 address 02:00:00:00:00:03")?;
    wait_for_the_direct_way(lab)?;
    verify.intact().map(drop)
}

fn outlasts_the_interface(lab: &mut Lab) -> Result<()> {
    let verify = start(lab, hosts(lab), 8)?;
    wait_for_the_direct_way(lab)?;
    for site in &lab.sites {
        site.node().run("ip link set dev lan0 down; sleep 0.3; ip link set dev lan0 up")?;
    }
    wait_for_the_direct_way(lab)?;
    verify.intact().map(drop)
}

fn sorts_by_worker(lab: &mut Lab) -> Result<()> {
    const WORKERS: usize = 3;
    for gateway in &mut lab.gateways {
        gateway.stop()?;
        gateway.edit_config("[lan]", &format!("workers = {WORKERS}\n[lan]"))?;
        gateway.restart()?;
    }
    lab.gateways.iter().try_for_each(|gateway| gateway.wait_ready())?;

    let mut runs = Vec::new();
    for (worker, is_v6) in (0..WORKERS).flat_map(|worker| [(worker, false), (worker, true)]) {
        let addresses = |host| {
            lab.sites.each_ref().map(|site| if is_v6 { site.place.lan6(host) } else { site.place.lan(host) })
        };
        let is_its = |pair: &[String; 2]| {
            farqp_io::worker_of(pair.each_ref().map(|host| host.parse().expect("an address")), WORKERS)
                == worker
        };
        let pair = (10..99).map(addresses).find(is_its).context("no pair is this worker's")?;
        for (host, address) in lab.hosts.iter().zip(&pair) {
            ip(&host.node, &format!("address add {address} dev eth0"))?;
        }
        runs.push(start(lab, pair, 1)?);
    }
    runs.iter().try_for_each(|run| run.intact().map(drop))?;

    let status = lab.gateways[0].status()?;
    let handed_over = status["worker"]["handed_over_packets"].as_u64().context("no such figure")?;
    // Only the tests' own TCP, which the kernel routes to the first worker.
    let routed = lab.sites[0].node().device_counter("farqp0", "tx_packets")?;
    ensure!((1..=routed).contains(&handed_over), "{handed_over} packets changed hands, of {routed} routed");
    Ok(())
}
