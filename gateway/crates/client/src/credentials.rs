//! Reads token and certificate files.

use std::path::Path;
use std::{fs, io};

use anyhow::Context;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// About 95 bits in base64. A shorter token could be guessed, and is never accepted.
const MIN_TOKEN_CHARS: usize = 16;

pub fn read_token(path: &Path) -> io::Result<String> {
    let token = fs::read_to_string(path)?.trim_start_matches('\u{feff}').trim().to_owned();
    if token.len() < MIN_TOKEN_CHARS || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let message = format!("a token is {MIN_TOKEN_CHARS} or more ASCII characters without spaces");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(token)
}

pub fn read_chain(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let advice = || format!("write a PEM certificate's file; {path:?} gives none");
    let chain: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).with_context(advice)?;
    anyhow::ensure!(!chain.is_empty(), advice());
    Ok(chain)
}
