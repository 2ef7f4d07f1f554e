//! The scrapes that a server would have given at the end of each window of its log.

use std::collections::BTreeMap;

use super::stretch::Stretch;
use super::token_time::{self, Interval, TokenTime};
use super::windows::{LogWindow, last_gauges};
use crate::serving::{
    Cadence, Counter, Counters, EngineScrape, Gauges, PromptRate, Report, Scrape, Speculation, Stats,
};
use crate::units::{Seconds, ratio};

/// No hit rate is taken as higher, since a prompt's last token is always computed and 100% is only rounded.
const MOST_HITS: f64 = 0.999;

/// What one engine did in one window.
type Step = (Counters, Gauges);

/// Time runs without the lines that are missing, and ends with the stretch.
pub fn of(stretch: &Stretch) -> Vec<(Seconds, Scrape)> {
    let summed = stretch.windows.iter().map(|window| window.summed).max().unwrap_or(1);
    let steps = |rank| match summed {
        1 => steps(stretch, rank),
        _ => steps(stretch, 0).into_iter().map(|step| share_of(step, f64::from(summed))).collect(),
    };
    let engines: Vec<_> = (0..stretch.engines).map(steps).collect();
    let read = engines.iter().flatten().fold(Counters::default(), |all, (counts, _)| all.or(counts));
    let opening = |steps: &Vec<Step>| {
        let gauges = steps.first().filter(|_| !stretch.follows_idle).map(|step| step.1).unwrap_or_default();
        EngineScrape { counters: read.times(0.0), ..gauges.into() }
    };
    let mut now: Vec<_> = engines.iter().map(opening).collect();
    let scrape = |now: &[EngineScrape]| {
        let engines = (0..).map(|rank: u32| rank.to_string()).zip(now.iter().cloned()).collect();
        Scrape { kind: stretch.kind, engines, ..Scrape::default() }
    };
    let mut time = stretch.times()[1] - stretch.windows.iter().map(|window| window.duration).sum();
    let mut scrapes = vec![(time, scrape(&now))];
    for (at, window) in stretch.windows.iter().enumerate() {
        for (engine, (counts, gauges)) in now.iter_mut().zip(engines.iter().map(|steps| steps[at])) {
            *engine = EngineScrape { counters: engine.counters.plus(&counts), ..gauges.into() };
        }
        time += window.duration;
        scrapes.push((time, scrape(&now)));
    }
    scrapes
}

fn share_of((counts, gauges): Step, engines: f64) -> Step {
    let Gauges { running, waiting, deferred, kv_usage } = gauges;
    let deferred = deferred.map(|deferred| deferred / engines);
    (
        counts.times(engines.recip()),
        Gauges { running: running / engines, waiting: waiting / engines, deferred, kv_usage },
    )
}

fn steps(stretch: &Stretch, rank: u32) -> Vec<Step> {
    let lines =
        || stretch.windows.iter().map(|window| window.lines.get(&rank).map_or(&[][..], Vec::as_slice));
    let gaps = stretch.windows.iter().map(|window| window.follows_gap || window.silence.0 > 0.0);
    let intervals = token_time::intervals(lines().zip(gaps), stretch.follows_idle);
    let has_prefills = lines().flatten().any(|line| matches!(line, Stats::Prefill { .. }));
    let (mut whole, mut by_window) = (TokenTime::default(), BTreeMap::<_, TokenTime>::new());
    for interval in token_time::telling(&intervals, has_prefills) {
        whole.add(interval);
        by_window.entry(interval.window).or_default().add(interval);
    }

    let (mut steps, mut recent) = (Vec::new(), Recent::first_in(lines().flatten()));
    for (at, (window, lines)) in stretch.windows.iter().zip(lines()).enumerate() {
        let (from, to) =
            (intervals.partition_point(|it| it.window < at), intervals.partition_point(|it| it.window <= at));
        let still_going =
            || from.checked_sub(1).filter(|last| is_under_way(&intervals[*last], window, stretch));
        let reports = if from < to {
            &intervals[from..to]
        } else {
            still_going().map_or(&[][..], |last| &intervals[last..from])
        };
        lines.iter().for_each(|line| recent.see(line));
        let per_token = by_window.get(&at).unwrap_or(&whole).mean();
        let gauges = reports.last().map(|last| last.report.gauges).or_else(|| last_gauges(lines));
        let idle = Gauges { kv_usage: Some(0.0), ..Gauges::default() };
        steps.push((
            counts(reports, lines, window.duration - window.silence, recent, per_token),
            gauges.unwrap_or(idle),
        ));
    }
    steps
}

