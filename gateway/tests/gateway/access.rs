//! Who may read and who may write.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::site::Site;

#[test]
fn on_loopback_anybody_reads_and_only_the_token_writes() {
    let site = Site::new(1);
    let gateway = site.start();
    assert_eq!(fs::metadata(site.file("api.token")).unwrap().permissions().mode() & 0o777, 0o600);
    let config = gateway.get("/api/v1/config").to_string();
    let put = |token: &str| {
        gateway.ask("PUT /api/v1/config", &[("authorization", &format!("Bearer {token}"))], &config)
    };

    let refusal = gateway.ask("PUT /api/v1/config", &[], &config);
    refusal.json(401);
    assert_eq!(refusal.headers["www-authenticate"], "Bearer");
    put(&gateway.token[1..]).json(401);
    put(&gateway.token).json(200);

    fs::write(site.file("api-read.token"), "a-token-that-only-reads\r\n").unwrap();
    put("a-token-that-only-reads").json(403);

    fs::write(site.file("api.token"), "\u{feff}the-next-token-in-line\r\n").unwrap();
    put(&gateway.token).json(401);
    put("the-next-token-in-line").json(200);

    // An emptied file must not let an empty token in.
    fs::write(site.file("api.token"), "\n").unwrap();
    put("").json(401);
}

#[test]
fn a_page_of_another_origin_neither_reads_nor_writes() {
    let site = Site::new(1);
    let gateway = site.start();
    let status = |line, headers: &[_]| gateway.ask(line, headers, "").status;
    for host in ["localhost", "LOCALHOST:9999", "127.0.0.1:8470", "[::1]:8470"] {
        assert_eq!(status("GET /api/v1/tunnels", &[("host", host)]), 200, "{host}");
    }
    for host in ["rebound.example:8470", "localhost.example", "127.0.0.1.example", "10.1.0.1"] {
        assert_eq!(status("GET /api/v1/tunnels", &[("host", host)]), 403, "{host}");
    }
    assert_eq!(status("GET /api/v1/tunnels", &[("origin", &gateway.url)]), 200);
    let token = format!("Bearer {}", gateway.token);
    for origin in ["http://elsewhere.example", "http://localhost:1", "null"] {
        for line in ["GET /api/v1/config", "OPTIONS /api/v1/config", "POST /api/v1/config/confirm"] {
            let answer = gateway.ask(line, &[("origin", origin), ("authorization", &token)], "");
            answer.json(403);
            assert!(!answer.headers.contains_key("access-control-allow-origin"));
        }
    }
}

#[test]
fn every_refusal_is_a_problem_document() {
    let site = Site::new(1);
    let gateway = site.start();
    let token = format!("Bearer {}", gateway.token);
    let ask = |line, body: &str| gateway.ask(line, &[("authorization", &token)], body);
    ask("GET /nothing", "").json(404);
    ask("GET /api/v1/tunnels/none", "").json(404);
    ask("GET /api/v1/flows?limit=5000", "").json(400);
    ask("GET /api/v1/flows?host=near", "").json(400);
    ask("PUT /api/v1/config", "{").json(400);
    // A slip in this word must not turn a trial into the real thing.
    ask("PUT /api/v1/config?dryrun=true", "{}").json(400);
    ask("PUT /api/v1/config", &json!({"name": "x".repeat(1 << 20)}).to_string()).json(413);
    let answer = ask("DELETE /api/v1/config", "");
    answer.json(405);
    assert_eq!(answer.headers["allow"], "GET,HEAD,PUT");
}

#[test]
fn a_weak_token_stops_the_start() {
    let site = Site::new(1);
    fs::write(site.file("api.token"), "admin\n").unwrap();
    let error = site.try_start().err().unwrap().to_string();
    assert!(error.contains("api.token_file") && error.contains("16 or more"), "{error}");
}
