//! The addresses that the user gave, each with the secrets that it may be sent.

use std::collections::BTreeSet;

use anyhow::anyhow;

use super::args::{ServerArgs, StoredArgs};
use super::exit::RunError;
use crate::observe::gpu::dcgm;
use crate::source::access::Credentials;
use crate::source::address::Address;
use crate::source::http::{Clients, Http, Peer};
use crate::source::live::Feed;
use crate::source::local;
use crate::source::prometheus::Prometheus;

pub fn refuse_repeats(args: &ServerArgs) -> Result<(), RunError> {
    let mut seen = BTreeSet::new();
    if let Some(again) = args.url.iter().find(|address| !seen.insert(address.to_string())) {
        return Err(RunError::Usage(anyhow!("--url {again} is given twice. Give each replica once")));
    }
    Ok(())
}

/// The servers that the user named, or else the one on a default port. `None` if nothing listens there.
pub async fn servers(args: &ServerArgs) -> anyhow::Result<Option<Vec<Address>>> {
    if !args.url.is_empty() {
        return Ok(Some(args.url.clone()));
    }
    Ok(local::find(&Clients::new(None)?, &local::default_addresses()).await.map(|found| vec![found]))
}

/// For a message: where a server is looked for.
pub fn default_addresses() -> String {
    Vec::from_iter(local::default_addresses().iter().map(Address::to_string)).join(" or ")
}

/// The feeds of `servers`, then those of the exporters.
pub fn all(servers: &[Address], args: &ServerArgs) -> anyhow::Result<Vec<Feed>> {
    let (clients, window) = (Clients::new(args.ca_cert.as_deref())?, args.window());
    let credentials = Credentials { api_key: args.api_key.clone(), headers: args.header.clone() };
    let server = |address| {
        let http = Http::new(&clients, address, Peer::Server, &credentials);
        Feed::server(http, window, !args.gpu_url.is_empty())
    };
    let exporter = |address| {
        // The headers are for the servers' gateway, and no other address gets them.
        let same_gateway = servers.iter().any(|server| server.shares_origin_with(address));
        let headers = if same_gateway { args.header.clone() } else { Vec::new() };
        let credentials = Credentials { api_key: None, headers };
        Feed::exporter(Http::new(&clients, address, Peer::Exporter, &credentials), window)
    };
    Ok(servers.iter().map(server).chain(args.gpu_url.iter().map(exporter)).collect())
}

pub fn prometheus(address: &Address, stored: &StoredArgs, args: &ServerArgs) -> anyhow::Result<Prometheus> {
    // The server's key may come from the environment, and is not for Prometheus.
    let credentials = Credentials { api_key: None, headers: args.header.clone() };
    Ok(Prometheus {
        http: Http::new(&Clients::new(args.ca_cert.as_deref())?, address, Peer::Prometheus, &credentials),
        selector: stored.selector.clone().unwrap_or_default(),
        exporters: args.gpu_url.clone(),
        gpu_series: dcgm::names().collect(),
    })
}
