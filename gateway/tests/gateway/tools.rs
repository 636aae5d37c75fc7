//! The commands that ask a running gateway.

use std::fs;

use serde_json::{Value, json};

use crate::commands::farqp;
use crate::site::{Site, wait_for};

fn json_of(site: &Site, command: &str) -> Value {
    let (code, out, error) = farqp(site, &format!("{command} --json --config site.toml"));
    assert_eq!(code, 0, "{error}");
    serde_json::from_str(&out).unwrap()
}

#[test]
fn events_reach_back_past_a_restart_and_past_one_page() {
    let site = Site::new(1);
    site.start().stop();
    let gateway = site.start();
    for number in 0..1200 {
        let event =
            farqp::telemetry::Event::new(farqp::telemetry::Severity::Info, "test", format!("{number}\n"));
        gateway.gateway.journal().record(event.of("\u{1b}[2J"));
    }
    let events = |options| farqp(&site, &format!("events --config site.toml{options}")).1;
    let all = events(" --since 12h --json");
    let ids: Vec<_> =
        all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["id"].clone()).collect();
    assert!(ids.len() > 1202 && ids.iter().zip(1..).all(|(id, expected)| *id == expected));
    assert!(all.contains("\"stopped\""));
    assert_eq!(events("").lines().count(), 50);
    assert!(events(" --limit 1").ends_with("Z  info     tunnel \\u{1b}[2J: 1199\\n\n"));
    assert_eq!(events(" --tunnel other"), "");

    let (code, _, error) = farqp(&site, "events --since 12");
    assert!(code == 2 && error.contains("like 30m, 12h"), "{error}");
}

#[test]
fn flows_tells_no_flows_from_no_such_tunnel() {
    let (a, _b) = Site::pair("");
    let _gateway = a.start();
    assert_eq!(json_of(&a, "flows --tunnel to2 --sort bytes-at-risk"), json!({ "total": 0, "flows": [] }));
    let (code, _, error) = farqp(&a, "flows --config site.toml --tunnel to/3");
    assert!(code == 1 && error.ends_with("there is no tunnel \"to/3\"\n"), "{error}");
}

#[test]
fn bench_and_netcheck_find_a_configured_rate_and_leave_no_load_behind() {
    let (a, b) = Site::pair("");
    a.edit_config("remote = ", "rate = \"8 Mbit\"\nremote = ");
    a.edit_config("to2", "to/2?");
    let gateway = a.start();
    let (code, _, error) = farqp(&a, "bench --config site.toml");
    assert!(code == 3 && error.contains("is down: no answer from"), "{error}");
    assert!(farqp(&a, "bench other --config site.toml").2.contains("[\"to/2?\"]"));
    assert!(farqp(&a, &format!("bench --api {}", gateway.url)).2.contains("needs the gateway's token"));

    let peer = b.start();
    gateway.wait_ready();
    for command in ["bench to/2? --seconds 1", "netcheck --seconds 1"] {
        let path = &json_of(&a, command)["paths"][0];
        assert!((1e5..8.8e6).contains(&path["capacity_bps"].as_f64().unwrap()), "{path}");
        assert!(path["notes"][0].as_str().unwrap().contains("its configured `rate`"), "{path}");
    }
    assert_eq!(peer.receive(), None);

    // A caller that dies never takes its load off.
    let load = |body| gateway.write("PUT /api/v1/tunnels/to%2F2%3F/load", &body);
    load(json!({ "paths": [1] })).json(404);
    load(json!({ "paths": [0], "source_ports": 0 })).json(422);
    load(json!({ "paths": [0] })).json(200);
    gateway.assert_reaches(&peer);
    wait_for("the load to end", || {
        (gateway.gateway.status().tunnels[0].rates.path_bps[0] < 100_000).then_some(())
    });
}

#[test]
fn doctor_names_a_wrong_key_and_its_bundle_holds_no_key_or_token() {
    let (a, b) = Site::pair("");
    b.edit_config(&a.key.public().to_string(), &Site::new(3).key.public().to_string());
    a.edit_config(
        "remote_prefixes",
        &format!("next_peer_key = \"{}\"\nremote_prefixes", Site::new(4).key.public()),
    );
    let (gateway, _peer) = (a.start(), b.start());
    gateway.wait_for_event("wrong_key");
    let command = format!("doctor --api {} --bundle bundle.json", gateway.url);
    let (code, out, _) = farqp(&a, &command);
    assert!(code == 3 && out.contains("to2: the peer calls, but with the wrong key"), "{out}");

    let bundle = fs::read_to_string(a.file("bundle.json")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&bundle).unwrap()["config"]["tunnel"][0]["name"], "to2");
    assert!(!bundle.contains("ed25519:") && !bundle.contains(&gateway.token), "{bundle}");
    assert!(farqp(&a, &command).2.starts_with("can't create \"bundle.json\""));
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let site = Site::new(1);
    for shell in ["bash", "zsh", "fish"] {
        assert!(farqp(&site, &format!("completions {shell}")).1.contains("netcheck"));
    }
    assert_eq!(farqp(&site, "man --out man/man1").0, 0);
    assert!(fs::read_to_string(site.file("man/man1/farqp.1")).unwrap().contains("doctor"));
    assert!(fs::read_to_string(site.file("man/man1/farqp-doctor.1")).unwrap().contains("bundle"));
}

#[test]
fn the_shipped_alerts_and_panels_use_only_metrics_that_exist() {
    let (a, _b) = Site::pair("");
    let metrics = a.start().ask("GET /metrics", &[], "").text;
    let shipped =
        [include_str!("../../../configs/alerts.yml"), include_str!("../../../configs/grafana.json")];
    let words = shipped.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let names: Vec<_> = words.filter(|word| word.starts_with("farqp_")).collect();
    assert!(names.len() > 30);
    for name in names {
        assert!(metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name}");
    }
}
