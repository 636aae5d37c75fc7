//! Running a gateway on a real machine: what it refuses to start on, and what may change under it.

use std::fs;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use super::own_row;
use crate::node::{Node, PATIENCE, wait_for};
use crate::paths::quote_path;
use crate::rig::gateway::{API, Mode};
use crate::rig::lab::Lab;
use crate::rig::site::ip;

pub fn rows() -> Vec<Trial> {
    type Check = fn(&mut Lab) -> Result<()>;
    let checks: [(&str, Check); 4] = [
        ("each_obstacle_gets_one_message", each_obstacle_gets_one_message),
        ("the_lan_is_followed_as_it_changes", the_lan_is_followed_as_it_changes),
        ("off_loopback_the_api_needs_tls_and_a_token", off_loopback_the_api_needs_tls_and_a_token),
        ("a_full_disk_refuses_a_change_and_keeps_the_file", a_full_disk_refuses_a_change_and_keeps_the_file),
    ];
    let row = |(name, check): (&str, Check)| {
        own_row("operations", name, move |name| check(&mut Lab::back_to_back(name, Mode::Exact)?))
    };
    checks.map(row).into()
}

/// The script fails, with one line that holds `message`.
fn refused(node: &Node, script: &str, message: &str) -> Result<()> {
    let job = node.spawn(script)?;
    let (status, output) = (job.wait(PATIENCE)?, job.output());
    let is_right = status == 1 && output.trim().lines().count() == 1 && output.contains(message);
    ensure!(is_right, job.error(&format!("did not fail with only \"{message}\"")));
    Ok(())
}

fn each_obstacle_gets_one_message(lab: &mut Lab) -> Result<()> {
    let (gateway, node, place) = (&lab.gateways[0], lab.sites[0].node(), lab.sites[0].place);
    let run = gateway.command("run");
    refused(node, &run, "another gateway runs here")?;
    gateway.stop()?;
    let routing = || node.run("ip -4 rule; ip -6 rule; ip route show table all | grep -v fe80");
    let before = routing()?;

    refused(node, &format!("setpriv --bounding-set -net_admin {run}"), "run as root, or with CAP_NET_ADMIN")?;
    refused(node, &format!("setpriv --bounding-set -net_raw {run}"), "run as root, or with CAP_NET_RAW")?;
    refused(node, &format!("mount -t tmpfs none /dev/net; {run}"), "/dev/net/tun is missing")?;
    for (old, new, message) in [
        (
            "\"lan0\"",
            "\"lan7\"",
            ":5: lan.interface: \"lan7\" is not a network interface here; write one of [\"wan0\", \"lan0\"]",
        ),
        (
            &*place.opposite().lan(0),
            &*place.lan(0),
            "an address of this machine; write only the other site's",
        ),
    ] {
        gateway.edit_config(old, new)?;
        refused(node, &run, message)?;
        gateway.edit_config(new, old)?;
    }
    ensure!(routing()? == before, "a start that failed changed the routing");
    Ok(())
}

fn the_lan_is_followed_as_it_changes(lab: &mut Lab) -> Result<()> {
    let (a, b) = (lab.sites[0].place, lab.sites[1].place);
    let reaches = |address: &str| {
        wait_for(address, || Ok(lab.hosts[0].node.run(&format!("ping -c 1 -W 0.5 {address}")).is_ok()))
    };

    // A network behind a router of site b, which its host plays.
    let routed = "172.16.0.5";
    lab.gateways[0].reload_with("remote_prefixes = [", "remote_prefixes = [\"172.16.0.0/24\", ")?;
    ip(&lab.hosts[0].node, &format!("route add {routed} via {}", a.lan(1)))?;
    ip(&lab.hosts[1].node, &format!("address add {routed} dev lo"))?;
    ip(
        lab.sites[1].node(),
        &format!("route add 172.16.0.0/24 nexthop via {} nexthop via {}", b.lan(2), b.lan(3)),
    )?;
    ip(&lab.hosts[1].node, &format!("address add {}/24 dev eth0", b.lan(3)))?;
    reaches(routed)?;

    ip(lab.sites[1].node(), "link set dev farqp0 down")?;
    reaches(&b.lan(2))?;

    // The interface is made anew, with another MTU.
    ip(lab.sites[1].node(), "link delete lan0")?;
    wait_for("a finding", || Ok(lab.gateways[1].tunnel()?["findings"][0]["kind"] == "no_lan"))?;
    lab.sites[1].cable("lan0", &lab.hosts[1], "eth0")?;
    lab.sites[1].configure_lan(1500)?;
    ip(&lab.hosts[1].node, &b.host_commands(2, "eth0", 1500))?;
    reaches(&b.lan(2))?;
    reaches(&b.lan6(2))?;
    wait_for("both sites to name the RoCE MTU that fits", || {
        let advises = |side: usize| {
            anyhow::Ok(lab.gateways[side].tunnel()?["verdict"].to_string().contains("at most 1024"))
        };
        Ok(advises(0)? && advises(1)?)
    })?;

    lab.gateways[0].reload_with("\"172.16.0.0/24\", ", "")?;
    let routing = lab.sites[0].node().run("ip rule; ip route show table all")?;
    ensure!(!routing.contains("172.16."), "the removed prefix is still routed:\n{routing}");
    Ok(())
}

