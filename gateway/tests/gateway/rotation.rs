//! A site changes its key under a running tunnel.

use std::fs;

use farqp::keys::PrivateKey;

use crate::site::{Running, Site, wait_for};

/// Which end is the client follows from the keys, so a new key may or may not swap the parts.
fn in_every_order(check: impl Fn(Site, Site, PrivateKey) + Sync) {
    std::thread::scope(|scope| {
        for lower in [[false, false], [false, true], [true, false], [true, true]] {
            let check = &check;
            scope.spawn(move || {
                let mut draws = std::iter::repeat_with(|| [(); 3].map(|()| PrivateKey::generate()));
                let fits = |[old, new, peer]: &[PrivateKey; 3]| {
                    [old, new].map(|key| key.public() < peer.public()) == lower
                };
                let [old, new, peer] = draws.find(fits).unwrap();
                let (a, b) = (Site::with_key(1, old), Site::with_key(2, peer));
                a.configure(&a.tunnel_to(&b, ""));
                b.configure(&b.tunnel_to(&a, ""));
                check(a, b, new);
            });
        }
    });
}

fn put_key(site: &Site, key: &PrivateKey) {
    fs::remove_file(site.file("site.key")).unwrap();
    key.save(&site.file("site.key")).unwrap();
}

fn accept(site: &Site, gateway: &Running, key: &PrivateKey) {
    site.edit_config("remote_prefixes", &format!("next_peer_key = \"{}\"\nremote_prefixes", key.public()));
    gateway.reload();
}

#[test]
fn add_switch_and_remove_keep_the_session_and_end_the_old_key() {
    in_every_order(|a, b, new| {
        let (rotates, peer) = (a.start(), b.start());
        rotates.assert_reaches(&peer);
        accept(&b, &peer, &new);
        put_key(&a, &new);
        rotates.reload();
        peer.wait_for_finding("peer_changed_key");
        b.edit_config(&format!("peer_key = \"{}\"\nnext_", a.key.public()), "");
        peer.reload();
        for (from, to) in [(&rotates, &peer), (&peer, &rotates)] {
            from.assert_reaches(to);
            wait_for("a clean verdict", || {
                (from.get("/api/v1/tunnels")[0]["verdict"] == "healthy").then_some(())
            });
            assert_eq!((from.events("peer_started").len(), from.events("config_refused").len()), (1, 0));
        }

        rotates.stop();
        put_key(&a, &a.key);
        let _with_the_old_key = a.start();
        peer.wait_for_finding("wrong_key");
    });
}

#[test]
fn a_switch_that_comes_first_is_named_and_breaks_nothing() {
    in_every_order(|a, b, new| {
        let (rotates, peer) = (a.start(), b.start());
        rotates.assert_reaches(&peer);
        peer.assert_reaches(&rotates);
        put_key(&a, &new);
        rotates.reload();
        rotates.wait_for_finding("new_key_not_accepted");
        rotates.assert_reaches(&peer);
        accept(&b, &peer, &new);
        peer.wait_for_finding("peer_changed_key");
    });
}

#[test]
fn a_peer_that_restarts_with_its_next_key_is_accepted_until_that_is_removed() {
    in_every_order(|a, b, new| {
        let peer = b.start();
        accept(&b, &peer, &new);
        put_key(&a, &new);
        let rotated = a.start();
        rotated.assert_reaches(&peer);

        b.configure(&b.tunnel_to(&a, ""));
        peer.reload();
        peer.wait_for_finding("wrong_key");
        assert_eq!(peer.get("/api/v1/tunnels")[0]["sessions"], 0);
    });
}

#[test]
fn a_key_file_that_is_broken_leaves_the_old_key_running() {
    let (a, b) = Site::pair("");
    let (gateway, peer) = (a.start(), b.start());
    fs::write(a.file("site.key"), "").unwrap();
    gateway.reload();
    assert!(gateway.wait_for_event("config_refused")["message"].to_string().contains("holds no Ed25519"));
    gateway.assert_reaches(&peer);
}
