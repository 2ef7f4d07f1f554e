//! The lines that vLLM logs while it serves, in each wording since 0.6.

use crate::engine::log_fields::Fields;
use crate::serving::{
    Cadence, Engines, Gauges, PromptRate, Release, Report, Speculation, Stats, StatsLine, Version,
};
use crate::units::{Seconds, Tokens, TokensPerSecond};

const REPORT: &str = "Avg prompt throughput:";
const DRAFTS: &str = "SpecDecoding metrics:";
const V0_SPECULATION: &str = "Speculative metrics:";
const V0_HITS: &str = "Prefix cache hit rate: GPU:";
const V0_PREEMPTIONS: &str = "total_num_cumulative_preemption=";
const CRASH: &str = "EngineCore encountered a fatal error";
pub const MARKERS: &[&str] = &[REPORT, DRAFTS, V0_SPECULATION, V0_HITS, V0_PREEMPTIONS, CRASH];

const INTERVAL: Seconds = Seconds(10.0);
const V0_INTERVAL: Seconds = Seconds(5.0);
/// V0 warns of its first preemption, and then of one in this many.
const V0_PREEMPTIONS_PER_WARNING: f64 = 50.0;
/// From this release on, the prompt throughput leaves out what a cache had.
const COMPUTED_PROMPTS_SINCE: Version = Version::new(16, 0);

pub fn parse(line: &str, release: Release) -> Option<StatsLine> {
    let fields = Fields::new(line);
    if fields.has(REPORT) {
        let engines = engines(line, &fields);
        let content = Stats::Report(report(&fields, release)?);
        return Some(StatsLine { engines, content });
    }
    let content = if fields.has(DRAFTS) {
        let tokens = |name| fields.number(name, "tokens").map(Tokens);
        Stats::Drafts { drafted: tokens("Drafted:")?, accepted: tokens("Accepted:")? }
    } else if fields.has(V0_SPECULATION) {
        // The efficiency is the share of its most tokens that a step gives.
        let drafted = fields.number("Number of speculative tokens:", ",")?;
        let tokens = fields.number("System efficiency:", ",")? * (drafted + 1.0);
        Stats::Speculation(Speculation { drafted, accepted: (tokens - 1.0).clamp(0.0, drafted) })
    } else if fields.has(V0_HITS) {
        Stats::PrefixHits(fields.share(V0_HITS)?)
    } else if fields.has(CRASH) {
        Stats::Crash
    } else {
        Stats::Preemptions(fields.number(V0_PREEMPTIONS, "")?.min(V0_PREEMPTIONS_PER_WARNING))
    };
    Some(StatsLine { engines: Engines::Unnamed, content })
}

fn engines(line: &str, fields: &Fields) -> Engines {
    let together = || line.split_once("Engines Aggregated")?.0.split_whitespace().last()?.parse().ok();
    let rank = fields.numbers("Engine", ":").flatten().next().unwrap_or(0.0);
    together().map_or(Engines::Rank(rank as u32), Engines::All)
}

