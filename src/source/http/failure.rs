//! Why a request gave no body, in words that hold no URL and so no secret.

use std::error::Error;
use std::io::ErrorKind;

use reqwest::StatusCode;

/// A scrape is 60 KB for each engine, so this is a thousand times what one server sends.
pub const LARGEST_REPLY: usize = 64 << 20;

/// What is at the other end of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    /// A server is asked not to compress: one of vLLM's metrics routes would do it on the thread that streams tokens.
    Server,
    Exporter,
    /// Its replies are large, and it explains in the body why it refuses a query.
    Prometheus,
}

/// Why something could not be read.
#[derive(Debug)]
pub struct ReadFailure {
    /// The cause and the next step.
    pub reason: String,
    /// Whether waiting may mend it, as when a server is still starting.
    pub may_pass: bool,
    /// The status with which the request was refused.
    pub status: Option<StatusCode>,
    pub has_no_listener: bool,
}

impl ReadFailure {
    /// A failure that waiting may mend.
    pub fn for_now(reason: String) -> Self {
        Self { may_pass: true, ..reason.into() }
    }

    pub fn is_not_found(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }
}

impl From<String> for ReadFailure {
    fn from(reason: String) -> Self {
        Self { reason, may_pass: false, status: None, has_no_listener: false }
    }
}

impl From<ReadFailure> for String {
    fn from(failure: ReadFailure) -> Self {
        failure.reason
    }
}

pub enum HttpFailure {
    Transport(reqwest::Error),
    TimedOut {
        seconds: u64,
    },
    Unfinished {
        seconds: u64,
    },
    Refused(StatusCode),
    /// The reply redirects to this host and port, which is not followed.
    RedirectsAway(String),
    RedirectsForEver,
    TooLarge,
    UnknownEncoding,
    WebPage,
}

impl From<reqwest::Error> for HttpFailure {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(error)
    }
}

impl HttpFailure {
    /// A timeout is not retried: an overloaded server should not get more requests.
    pub fn is_worth_a_retry(&self, peer: Peer) -> bool {
        match self {
            Self::Transport(_) => true,
            Self::Refused(StatusCode::TOO_MANY_REQUESTS) => peer == Peer::Prometheus,
            Self::Refused(status) => status.is_server_error(),
            _ => false,
        }
    }

    pub fn explain(self, peer: Peer, path: &str) -> ReadFailure {
        let status = if let Self::Refused(status) = self { Some(status) } else { None };
        let has_no_listener = matches!(&self, Self::Transport(error) if has_no_listener(error));
        ReadFailure { may_pass: self.may_pass(), status, has_no_listener, reason: self.reason(peer, path) }
    }

    /// No answer came, or a gateway has none yet. A name that does not resolve counts, as a pod's has no address at first.
    fn may_pass(&self) -> bool {
        match self {
            Self::Transport(error) => {
                let is_of_tls = causes(error).any(|cause| cause.is::<rustls::Error>());
                !is_of_tls && !error.is_builder() && !error.is_decode()
            }
            Self::TimedOut { .. } => true,
            Self::Refused(status) => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
            _ => false,
        }
    }

    fn reason(self, peer: Peer, path: &str) -> String {
        match self {
            Self::Transport(error) => transport(&error),
            Self::TimedOut { seconds } => {
                format!("no answer within {seconds} s. If it is still loading, try again when it is up")
            }
            Self::Unfinished { seconds } => {
                format!("its reply had not ended after {seconds} s. Check the address and the port")
            }
            Self::Refused(status) => {
                let next = match status.as_u16() {
                    401 | 403 => how_to_authorize(peer),
                    407 => "Put the proxy's user:password@ in its variable, or this host in NO_PROXY",
                    429 if peer == Peer::Prometheus => "Raise its rate limit, or try again later",
                    429 => "Let one request a second through its rate limit, or give the address behind it",
                    500.. => "It may be starting; try again when it is up",
                    _ => "Check the address and the port",
                };
                format!("/{path} answers {status}. {next}")
            }
            Self::RedirectsAway(authority) => format!(
                "/{path} redirects elsewhere, to {authority}. Give that address itself, or --header if it is a login"
            ),
            Self::RedirectsForEver => format!("/{path} redirects in a circle. Check the address"),
            Self::TooLarge => {
                format!("its reply is over {} MB. Check --url or --selector", LARGEST_REPLY >> 20)
            }
            Self::UnknownEncoding => "its reply is encoded with other than gzip, deflate or zstd".into(),
            Self::WebPage => {
                format!(
                    "/{path} answers with a web page. Check the address, or give --header if it is a login"
                )
            }
        }
    }
}

/// Advice that names only the credentials which are sent to this kind of peer.
fn how_to_authorize(peer: Peer) -> &'static str {
    match peer {
        Peer::Server => "Give the right --api-key (the server's own), --header, or user:password@ in the URL",
        Peer::Exporter => "Give user:password@ in its URL, or --header if it is behind the server's gateway",
        Peer::Prometheus => "Give --header, or user:password@ in the URL",
    }
}

/// The chain of errors below `error`. The `source` of an I/O error skips the error that it wraps.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |error| match (*error).downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    })
}

fn root(error: &reqwest::Error) -> Option<&(dyn Error + 'static)> {
    std::iter::successors(error.source(), |error| (*error).source()).last()
}

fn has_no_listener(error: &reqwest::Error) -> bool {
    let root = root(error).and_then(|root| root.downcast_ref::<std::io::Error>());
    root.is_some_and(|root| root.kind() == ErrorKind::ConnectionRefused)
}

fn transport(error: &reqwest::Error) -> String {
    let cause = root(error).map_or_else(|| "the request failed".into(), ToString::to_string);
    if has_no_listener(error) {
        "nothing listens there. Start it, or check the address and the port".into()
    } else if cause.contains("UnknownIssuer") {
        "its certificate is from an unknown authority. Give that authority's with --ca-cert".into()
    } else if cause.contains("InvalidContentType") {
        "it does not speak TLS. Give its address with http://".into()
    } else if error.is_builder() && cause.contains("header value") {
        "--api-key holds a line break or a control character. Give it anew".into()
    } else if error.is_decode() {
        format!("its reply is damaged or cut off ({cause})")
    } else {
        format!("{cause}. Check the address and the port")
    }
}
