//! The API's TLS certificate: the operator's, or one that the gateway makes and keeps.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use farqp_client::read_chain;
use farqp_io::Routing;
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio_rustls::TlsAcceptor;

use crate::config::{ConfigFile, Field};
use crate::files;

/// What a client on this machine should trust.
pub fn certificate_path(file: &ConfigFile) -> PathBuf {
    let supplied = file.config.api.tls_cert_file.as_ref();
    supplied.map_or_else(|| file.state_dir().join("api-cert.pem"), |path| file.resolve(path))
}

pub async fn acceptor(file: &ConfigFile) -> anyhow::Result<TlsAcceptor> {
    let blame = |key: &'static str| {
        move |error: anyhow::Error| file.locate(&Field::top("api").key(key).problem(format!("{error:#}")))
    };
    let certificate = certificate_path(file);
    let key = match &file.config.api.tls_key_file {
        Some(path) => file.resolve(path),
        None => {
            let key = file.state_dir().join("api-key.pem");
            if !certificate.exists() || !key.exists() {
                make(file, &certificate, &key)
                    .await
                    .context("can't make a certificate")
                    .map_err(blame("listen"))?;
            }
            key
        }
    };
    let chain = read_chain(&certificate).map_err(blame("tls_cert_file"))?;
    let key = PrivateKeyDer::from_pem_file(&key)
        .with_context(|| format!("write a PEM private key's file; {key:?} gives none"))
        .map_err(blame("tls_key_file"))?;
    let config =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("write the key that belongs to `tls_cert_file`")
            .map_err(blame("tls_key_file"))?;
    Ok(Arc::new(config).into())
}

/// Self-signed, for `localhost`, the address listened on, the floating one, and every address that the machine has now.
async fn make(file: &ConfigFile, certificate: &Path, key: &Path) -> anyhow::Result<()> {
    let own = Routing::connect()?.view("").await?.own_addresses;
    let floating = file.config.lan.floating_address.map(|address| address.0);
    let addresses =
        own.into_iter().chain(floating).map(|own| own.addr()).chain([file.config.api.listen.0.ip()]);
    let names = addresses.filter(|ip| !ip.is_unspecified()).map(|ip| ip.to_string());
    let mut parameters = CertificateParams::new(names.chain(["localhost".into()]).collect::<Vec<_>>())?;
    parameters.distinguished_name.push(DnType::CommonName, "farqp");
    let pair = KeyPair::generate()?;
    files::write_state(key, pair.serialize_pem())?;
    Ok(files::write_state(certificate, parameters.self_signed(&pair)?.pem())?)
}
