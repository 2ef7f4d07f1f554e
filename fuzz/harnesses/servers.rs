//! What servers say, through the observer and the diagnosis to every report.

use std::io::Cursor;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{as_file, print, sections};
use crate::engine::KINDS;
use crate::observe::benchmark;
use crate::observe::fleet::{Fleet, Observer};
use crate::observe::{self, saved::Apart};
use crate::report::html::Page;
use crate::report::{self, watch::WatchEntry};
use crate::sample::{Sample, Source, USER};
use crate::session::Session;
use crate::session::watch::Watch;
use crate::source::log::excerpt::Wanted;
use crate::source::saved::{self, Deadline, Saved};
use crate::source::{otlp, recording};
use crate::targets::Target;
use crate::units::Seconds;

const SECONDS: u32 = 12;

pub fn scrape(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for scrape in KINDS.iter().flat_map(|kind| kind.parse_scrape(&text).unwrap_or_default().into_values()) {
        assert!(!scrape.follows_restart_of(&scrape), "{scrape:?}");
    }
}

pub fn recording(input: &[u8]) {
    let mut samples = Vec::new();
    if recording::read(input, |sample| samples.push(sample)).is_ok() {
        judge(&samples);
    }
}

/// A benchmark's file, alone and then with its server described, so that the two are compared too.
pub fn benchmark(input: &[u8]) {
    let Ok(Saved::Benchmark { result, .. }) = saved::tell(Cursor::new(input.to_vec()), Deadline::none())
    else {
        return;
    };
    report_each(descriptions().map(|said| benchmark::observe(&result, said.into_iter())));
}

/// A log, or saved metrics.
pub fn saved(input: &[u8]) {
    const LENGTH: Seconds = Seconds(300.0);
    match saved::tell(Cursor::new(input.to_vec()), Deadline::none()) {
        Ok(Saved::Text(text)) => {
            let Ok(excerpt) = text.read_as_log(Wanted { length: LENGTH, end: None }) else { return };
            report_each(
                descriptions().iter().flat_map(|said| observe::log::observe(&excerpt, LENGTH, true, said)),
            );
        }
        Ok(Saved::Metrics(text)) => {
            let Ok(replies) = saved::scrapes::parse(&text) else { return };
            let observe = |said: Vec<_>| {
                observe::saved::observe(
                    replies[0].clone(),
                    replies.get(1).cloned(),
                    Apart::default(),
                    said.into_iter(),
                )
            };
            report_each(descriptions().into_iter().flat_map(observe));
        }
        _ => {}
    }
}

/// What a user may say of the server in a file: nothing, or all that a ceiling needs.
fn descriptions() -> [Vec<Sample>; 2] {
    const DESCRIBED: [(Source, &str); 2] = [
        (Source::Hints, r#"{"gpu": "H100 SXM"}"#),
        (Source::Cmdline, r#"["vllm", "serve", "Qwen/Qwen3-8B", "--max-num-seqs", "16"]"#),
    ];
    let sample = |(source, body): (Source, &str)| Sample {
        time: Seconds(0.0),
        source,
        target: USER.into(),
        reply: Ok(body.into()),
    };
    [Vec::new(), DESCRIBED.map(sample).into()]
}

/// A recording in a short form, in which one changed byte changes every scrape.
pub fn server(input: &[u8]) {
    judge(&samples(input));
}

pub fn spans(input: &[u8]) {
    const BURSTS: &[u8] = b"@metrics\nvllm:num_requests_running 9|9|9|0|0|0\nvllm:generation_tokens_total 0";
    let Ok(spans) = as_file(input, |path| otlp::read(path, Seconds(0.0)..Seconds(SECONDS.into()))) else {
        return;
    };
    let mut fleet = observe(&samples(BURSTS)).expect("it has scrapes");
    fleet.groups[0].add_spans(&spans);
    let judged = Session::default().judge(fleet);
    print(report::fleet::diagnosis(&judged, true), &report::json::diagnose(&judged));
    Page::of_fleet_round(&judged, true).to_html();
}

/// As `diagnose`, as `compare` of its first half with the whole, and as `watch`.
pub fn judge(samples: &[Sample]) {
    report_each([&samples[..samples.len() / 2], samples].into_iter().filter_map(observe));

    let mut watch = Watch::new(Seconds(SECONDS.into()), targets());
    let events: Vec<_> = samples.iter().flat_map(|sample| watch.push(sample).events).collect();
    let mut history = report::watch::view::RecentEntries::default();
    for event in events.into_iter().chain(watch.finish()) {
        let time = Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
        let change = WatchEntry { time, event, names_model: true, capture: None };
        std::hint::black_box((change.line(), report::json::watch(&change)));
        history.push(&change);
    }
    report::watch::view::screen(&watch, &history, 24);
    report::watch::metrics::exposition(&watch, watch.now);
}

fn targets() -> Vec<Target> {
    ["ttft.p95<1s", "cost<1"].iter().filter_map(|target| target.parse().ok()).collect()
}

fn report_each(rounds: impl IntoIterator<Item = Fleet>) {
    let mut session = Session::new(targets());
    for fleet in rounds {
        let judged = session.judge(fleet);
        print(report::fleet::diagnosis(&judged, true), &report::json::diagnose(&judged));
        session.keep(judged);
    }
    Page::of_session(&session, true).to_html();
}

fn observe(samples: &[Sample]) -> Option<Fleet> {
    let mut observer = Observer::default();
    samples.iter().for_each(|sample| observer.push(sample.clone()));
    observer.finish().ok()
}

/// From sections `@SOURCE TARGET`. Those of sources that are polled come again each second.
fn samples(input: &[u8]) -> Vec<Sample> {
    let (sections, mut samples) = (sections(input), Vec::new());
    for second in 0..=SECONDS {
        for (name, body) in &sections {
            let (source, target) = name.split_once(' ').unwrap_or((name, "vllm"));
            let source = serde_json::from_value(source.into()).unwrap_or(Source::Unknown);
            let is_polled = matches!(source, Source::Metrics | Source::Dcgm | Source::Nvml | Source::Host);
            if is_polled || second == 0 {
                let reply = Ok(body.lines().map(|line| at_second(line, second) + "\n").collect());
                samples.push(Sample { time: Seconds(second.into()), source, target: target.into(), reply });
            }
        }
    }
    samples
}

/// A line that ends in `+5` counts up by five a second, and one that ends in `1|2` takes these in turn.
fn at_second(line: &str, second: u32) -> String {
    let Some((head, values)) = line.rsplit_once(' ') else { return line.into() };
    let value = values.split('|').cycle().nth(second as usize).unwrap_or(values);
    match value.strip_prefix('+').and_then(|rate| rate.parse::<f64>().ok()) {
        Some(rate) => format!("{head} {:e}", rate * f64::from(second)),
        None => format!("{head} {value}"),
    }
}
