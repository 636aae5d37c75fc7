//! Several workers act as one gateway.

use std::net::Ipv4Addr;

use crate::site::{Site, wait_for};

fn pair_with(workers: [u8; 2]) -> (Site, Site) {
    let (a, b) = Site::pair("");
    for (site, count) in [&a, &b].into_iter().zip(workers) {
        site.edit_config("[lan]", &format!("workers = {count}\n[lan]"));
    }
    (a, b)
}

#[test]
fn every_host_pair_gets_across_and_the_figures_add_up() {
    let (a, b) = pair_with([3, 3]);
    let stays = a.start();
    for start in 1..=2 {
        let crashes = b.restart();
        for host in 2..14 {
            stays.assert_carries(Ipv4Addr::new(10, 1, 0, host), &crashes);
        }
        crashes.assert_reaches(&stays);
        stays.wait_ready();
        let relayed = || crashes.get("/api/v1/tunnels")[0]["rdma"]["relayed_rx_packets"].as_u64();
        wait_for("all to be counted", || relayed().filter(|&packets| packets >= 12));
        assert_eq!(stays.events("peer_started").len(), start);
    }
    assert_eq!(stays.get("/api/v1/tunnels")[0]["paths"].as_array().unwrap().len(), 1);
    stays.stop();
}

#[test]
fn sites_with_different_numbers_say_so() {
    let (a, b) = pair_with([1, 2]);
    let running = [a.start(), b.start()];
    running.iter().for_each(|site| site.wait_for_finding("wrong_workers"));
    assert_eq!(running[0].ask("GET /readyz", &[], "").status, 503);
}

#[test]
fn ports_that_the_workers_cannot_have_are_refused() {
    for (more, advice) in [(":65535", "write a lower port"), (":4790", "or ports further apart")] {
        let (a, b) = pair_with([4, 4]);
        let path = format!("[[tunnel.path]]\nlocal = \"{}{more}\"\nremote = \"{}:5000\"\n", a.wan, b.wan);
        a.edit_config("[[tunnel.path]]", &(path + "[[tunnel.path]]"));
        let error = a.try_start().err().unwrap().to_string();
        assert!(error.contains("tunnel.path.local") && error.contains(advice), "{error}");
    }
}
