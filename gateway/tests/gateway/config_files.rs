//! Right configs load, however they were saved, and the examples and the manual stay true.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use farqp::config::{Config, ConfigFile};
use farqp::keys::PrivateKey;
use serde_json::{Value, json};

pub const DESIGN: &str = r#"name = "a"
key_file = "a.key" # beside this file

[lan]
interface = "lan0"

[api]
listen = "127.0.0.1:8470"

[[tunnel]]
name = "b"
peer_key = "ed25519:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="
remote_prefixes = ["10.2.0.0/24"]
completion = "exact" # or "early"

[[tunnel.path]]
local = "10.9.0.1:4792"
remote = "10.9.0.2:4792"
"#;

fn parse(text: impl Into<String>) -> ConfigFile {
    ConfigFile::parse(Path::new("a.toml"), text.into()).unwrap()
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The example, with a key in place of each `<what keygen printed ...>`.
fn example(path: &Path) -> ConfigFile {
    let fill = |line: &str| match line.split_once("\"<what keygen") {
        Some((key, _)) => format!("{key}\"{}\"\n", PrivateKey::generate().public()),
        None => format!("{line}\n"),
    };
    ConfigFile::parse(path, fs::read_to_string(path).unwrap().lines().map(fill).collect()).unwrap()
}

#[test]
fn a_file_means_the_same_however_it_was_typed() {
    for variant in [
        DESIGN.replace('\n', "\r\n"),
        format!("\u{feff}{DESIGN}"),
        DESIGN.replace("\"exact\"", "\"Exact\"").replace("ed25519", "ED25519"),
        DESIGN.replace("= \"", "=\t\" ").replace("\" a.key", "\"a.key"),
        DESIGN.replace('"', "'"),
        DESIGN.replace("[api]\nlisten = \"127.0.0.1:8470\"", "").replace("completion = \"exact\"", ""),
        DESIGN.trim_end().into(),
    ] {
        assert_eq!(parse(&*variant).config, parse(DESIGN).config, "{variant}");
    }
}

#[test]
fn every_example_loads() {
    let files = fs::read_dir(in_repository("configs")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = files.filter(|path| path.extension() == Some("toml".as_ref())).collect();
    assert!(examples.len() >= 5);
    for path in examples {
        let config = example(&path).config;
        assert_eq!(Config::from_json(&config.to_json()), Ok(config), "{path:?}");
    }
}

#[test]
fn the_full_example_and_the_manual_have_every_key() {
    let mut schemas = Vec::new();
    <Config as utoipa::ToSchema>::schemas(&mut schemas);
    let schemas =
        schemas.into_iter().map(|(_, schema)| schema).chain([<Config as utoipa::PartialSchema>::schema()]);
    let properties =
        |schema| json!(schema)["properties"].as_object().cloned().unwrap_or_default().into_iter();
    let keys: BTreeSet<_> = schemas.flat_map(properties).map(|(key, _)| key).collect();
    assert!(keys.contains("unpaired_flows"));

    let example = example(&in_repository("configs/every-key.toml")).config.to_json().to_string();
    let manual = fs::read_to_string(in_repository("docs/configuration.md")).unwrap();
    for key in keys {
        assert!(example.contains(&format!("\"{key}\":")), "configs/every-key.toml lacks {key}");
        let named = [format!("| `{key}` |"), format!("{key}]`"), format!("{key}]]`")];
        assert!(named.iter().any(|form| manual.contains(form)), "docs/configuration.md lacks {key}");
    }
}

/// The text that `file` has after `change` was saved to it.
fn saved(text: &str, change: impl FnOnce(&mut Value)) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.toml");
    fs::write(&path, text).unwrap();
    let file = ConfigFile::load(&path).unwrap();
    let mut json = file.config.to_json();
    change(&mut json);
    file.edited(&Config::from_json(&json).unwrap()).unwrap().save().unwrap();
    fs::read_to_string(path).unwrap()
}

#[test]
fn saving_touches_only_what_changed() {
    assert_eq!(saved(DESIGN, |_| {}), DESIGN);
    assert_eq!(
        saved(DESIGN, |config| config["tunnel"][0]["completion"] = "EARLY".into()),
        DESIGN.replace("= \"exact\"", "= \"early\"")
    );
    assert_eq!(
        saved(DESIGN, |config| config["tunnel"][0]["path"][0]["rate"] = "1gbps".into()),
        format!("{DESIGN}rate = \"1 Gbit\"\n")
    );
}

#[test]
fn comments_stay_with_their_table_when_tables_come_go_and_move() {
    let path = |n: &u8| {
        format!(
            "\n# carrier {n}\n[[tunnel.path]]\nlocal = \"10.9.0.1:4792\"\nremote = \"10.9.{n}.2:4792\" # line {n}\n"
        )
    };
    let with = |paths: &[u8]| format!("{DESIGN}{}", paths.iter().map(path).collect::<String>());
    let edit = |change: fn(&mut Vec<Value>)| {
        saved(&with(&[1, 2, 3]), |config| change(config["tunnel"][0]["path"].as_array_mut().unwrap()))
    };
    assert_eq!(edit(|paths| drop(paths.remove(2))), with(&[1, 3]));
    assert_eq!(edit(|paths| paths.swap(1, 3)), with(&[3, 2, 1]));
    assert_eq!(
        edit(|paths| paths.push(json!({"local": "10.8.0.1:4792"}))),
        with(&[1, 2, 3]) + "\n[[tunnel.path]]\nlocal = \"10.8.0.1:4792\"\n"
    );
}

/// `edited` itself reads its result back, and fails if that means anything else.
#[test]
fn any_config_can_be_saved_over_any_other() {
    let (top, _) = DESIGN.split_once("[lan]").unwrap();
    let inline = format!(
        "{top}lan.interface = \"lan0\"\ntunnel = [{{ name = \"b\", peer_key = \"{}\", remote_prefixes = [\"10.2.0.0/24\"], \
         path = [{{ local = \"10.9.0.1:4792\" }}], limits = {{ flows = 5 }} }}]",
        PrivateKey::generate().public()
    );
    let mut files =
        vec![parse(DESIGN), parse(inline), parse(format!("{top}lan = {{ interface = \"lan0\" }}"))];
    files.extend(["every-key", "hub"].map(|name| example(&in_repository(&format!("configs/{name}.toml")))));
    files.push(parse(DESIGN.replace("\"b\"", r#""<b>\"\n[[tunnel]]\u0000'''""#)));
    for (old, new) in files.iter().flat_map(|old| files.iter().map(move |new| (old, new))) {
        assert_eq!(old.edited(&new.config).unwrap().config, new.config);
    }
}
