//! One file with all that somebody else needs to help, and nothing secret.

use std::path::Path;

use anyhow::Context;
use serde_json::json;

use super::Check;
use crate::cli::client::Client;
use crate::cli::table::items;
use crate::files;

pub(super) fn write(path: &Path, checks: &[Check], client: Option<&Client>) -> anyhow::Result<()> {
    let mut bundle = json!({ "version": env!("CARGO_PKG_VERSION"), "checks": checks });
    if let Some(client) = client {
        for part in ["status", "tunnels", "config"] {
            bundle[part] = client.get(&format!("/api/v1/{part}"), &[])?;
        }
        for part in ["flows", "events"] {
            bundle[part] = client.get(&format!("/api/v1/{part}"), &[("limit", "1000".into())])?;
        }
    }
    // Public keys go too: whoever knows both of a tunnel's can make its gateways answer.
    let peer_keys = items(&bundle["config"]["tunnel"]).iter().map(|tunnel| &tunnel["peer_key"]);
    let keys = peer_keys.chain([&bundle["status"]["public_key"]]).filter_map(|key| key.as_str());
    let text = keys.fold(format!("{bundle:#}\n"), |text, key| text.replace(key, "(key removed)"));
    files::create_secret(path, text).with_context(|| format!("can't create {path:?}"))
}
