//! Asks a running gateway through its API.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::Response;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Body, RequestBuilder};

use super::table::printable;
use crate::api;
use crate::config::{Api, ConfigFile, DEFAULT_API_ADDRESS};

const TIMEOUT: Duration = Duration::from_secs(10);

// With none of these, the gateway is sought at its default address on loopback.
#[derive(clap::Args)]
pub struct ClientArgs {
    /// Take the API's address, token and certificate from the gateway's config
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The API's address, like https://10.1.0.1:8470
    #[arg(long, value_name = "URL")]
    api: Option<String>,
    /// The token to send; needed unless the API is on loopback
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The API's certificate or its authority's, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub struct Client {
    agent: ureq::Agent,
    url: String,
    token: Option<String>,
}

impl Client {
    pub fn new(args: &ClientArgs) -> anyhow::Result<Self> {
        Self::with_token(args, |api| (!api.is_on_loopback()).then_some(&api.read_token_file))
    }

    /// With the token that may write.
    pub fn for_writing(args: &ClientArgs) -> anyhow::Result<Self> {
        let client = Self::with_token(args, |api| Some(&api.token_file))?;
        ensure!(client.token.is_some(), "this needs the gateway's token; give --config or --token-file");
        Ok(client)
    }

    fn with_token(args: &ClientArgs, token_of: fn(&Api) -> Option<&PathBuf>) -> anyhow::Result<Self> {
        let file = args.config.as_deref().map(ConfigFile::load).transpose()?;
        let listen = file.as_ref().map_or(DEFAULT_API_ADDRESS, |file| file.config.api.listen.0);
        let secured = file.as_ref().filter(|file| !file.config.api.is_on_loopback());
        let configured_token = file.as_ref().and_then(|file| Some(file.resolve(token_of(&file.config.api)?)));
        let token_file = args.token_file.clone().or(configured_token);
        let ca_file = args.ca_file.clone().or(secured.map(api::certificate_path));

        let url = match &args.api {
            Some(url) if url.contains("://") => url.trim_end_matches('/').to_owned(),
            Some(address) => {
                address.parse().map(url_of).context("--api: write a URL like https://10.1.0.1:8470")?
            }
            None => url_of(listen),
        };
        let token =
            token_file.map(|path| api::read_token(&path).with_context(|| format!("can't use {path:?}")));
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT))
            .tls_config(trusting(ca_file.as_deref())?);
        Ok(Self { agent: config.build().into(), url, token: token.transpose()? })
    }

    pub fn get(&self, path: &str, query: &[(&str, String)]) -> anyhow::Result<Value> {
        let pairs = query.iter().map(|(key, value)| (*key, value.as_str()));
        self.read(self.sign(self.agent.get(format!("{}{path}", self.url))).query_pairs(pairs).call())
    }

    pub fn put(&self, path: &str, body: &Value) -> anyhow::Result<Value> {
        self.read(self.sign(self.agent.put(format!("{}{path}", self.url))).send_json(body))
    }

    fn sign<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    fn read(&self, response: Result<Response<Body>, ureq::Error>) -> anyhow::Result<Value> {
        let mut response = response.map_err(|error| {
            anyhow!(
                "can't reach the gateway at {}: {error}; is it running? --config says where to look",
                self.url
            )
        })?;
        let body: Value =
            response.body_mut().read_json().with_context(|| format!("{} is not farqp's API", self.url))?;
        if !response.status().is_success() {
            let detail = body["detail"].as_str().unwrap_or_default();
            bail!("{} answered {}: {}", self.url, response.status(), printable(detail));
        }
        Ok(body)
    }
}

/// A tunnel's name may hold any character.
pub fn tunnel_path(collection: &str, name: &str) -> String {
    format!("{collection}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

fn url_of(mut address: SocketAddr) -> String {
    let scheme = if address.ip().is_loopback() { "http" } else { "https" };
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("{scheme}://{address}")
}

fn trusting(ca_file: Option<&Path>) -> anyhow::Result<TlsConfig> {
    let chain = ca_file.map(api::read_chain).transpose()?.unwrap_or_default();
    let roots: Vec<_> =
        chain.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).collect();
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(RootCerts::new_with_certs(&roots))
        .build())
}
