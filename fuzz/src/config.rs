//! The config file, with every value that is written as text in it.

use std::path::Path;

use farqp::config::{Config, ConfigFile};

/// A file is refused with its name and a line, or else it survives the API's JSON and an edit.
pub fn run(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let file = match ConfigFile::parse(Path::new("a.toml"), text.into()) {
        Ok(file) => file,
        Err(error) => return assert!(error.to_string().starts_with("a.toml:"), "{error}"),
    };
    assert_eq!(Config::from_json(&file.config.to_json()).ok().as_ref(), Some(&file.config));
    file.edited(&file.config).expect("an edit that changes nothing");
    let mut shorter = file.config.clone();
    shorter.tunnels.pop();
    if let Ok(edited) = file.edited(&shorter) {
        assert_eq!(edited.config, shorter);
    }
}