fn report(fields: &Fields, release: Release) -> Option<Report> {
    let rate = |name| fields.number(name, "tok").map(TokensPerSecond);
    let requests = |name| fields.number(name, "req");
    let is_v0 = fields.has("Pending:");
    let waiting = match is_v0 {
        true => requests("Pending:")? + requests("Swapped:").unwrap_or(0.0),
        false => requests("Waiting:")?,
    };
    let is_old = is_v0 || release != Release::Unread && release.is_before(COMPUTED_PROMPTS_SINCE);
    let finished = requests("Finished:");
    Some(Report {
        cadence: Cadence::Every(if is_v0 { V0_INTERVAL } else { INTERVAL }),
        gauges: Gauges {
            running: requests("Running:")?,
            waiting,
            deferred: requests("Deferred:"),
            kv_usage: fields.share("KV cache usage:"),
        },
        output: rate("Avg generation throughput:")?,
        prompts: Some(rate(REPORT).map(if is_old { PromptRate::Whole } else { PromptRate::Computed })?),
        prefix_hits: fields.share("Prefix cache hit rate:"),
        offloaded_hits: fields.share("External prefix cache hit rate:"),
        speculation: None,
        is_eager: false,
        finished,
        // Releases before the count of finished requests reset this one before they log it, so there none is no 0.
        preemptions: fields.number("Preemptions:", ",").or(finished.map(|_| 0.0)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str =
        "Avg prompt throughput: 640.5 tokens/s, Avg generation throughput: 320.0 tokens/s, Running: 8 reqs";

    fn report(prefix: &str, rest: &str, release: Release) -> (Engines, Report) {
        let StatsLine { engines, content } = parse(&format!("{prefix}{START}, {rest}"), release).unwrap();
        let Stats::Report(report) = content else { panic!("{content:?}") };
        assert_eq!((report.output.0, report.gauges.running), (320.0, 8.0));
        (engines, report)
    }

    #[test]
    fn the_old_engine_counts_swapped_requests_as_waiting() {
        let rest = "Swapped: 2 reqs, Pending: 5 reqs, GPU KV cache usage: 50.0%, CPU KV cache usage: 9.0%.";
        let (engines, old) = report("INFO 03-04 09:00:00 metrics.py:351] ", rest, Release::Unread);
        assert_eq!((engines, old.cadence), (Engines::Rank(0), Cadence::Every(Seconds(5.0))));
        assert_eq!((old.gauges.waiting, old.gauges.kv_usage), (7.0, Some(0.5)));
        assert_eq!(old.prompts, Some(PromptRate::Whole(TokensPerSecond(640.5))));
    }

    #[test]
    fn the_newest_wording_gives_every_field() {
        let rest = "Waiting: 5 reqs, Deferred: 2 reqs, Finished: 31 reqs, KV fetch: 1 waiting to start, 1 in progress, \
            0 completed waiting, Preemptions: 3, XPU KV cache usage: 25.0%, Prefix cache hit rate: 50.0%, \
            External prefix cache hit rate: 75.0%, MM cache hit rate: 1.0%";
        let (engines, new) =
            report("(EngineCore_DP1 pid=7) INFO [loggers.py:2] Engine 003: ", rest, Release::Unread);
        assert_eq!(engines, Engines::Rank(3));
        assert_eq!(
            new.gauges,
            Gauges { running: 8.0, waiting: 5.0, deferred: Some(2.0), kv_usage: Some(0.25) }
        );
        assert_eq!((new.finished, new.preemptions), (Some(31.0), Some(3.0)));
        assert_eq!((new.prefix_hits, new.offloaded_hits), (Some(0.5), Some(0.75)));
    }

    #[test]
    fn no_word_of_preemptions_means_none_only_in_a_release_that_can_log_them() {
        let preemptions = |rest| report("", rest, Release::Unread).1.preemptions;
        assert_eq!(preemptions("Waiting: 0 reqs, GPU KV cache usage: 1.0%"), None);
        assert_eq!(preemptions("Waiting: 0 reqs, Finished: 1 reqs, GPU KV cache usage: 1.0%"), Some(0.0));
    }

    #[test]
    fn the_prompt_rate_has_cached_tokens_before_0_16() {
        let prompts = |minor| report("", "Waiting: 0 reqs", Some(Version::new(minor, 0)).into()).1.prompts;
        assert_eq!(prompts(15), Some(PromptRate::Whole(TokensPerSecond(640.5))));
        assert_eq!(prompts(16), Some(PromptRate::Computed(TokensPerSecond(640.5))));
    }

    #[test]
    fn aggregated_engines_are_counted() {
        assert_eq!(
            report("[loggers.py:2] 4 Engines Aggregated: ", "Waiting: 0 reqs", Release::Unread).0,
            Engines::All(4)
        );
    }

    #[test]
    fn a_figure_that_is_cut_off_is_unread() {
        assert!(parse(&format!("{START}, Waiting: 4"), Release::Unread).is_none());
        assert_eq!(
            report("", "Waiting: 4 reqs, GPU KV cache usage: 9", Release::Unread).1.gauges.kv_usage,
            None
        );
    }
}