fn off_loopback_the_api_needs_tls_and_a_token(lab: &mut Lab) -> Result<()> {
    let (gateway, node, address) = (&mut lab.gateways[0], lab.sites[0].node(), lab.sites[0].place.lan(1));
    gateway.stop()?;
    gateway.edit_config("[lan]", "[api]\nlisten = \"0.0.0.0:8470\"\n[lan]")?;
    gateway.restart()?;
    wait_for("`farqp status` to find its way in", || Ok(node.run(&gateway.command("status")).is_ok()))?;

    let file = |name: &str| quote_path(&gateway.config.with_file_name(name));
    let certificate = quote_path(&gateway.config.with_extension("state").join("api-cert.pem"));
    for (token, request, status) in [
        (None, "/healthz", "401"),
        (None, "/metrics", "401"),
        (Some("api-read.token"), "/metrics", "200"),
        (Some("api-read.token"), "/api/v1/config/tunnels/b?dry_run=true -X DELETE", "403"),
        (Some("api.token"), "/api/v1/config/tunnels/b?dry_run=true -X DELETE", "200"),
    ] {
        let token = token
            .map(|name| format!("-H \"Authorization: Bearer $(cat {})\"", file(name)))
            .unwrap_or_default();
        let curl = format!("{CURL} --cacert {certificate} {token} https://{address}:8470{request}");
        let answer = lab.hosts[0].node.run(&curl)?;
        ensure!(answer.trim() == status, "`{curl}` got {answer}");
    }
    ensure!(
        lab.hosts[0].node.run(&format!("{CURL} http://{address}:8470/healthz")).is_err(),
        "plain HTTP is served"
    );
    Ok(())
}

/// Prints only the answer's status.
const CURL: &str = "curl --noproxy '*' -sS -o /dev/null -w '%{http_code}'";

fn a_full_disk_refuses_a_change_and_keeps_the_file(lab: &mut Lab) -> Result<()> {
    let (gateway, node) = (&mut lab.gateways[0], lab.sites[0].node());
    gateway.stop()?;
    let disk = gateway.config.with_file_name("disk");
    let (folder, site) = (quote_path(&disk), quote_path(&gateway.config.with_extension("")));
    Node::Harness.run(&format!(
        "mkdir {folder}; mount -t tmpfs -o size=256k disk {folder}; cp {site}.key {site}.toml {folder}"
    ))?;
    gateway.config = disk.join(gateway.config.file_name().unwrap_or_default());
    gateway.restart()?;
    gateway.wait_ready()?;

    let state = || anyhow::Ok((gateway.get("/api/v1/config")?, fs::read_to_string(&gateway.config)?));
    let before = state()?;
    let remove_tunnel =
        format!("{CURL} -H {} -X DELETE {API}/api/v1/config/tunnels/b", gateway.authorization());
    Node::Harness.run(&format!("cat /dev/zero >{folder}/filler || true"))?;
    ensure!(
        node.run(&remove_tunnel)?.trim() == "500" && state()? == before,
        "a full disk let the change through"
    );
    gateway.wait_ready()?;

    Node::Harness.run(&format!("rm {folder}/filler"))?;
    ensure!(
        node.run(&remove_tunnel)?.trim() == "200" && state()?.1 != before.1,
        "the change fails with room too"
    );
    gateway.stop()
}
