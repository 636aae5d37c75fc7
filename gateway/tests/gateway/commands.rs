//! The `farqp` program, as far as it goes without privilege.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use farqp::keys::PrivateKey;

use crate::site::Site;

/// Runs in the site's folder. Returns the exit code, standard output and standard error.
pub fn farqp(site: &Site, arguments: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farqp"));
    let output = command.args(arguments.split(' ')).current_dir(site.file("")).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, error)
}

#[test]
fn keygen_prints_one_line_and_never_overwrites() {
    let site = Site::new(1);
    let (code, out, _) = farqp(&site, "keygen --out new.key");
    let public = || format!("{}\n", PrivateKey::load(&site.file("new.key")).unwrap().public());
    assert_eq!((code, &out), (0, &public()));
    assert_eq!(fs::metadata(site.file("new.key")).unwrap().permissions().mode() & 0o777, 0o600);

    let refusal = "\"new.key\" already exists; choose another name or remove it\n";
    assert_eq!(farqp(&site, "keygen --out new.key"), (1, String::new(), refusal.into()));
    assert_eq!(public(), out);
}

#[test]
fn check_says_what_a_config_amounts_to_or_what_is_wrong() {
    let (a, b) = Site::pair("completion = \"early\"\nlimits.memory = \"1gib\"");
    let (code, out, _) = farqp(&a, "check --config site.toml");
    assert_eq!(code, 0);
    assert!(
        out.contains(&a.key.public().to_string())
            && out.contains("a crash can lose")
            && out.contains("1 GiB")
    );

    let error = || {
        let (code, out, error) = farqp(&a, "check --config site.toml");
        assert_eq!((code, &*out, error.lines().count()), (1, "", 1));
        error
    };
    a.edit_config(&b.key.public().to_string(), &a.key.public().to_string());
    assert!(error().starts_with("site.toml:10: tunnel.peer_key: this is this site's own key"));
    fs::write(a.file("site.key"), b.key.public().to_string()).unwrap();
    assert!(error().starts_with("site.toml:2: key_file: \"site.key\" holds no Ed25519 private key"));
    fs::remove_file(a.file("site.key")).unwrap();
    assert!(error().ends_with("doesn't exist; make one with `farqp keygen --out site.key`\n"));
    fs::write(a.file("site.toml"), b"\xff\xfen\0a\0").unwrap();
    assert_eq!(error(), "site.toml: this is not UTF-8 text; save it as UTF-8\n");
}

#[test]
fn status_shows_each_tunnel_and_its_exit_code_says_whether_all_are_up() {
    let (a, b) = Site::pair("");
    a.edit_config("to2", "\\u001b[2Jto\\n2");
    let status = |options| farqp(&a, &format!("status --config site.toml{options}"));
    let (code, _, error) = status("");
    assert!(code == 1 && error.starts_with("can't reach the gateway at http://127."), "{error}");

    let gateway = a.start();
    let (code, out, _) = status("");
    assert!(code == 3 && out.contains("no answer from"), "{out}");

    let _peer = b.start();
    gateway.wait_ready();
    let (code, out, _) = status("");
    let rows: Vec<Vec<_>> = out.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(
        (code, rows.len(), &rows[1][..2], rows[2][3]),
        (0, 3, &["\\u{1b}[2Jto\\n2", "up"][..], "up"),
        "{out}"
    );
    assert_eq!(serde_json::from_str::<serde_json::Value>(&status(" --json").1).unwrap()[0]["state"], "up");
}

#[test]
fn init_writes_a_config_that_takes_the_block_of_another_and_never_overwrites() {
    let site = Site::new(1);
    let init = |options: &str| farqp(&site, &format!("init --lan lan0 --config {options}"));
    let (_, a, _) = init("a.toml --name a --prefix 10.1.0.0/24 --address 2001:db8::1");
    let (code, b, _) = init("b.toml --name \"b\n[x] --prefix 10.2.0.0/24 --prefix 10.3.0.0/24");
    assert!(code == 0 && !b.contains("PRIVATE"));
    for (name, block, summary) in [
        ("a.toml", b, "carries 10.2.0.0/24, 10.3.0.0/24\n  path from 0.0.0.0:4792 to wherever"),
        ("b.toml", a, "carries 10.1.0.0/24\n  path from [::]:4792 to [2001:db8::1]:4792"),
    ] {
        fs::write(site.file(name), fs::read_to_string(site.file(name)).unwrap() + &block).unwrap();
        let (code, out, error) = farqp(&site, &format!("check --config {name}"));
        assert!(code == 0 && out.contains(summary), "{out}{error}");
    }

    for (options, message) in [
        ("a.toml --name a --prefix 10.1.0.0/24", "\"a.toml\" already exists"),
        ("a.conf --name a --prefix 10.1.0.0/24", "\"a.key\" already exists"),
        ("c.toml --name c", "there is no \"lan0\" here"),
        ("c.toml --name c --prefix 10.1.0.0/24 --address 10.1.0.1", "write the gateway's WAN address"),
    ] {
        let (code, out, error) = init(options);
        assert!(code == 1 && out.is_empty() && error.contains(message), "{error}");
    }
    assert!(!site.file("c.key").exists());
}

#[test]
fn a_drain_makes_the_gateway_unready_but_not_unhealthy_until_it_is_cancelled() {
    let site = Site::new(1);
    assert_eq!(farqp(&site, "health --config site.toml").0, 1);
    let gateway = site.start();
    for (options, message, status) in [("", "safe to restart", 503), (" --cancel", "no longer", 200)] {
        let (code, out, _) = farqp(&site, &format!("drain --config site.toml{options}"));
        assert!(code == 0 && out.contains(message), "{out}");
        assert_eq!(gateway.ask("GET /readyz", &[], "").status, status);
        assert_eq!(farqp(&site, "health --config site.toml").0, 0);
    }
}
