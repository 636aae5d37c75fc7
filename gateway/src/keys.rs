//! A site's identity: an Ed25519 key pair.
//!
//! The private key is stored as PKCS#8 in PEM (RFC 8410), as `openssl genpkey -algorithm ed25519`
//! writes it. The public key is `ed25519:` and its 32 bytes in base64.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs, io};

use anyhow::{Context, anyhow};
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id};

use crate::files;

const PUBLIC_PREFIX: &str = "ed25519:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    /// The form in which TLS carries it (RFC 7250).
    pub fn to_spki(self) -> SubjectPublicKeyInfoDer<'static> {
        rustls::sign::public_key_to_spki(&alg_id::ED25519, self.0)
    }

    /// What keys the MAC on control datagrams. Both sites arrive at the same.
    pub fn control_key(self, peer: Self) -> [u8; 32] {
        let input = [b"farqp control key".as_slice(), &self.min(peer).0, &self.max(peer).0].concat();
        digest(&SHA256, &input).as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PUBLIC_PREFIX}{}", BASE64_STANDARD.encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = String;

    /// The error doesn't repeat the text, which may be a private key pasted by mistake.
    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = text
            .trim()
            .split_at_checked(PUBLIC_PREFIX.len())
            .filter(|(prefix, _)| prefix.eq_ignore_ascii_case(PUBLIC_PREFIX))
            .and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded).ok()?.try_into().ok());
        bytes.map(Self).ok_or_else(|| {
            format!(
                "this is not a public key; write the line that `farqp keygen` printed at the other site: \
                 \"{PUBLIC_PREFIX}\" and 44 more characters"
            )
        })
    }
}

#[derive(Clone)]
pub struct PrivateKey {
    pkcs8: Vec<u8>,
    public: PublicKey,
}

impl PrivateKey {
    pub fn generate() -> Self {
        let pkcs8 =
            Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1()).expect("a source of randomness");
        Self::from_pkcs8(pkcs8.as_ref().to_vec()).expect("a new key is valid")
    }

    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let advice = format!("make one with `farqp keygen --out {}`", path.display());
        let text = fs::read(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!("{path:?} doesn't exist; {advice}"),
            io::ErrorKind::PermissionDenied => {
                anyhow!("not allowed to read {path:?}; it must belong to the user that runs this")
            }
            _ => anyhow!("can't read {path:?}: {error}"),
        })?;
        pem::parse(text)
            .ok()
            .and_then(|pem| Self::from_pkcs8(pem.into_contents()))
            .with_context(|| format!("{path:?} holds no Ed25519 private key; move it away and {advice}"))
    }

    /// Never overwrites: the other sites know this one only by its key.
    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let text = pem::encode_config(&pem::Pem::new("PRIVATE KEY", self.pkcs8.clone()), unix);
        files::create_secret(path, &text).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                anyhow!("{path:?} already exists; choose another name or remove it")
            }
            kind => anyhow!("can't write {path:?}: {kind}"),
        })
    }

    pub fn public(&self) -> PublicKey {
        self.public
    }

    pub fn to_der(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::Pkcs8(self.pkcs8.clone().into())
    }

    fn from_pkcs8(pkcs8: Vec<u8>) -> Option<Self> {
        let pair = Ed25519KeyPair::from_pkcs8(&pkcs8).ok()?;
        Some(Self { public: PublicKey(pair.public_key().as_ref().try_into().ok()?), pkcs8 })
    }
}

/// Bytes that nobody can guess.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("a source of randomness");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The private and public key of RFC 8410, sections 10.3 and 10.1.
    #[test]
    fn the_stored_form_is_the_standard_one() {
        let folder = tempfile::tempdir().unwrap();
        let [original, copy] = ["original", "copy"].map(|name| folder.path().join(name));
        let body = "MC4CAQAwBQYDK2VwBCIEINTuctv5E1hK1bbY8fdp+K06/nwoy/HU++CXqI9EdVhC";
        let text = pem::encode(&pem::Pem::new("PRIVATE KEY", BASE64_STANDARD.decode(body).unwrap()));
        fs::write(&original, format!("\u{feff}{text}")).unwrap();

        let key = PrivateKey::load(&original).unwrap();
        assert_eq!(key.public().to_string(), "ed25519:Gb9ECWmEzf6FQbrBZ9w7lshQhqowtrbLDFw4rXAxZuE=");
        assert_eq!(key.public().to_string().parse(), Ok(key.public()));
        key.save(&copy).unwrap();
        assert_eq!(fs::read_to_string(&copy).unwrap(), text.replace('\r', ""));
    }

    #[test]
    fn two_sites_agree_on_a_control_key_that_a_third_lacks() {
        let [a, b, c] = [(); 3].map(|()| PrivateKey::generate().public());
        assert_eq!(a.control_key(b), b.control_key(a));
        assert_ne!(a.control_key(b), a.control_key(c));
    }
}
