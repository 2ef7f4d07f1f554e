//! Figures and names as people read them. A figure has no more digits than were measured.

use std::borrow::Borrow;

use jiff::fmt::friendly::SpanParser;
use jiff::{SignedDuration, SpanRelativeTo};

use crate::units::{Bytes, Seconds, TokensPerSecond};

/// Printed in place of a figure that was not read.
pub const UNREAD: &str = "-";

/// `1,234`, or `3.5` under ten.
pub fn count(value: f64) -> String {
    if value < 9.95 && (value - value.round()).abs() >= 0.05 {
        return format!("{value:.1}");
    }
    let digits = format!("{:.0}", value.max(0.0));
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Removes thousands separators, as [`count`] writes them, from a typed number that may have a unit. Any other comma
/// may be a decimal comma, and is refused.
pub fn ungrouped(typed: &str) -> Result<String, String> {
    let is_digit = |each: char| each.is_ascii_digit();
    let number = typed.trim_start_matches(|each| !is_digit(each) && !matches!(each, ',' | '.'));
    let (whole, rest) =
        number.split_at(number.find(|each| !is_digit(each) && each != ',').unwrap_or(number.len()));
    let is_grouped = || whole.replace(',', "").parse().is_ok_and(|value| count(value) == whole);
    if rest.contains(',') || whole.contains(',') && !is_grouped() {
        return Err(
            "a comma only groups thousands, as in 1,500. Write a fraction with a point, as in 1.5".into()
        );
    }
    Ok(typed.trim().replace(',', ""))
}

/// A modelled figure, cut to `digits` significant ones.
pub fn rounded(value: f64, digits: i32) -> f64 {
    if !value.is_normal() || value < 0.0 {
        return value.max(0.0);
    }
    let unit = 10_f64.powi(value.log10().floor() as i32 + 1 - digits);
    (value / unit).round() * unit
}

/// Formats to about three digits: `0.47`, `4.70`, `47.0`, `470`.
pub fn figure(value: f64) -> String {
    match value {
        99.95.. => count(value),
        9.995.. => format!("{value:.1}"),
        0.0995.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// A smaller share would be printed as 0%.
pub const LEAST_SHOWN: f64 = 0.005;

pub fn percent(share: f64) -> String {
    format!("{:.0}%", (share * 100.0).abs())
}

pub fn duration(time: Seconds) -> String {
    match time.0 {
        0.9995.. => format!("{} s", figure(time.0)),
        0.009_95.. => format!("{} ms", figure(time.0 * 1e3)),
        _ => format!("{:.1} ms", time.0 * 1e3),
    }
}

/// A round time, such as a bucket's edge, without trailing zeros.
pub fn round_duration(time: Seconds) -> String {
    if time.0 < 1.0 { format!("{} ms", count(time.0 * 1e3)) } else { format!("{} s", count(time.0)) }
}

/// Whole seconds, as [`parse_duration`] reads them: `5m`, `1h 30m`.
pub fn exact_duration(time: Seconds) -> String {
    format!("{:#}", SignedDuration::from_secs(time.0 as i64))
}

/// A typed length of time, with its units from the largest down: `500ms`, `1.5h`, `1h30m`, `2 days`.
pub fn parse_duration(typed: &str) -> Option<SignedDuration> {
    /// The mean month (30.44 days) and the mean year (365.25 days), in seconds.
    const MONTH: i64 = 2_630_016;
    const YEAR: i64 = 31_557_600;
    // Commas are refused: jiff reads one as a decimal point, so `1,500s` would be 1.5 s.
    let span = SpanParser::new()
        .parse_span(typed.trim())
        .ok()
        .filter(|span| !span.is_negative() && !typed.contains(','))?;
    let calendar = i64::from(span.get_months()) * MONTH + i64::from(span.get_years()) * YEAR;
    let rest = span.years(0).months(0).to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    rest.checked_add(SignedDuration::from_secs(calendar))
}

pub fn rate(rate: TokensPerSecond) -> String {
    format!("{} tok/s", count(rate.0))
}

/// `20–40 s`, or `750 ms–1 s` where the units differ.
pub fn span(low: &str, high: &str) -> String {
    match low.split_once(' ').zip(high.split_once(' ')) {
        Some(((number, unit), (_, same))) if unit == same => format!("{number}–{high}"),
        _ => format!("{low}–{high}"),
    }
}

pub fn gib(bytes: Bytes) -> String {
    format!("{:.1} GiB", bytes / Bytes::GIB)
}

/// `1 request`, `80 requests`.
pub fn counted(value: f64, noun: &str) -> String {
    let number = count(value);
    let plural = if number == "1" { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

/// `a, b, c, d and 3 more`.
pub fn some_of(names: &[impl Borrow<str>]) -> String {
    /// This many addresses fill two lines. The JSON output lists them all.
    const MOST_NAMES: usize = 4;
    let (named, rest) = names.split_at(names.len().min(MOST_NAMES));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    named.join(", ") + &more
}

/// Whether `word` is one of those in `list`, which are separated by spaces.
pub fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// Control characters, and those that hide or reorder text.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_their_shape_at_the_edges_of_a_unit() {
        assert_eq!([0.0, 0.4, 1.97, 15.9, 1234567.0].map(count), ["0", "0.4", "2", "16", "1,234,567"]);
        let times = [0.00912, 0.0156, 0.2499, 0.9999, 23.44].map(|seconds| duration(Seconds(seconds)));
        assert_eq!(times, ["9.1 ms", "15.6 ms", "250 ms", "1.00 s", "23.4 s"]);
        assert_eq!(rounded(7449.0, 2), 7400.0);
    }

    #[test]
    fn a_length_of_time_is_read_as_people_type_it() {
        let read = |typed| parse_duration(typed).map(|time| time.as_secs_f64());
        for (seconds, spellings) in [
            (0.0001, &["100us", "100µs", "0.1ms"][..]),
            (0.0125, &["12.5ms"]),
            (0.3, &["300ms", "0.3s"]),
            (0.5, &["500ms", "500msec", "500millis"]),
            (1.5, &["1.5s", "1500ms"]),
            (30.0, &["30s", "30sec", "30 seconds", "30000000000ns"]),
            (90.0, &["90s", "1m30s", "1.5m"]),
            (120.0, &["2m", "2 min", "2mins", "2 minutes"]),
            (5400.0, &["1h30m", "1h 30m", "1.5h", "01:30:00"]),
            (7200.0, &["2h", " 2h ", "2hr", "2hrs", "2 hours"]),
            (86_400.0, &["1d", "1 day", "24h"]),
            (129_600.0, &["1d12h", "36h"]),
            (1_209_600.0, &["2w", "2wks", "2 weeks"]),
            (2_630_016.0, &["1 month"]),
            (31_644_000.0, &["1y 1d"]),
        ] {
            spellings.iter().for_each(|typed| assert_eq!(read(typed), Some(seconds), "{typed}"));
        }
        let ambiguous = ["", "30", "1h30", "1:30", "1,5h", "1,500s", "1 0s", "-5s", "5s ago"];
        let unsupported = ["1.5d", "0.5w", "30s1m", "1m1m", "1.5h30m", ".5s", "1e3s", "2H", "PT30S"];
        ambiguous.iter().chain(&unsupported).for_each(|typed| assert_eq!(read(typed), None, "{typed}"));
    }

    #[test]
    fn an_exact_duration_can_be_typed_back() {
        for (seconds, text) in [(5, "5s"), (90, "1m 30s"), (300, "5m"), (5430, "1h 30m 30s"), (86_400, "24h")]
        {
            assert_eq!(exact_duration(Seconds(seconds.into())), text);
            assert_eq!(parse_duration(text), Some(SignedDuration::from_secs(seconds.into())));
        }
    }
}
