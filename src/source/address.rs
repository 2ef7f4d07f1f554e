//! A server's address, however it was typed.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use reqwest::Url;

use crate::vllm::endpoints::METRICS_PATH;

/// May hold a password, so it is only ever shown without its user, password and query.
#[derive(Clone, PartialEq, Eq)]
pub struct Address(Url);

impl FromStr for Address {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected HOST:PORT or an http(s) URL, such as localhost:8000";
        let typed = typed.trim();
        let whole = match typed.trim_start_matches(':') {
            // A URL would take a lone number for an IPv4 address.
            port if port.bytes().all(|byte| byte.is_ascii_digit()) && !port.is_empty() => {
                format!("http://localhost:{port}")
            }
            _ if typed.contains("://") => typed.to_owned(),
            _ => format!("http://{typed}"),
        };
        let mut url = Url::parse(&whole).map_err(|_| EXPECTED)?;
        if !matches!(url.scheme(), "http" | "https") || url.host_str().is_none() {
            return Err(EXPECTED.into());
        }
        let path = url.path().trim_end_matches('/');
        let root = (path.strip_suffix(METRICS_PATH).and_then(|root| root.strip_suffix('/')))
            .or(path.strip_suffix("/v1"))
            .unwrap_or(path);
        url.set_path(&format!("{root}/"));
        Ok(Self(url))
    }
}

impl Address {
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
    fn secrets_are_not_shown() {
        let address: Address = "https://me:hunter2@gate/llm/metrics?token=abc".parse().unwrap();
        assert_eq!(address.to_string(), "https://gate/llm");
    }
}
