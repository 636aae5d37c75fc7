//! Closed by default: what may leave a site, and what may enter it, seen from the wire.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use super::trial;
use crate::node::{Job, Namespace, Node, wait_for};
use crate::paths::{self, program, quote_path};
use crate::rig::gateway::Mode;
use crate::rig::lab::Lab;
use crate::rig::site::{self, Place, Site, ip};

/// "in the clear", as ping takes it.
const SECRET: (&str, &str) = ("in the clear", "696e2074686520636c656172");
/// Far more than a packet takes to cross a few namespaces.
const SETTLE: Duration = Duration::from_millis(500);

pub fn rows() -> Vec<Trial> {
    type Check = fn(&mut Rig) -> Result<()>;
    let checks: [(&str, Check); 4] = [
        ("nothing_leaves_in_the_clear", nothing_leaves_in_the_clear),
        ("a_lan_that_is_down_spills_nothing", a_lan_that_is_down_spills_nothing),
        ("the_wan_gets_nothing_in", the_wan_gets_nothing_in),
        ("a_peer_reaches_only_the_lan", a_peer_reaches_only_the_lan),
    ];
    let row = |(name, check): (&str, Check), was_router| {
        let name = format!("closed::{name}::{}", if was_router { "on_a_router" } else { "on_a_host" });
        trial(&name.clone(), move || check(&mut Rig::new(&name, was_router)?))
    };
    checks.into_iter().flat_map(|check| [row(check, false), row(check, true)]).collect()
}

/// Two sites whose default routes lead to one WAN router, which knows the way to both LANs.
struct Rig {
    lab: Lab,
    wan: Namespace,
    /// The gateways' machines forwarded everything before farqp came.
    was_router: bool,
    logs: PathBuf,
}

impl Rig {
    fn new(name: &str, was_router: bool) -> Result<Self> {
        let (sites, logs) = (Site::new_pair()?, paths::fresh_logs(name)?);
        let wan = Namespace::new(&Node::Harness, sites[0].place.name("router"))?;
        site::forward(&wan.node)?;
        for site in &sites {
            let (place, port) = (site.place, site.port("wan0"));
            site.cable("wan0", &wan, &port)?;
            site.configure_wan(0, 1500)?;
            let ([v4, v6], via, via6) = (place.prefixes(), place.wan(0, 2), place.wan6(0, 2));
            let routes = format!("route add {v4} via {via}\nroute add {v6} via {via6}");
            ip(&wan.node, &(place.wan_commands(0, 1, &port, 1500) + &routes))?;
            // So that only farqp stands in the way.
            site.node().run("for file in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$file; done")?;
            if was_router {
                site::forward(site.node())?;
            }
        }
        Ok(Self { lab: Lab::new(sites, Mode::Exact, 1, "", &logs)?, wan, was_router, logs })
    }

    fn place(&self, side: usize) -> Place {
        self.lab.sites[side].place
    }

    fn site(&self, side: usize) -> &Node {
        self.lab.sites[side].node()
    }

    fn host(&self, side: usize) -> &Node {
        &self.lab.hosts[side].node
    }

    fn host_addresses(&self, side: usize) -> [String; 2] {
        [self.place(side).lan(2), self.place(side).lan6(2)]
    }

    /// Starts pings of both families from host a to host b.
    fn keep_pinging(&self) -> Result<Vec<Job>> {
        let ping = |address| self.host(0).spawn(&format!("exec ping -q -i 0.005 -p {} {address}", SECRET.1));
        self.host_addresses(1).into_iter().map(ping).collect()
    }

    fn wait_for_delivery(&self) -> Result<()> {
        let before = echoes(self.host(1))?;
        wait_for("pings to cross", || {
            Ok(echoes(self.host(1))?.iter().zip(before).all(|(now, then)| *now > then))
        })
    }

    /// Lets host a's pings arrive at its gateway for a while.
    fn let_traffic_knock(&self) -> Result<()> {
        let arrivals = || self.site(0).device_counter("lan0", "rx_packets");
        let before = arrivals()?;
        wait_for("host a to send", || Ok(arrivals()? > before + 50))
    }

    fn capture_wan(&self, name: &str) -> Result<Capture> {
        let file = self.logs.join(name).with_extension("pcap");
        let job = self.wan.node.spawn(&format!(
            "exec tcpdump -i any -Z root -s 2048 -B 32768 -U --immediate-mode -w {}",
            quote_path(&file)
        ))?;
        job.expect("listening on")?;
        let lans = [0, 1].map(|side| self.place(side).prefixes()).concat().join(" or net ");
        Ok(Capture { job, file, lans })
    }
}

struct Capture {
    job: Job,
    file: PathBuf,
    lans: String,
}

