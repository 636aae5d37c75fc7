//! Hosts, their agents' tokens, and what a report changes.

use std::fs;

use serde_json::{Value, json};

use crate::site::{Answer, Running, Site, wait_for};

fn add(gateway: &Running, name: &str, address: &str) -> String {
    let added = gateway.write("POST /api/v1/hosts", &json!({"name": name, "addresses": [address]})).json(201);
    added["token"].as_str().unwrap().into()
}

fn as_agent(gateway: &Running, token: &str, line: &str, body: &Value) -> Answer {
    let body = if line.starts_with('P') { body.to_string() } else { String::new() };
    gateway.ask(line, &[("authorization", &format!("Bearer {token}"))], &body)
}

fn report(probes: &[Value]) -> Value {
    json!({"version": "1", "findings": [], "ports": [], "processes": [], "probes": probes})
}

#[test]
fn a_hosts_token_reports_about_that_host_and_does_nothing_else() {
    let site = Site::new(1);
    let gateway = site.start();
    let token = add(&gateway, "one/1", "10.1.0.5");
    add(&gateway, "two", "10.1.0.6");
    let ask = |line: &str| as_agent(&gateway, &token, line, &report(&[]));

    assert_eq!(ask("PUT /api/v1/hosts/one%2F1/report").json(200)["host_addresses"], json!(["10.1.0.5"]));
    assert_eq!(
        ask("GET /api/v1/hosts/one%2F1/trace?responder=10.2.0.5&responder_qpn=17").json(200),
        "unseen"
    );
    let description = gateway.get("/api/v1/openapi.json");
    for (path, operations) in description["paths"].as_object().unwrap() {
        let is_for_agents = ["/report", "/briefing", "/trace"].iter().any(|end| path.ends_with(end));
        let path =
            path.replace("{name}", if is_for_agents { "two" } else { "one%2F1" }).replace("{index}", "0");
        for method in operations.as_object().unwrap().keys() {
            ask(&format!("{} {path}", method.to_uppercase())).json(403);
        }
    }
    let states = |hosts: Value| [hosts[0]["state"].clone(), hosts[1]["state"].clone()];
    assert_eq!(states(gateway.get("/api/v1/hosts")), ["healthy", "silent"]);

    gateway.write("DELETE /api/v1/hosts/one%2F1", &Value::Null).json(200);
    ask("PUT /api/v1/hosts/one%2F1/report").json(401);
}

#[test]
fn hosts_outlive_a_restart_and_a_damaged_file_is_left_alone() {
    let site = Site::new(1);
    let gateway = site.start();
    let token = add(&gateway, "one", "10.1.0.5");
    for (name, address, status) in
        [("one", "10.1.0.6", 409), ("two", "::ffff:10.1.0.5", 409), ("two", "10.1", 422), ("..", "::1", 422)]
    {
        gateway.write("POST /api/v1/hosts", &json!({"name": name, "addresses": [address]})).json(status);
    }
    gateway.stop();

    let file = site.file("site.state/hosts.json");
    assert!(!fs::read_to_string(&file).unwrap().contains(&token));
    let gateway = site.restart();
    as_agent(&gateway, &token, "PUT /api/v1/hosts/one/report", &report(&[])).json(200);
    gateway.stop();

    fs::write(&file, "[{").unwrap();
    let gateway = site.restart();
    gateway.wait_for_event("hosts_unreadable");
    gateway.write("POST /api/v1/hosts", &json!({"name": "two", "addresses": ["10.1.0.6"]})).json(500);
    assert_eq!(fs::read_to_string(&file).unwrap(), "[{");
}

#[test]
fn a_failed_probe_shows_in_its_tunnels_verdict_and_in_the_metrics() {
    let (a, b) = Site::pair("");
    let (gateway, _peer) = (a.start(), b.start());
    gateway.wait_ready();
    let token = add(&gateway, "o\"ne", "10.1.0.5");
    let failed = |remote, leg| json!({"remote": remote, "failure": {"leg": leg, "message": "a\nb"}});
    let passed = json!({"remote": "10.2.0.5", "latency_ms": 50.0});
    let finding_after = |probes: &[Value], severity: Value| {
        as_agent(&gateway, &token, "PUT /api/v1/hosts/o%22ne/report", &report(probes)).json(200);
        wait_for("the verdict", || {
            Some(gateway.get("/api/v1/tunnels/to2")).filter(|now| now["findings"][0]["severity"] == severity)
        })
    };

    finding_after(&[failed("10.2.0.4", "far_host")], "warning".into());
    let tunnel =
        finding_after(&[failed("10.2.0.4", "far_host"), failed("10.2.0.6", "far_lan")], "error".into());
    assert_eq!(
        tunnel["verdict"],
        r#"the probe from "o\"ne" to 10.2.0.6 failed on the far LAN: a\nb (2 probes fail)"#
    );
    gateway.wait_ready();
    finding_after(&[passed.clone(), passed, failed("10.3.0.5", "far_lan")], Value::Null);

    let metrics = gateway.ask("GET /metrics", &[], "").text;
    for line in [
        r#"farqp_host_agent_up{host="o\"ne"} 1"#,
        r#"farqp_probe_success{host="o\"ne",remote="10.2.0.5",tunnel="to2"} 1"#,
        r#"farqp_probe_latency_seconds{host="o\"ne",remote="10.2.0.5",tunnel="to2"} 0.05"#,
        r#"farqp_probe_failed{host="o\"ne",remote="10.3.0.5",tunnel="",leg="far_lan"} 1"#,
    ] {
        assert_eq!(metrics.matches(line).count(), 1, "{line} in:\n{metrics}");
    }
}
