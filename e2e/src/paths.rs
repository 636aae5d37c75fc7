//! Where the harness finds programs and leaves files.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::Result;

static EXECUTABLE: LazyLock<PathBuf> = LazyLock::new(|| env::current_exe().expect("/proc is mounted"));

/// The shell word for a program of this workspace, built with the same profile as the harness.
pub fn program(name: &str) -> String {
    quote_path(&EXECUTABLE.with_file_name(name))
}

/// `target/e2e`, which holds the guest image and the logs.
pub fn root() -> PathBuf {
    EXECUTABLE.ancestors().nth(2).expect("cargo builds into target/PROFILE").join("e2e")
}

/// An empty directory for the configs and logs of one scenario.
pub fn fresh_logs(name: &str) -> Result<PathBuf> {
    let directory = root().join("logs").join(name.replace("::", "-"));
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir_all(&directory)?;
    Ok(directory)
}

/// Makes any text one word for the shell.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn quote_path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}