impl Capture {
    /// The packets with an address of either LAN, as text, and whether any payload could be read.
    fn finish(self) -> Result<(String, bool)> {
        sleep(SETTLE);
        self.job.signal("TERM")?;
        let report = self.job.succeed()?;
        ensure!(report.contains("\n0 packets dropped by kernel"), "the capture has gaps: {report}");
        let read = |filter: &str| {
            Node::Harness
                .run(&format!("tcpdump -Z root -nr {} '{filter}' 2>/dev/null", quote_path(&self.file)))
        };
        let readable =
            std::fs::read(&self.file)?.windows(SECRET.0.len()).any(|bytes| bytes == SECRET.0.as_bytes());
        Ok((read(&format!("net {}", self.lans))?.trim().into(), readable))
    }

    fn expect_nothing_in_the_clear(self) -> Result<()> {
        let (packets, readable) = self.finish()?;
        ensure!(packets.is_empty() && !readable, "the WAN saw:\n{packets:.1000}");
        Ok(())
    }
}

/// Pings that have reached a node's own stack, over IPv4 and IPv6.
fn echoes(node: &Node) -> Result<[u64; 2]> {
    let counts = node.run(
        "awk '$1 == \"Icmp:\" && !at { for (i = 1; i <= NF; i++) if ($i == \"InEchos\") at = i; next }
              $1 == \"Icmp:\" { print $at } $1 == \"Icmp6InEchos\" { print $2 }' /proc/net/snmp /proc/net/snmp6",
    )?;
    let counts = counts.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    Ok([counts[0], counts[1]])
}

/// Sends a few pings with each of `arguments`, and returns how many reached `watched`.
fn reaching(from: &Node, arguments: &[String], watched: &Node) -> Result<u64> {
    let before: u64 = echoes(watched)?.iter().sum();
    for arguments in arguments {
        // 1 is "no reply", and 2 would be "not sent".
        from.run(&format!("ping -q -c 3 -i 0.02 -W 0.2 {arguments} || [ $? = 1 ]"))?;
    }
    sleep(SETTLE);
    Ok(echoes(watched)?.iter().sum::<u64>() - before)
}

/// Through a boot, a start, meddling with the routes, a crash, a restart and a stop.
fn nothing_leaves_in_the_clear(rig: &mut Rig) -> Result<()> {
    let remove_routes = format!("{} remove-routes", program("farqp"));
    rig.lab.gateways[0].stop()?;
    rig.site(0).run(&remove_routes)?;
    if rig.was_router {
        rig.site(0).run(&rig.lab.gateways[0].command("close-routes"))?;
    }
    let capture = rig.capture_wan("closed")?;
    let _pings = rig.keep_pinging()?;
    rig.let_traffic_knock()?;
    rig.lab.gateways[0].restart()?;
    rig.wait_for_delivery()?;

    // As a network manager does with rules that it doesn't know.
    rig.site(0).run(
        "for family in -4 -6; do for rule in $(seq 470 475); do ip $family rule del pref $rule; done; done",
    )?;
    rig.let_traffic_knock()?;
    rig.wait_for_delivery()?;
    wait_for("the rules to be back", || {
        Ok(rig.site(0).run("ip -4 rule; ip -6 rule")?.matches("475:").count() == 2)
    })?;

    let (near, [far, far6]) = (rig.place(0), rig.host_addresses(1));
    let more_specific =
        format!("route add {far} via {}\nroute add {far6} via {}", near.wan(0, 1), near.wan6(0, 1));
    ip(rig.site(0), &more_specific)?;
    rig.wait_for_delivery()?;

    rig.lab.gateways[0].kill()?;
    rig.let_traffic_knock()?;
    rig.lab.gateways[0].restart()?;
    rig.wait_for_delivery()?;
    rig.lab.gateways[0].stop()?;
    rig.let_traffic_knock()?;
    capture.expect_nothing_in_the_clear()?;

    // Without farqp's routes the machine is as it was. On a router that leaks, which shows that leaks are seen.
    let capture = rig.capture_wan("removed")?;
    rig.site(0).run(&remove_routes)?;
    rig.let_traffic_knock()?;
    let (packets, readable) = capture.finish()?;
    let leaks = [packets.contains(" IP "), packets.contains(" IP6 "), readable];
    ensure!(leaks == [rig.was_router; 3], "after remove-routes the WAN saw:\n{packets:.1000}");
    let left = rig.site(0).run("ip -4 rule; ip -6 rule; ip route show table all")?;
    ensure!(!left.contains("proto 179"), "remove-routes left:\n{left}");
    Ok(())
}

/// The far gateway's default route is all that is left for what it decrypts.
fn a_lan_that_is_down_spills_nothing(rig: &mut Rig) -> Result<()> {
    // Written out, so that the engine still lets the packets through to the kernel.
    rig.lab.gateways[1].reload_with("[lan]", &format!("[lan]\nprefixes = {:?}", rig.place(1).prefixes()))?;
    let capture = rig.capture_wan("lan-down")?;
    let _pings = rig.keep_pinging()?;
    rig.wait_for_delivery()?;

    ip(rig.site(1), "link set dev lan0 down")?;
    let decrypted = || rig.site(1).device_counter("farqp0", "rx_packets");
    let before = decrypted()?;
    wait_for("the far gateway to go on decrypting", || Ok(decrypted()? > before + 50))?;

    ip(rig.site(1), &format!("link set dev lan0 up\naddress add {}/64 dev lan0", rig.place(1).lan6(1)))?;
    rig.wait_for_delivery()?;
    capture.expect_nothing_in_the_clear()
}

