//! Parsers for the values of options.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeBounds;
use std::str::FromStr;

use bytesize::ByteSize;
use clap::builder::TypedValueParser;
use clap::error::ErrorKind;

use super::Engine;
use crate::units::{DollarsPerHour, Seconds};
use crate::{engine, words};

/// A capture of one server takes about half of this.
const LEAST_CAPTURE_LIMIT: ByteSize = ByteSize::mb(1);

pub fn duration(typed: &str) -> Result<Seconds, String> {
    let typed = words::ungrouped(typed)?;
    let seconds = typed.parse().ok().or_else(|| Some(words::parse_duration(&typed)?.as_secs_f64()));
    let seconds = seconds.filter(|seconds| (5.0..=86_400.0).contains(seconds));
    seconds.map(Seconds).ok_or_else(|| "expected from 5s to 24h, such as 90, 2m or 1m30s".into())
}

pub fn engine(typed: &str) -> Result<Engine, String> {
    engine::named(typed.trim()).ok_or_else(|| format!("expected {}", engine::any_name().to_lowercase()))
}

pub fn socket(typed: &str) -> Result<SocketAddr, String> {
    let port = typed.strip_prefix("localhost:").or(typed.strip_prefix(':')).unwrap_or(typed);
    let address = port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| typed.parse());
    address
        .map_err(|_| "expected a port for loopback, such as 9410, or 0.0.0.0:9410 for every interface".into())
}

pub fn size(typed: &str) -> Result<ByteSize, String> {
    let size = typed.parse().ok().filter(|size| *size >= LEAST_CAPTURE_LIMIT);
    size.ok_or_else(|| "expected 1MB or more, such as 500MB or 2GiB".into())
}

pub fn count<const MOST: u32>(typed: &str) -> Result<u32, String> {
    number(typed, 1..=MOST, &format!("a whole number from 1 to {}", words::count(MOST.into())))
}

pub fn price(typed: &str) -> Result<DollarsPerHour, String> {
    number(typed.trim().trim_start_matches('$'), 0.0..1e9, "dollars an hour, such as 2.50")
        .map(DollarsPerHour)
}

pub fn gpu_price(typed: &str) -> Result<(String, DollarsPerHour), String> {
    let (gpu, dollars) =
        typed.rsplit_once('=').ok_or("expected a GPU and its dollars an hour, such as h100=2.50")?;
    Ok((gpu.trim().into(), price(dollars)?))
}

pub fn factor(typed: &str) -> Result<f64, String> {
    let what = "from 0.001 to 10,000 times the traffic, such as 2 or 0.5x";
    number(typed.trim().trim_end_matches(['x', 'X', '×']), 1e-3..=1e4, what)
}

pub fn rate(typed: &str) -> Result<f64, String> {
    number(typed.trim().trim_end_matches("/s"), 1e-3..=1e6, "from 0.001 to 1,000,000 requests a second")
}

pub fn length(typed: &str) -> Result<f64, String> {
    number(typed, 1.0..1e9, "1 token or more")
}

fn number<T: FromStr + PartialOrd>(typed: &str, range: impl RangeBounds<T>, what: &str) -> Result<T, String> {
    let number = words::ungrouped(typed)?.parse().ok();
    number.filter(|number| range.contains(number)).ok_or_else(|| format!("expected {what}"))
}

/// Unlike clap's own parsers, it does not repeat a bad value, which may hold a password.
#[derive(Clone)]
pub struct Secret<T>(pub fn(&str) -> Result<T, String>);

impl<T: Clone + Send + Sync + 'static> TypedValueParser for Secret<T> {
    type Value = T;

    fn parse_ref(&self, _: &clap::Command, arg: Option<&clap::Arg>, value: &OsStr) -> Result<T, clap::Error> {
        let flag = arg.and_then(clap::Arg::get_long).unwrap_or_default();
        let refuse = |reason| clap::Error::raw(ErrorKind::InvalidValue, format!("bad --{flag}: {reason}\n"));
        self.0(&value.to_string_lossy()).map_err(refuse)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_without_an_ip_is_on_loopback() {
        for typed in ["9410", ":9410", "localhost:9410", "127.0.0.1:9410"] {
            assert_eq!(socket(typed).unwrap().to_string(), "127.0.0.1:9410");
        }
        for typed in ["0.0.0.0:9410", "[::]:9410"] {
            assert_eq!(socket(typed).unwrap().to_string(), typed);
        }
        assert!(["", ":", "0.0.0.0", "65536", "gpu-host:9410"].iter().all(|typed| socket(typed).is_err()));
    }

    #[test]
    fn a_duration_without_a_unit_is_in_seconds() {
        for (typed, seconds) in
            [("30", 30.0), ("7.5", 7.5), ("1,500", 1500.0), ("1,500s", 1500.0), ("1d", 86_400.0)]
        {
            assert_eq!(duration(typed), Ok(Seconds(seconds)), "{typed}");
        }
    }
}
