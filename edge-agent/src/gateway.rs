//! Talks to this site's gateway, with the host's own token.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow};
use farqp_client::agent::{Briefing, HOSTS_PATH, HostReport, Trace};
use farqp_client::{Api, CallError, named_path, read_token};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::GatewayConfig;

#[derive(Clone)]
pub struct Gateway(GatewayConfig);

impl Gateway {
    /// Fails unless its files can be used.
    pub fn new(config: GatewayConfig) -> Result<Self> {
        let gateway = Self(config);
        gateway.api().map(|_| gateway)
    }

    pub fn briefing(&self) -> Result<Briefing> {
        self.read(self.api()?.get(&self.path("briefing"), &[]))
    }

    pub fn report(&self, report: &HostReport) -> Result<Briefing> {
        self.read(self.api()?.put(&self.path("report"), report))
    }

    pub fn trace(&self, responder: IpAddr, qpn: u32) -> Result<Trace> {
        let query = [("responder", responder.to_string()), ("responder_qpn", qpn.to_string())];
        self.read(self.api()?.get(&self.path("trace"), &query))
    }

    /// A new one for each call: files can be replaced meanwhile, and idle agents hold none of the API's
    /// few connections.
    fn api(&self) -> Result<Api> {
        let GatewayConfig { url, token_file, ca_file, .. } = &self.0;
        let token =
            read_token(token_file).with_context(|| format!("can't use the token in {token_file:?}"))?;
        Api::new(url, Some(token), ca_file.as_deref())
    }

    fn path(&self, route: &str) -> String {
        format!("{}/{route}", named_path(HOSTS_PATH, &self.0.host))
    }

    fn read<T: DeserializeOwned>(&self, answer: Result<Value>) -> Result<T> {
        let GatewayConfig { url, host, token_file, .. } = &self.0;
        let answer = answer.map_err(|error| match error.downcast_ref() {
            Some(CallError::Refused { status, .. }) if *status == 401 => anyhow!(
                "the gateway at {url} doesn't know the token in {token_file:?}; check that it is this site's \
                 gateway, or make a token for {host:?} there with `farqp hosts add`"
            ),
            _ => error,
        })?;
        serde_json::from_value(answer).map_err(|_| CallError::Foreign { url: url.clone() }.into())
    }
}

pub fn is_unreachable(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(CallError::Unreachable { .. }))
}
