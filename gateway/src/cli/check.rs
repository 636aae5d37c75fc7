//! `farqp check`: reads a config as `run` would, without asking anything of the machine.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::config::{ConfigFile, Size};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let file = ConfigFile::load(&args.config)?;
    let key = file.load_key()?;
    let mut out = io::stdout().lock();
    writeln!(out, "site {:?} has the public key {}", file.config.name, key.public())?;
    for tunnel in &file.config.tunnels {
        let prefixes: Vec<_> = tunnel.remote_prefixes.iter().map(ToString::to_string).collect();
        writeln!(out, "tunnel {:?} carries {}", tunnel.name, prefixes.join(", "))?;
        for path in &tunnel.paths {
            let remote =
                path.remote.map_or("wherever the peer calls from".into(), |remote| remote.to_string());
            let cap = path.rate.map(|rate| format!(", at most {rate}")).unwrap_or_default();
            let kind = if path.backup { "backup path" } else { "path" };
            writeln!(out, "  {kind} from {} to {remote}{cap}", path.local)?;
        }
        let limits = tunnel.for_terminator();
        let memory = Size(limits.memory_limit as u64);
        writeln!(out, "  holds at most {memory} and {} flows in each direction", limits.max_flows)?;
        if tunnel.may_complete_early() {
            writeln!(out, "  completes early: a crash can lose a few round trips of data, {memory} at most")?;
        } else {
            writeln!(out, "  completes exactly: a crash loses nothing that was completed")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
