//! What gets a request past a gateway: a key, headers, and the authority that signed its certificate.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use reqwest::Certificate;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::text;

/// All the public authorities together take a quarter of a megabyte.
const LARGEST_BUNDLE: ByteSize = ByteSize::mib(4);

/// What is sent with a request. It has no `Debug`, so that no secret can be printed by accident.
#[derive(Clone, Default)]
pub struct Credentials {
    pub api_key: Option<String>,
    pub headers: Vec<Header>,
}

/// One that was given with `--header`.
#[derive(Clone)]
pub struct Header(HeaderName, HeaderValue);

/// Certificate authorities that are trusted beside the system's own.
#[derive(Clone, Default)]
pub struct Authorities(pub(super) Vec<Certificate>);

impl FromStr for Header {
    type Err = String;

    /// The error does not repeat what was typed.
    fn from_str(typed: &str) -> Result<Self, String> {
        let parsed = typed.split_once(':').and_then(|(name, value)| {
            Some((name.trim().parse().ok()?, HeaderValue::from_str(value.trim()).ok()?))
        });
        let (name, mut value) = parsed.ok_or("expected 'Name: value' on one line")?;
        value.set_sensitive(true);
        Ok(Self(name, value))
    }
}

impl Credentials {
    pub(super) fn header_map(&self) -> HeaderMap {
        self.headers.iter().map(|Header(name, value)| (name.clone(), value.clone())).collect()
    }
}

impl Authorities {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let pem = text::read(path, LARGEST_BUNDLE)?;
            let certificates = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            ensure!(!certificates.is_empty(), "it holds no certificate in PEM format");
            Ok(Self(certificates))
        };
        read().with_context(|| format!("cannot use --ca-cert {}", path.display()))
    }
}
