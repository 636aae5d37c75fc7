//! Two gateways find each other, find each other again, or say why not.

use std::net::UdpSocket;

use farqp::keys::PrivateKey;

use crate::commands::farqp;
use crate::site::{Site, wait_for};

/// Each case runs twice, because the site with the lower key plays another part in the handshake.
fn both_ways(check: impl Fn(Site, Site)) {
    for first_is_client in [true, false] {
        let (a, b) = Site::pair("");
        if (a.key.public() < b.key.public()) == first_is_client { check(a, b) } else { check(b, a) }
    }
}

#[test]
fn a_tunnel_comes_up_and_comes_back_after_a_crash() {
    both_ways(|a, b| {
        let stays = a.start();
        assert_eq!(stays.ask("GET /healthz", &[], "").status, 200);
        let problem = stays.ask("GET /readyz", &[], "").json(503);
        assert!(problem["detail"].as_str().unwrap().contains(&format!("no answer from {}:4792", b.wan)));

        for start in 1..=2 {
            let crashes = b.restart();
            stays.assert_reaches(&crashes);
            crashes.assert_reaches(&stays);
            stays.wait_ready();
            wait_for("the event", || (stays.events("peer_started").len() == start).then_some(()));
        }
        assert_eq!(stays.get("/api/v1/tunnels")[0]["peer"]["site"]["name"], format!("site {}", b.number));
    });
}

#[test]
fn a_new_name_reaches_the_peer_and_disturbs_nothing() {
    both_ways(|a, b| {
        let (renamed, peer) = (a.start(), b.start());
        renamed.wait_ready();
        a.edit_config(&format!("site {}", a.number), "new");
        renamed.reload();
        wait_for("the name", || {
            (peer.get("/api/v1/tunnels")[0]["peer"]["site"]["name"] == "new").then_some(())
        });
        renamed.assert_reaches(&peer);
        assert_eq!(peer.events("peer_started").len(), 1);
    });
}

#[test]
fn a_site_with_no_fixed_address_calls_the_other() {
    both_ways(|fixed, roaming| {
        fixed.edit_config(&format!("remote = \"{}:4792\"", roaming.wan), "");
        let (fixed, roaming) = (fixed.start(), roaming.start());
        fixed.assert_reaches(&roaming);
        roaming.assert_reaches(&fixed);
    });
}

#[test]
fn a_wrong_peer_key_is_named_once_at_both_sites() {
    let (a, b) = Site::pair("");
    a.edit_config(&b.key.public().to_string(), &PrivateKey::generate().public().to_string());
    let running = [a.start(), b.start()];
    for (site, gateway) in [a, b].iter().zip(&running) {
        let message = gateway.wait_for_event("wrong_key")["message"].to_string();
        assert!(message.contains(&format!("`peer_key` there must be {}", site.key.public())), "{message}");
        wait_for("more calls", || {
            (gateway.get("/api/v1/status")["drops"]["unknown_key"].as_u64()? > 3).then_some(())
        });
        assert_eq!(gateway.events("wrong_key").len(), 1);
        assert_eq!(gateway.get("/api/v1/tunnels")[0]["state"], "down");
    }
}

#[test]
fn another_protocol_version_is_named_once_and_doctor_says_whom_to_upgrade() {
    both_ways(|a, b| {
        let newer = b.try_start_speaking(farqp::control::PROTOCOL_VERSION + 1).unwrap();
        let older = a.start();
        older.wait_for_event("wrong_version");
        wait_for("more calls", || {
            (newer.get("/api/v1/tunnels")[0]["peer"]["failed_handshakes"].as_u64()? > 2).then_some(())
        });
        assert_eq!((older.events("wrong_version").len(), older.ask("GET /readyz", &[], "").status), (1, 503));
        let (code, out, _) = farqp(&a, "doctor --config site.toml");
        assert!(code == 3 && out.contains("upgrade this site"), "{out}");
    });
}

#[test]
fn a_port_in_use_or_a_foreign_address_names_its_line() {
    let (a, _) = Site::pair("");
    let error = || a.try_start().err().unwrap().to_string().replace(&a.wan.to_string(), "WAN");
    let taken = UdpSocket::bind((a.wan, 4792)).unwrap();
    assert!(
        error().contains("site.toml:14: tunnel.path.local: UDP port 4792 on WAN is in use; stop"),
        "{}",
        error()
    );
    drop(taken);

    let taken = std::net::TcpListener::bind((a.wan, 18470)).unwrap();
    assert!(
        error().contains("site.toml:7: api.listen: TCP port 18470 on WAN is in use; stop"),
        "{}",
        error()
    );
    drop(taken);

    a.edit_config(&format!("{}:4792", a.wan), "203.0.113.77:4792");
    assert!(
        error()
            .ends_with("203.0.113.77 is not an address of this machine; write one that `ip address` lists")
    );
}

#[test]
fn a_crash_in_early_is_reported_at_the_next_start_and_a_clean_stop_is_not() {
    let (a, _) = Site::pair("completion = \"early\"");
    a.start().stop();
    let crashes = a.start();
    assert_eq!(crashes.events("early_data_may_be_lost").len(), 0);
    drop(crashes);

    a.edit_config("early", "exact");
    let restarted = a.restart();
    assert_eq!(restarted.events("early_data_may_be_lost")[0]["tunnel"], "to2");
    assert!(restarted.ask("GET /metrics", &[], "").text.contains("farqp_restarted_after_crash_in_early 1"));
    drop(restarted);

    // In `exact` a crash loses nothing, and the first report is still there to read.
    assert_eq!(a.restart().events("early_data_may_be_lost").len(), 1);
}

#[test]
fn early_is_refused_where_a_crash_could_not_be_reported() {
    let (a, _) = Site::pair("completion = \"early\"");
    a.edit_config("[lan]", "state_dir = \"site.key/state\"\n[lan]");
    let error = a.try_start().err().unwrap().to_string();
    assert!(error.contains("site.toml:3: state_dir: `early` must be able to report a crash"), "{error}");

    a.edit_config("early", "exact");
    a.restart().stop();
}