fn the_wan_gets_nothing_in(rig: &mut Rig) -> Result<()> {
    let (wan, a, b) = (&rig.wan.node, rig.place(0), rig.place(1));
    let ([host_a, host_a6], [host_b, host_b6]) = (rig.host_addresses(0), rig.host_addresses(1));
    let [false_a, false_a6, false_b, false_b6] = [a.lan(9), a.lan6(9), b.lan(9), b.lan6(9)];
    for address in [&false_a, &false_a6, &false_b, &false_b6] {
        ip(wan, &format!("address add {address} dev lo"))?;
    }
    ip(wan, &format!("route add {host_b} via {}\nroute add {host_b6} via {}", a.wan(0, 2), a.wan6(0, 2)))?;

    for running in [true, false] {
        let plainly = reaching(wan, &rig.host_addresses(0), rig.host(0))?;
        ensure!(
            plainly == if rig.was_router { 6 } else { 0 },
            "{plainly} pings from the WAN reached the LAN"
        );

        let as_the_peer = [format!("-I {false_b} {host_a}"), format!("-I {false_b6} {host_a6}")];
        ensure!(reaching(wan, &as_the_peer, rig.host(0))? == 0, "a remote source came in beside the tunnel");

        let as_the_lan = [format!("-I {false_a} {host_b}"), format!("-I {false_a6} {host_b6}")];
        ensure!(reaching(wan, &as_the_lan, rig.host(1))? == 0, "the WAN got into the tunnel");
        if running {
            ensure!(
                reaching(rig.host(0), &rig.host_addresses(1), rig.host(1))? == 6,
                "the tunnel carries nothing"
            );
            rig.lab.gateways[0].kill()?;
        }
    }
    Ok(())
}

/// Site b holds a valid key, and routes into the tunnel far more than it should.
fn a_peer_reaches_only_the_lan(rig: &mut Rig) -> Result<()> {
    let (a, b) = (rig.place(0), rig.place(1));
    let [outside, outside6, foreign, foreign6] =
        ["198.51.100.7", "2001:db8::7", "203.0.113.7", "2001:db8:f::7"];
    for address in [outside, outside6] {
        ip(&rig.wan.node, &format!("address add {address} dev lo"))?;
    }
    let host_commands = format!(
        "address add {foreign} dev eth0\naddress add {foreign6} dev eth0\nroute add {outside} via {}\nroute add {outside6} via {}",
        b.lan(1),
        b.lan6(1)
    );
    ip(rig.host(1), &host_commands)?;
    rig.lab.gateways[1]
        .reload_with("remote_prefixes = [", &format!("remote_prefixes = [{outside:?}, {outside6:?}, "))?;
    rig.lab.gateways[1].reload_with("[lan]", "[lan]\nprefixes = [\"0.0.0.0/0\", \"::/0\"]")?;
    // Addresses that site a's gateway gains while it runs.
    ip(rig.site(0), &format!("address add {} dev lo\naddress add {} dev lo", a.lan(77), a.lan6(77)))?;
    sleep(SETTLE);

    let [source, source6] = rig.host_addresses(1);
    let from_b = |to: String| format!("-I {} {to}", if to.contains(':') { &source6 } else { &source });
    let dropped = |reason: &str| anyhow::Ok(rig.lab.gateways[0].status()?["drops"][reason].take());
    ensure!(
        reaching(rig.host(1), &rig.host_addresses(0).map(from_b), rig.host(0))? == 6,
        "the LAN is out of reach"
    );

    let own = [a.lan(1), a.lan6(1), a.lan(77), a.lan6(77), a.lan(255), a.lan6(0)].map(from_b);
    ensure!(reaching(rig.host(1), &own, rig.site(0))? == 0, "the peer reached the gateway itself");
    let beyond = [outside, outside6].map(|address| from_b(address.into()));
    ensure!(reaching(rig.host(1), &beyond, &rig.wan.node)? == 0, "the peer reached the WAN");
    ensure!(dropped("destination_not_on_lan")? == 3 * 8, "site a did not see and count each of those");

    let [host, host6] = rig.host_addresses(0);
    let spoofed = [format!("-I {foreign} {host}"), format!("-I {foreign6} {host6}")];
    ensure!(reaching(rig.host(1), &spoofed, rig.host(0))? == 0, "the peer used a source that isn't its own");
    ensure!(dropped("foreign_source")? == 3 * 2, "site a did not see and count each of those");
    Ok(())
}
