//! One file with all that somebody else needs to help, and nothing secret.

use std::path::Path;

use anyhow::Context;
use serde_json::json;

use super::Check;
use crate::cli::client::Client;
use crate::files;
use crate::keys::PublicKey;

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
    let whole = format!("{bundle:#}\n");
    let words = whole.split(|c: char| !c.is_ascii_alphanumeric() && !":+/=".contains(c));
    let keys = words.filter(|word| word.starts_with("ed25519:") && word.parse::<PublicKey>().is_ok());
    let text = keys.fold(whole.clone(), |text, key| text.replace(key, "(key removed)"));
    files::create_secret(path, text).with_context(|| format!("can't create {path:?}"))
}
