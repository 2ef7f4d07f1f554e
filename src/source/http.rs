//! GET requests to one address, over one kept connection.

mod body;
mod client;
mod failure;

use std::time::Duration;

use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderMap, LOCATION};
use reqwest::{Response, StatusCode, Url};
use tokio::time::{Instant, sleep, timeout_at};

pub use self::body::LARGEST as LARGEST_REPLY;
pub use self::client::Clients;
use self::failure::Failure;
use super::access::Credentials;
use super::address::{Address, authority};
use crate::secrets::NOT_SHOWN;

const MOST_REDIRECTS: usize = 5;
/// Where a third of the requests fail, three in a row do so one time in 27.
const MOST_ATTEMPTS: usize = 3;
/// Rate limits are mostly counted by the second.
const RATE_LIMIT_REST: Duration = Duration::from_secs(1);
/// A shorter value, such as a tenant's number, is in any text by chance.
const SHORTEST_SECRET: usize = 4;

pub struct Http {
    clients: Clients,
    pub address: Address,
    peer: Peer,
    api_key: Option<String>,
    headers: HeaderMap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    /// Asked not to compress. One of vLLM's two metrics routes would, on the thread that streams its tokens.
    Server,
    Exporter,
    /// Its replies are large, and it explains in the body why it refuses a query.
    Prometheus,
}

impl Http {
    pub fn new(clients: &Clients, address: &Address, peer: Peer, credentials: &Credentials) -> Self {
        let headers = credentials.header_map();
        let otherwise_authorized =
            address.url("").password().is_some() || headers.contains_key(AUTHORIZATION);
        // One from a file comes with its line's end, which no header can hold.
        let api_key =
            credentials.api_key.as_ref().filter(|_| !otherwise_authorized).map(|key| key.trim().into());
        Self { clients: clients.clone(), address: address.clone(), peer, api_key, headers }
    }

    /// The body, or why there is none.
    pub async fn get(&self, path: &str, patience: Duration) -> Result<String, String> {
        self.fetch(self.address.url(path), patience).await.map_err(|failure| failure.explain(self.peer, path))
    }

    /// As `get`, for what is read only once, so that a passing fault does not lose it for the whole run.
    pub async fn insist(&self, path: &str, patience: Duration) -> Result<String, String> {
        self.persist(self.address.url(path), patience)
            .await
            .map_err(|failure| failure.explain(self.peer, path))
    }

    /// As `insist`, with a query.
    pub async fn ask(
        &self,
        path: &str,
        query: &[(&str, &str)],
        patience: Duration,
    ) -> Result<String, String> {
        let mut url = self.address.url(path);
        url.query_pairs_mut().extend_pairs(query);
        self.persist(url, patience).await.map_err(|failure| failure.explain(self.peer, path))
    }

    async fn persist(&self, url: Url, patience: Duration) -> Result<String, Failure> {
        for _ in 1..MOST_ATTEMPTS {
            match self.fetch(url.clone(), patience).await {
                Err(Failure::Refused(StatusCode::TOO_MANY_REQUESTS)) if self.peer == Peer::Prometheus => {
                    sleep(RATE_LIMIT_REST).await;
                }
                Err(failure) if failure.may_pass() => {}
                reply => return reply,
            }
        }
        self.fetch(url, patience).await
    }

    async fn fetch(&self, url: Url, patience: Duration) -> Result<String, Failure> {
        let deadline = Instant::now() + patience;
        let response =
            timeout_at(deadline, self.follow(url)).await.map_err(|_| Failure::Silent(patience))??;
        let status = response.status();
        // Read even if it is not wanted, or the connection could not be used again.
        let body = timeout_at(deadline, body::read(response)).await;
        let is_explained = self.peer == Peer::Prometheus
            && matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY);
        if !status.is_success() && !is_explained {
            return Err(Failure::Refused(status));
        }
        let body = body.map_err(|_| Failure::Unfinished(patience))??;
        // A login page holds tokens, and must not reach a recording.
        let is_page = body.trim_start_matches('\u{feff}').trim_start().starts_with('<');
        if is_page && self.peer != Peer::Prometheus { Err(Failure::WebPage) } else { Ok(body) }
    }

    /// For a refusal, which may quote the request.
    pub fn without_secrets(&self, text: String) -> String {
        let url = self.address.url("");
        let in_headers = self.headers.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let in_query = url.query().into_iter().flat_map(|query| query.split('&'));
        let in_query = in_query.filter_map(|pair| pair.rsplit('=').find(|part| !part.is_empty()));
        (in_headers.chain(in_query).chain(url.password()))
            .filter(|secret| secret.len() >= SHORTEST_SECRET)
            .fold(text, |text, secret| text.replace(secret, NOT_SHOWN))
    }

    /// Follows redirects on the given host. Secrets go only to the given port, or on to https.
    async fn follow(&self, given: Url) -> Result<Response, Failure> {
        let (mut url, mut is_trusted) = (given.clone(), true);
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send(&url, is_trusted).await?;
            let Some(mut next) = redirection(&response) else { return Ok(response) };
            let is_upgrade = (url.scheme(), next.scheme()) == ("http", "https");
            is_trusted &= next.origin() == url.origin() || is_upgrade;
            // A gateway that needs the headers is of no use without them.
            if next.host_str() != given.host_str() || !(is_trusted || self.headers.is_empty()) {
                return Err(Failure::RedirectsAway(authority(&next)));
            }
            // These fail only for a URL without a host.
            let _ = next.set_username(if is_trusted { given.username() } else { "" });
            let _ = next.set_password(given.password().filter(|_| is_trusted));
            url = next;
        }
        Err(Failure::RedirectsForEver)
    }

    async fn send(&self, url: &Url, is_trusted: bool) -> reqwest::Result<Response> {
        let encoding = if self.peer == Peer::Prometheus { "gzip" } else { "identity" };
        let mut request = self.clients.to(url)?.get(url.clone()).header(ACCEPT_ENCODING, encoding);
        if is_trusted {
            request = request.headers(self.headers.clone());
            if let Some(key) = &self.api_key {
                request = request.bearer_auth(key);
            }
        }
        request.send().await
    }
}

fn redirection(response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    response.url().join(location.to_str().ok()?).ok()
}
