//! Mutual TLS 1.3 on raw public keys (RFC 7250): no certificates, no clock, no resumption.

use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::shaker::HANDSHAKE_TIMEOUT;
use crate::keys::{PrivateKey, PublicKey};

/// Never changes. Versions are compared inside the connection, where a mismatch can be explained.
pub const PROTOCOL_NAME: &str = "farqp";
/// Sets the first resend, at three times this. A longer path costs only a few needless packets.
const INITIAL_RTT: Duration = Duration::from_millis(100);

pub fn client_config(key: &PrivateKey, peer: PublicKey) -> anyhow::Result<quinn::ClientConfig> {
    let provider = provider();
    let mut tls = rustls::ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(PinnedKey::new(peer, &provider))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(identity(
            key, &provider,
        )?)));
    tls.alpn_protocols = vec![PROTOCOL_NAME.into()];
    tls.enable_sni = false;
    tls.resumption = Resumption::disabled();
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    config.transport_config(transport()?);
    Ok(config)
}

pub fn server_config(key: &PrivateKey, peer: PublicKey) -> anyhow::Result<quinn::ServerConfig> {
    let provider = provider();
    let mut tls = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(PinnedKey::new(peer, &provider))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity(key, &provider)?)));
    tls.alpn_protocols = vec![PROTOCOL_NAME.into()];
    tls.send_tls13_tickets = 0;
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    config.transport_config(transport()?);
    Ok(config)
}

/// Only the hybrid key exchange, so that recorded traffic is safe from a later quantum computer.
fn provider() -> Arc<CryptoProvider> {
    let kx_groups = vec![aws_lc_rs::kx_group::X25519MLKEM768];
    Arc::new(CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() })
}

fn identity(key: &PrivateKey, provider: &CryptoProvider) -> Result<Arc<CertifiedKey>, Error> {
    let public = CertificateDer::from(key.public().to_spki().to_vec());
    Ok(Arc::new(CertifiedKey::new(vec![public], provider.key_provider.load_private_key(key.to_der())?)))
}

fn transport() -> anyhow::Result<Arc<quinn::TransportConfig>> {
    let mut transport = quinn::TransportConfig::default();
    transport
        .initial_rtt(INITIAL_RTT)
        .max_idle_timeout(Some(HANDSHAKE_TIMEOUT.try_into()?))
        .mtu_discovery_config(None)
        .max_concurrent_bidi_streams(1u8.into())
        .max_concurrent_uni_streams(0u8.into())
        .datagram_receive_buffer_size(None);
    Ok(Arc::new(transport))
}

#[derive(Debug)]
struct PinnedKey {
    key: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl PinnedKey {
    fn new(peer: PublicKey, provider: &CryptoProvider) -> Arc<Self> {
        Arc::new(Self { key: peer.to_spki(), algorithms: provider.signature_verification_algorithms })
    }

    fn check(&self, presented: &CertificateDer) -> Result<(), Error> {
        if presented[..] == self.key[..] { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The part that rustls's two verifier traits have in common.
macro_rules! verify_signatures_with_the_pinned_key {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            rustls::crypto::verify_tls13_signature_with_raw_key(
                message,
                &self.key,
                signature,
                &self.algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for PinnedKey {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(presented).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures_with_the_pinned_key!();
}

impl ClientCertVerifier for PinnedKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(presented).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures_with_the_pinned_key!();
}
