//! Asks a running gateway through its API.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Deref;
use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::api;
use crate::config::{Api, ConfigFile, DEFAULT_API_ADDRESS};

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

pub struct Client(farqp_client::Api);

impl Client {
    pub fn new(args: &ClientArgs) -> anyhow::Result<Self> {
        Self::with_token(args, |api| (!api.is_on_loopback()).then_some(&api.read_token_file))
    }

    /// With the token that may write.
    pub fn for_writing(args: &ClientArgs) -> anyhow::Result<Self> {
        let client = Self::with_token(args, |api| Some(&api.token_file))?;
        ensure!(client.has_token(), "this needs the gateway's token; give --config or --token-file");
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
            Some(url) if url.contains("://") => url.clone(),
            Some(address) => {
                address.parse().map(url_of).context("--api: write a URL like https://10.1.0.1:8470")?
            }
            None => url_of(listen),
        };
        let token =
            token_file.map(|path| api::read_token(&path).with_context(|| format!("can't use {path:?}")));
        Ok(Self(farqp_client::Api::new(&url, token.transpose()?, ca_file.as_deref())?))
    }
}

impl Deref for Client {
    type Target = farqp_client::Api;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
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
