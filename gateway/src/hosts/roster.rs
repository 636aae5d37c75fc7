//! Which hosts may report, kept across restarts. Only a digest of each token is stored.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, anyhow};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::config::Name;
use crate::files;
use crate::supervisor::Refusal;

/// With reports of at most 1 MiB, this bounds what agents can make the gateway hold. Adding more is refused.
const MAX_HOSTS: usize = 1024;

#[derive(Clone, Deserialize, Serialize)]
pub struct Member {
    pub name: Name,
    pub addresses: Vec<IpAddr>,
    token_sha256: String,
}

pub struct Roster {
    path: PathBuf,
    /// In the order of their names.
    members: Vec<Member>,
    /// Why the file could not be read. It is then never overwritten.
    pub damage: Option<String>,
}

impl Roster {
    /// Never fails: traffic doesn't depend on agents.
    pub fn open(path: PathBuf) -> Self {
        match read(&path) {
            Ok(members) => Self { path, members, damage: None },
            Err(error) => {
                let damage = format!("can't read {path:?}: {error}; mend or remove it, and restart");
                Self { path, members: Vec::new(), damage: Some(damage) }
            }
        }
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn member(&self, name: &str) -> Result<&Member, Refusal> {
        let found = self.members.iter().find(|member| member.name.as_str() == name);
        found.ok_or_else(|| Refusal::NotFound(format!("there is no host {name:?}")))
    }

    /// Comparing digests leaks nothing of use, so it need not take constant time.
    pub fn holder_of(&self, token: &str) -> Option<&Member> {
        let digest = digest_of(token);
        self.members.iter().find(|member| member.token_sha256 == digest)
    }

    pub fn add(&mut self, name: Name, addresses: Vec<IpAddr>, token: &str) -> Result<(), Refusal> {
        let conflict = |message| Err(Refusal::Conflict(message));
        if self.member(name.as_str()).is_ok() {
            return conflict(format!("there is already a host {name:?}; remove it first to get a new token"));
        }
        for member in &self.members {
            if let Some(address) = addresses.iter().find(|address| member.addresses.contains(address)) {
                return conflict(format!("{address} already belongs to the host {:?}", member.name));
            }
        }
        if self.members.len() >= MAX_HOSTS {
            return conflict(format!("a gateway takes at most {MAX_HOSTS} hosts; remove one"));
        }
        let mut members = self.members.clone();
        members.push(Member { name, addresses, token_sha256: digest_of(token) });
        members.sort_by(|a, b| a.name.as_str().cmp(b.name.as_str()));
        self.save(members)
    }

    pub fn remove(&mut self, name: &str) -> Result<(), Refusal> {
        self.member(name)?;
        self.save(self.members.iter().filter(|member| member.name.as_str() != name).cloned().collect())
    }

    fn save(&mut self, members: Vec<Member>) -> Result<(), Refusal> {
        if let Some(damage) = &self.damage {
            return Err(anyhow!("{damage}").into());
        }
        let text = serde_json::to_vec_pretty(&members).expect("plain data");
        files::write_state(&self.path, text).with_context(|| format!("can't write {:?}", self.path))?;
        self.members = members;
        Ok(())
    }
}

fn read(path: &Path) -> io::Result<Vec<Member>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        text => Ok(serde_json::from_slice(&text?)?),
    }
}

fn digest_of(token: &str) -> String {
    BASE64_STANDARD.encode(digest(&SHA256, token.as_bytes()))
}
