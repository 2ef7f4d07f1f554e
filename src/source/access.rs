//! Credentials for a server or a gateway: an API key and headers.

use std::str::FromStr;

use reqwest::header::{HeaderName, HeaderValue};

/// What is sent with a request. It has no `Debug`, so that no secret can be printed by accident.
#[derive(Clone, Default)]
pub struct Credentials {
    pub api_key: Option<String>,
    pub headers: Vec<Header>,
}

/// An HTTP header that was given with `--header`.
#[derive(Clone)]
pub struct Header(pub(super) HeaderName, pub(super) HeaderValue);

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
