//! What the API reports.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::site::{Site, agent, wait_for};

#[test]
fn a_tunnel_has_its_figures_and_a_history() {
    let (a, b) = Site::pair("");
    let (gateway, peer) = (a.start(), b.start());
    gateway.assert_reaches(&peer);
    let tunnel = wait_for("a rate", || {
        gateway.assert_reaches(&peer);
        Some(gateway.get("/api/v1/tunnels/to2")).filter(|tunnel| tunnel["wire_payload_bps"] != 0)
    });
    assert_eq!([&tunnel["name"], &tunnel["state"], &tunnel["verdict"]], ["to2", "up", "healthy"]);
    for figure in ["rtt_ms", "loss_before_fec", "loss_after_fec", "goodput_tx_bps", "goodput_rx_bps"] {
        assert!(tunnel[figure].is_number(), "{figure}");
    }
    assert_eq!(tunnel["paths"][0]["remote"], format!("{}:4792", b.wan));

    let times = wait_for("history", || {
        let points = gateway.get("/api/v1/tunnels/to2/history?seconds=2");
        Some([points[0]["time_ms"].as_u64()?, points[1]["time_ms"].as_u64()?])
    });
    assert!(times[0] / 1000 < times[1] / 1000);
}

#[test]
fn the_event_stream_resumes_after_an_id_and_then_follows() {
    let (a, b) = Site::pair("");
    let gateway = a.start();
    let request = agent().get(format!("{}/api/v1/events/stream", gateway.url)).header("last-event-id", "0");
    let lines = BufReader::new(request.call().unwrap().into_body().into_reader()).lines().map(Result::unwrap);
    let mut events =
        lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    assert_eq!(events.next().unwrap()["kind"], "started");
    let _peer = b.start();
    let up = events.find(|event| event["kind"] == "tunnel_up").unwrap();
    let page =
        gateway.get(&format!("/api/v1/events?tunnel=to2&limit=1&before={}", up["id"].as_u64().unwrap() + 1));
    assert_eq!(page, json!([up]));
}

#[test]
fn the_description_and_the_manual_have_every_route() {
    let site = Site::new(1);
    let description = site.start().get("/api/v1/openapi.json");
    let manual = include_str!("../../../docs/api.md");
    for path in description["paths"].as_object().unwrap().keys() {
        assert!(manual.contains(&format!("{path}`")), "docs/api.md lacks {path}");
    }
    let text = description.to_string();
    let references: Vec<_> =
        text.split("\"$ref\":\"#").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert!(references.contains(&"/components/schemas/TunnelStatus"));
    for reference in references {
        assert!(description.pointer(reference).is_some(), "{reference} is not defined");
    }
}
