//! A change of the config is made wholly, in the gateway and in its file, or not at all.

use std::fs;
use std::net::UdpSocket;
use std::os::unix::fs::{PermissionsExt, symlink};

use farqp::config::ConfigFile;
use serde_json::{Value, json};

use crate::site::{Running, Site, wait_for};

fn with(gateway: &Running, pointer: &str, value: impl Into<Value>) -> Value {
    let mut config = gateway.get("/api/v1/config");
    *config.pointer_mut(pointer).unwrap() = value.into();
    config
}

#[track_caller]
fn assert_file_agrees(site: &Site, gateway: &Running) {
    assert_eq!(
        ConfigFile::load(&site.file("site.toml")).unwrap().config.to_json(),
        gateway.get("/api/v1/config")
    );
    assert!(site.config_text().contains("# keep me"));
}

#[test]
fn tunnels_and_paths_come_and_go_beside_a_running_tunnel() {
    let ((a, b), c) = (Site::pair(""), Site::new(3));
    c.configure(&c.tunnel_to(&a, ""));
    let (hub, peer, newcomer) = (a.start(), b.start(), c.start());
    hub.assert_reaches(&peer);
    let before = a.config_text();

    let path = |port: u16, to: &Site| json!({"local": format!("{}:{port}", a.wan), "remote": format!("{}:4792", to.wan)});
    let tunnel = json!({"name": "<c> \"/\nx", "peer_key": c.key.public(), "remote_prefixes": ["10.3.0.0/24"], "path": [path(4792, &c)]});
    let url = "/api/v1/config/tunnels/%3Cc%3E%20%22%2F%0Ax";
    hub.write("POST /api/v1/config/tunnels", &tunnel).json(200);
    hub.write("POST /api/v1/config/tunnels/to2/paths", &path(4793, &b)).json(200);
    hub.assert_reaches(&newcomer);
    assert_eq!(hub.get(url)["peer_key"], tunnel["peer_key"]);
    assert_eq!(hub.get("/api/v1/config/tunnels/to2/paths/1"), path(4793, &b));
    assert_file_agrees(&a, &hub);
    assert!(hub.ask("GET /metrics", &[], "").text.contains(r#"farqp_tunnel_up{tunnel="<c> \"/\nx"}"#));

    let removal = hub.write(&format!("DELETE {url}?dry_run=true"), &Value::Null).json(200);
    assert_eq!(
        (&removal["applied"], &removal["disturbances"][0]["tunnel"]),
        (&json!(false), &tunnel["name"])
    );
    hub.write(&format!("DELETE {url}"), &Value::Null).json(200);
    hub.write("DELETE /api/v1/config/tunnels/to2/paths/1", &Value::Null).json(200);
    hub.write("DELETE /api/v1/config/tunnels/to2/paths/1", &Value::Null).json(404);
    UdpSocket::bind((a.wan, 4793)).expect("the removed path's port is free");
    assert_eq!(a.config_text(), before);

    hub.write("PUT /api/v1/config", &with(&hub, "/tunnel/0/name", "renamed")).json(200);
    hub.assert_reaches(&peer);
    peer.assert_reaches(&hub);
    assert_eq!(hub.get("/api/v1/tunnels")[0]["name"], "renamed");
    assert_eq!(peer.events("peer_started").len(), 1, "the tunnel was never set up again");
}

#[test]
fn a_refused_change_leaves_the_gateway_and_the_file_as_they_were() {
    let (a, _) = Site::pair("");
    let gateway = a.start();
    let (config, text) = (gateway.get("/api/v1/config"), a.config_text());
    let _taken = UdpSocket::bind((a.wan, 5000)).unwrap();
    for (pointer, value, field) in [
        ("/tunnel/0/path/0/remote", json!("10.9.0.2"), "tunnel[0].path[0].remote"),
        ("/tunnel/0/path/0/local", json!(format!("{}:5000", a.wan)), "tunnel[0].path[0].local"),
        ("/tunnel/0/peer_key", json!(a.key.public()), "tunnel[0].peer_key"),
        ("/tunnel/0/path", json!([]), "tunnel[0].path"),
        ("/tunnel/0/path/0", json!([format!("{}:5001", a.wan)]), "tunnel[0].path[0]"),
        ("/key_file", json!("/etc/shadow"), "key_file"),
        ("/api/token_file", json!("site.key"), "api"),
    ] {
        let problem = gateway.write("PUT /api/v1/config", &with(&gateway, pointer, value)).json(422);
        assert_eq!(problem["field"], field);
    }

    fs::set_permissions(a.file("site.toml"), PermissionsExt::from_mode(0o444)).unwrap();
    let problem = gateway.write("PUT /api/v1/config", &with(&gateway, "/name", "new")).json(500);
    assert!(problem["detail"].as_str().unwrap().starts_with("can't save"));
    assert_eq!((gateway.get("/api/v1/config"), a.config_text()), (config, text));
}

#[test]
fn a_stale_tag_is_refused() {
    let site = Site::new(1);
    let gateway = site.start();
    let token = format!("Bearer {}", gateway.token);
    let rename = |name: &str, tag: &str| {
        let body = with(&gateway, "/name", name).to_string();
        gateway.ask("PUT /api/v1/config", &[("authorization", &token), ("if-match", tag)], &body)
    };
    let tag = || gateway.ask("GET /api/v1/config", &[], "").headers["etag"].to_str().unwrap().to_owned();
    let first = tag();
    assert_eq!(rename("one", &first).json(200)["etag"], tag());
    rename("two", &first).json(412);
    assert_eq!(gateway.get("/api/v1/status")["name"], "one");
    rename("two", "*").json(200);
    assert_file_agrees(&site, &gateway);
}

#[test]
fn a_change_on_probation_is_kept_only_if_confirmed() {
    let site = Site::new(1);
    let gateway = site.start();
    let text = site.config_text();
    let rename = |name: &str, secs: u32| {
        gateway
            .write(&format!("PUT /api/v1/config?confirm_within_secs={secs}"), &with(&gateway, "/name", name))
    };
    rename("forgotten", 1).json(200);
    gateway.wait_for_event("config_rolled_back");
    assert_eq!(gateway.get("/api/v1/config")["name"], "site 1");
    gateway.write("POST /api/v1/config/confirm", &Value::Null).json(409);

    rename("regretted", 600).json(200);
    assert_eq!((&gateway.get("/api/v1/status")["name"], site.config_text()), (&json!("regretted"), text));
    rename("meanwhile", 600).json(409);
    assert_eq!(gateway.write("POST /api/v1/config/rollback", &Value::Null).status, 204);

    rename("kept", 600).json(200);
    assert_eq!(gateway.write("POST /api/v1/config/confirm", &Value::Null).status, 204);
    assert_eq!(gateway.get("/api/v1/status")["probation_secs_left"], Value::Null);
    assert_file_agrees(&site, &gateway);
    assert!(site.config_text().contains("kept"));
}

#[test]
fn an_edit_of_the_file_is_never_overwritten_and_a_reload_takes_it() {
    let site = Site::new(1);
    let gateway = site.start();
    let reload = || gateway.runtime.block_on(gateway.gateway.reload());
    site.edit_config("site 1", "by hand");
    gateway.write("PUT /api/v1/config", &with(&gateway, "/name", "by API")).json(409);
    reload();
    wait_for("the new name", || (gateway.get("/api/v1/status")["name"] == "by hand").then_some(()));

    site.edit_config("[lan]", "[lam]");
    reload();
    let message = gateway.wait_for_event("config_refused")["message"].to_string();
    assert!(message.contains("site.toml:3: lam: unknown key; write `lan`"), "{message}");
    assert_eq!(gateway.get("/api/v1/config")["name"], "by hand");
}

#[test]
fn saving_goes_through_a_link_and_keeps_the_mode() {
    let site = Site::new(1);
    fs::rename(site.file("site.toml"), site.file("real.toml")).unwrap();
    symlink("real.toml", site.file("site.toml")).unwrap();
    fs::set_permissions(site.file("real.toml"), PermissionsExt::from_mode(0o640)).unwrap();
    let gateway = site.start();
    gateway.write("PUT /api/v1/config", &with(&gateway, "/name", "new")).json(200);
    assert_file_agrees(&site, &gateway);
    assert!(site.file("site.toml").is_symlink());
    assert_eq!(fs::metadata(site.file("real.toml")).unwrap().permissions().mode() & 0o777, 0o640);
}
