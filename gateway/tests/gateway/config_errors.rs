//! A wrong config names the file, the line and the key, and says what to write.

use std::path::Path;

use farqp::config::ConfigFile;

use crate::config_files::DESIGN;

/// What is replaced, by what, and the whole message after `a.toml:`.
#[rustfmt::skip]
const MISTAKES: &[(&str, &str, &str)] = &[
    ("\"10.9.0.2:4792\"", "\"10.9.0.2\"", r#"18: tunnel.path.remote: "10.9.0.2" has no port; write "10.9.0.2:4792""#),
    ("\"10.9.0.2:4792\"", "\"fd00::2\"", r#"18: tunnel.path.remote: "fd00::2" has no port; write "[fd00::2]:4792""#),
    ("\"10.9.0.2:4792\"", "\"b.example:4792\"", r#"18: tunnel.path.remote: "b.example:4792" is not an IP address and a port; write "10.9.0.2:4792" or "[2001:db8::2]:4792" (host names are not looked up)"#),
    ("\"10.9.0.2:4792\"", "\"[fd00::2]:4792\"", "18: tunnel.path.remote: 10.9.0.1:4792 can't reach [fd00::2]:4792; write both as IPv4 or both as IPv6"),
    ("\"10.9.0.2:4792\"", "\"10.2.0.1:4792\"", "18: tunnel.path.remote: 10.2.0.1 lies in the remote prefix 10.2.0.0/24, which is reached only through a tunnel; write the gateway's WAN address"),
    ("\"10.9.0.2:4792\"", "\"10.9.0.1:4792\"", "18: tunnel.path.remote: this is the same as `local`; write the other gateway's address"),
    ("\"10.9.0.2:4792\"", "\"0.0.0.0:4792\"", "18: tunnel.path.remote: 0.0.0.0:4792 is nobody's address; leave `remote` out if the peer has no fixed one"),
    ("\"10.9.0.1:4792\"", "\"10.9.0.1:0\"", r#"17: tunnel.path.local: port 0 can't be called; write "10.9.0.1:4792""#),
    ("\"10.9.0.1:4792\"", "4792", r#"17: tunnel.path.local: integer `4792` doesn't fit here; write local = "10.9.0.1:4792""#),
    ("local = \"10.9.0.1:4792\"\n", "", r#"16: tunnel.path.local: this is missing; write local = "10.9.0.1:4792""#),
    ("remote =", "remot =", "18: tunnel.path.remot: unknown key; write `remote`"),
    ("remote =", "Remote =", "18: tunnel.path.Remote: unknown key; write `remote`"),
    ("remote =", "window =", "18: tunnel.path.window: unknown key; remove it, or write one of `local`, `remote`, `rate`, `source_ports`, `backup`"),
    ("[[tunnel.path]]", "[[tunnel.paths]]", "16: tunnel.paths: unknown key; write `path`"),
    ("[[tunnel.path]]", "[tunnel.path]", "16: tunnel.path: a table doesn't fit here; write [[tunnel.path]], with two brackets, above each path"),
    ("[[tunnel]]", "[tunnel]", "10: tunnel: a table doesn't fit here; write [[tunnel]], with two brackets, above each tunnel"),
    ("[lan]\ninterface = \"lan0\"", "lan = [\"lan0\"]", r#"4: lan: a list doesn't fit here; write [lan], and under it interface = "lan0""#),
    ("[lan]\ninterface = \"lan0\"", "", r#"1: lan: this is missing; write [lan], and under it interface = "lan0""#),
    ("\"lan0\"", "\"../all\"", r#"5: lan.interface: "../all" can't be the LAN's interface; write a name that `ip link` lists"#),
    ("[\"10.2.0.0/24\"]", "\"10.2.0.0/24\"", r#"13: tunnel.remote_prefixes: string "10.2.0.0/24" doesn't fit here; write remote_prefixes = ["10.2.0.0/24"]"#),
    ("[\"10.2.0.0/24\"]", "[]", r#"13: tunnel.remote_prefixes: this is empty; write the other site's networks, like ["10.2.0.0/24"]"#),
    ("[\"10.2.0.0/24\"]", "[\n\"10.2.0.0/24\",\n\"10.3.0.1/24\"]", r#"15: tunnel.remote_prefixes: "10.3.0.1/24" has bits set past its length; write "10.3.0.0/24" for the network or "10.3.0.1" for the host"#),
    ("10.2.0.0/24", "010.2.0.0/24", r#"13: tunnel.remote_prefixes: "010.2.0.0/24" is not a prefix; write one like "10.2.0.0/24" or "2001:db8:2::/64""#),
    ("10.2.0.0/24", "0.0.0.0/0", r#"13: tunnel.remote_prefixes: 0.0.0.0/0 can't be a site's network; write one like "10.2.0.0/24""#),
    ("\"exact\"", "\"fast\"", r#"14: tunnel.completion: "fast" is not a completion mode; write "exact" or "early""#),
    ("\"exact\"", "exact", r#"14: completion: string values must be quoted, expected literal string; write key = "text", key = 12, key = true or key = ["a", "b"]"#),
    ("\"exact\"", "“exact”", "14: completion: string values must be quoted, expected literal string; write straight quotes, not curly ones"),
    ("ed25519:", "", r#"12: tunnel.peer_key: this is not a public key; write the line that `farqp keygen` printed at the other site: "ed25519:" and 44 more characters"#),
    ("name = \"b\"", "name = \"\"", "11: tunnel.name: this has 0 characters; write a name of 1 to 64"),
    ("[api]", "[api]\ntls_cert_file = \"a.pem\"", "8: api.tls_cert_file: its key is missing; write `tls_key_file` too"),
];

/// Lines added at the end, from line 19 on, and the message.
#[rustfmt::skip]
const ADDITIONS: &[(&str, &str)] = &[
    ("fec = \"off\"", "19: tunnel.path.fec: unknown key; move it into the table `tunnel`"),
    ("state_dir = \"x\"", "19: tunnel.path.state_dir: unknown key; move it to the top of the file, above every table"),
    ("local = \"10.9.0.1:1\"", "19: local: duplicate key; write each key once in a table, and [[tunnel]] or [[tunnel.path]] with two brackets"),
    ("rate = 100", r#"19: tunnel.path.rate: integer `100` doesn't fit here; write rate = "10 Gbit""#),
    ("rate = \"1 GB/s\"", r#"19: tunnel.path.rate: "1 GB/s" may mean bytes or bits; write bits per second, like "10 Gbit""#),
    ("rate = \"1 kbit\"", "19: tunnel.path.rate: 1 kbit is out of range; write 100 kbit to 10 Tbit"),
    ("source_ports = 0", "19: tunnel.path.source_ports: 0 is out of range; write 1 to 64"),
    ("source_ports = 300", "19: tunnel.path.source_ports: integer `300` doesn't fit here; write source_ports = 8"),
    ("source_ports = nan", "19: tunnel.path.source_ports: an empty value doesn't fit here; write source_ports = 8"),
    ("backup = \"yes\"", r#"19: tunnel.path.backup: string "yes" doesn't fit here; write backup = true"#),
    ("backup = true", "16: tunnel.path: a tunnel needs a path that is no backup; write [[tunnel.path]] with `local` and `remote`"),
    ("[[tunnel.path]]\nlocal = \"10.9.0.1:4792\"\nremote = \"10.9.0.2:4792\"", "19: tunnel.path: an earlier path has the same addresses; remove one, or write `source_ports`"),
    ("[[tunnel.path]]\nlocal = \"0.0.0.0:4792\"", "17: tunnel.path.local: 0.0.0.0:4792 takes this port on every address; write that, or another port"),
    ("[[tunnel.rule]]\ncompletion = \"early\"", "19: tunnel.rule: this rule would match every flow; write `hosts`, `ports` or `dscp` in it"),
    ("[[tunnel.rule]]\ncompletion = \"early\"\nhosts = []\ndscp = [26]", "21: tunnel.rule.hosts: an empty list would be no condition; write what should match, or leave the key out"),
    ("[[tunnel.class]]\nname = \"x\"\ndscp = [104]", "21: tunnel.class.dscp: 104 is out of range; write 0 to 63"),
    ("[[tunnel.class]]\nname = \"x\"\ndscp = [1]\n[[tunnel.class]]\nname = \"y\"\ndscp = [1]", r#"24: tunnel.class.dscp: class "x" has 1 too; write it in one"#),
    ("[tunnel.limits]\nmemory = \"1 MB\"", "20: tunnel.limits.memory: 1 MB is out of range; write 16 MiB to 1 TiB"),
    ("[[tunnel]]\nname = \"c\"\npeer_key = \"ed25519:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAE=\"\nremote_prefixes = [\"10.2.0.128/25\"]\npath = []",
        r#"22: tunnel.remote_prefixes: 10.2.0.128/25 of tunnel "c" overlaps 10.2.0.0/24 of tunnel "b"; write each address in one tunnel"#),
];

#[test]
fn each_mistake_gets_its_place_and_its_remedy() {
    let replaced = MISTAKES.iter().map(|(old, new, message)| (DESIGN.replacen(old, new, 1), message));
    let added = ADDITIONS.iter().map(|(lines, message)| (format!("{DESIGN}{lines}\n"), message));
    let wrong: Vec<_> = replaced
        .chain(added)
        .flat_map(|(text, message)| [(text.replace('\n', "\r\n"), message), (text, message)])
        .map(|(text, message)| {
            let error = ConfigFile::parse(Path::new("a.toml"), text).err().map(|error| error.to_string());
            (error.unwrap_or_default(), format!("a.toml:{message}"))
        })
        .filter(|(got, wanted)| got != wanted)
        .map(|(got, wanted)| format!("   got {got}\nwanted {wanted}\n"))
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}
