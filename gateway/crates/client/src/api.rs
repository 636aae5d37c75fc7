//! Calls a gateway's API.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;
use ureq::http::{Response, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::WithBody;
use ureq::{Body, RequestBuilder};

use crate::read_chain;
use crate::text::printable;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("can't reach the gateway at {url}: {cause}; is it running, and is that its address?")]
    Unreachable { url: String, cause: String },
    #[error("{url} is not the expected gateway, or the CA file is not its certificate: {cause}")]
    Untrusted { url: String, cause: String },
    #[error("{url} is not farqp's API")]
    Foreign { url: String },
    #[error("{url} answered {status}: {detail}")]
    Refused { url: String, status: StatusCode, detail: String },
}

pub struct Api {
    agent: ureq::Agent,
    url: String,
    token: Option<String>,
}

impl Api {
    /// Trusts no certificate but those in `ca_file`.
    pub fn new(url: &str, token: Option<String>, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT))
            .tls_config(trusting(ca_file)?);
        Ok(Self { agent: config.build().into(), url: url.trim_end_matches('/').into(), token })
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub fn get(&self, path: &str, query: &[(&str, String)]) -> anyhow::Result<Value> {
        let pairs = query.iter().map(|(key, value)| (*key, value.as_str()));
        self.read(self.sign(self.agent.get(format!("{}{path}", self.url))).query_pairs(pairs).call())
    }

    /// Fails unless the answer is a success, whatever its body.
    pub fn probe(&self, path: &str) -> anyhow::Result<()> {
        match self.sign(self.agent.get(format!("{}{path}", self.url))).call() {
            Ok(response) if response.status().is_success() => Ok(()),
            other => self.read(other).map(drop),
        }
    }

    pub fn put(&self, path: &str, body: &impl Serialize) -> anyhow::Result<Value> {
        self.send(self.agent.put(format!("{}{path}", self.url)), body)
    }

    pub fn post(&self, path: &str, body: &impl Serialize) -> anyhow::Result<Value> {
        self.send(self.agent.post(format!("{}{path}", self.url)), body)
    }

    pub fn delete(&self, path: &str) -> anyhow::Result<Value> {
        self.read(self.sign(self.agent.delete(format!("{}{path}", self.url))).call())
    }

    /// Not through `send_json`, whose indentation would count against the API's limit on bodies.
    fn send(&self, request: RequestBuilder<WithBody>, body: &impl Serialize) -> anyhow::Result<Value> {
        self.read(self.sign(request).content_type("application/json").send(serde_json::to_vec(body)?))
    }

    fn sign<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    /// Every error is a [`CallError`].
    fn read(&self, response: Result<Response<Body>, ureq::Error>) -> anyhow::Result<Value> {
        let url = || self.url.clone();
        let mut response = response.map_err(|error| match tls_fault(&error) {
            Some(rustls::Error::InvalidCertificate(cause)) => {
                CallError::Untrusted { url: url(), cause: printable(&cause.to_string()) }
            }
            Some(_) => CallError::Foreign { url: url() },
            None => CallError::Unreachable { url: url(), cause: error.to_string() },
        })?;
        let body: Value = response.body_mut().read_json().map_err(|_| CallError::Foreign { url: url() })?;
        let status = response.status();
        if !status.is_success() {
            let detail = printable(body["detail"].as_str().unwrap_or_default());
            return Err(CallError::Refused { url: url(), status, detail }.into());
        }
        Ok(body)
    }
}

/// The path of a tunnel or a host, whose name may hold any character.
pub fn named_path(collection: &str, name: &str) -> String {
    format!("{collection}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

fn tls_fault(error: &ureq::Error) -> Option<&rustls::Error> {
    let ureq::Error::Io(error) = error else { return None };
    error.get_ref()?.downcast_ref()
}

fn trusting(ca_file: Option<&Path>) -> anyhow::Result<TlsConfig> {
    let chain = ca_file.map(read_chain).transpose()?.unwrap_or_default();
    let roots: Vec<_> =
        chain.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).collect();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    // The first draw gathers entropy. Soon after boot that takes seconds, which are not the gateway's fault.
    provider.secure_random.fill(&mut [0]).map_err(rustls::Error::from)?;
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(provider))
        .root_certs(RootCerts::new_with_certs(&roots))
        .build())
}