/// Whether an engine that reports by steps, and has no line in `window`, is just between two reports.
fn is_under_way(last: &Interval, window: &LogWindow, stretch: &Stretch) -> bool {
    matches!(last.report.cadence, Cadence::Steps(_))
        && window.end - stretch.windows[last.window].end <= last.report.usual_period() * 2.0
}

/// Shares that an engine logs now and then, and that hold until it logs them again.
#[derive(Clone, Copy, Default)]
struct Recent {
    prefix_hits: Option<f64>,
    offloaded_hits: Option<f64>,
    speculation: Option<Speculation>,
}

impl Recent {
    fn first_in<'a>(lines: impl DoubleEndedIterator<Item = &'a Stats>) -> Self {
        let mut first = Self::default();
        lines.rev().for_each(|line| first.see(line));
        first
    }

    fn see(&mut self, line: &Stats) {
        match line {
            Stats::Report(report) => {
                self.prefix_hits = report.prefix_hits.or(self.prefix_hits);
                self.offloaded_hits = report.offloaded_hits.or(self.offloaded_hits);
                self.speculation = report.speculation.or(self.speculation);
            }
            Stats::PrefixHits(share) => self.prefix_hits = Some(*share),
            Stats::Speculation(step) => self.speculation = Some(*step),
            _ => {}
        }
    }
}

fn counts(
    reports: &[Interval],
    lines: &[Stats],
    duration: Seconds,
    recent: Recent,
    per_token: Option<Seconds>,
) -> Counters {
    use Counter::*;
    let mut counts = Counters::default();
    let mut add =
        |counter, count: Option<f64>| count.into_iter().for_each(|count| counts.add(counter, count, true));
    let weights: f64 = reports.iter().map(|interval| interval.weight).sum();
    let (mut output, mut drafts) = (0.0, None);
    for Interval { report, weight, .. } in reports {
        let seconds = duration.0 * weight / weights;
        output += report.output.0 * seconds;
        if let Cadence::Steps(steps) = report.cadence {
            let steps = steps * seconds / report.usual_period().0;
            add(Steps, Some(steps));
            add(EagerSteps, Some(if report.is_eager { steps } else { 0.0 }));
        }
        prompt_tokens(report, seconds, recent).into_iter().for_each(|(counter, tokens)| add(counter, tokens));
    }
    for line in lines {
        match *line {
            Stats::Report(Report { finished, preemptions, .. }) => {
                add(Finished, finished);
                add(Preemptions, preemptions);
            }
            Stats::Prefill { computed, cached, began, .. } => {
                // Under a steady load as many requests end as begin.
                add(Finished, Some(began));
                add(Prefills, Some(began));
                add(PromptTokens, Some((computed + cached).0));
                add(ComputedPromptTokens, Some(computed.0));
                add(PrefillSteps, Some(1.0));
            }
            Stats::Drafts { drafted, accepted } => drafts = Some((drafted.0, accepted.0)),
            Stats::Preemptions(count) => add(Preemptions, Some(count)),
            Stats::PrefixHits(_) | Stats::Speculation(_) | Stats::Crash => {}
        }
    }
    let by_step = |step: Speculation| {
        let steps = output / (1.0 + step.accepted);
        (steps * step.drafted, steps * step.accepted)
    };
    // Counts that leave no token for the steps themselves are of a longer interval than was assumed.
    let drafts = drafts.filter(|(_, accepted)| *accepted < output).or(recent.speculation.map(by_step));
    let (drafted, accepted) = drafts.unzip();
    add(OutputTokens, Some(output));
    add(DraftTokens, drafted);
    add(AcceptedTokens, accepted);
    add(TokenGaps, per_token.map(|_| output - accepted.unwrap_or(0.0)));
    add(TokenGapSeconds, per_token.map(|per_token| per_token.0 * output));
    counts
}

/// The prompt tokens of a report over so many `seconds`. The hit rates are of recent requests, and stand for these.
fn prompt_tokens(report: &Report, seconds: f64, recent: Recent) -> [(Counter, Option<f64>); 3] {
    let hits = recent.prefix_hits.map(|hits| hits.min(MOST_HITS));
    let offloaded = recent.offloaded_hits.map(|share| share.min(MOST_HITS) * (1.0 - hits.unwrap_or(0.0)));
    let missed = 1.0 - hits.unwrap_or(0.0) - offloaded.unwrap_or(0.0);
    let whole = report.prompts.and_then(|rate| match rate {
        PromptRate::Whole(rate) => Some(rate.0 * seconds),
        PromptRate::Computed(rate) => ratio(rate.0 * seconds, missed),
    });
    let part = |share: Option<f64>| Some(whole? * share?);
    [
        (Counter::PromptTokens, whole),
        (Counter::ComputedPromptTokens, part(hits.or(offloaded).map(|_| missed))),
        (Counter::OffloadedHits, part(offloaded)),
    ]
}
