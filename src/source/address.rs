//! A server's address, however it was typed.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use reqwest::Url;

use crate::engine;
use crate::words::lists;

pub(super) const METRICS_PATH: &str = "metrics";
/// The path segments that follow `/v1/` in OpenAI's API. Before any other, `/v1` is part of a gateway's prefix.
const API_SECTIONS: &str =
    "audio chat completions embeddings messages models realtime rerank responses score";
const SERVER_ENDPOINTS: [&str; 3] = [METRICS_PATH, "v1", "chat/completions"];
const PROMETHEUS_ENDPOINTS: [&str; 7] =
    ["api/v1/query", "api/v1/query_range", "api/v1", "graph", "query", "targets", METRICS_PATH];

/// The root URL of a server, an exporter or Prometheus. It is shown without its user, password and query.
#[derive(Clone, PartialEq, Eq)]
pub struct Address(Url);

/// Parses the address of a server or an exporter, and strips a known endpoint from its path.
impl FromStr for Address {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let url = parse(typed)?;
        let path = url.path().trim_end_matches('/');
        let is_api = |rest: &str| rest.split('/').next().is_some_and(|section| lists(API_SECTIONS, section));
        let before_api = path.rsplit_once("/v1/").filter(|(_, rest)| is_api(rest)).map(|(root, _)| root);
        let endpoints =
            engine::KINDS.iter().flat_map(|kind| kind.endpoints().typed.split(' ')).chain(SERVER_ENDPOINTS);
        Ok(Self::at(&url, before_api.unwrap_or_else(|| without(endpoints, path))))
    }
}

fn parse(typed: &str) -> Result<Url, String> {
    let typed = typed.trim();
    let whole = match typed.trim_start_matches(':') {
        // A lone number is a port. The URL parser would read it as an IPv4 address.
        port if port.bytes().all(|byte| byte.is_ascii_digit()) && !port.is_empty() => {
            format!("http://localhost:{port}")
        }
        _ if typed.contains("://") => typed.to_owned(),
        _ => format!("http://{typed}"),
    };
    (Url::parse(&whole).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.host_str().is_some())
        .ok_or_else(|| "expected HOST:PORT or an http(s) URL, such as localhost:8000".into())
}

fn without(endpoints: impl IntoIterator<Item = &'static str>, path: &str) -> &str {
    endpoints.into_iter().find_map(|endpoint| path.strip_suffix(endpoint)?.strip_suffix('/')).unwrap_or(path)
}

impl Address {
    /// Parses the address of Prometheus, and strips a known endpoint from its path.
    pub fn of_prometheus(typed: &str) -> Result<Self, String> {
        let url = parse(typed)?;
        let mut address = Self::at(&url, without(PROMETHEUS_ENDPOINTS, url.path().trim_end_matches('/')));
        // Drop a pasted query, or Prometheus would answer it in place of ours.
        let is_ours = |pair: &&str| pair.starts_with("query=") || pair.starts_with("time=");
        let others: Vec<_> =
            url.query().unwrap_or_default().split('&').filter(|pair| !is_ours(pair)).collect();
        address.0.set_query(Some(&*others.join("&")).filter(|query| !query.is_empty()));
        Ok(address)
    }

    fn at(url: &Url, root: &str) -> Self {
        let mut url = url.clone();
        url.set_path(&format!("{root}/"));
        url.set_fragment(None);
        Self(url)
    }

    pub(super) fn url(&self, path: &str) -> Url {
        let mut url = self.0.clone();
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        url.set_path(&format!("{}{path}", self.0.path()));
        if let Some((name, value)) = query.split_once('=') {
            url.query_pairs_mut().append_pair(name, value);
        }
        url
    }

    /// `host:port`, as Prometheus names what it scrapes.
    pub fn authority(&self) -> String {
        authority(&self.0)
    }

    pub fn shares_origin_with(&self, other: &Self) -> bool {
        self.0.origin() == other.0.origin()
    }

    /// The port, if the address is this machine's own loopback.
    pub(super) fn local_port(&self) -> Option<u16> {
        self.0.port_or_known_default().filter(|_| is_loopback(&self.0))
    }
}

pub(super) fn authority(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// `host:port`, with the scheme only if it is https and the path only if there is one.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.0.scheme() == "https" { "https://" } else { "" };
        let port = self.0.port().map(|port| format!(":{port}")).unwrap_or_default();
        let (host, path) = (self.0.host_str().unwrap_or_default(), self.0.path().trim_end_matches('/'));
        write!(formatter, "{scheme}{host}{port}{path}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metrics(typed: &str) -> String {
        typed.parse::<Address>().unwrap().url(METRICS_PATH).to_string()
    }

    #[test]
    fn every_usual_spelling_reaches_the_metrics() {
        for typed in
            ["gpu:8000", "http://gpu:8000/", "gpu:8000/v1", "http://gpu:8000/v1/", " gpu:8000/metrics"]
        {
            assert_eq!(metrics(typed), "http://gpu:8000/metrics");
        }
        assert_eq!(metrics("https://gate/llm/v1"), "https://gate/llm/metrics");
        assert_eq!([metrics("8000"), metrics(":8000")], ["http://localhost:8000/metrics"; 2]);
        assert!("80000".parse::<Address>().is_err());
        assert!("ftp://gpu".parse::<Address>().is_err());
    }

    #[test]
    fn an_endpoint_is_taken_off_and_a_prefix_is_kept() {
        let endpoints = "v1/chat/completions v1/completions/ v1/models v1/models/org/name v1/audio/transcriptions \
                         v1/responses v1/messages chat/completions v1 health docs docs#/default tokenize metrics";
        for prefix in ["", "llm/", "api/", "v1/projects/p/", "healthy/", "rerank/", "v1/models-eu/"] {
            for endpoint in endpoints.split(' ').chain([""]) {
                let typed = format!("gate/{prefix}{endpoint}");
                assert_eq!(metrics(&typed), format!("http://gate/{prefix}metrics"), "{typed}");
            }
        }
        // NIM's own path, and a prefix that has an endpoint's name.
        for typed in ["http://gpu/v1/metrics", "http://gate/docs/metrics"] {
            assert_eq!(metrics(typed), typed);
        }
    }

    #[test]
    fn prometheus_has_endpoints_of_its_own() {
        let asked = |typed: &str| Address::of_prometheus(typed).unwrap().url("q").to_string();
        for prefix in ["", "api/prom/", "v1/projects/p/location/global/prometheus/"] {
            for endpoint in ["", "graph", "api/v1", "api/v1/query?query=up&time=1"] {
                assert_eq!(asked(&format!("p/{prefix}{endpoint}")), format!("http://p/{prefix}q"));
            }
        }
        assert_eq!(asked("p/api/v1/query?token=a%2Fb&query=up"), "http://p/q?token=a%2Fb");
    }

    #[test]
    fn secrets_are_not_shown() {
        let address: Address = "https://me:hunter2@gate/llm/metrics?token=abc".parse().unwrap();
        assert_eq!(address.to_string(), "https://gate/llm");
    }
}
