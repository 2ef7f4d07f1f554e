//! A moment in the past, as people and dashboards write it.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};

use crate::engine::log_time::LogTime;
use crate::source::log::excerpt::End;
use crate::words::parse_duration;

/// From this value on, a Unix time is in milliseconds. As seconds it is in the year 5138, as milliseconds in 1973.
const FEWEST_MILLISECONDS: f64 = 1e11;

/// A typed time, for Prometheus and for a log.
#[derive(Clone, Copy)]
pub struct Moment {
    /// One without an offset is in this machine's time zone.
    pub instant: Timestamp,
    /// A log does not say its time zone, so there the time is taken as it was typed.
    pub in_log: End,
}

pub fn parse(typed: &str) -> Result<Moment, String> {
    let (zone, lower) = (TimeZone::system(), typed.trim().to_lowercase());
    let instant = read(typed, Timestamp::now(), &zone)
        .ok_or("expected a time such as now, '2h ago', 03:10, '2026-12-24 03:10' or Unix seconds")?;
    let clock = if lower.ends_with("utc") || lower.ends_with('z') { TimeZone::UTC } else { zone };
    let has_date = time_of_day(lower.trim_end_matches("utc")).is_none();
    Ok(Moment { instant, in_log: End { time: LogTime::on_the_clock(clock.to_datetime(instant)), has_date } })
}

fn read(typed: &str, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    // To Grafana, `M` is a month and `m` a minute.
    let months = typed.trim().strip_suffix('M').filter(|rest| rest.starts_with("now"));
    let typed = &months.map_or(typed.trim().into(), |rest| format!("{rest}mo")).to_lowercase();
    if let Some(in_utc) = typed.strip_suffix("utc") {
        return by_the_clock(in_utc.trim_end(), now, &TimeZone::UTC);
    }
    (typed == "now")
        .then_some(now)
        .or_else(|| before(typed, now))
        .or_else(|| unix(typed))
        .or_else(|| typed.parse().ok())
        .or_else(|| by_the_clock(typed, now, zone))
}

/// Parses a relative time: `2h ago`, `-2h`, or Grafana's `now-2h`.
fn before(typed: &str, now: Timestamp) -> Option<Timestamp> {
    let subtracted = || typed.trim_start_matches("now").trim_start().strip_prefix('-');
    now.checked_sub(parse_duration(typed.strip_suffix("ago").or_else(subtracted)?)?).ok()
}

/// Parses Unix time in seconds, or in milliseconds as in a dashboard's URL.
fn unix(typed: &str) -> Option<Timestamp> {
    let number = typed.trim_start_matches('@').parse().ok().filter(|number: &f64| *number >= 0.0)?;
    let seconds = if number < FEWEST_MILLISECONDS { number } else { number / 1e3 };
    Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
}

/// Parses a date or a time of day in `zone`. A time of day alone means its most recent occurrence.
fn by_the_clock(typed: &str, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let clock = zone.to_datetime(now);
    let (today, yesterday) = (clock.date(), clock.date().yesterday().ok()?);
    let moment = match typed.split_once(' ').unwrap_or((typed, "")) {
        ("yesterday", "") => yesterday.to_datetime(clock.time()),
        ("yesterday", time) => yesterday.to_datetime(time_of_day(time)?),
        ("today", time) => today.to_datetime(time_of_day(time)?),
        _ => typed.parse().ok().or_else(|| without_year(typed, clock)).or_else(|| {
            let time = time_of_day(typed)?;
            Some(if time <= clock.time() { today } else { yesterday }.to_datetime(time))
        })?,
    };
    zone.to_timestamp(moment).ok()
}

/// Parses a time as vLLM logs it, such as `12-24 03:10:00`, into its most recent occurrence.
fn without_year(typed: &str, now: civil::DateTime) -> Option<civil::DateTime> {
    /// A date recurs within this many years, even a leap day.
    const YEARS: i16 = 8;
    let in_year = |year: i16| format!("{year}-{typed}").parse().ok();
    (now.year() - YEARS..=now.year()).rev().filter_map(in_year).find(|time| *time <= now)
}

fn time_of_day(typed: &str) -> Option<civil::Time> {
    ["%H:%M", "%H:%M:%S"].into_iter().find_map(|format| civil::Time::strptime(format, typed.trim()).ok())
}

#[cfg(test)]
mod tests {
    use jiff::tz::offset;

    use super::*;

    fn at(typed: &str) -> Option<String> {
        let now = "2026-12-24T12:00:00Z".parse().unwrap();
        read(typed, now, &TimeZone::fixed(offset(1))).map(|moment| moment.strftime("%d %H:%M").to_string())
    }

    #[test]
    fn each_usual_spelling_gives_its_moment() {
        for (moment, spellings) in [
            ("24 12:00", &["now", "13:00", "1798113600", "@1798113600", "1798113600000"][..]),
            ("24 10:00", &["2h ago", "2 hours ago", "-2h", "now-2h", "now - 2h", "2026-12-24t10:00:00z"]),
            (
                "24 02:10",
                &[
                    "3:10",
                    "03:10:00",
                    "today 03:10",
                    "2026-12-24 03:10",
                    "2026-12-24 02:10 utc",
                    "12-24 03:10",
                ],
            ),
            ("23 22:00", &["23:00", "yesterday 23:00", "22:00 utc"]),
            ("24 11:59", &["now-1m", "1M AGO"]),
            ("24 01:26", &["now-1M"]),
            ("23 12:00", &["yesterday", "1d ago", "now-1d", "1 day ago"]),
        ] {
            for typed in spellings {
                assert_eq!(at(typed).as_deref(), Some(moment), "{typed}");
            }
        }
    }

    #[test]
    fn what_could_be_several_moments_is_none() {
        for typed in ["2h", "today", "12/11/2026", "-5", "nan", ""] {
            assert_eq!(at(typed), None, "{typed}");
        }
    }
}
