//! The lines that SGLang's scheduler logs while it serves: `EngineKind::stats_markers` and `parse_stats_line`.

use crate::engine::log_fields::Fields;
use crate::serving::{Cadence, Engines, Gauges, Report, Speculation, Stats, StatsLine};
use crate::units::{Tokens, TokensPerSecond, ratio};

const DECODE: &str = "Decode batch";
const PREFILL: &str = "Prefill batch";
const RETRACTED: &str = "#retracted_reqs:";
const CRASH: &str = "Scheduler hit an exception";
pub const MARKERS: &[&str] = &[DECODE, PREFILL, RETRACTED, CRASH];

/// The default of `--decode-log-interval`.
const STEPS_PER_REPORT: f64 = 40.0;

pub fn parse(line: &str) -> Option<StatsLine> {
    let fields = Fields::new(line);
    // Each pipeline stage logs the same batches.
    if rank(line, "PP") > 0 {
        return None;
    }
    let content = if fields.has(DECODE) {
        Stats::Report(report(line, &fields)?)
    } else if fields.has(PREFILL) {
        let count = |name| fields.number(name, ",");
        Stats::Prefill {
            computed: Tokens(count("#new-token:")?),
            cached: Tokens(count("#cached-token:")?),
            began: count("#new-seq:")?,
            found: gauges(line, &fields)?,
        }
    } else if fields.has(CRASH) {
        Stats::Crash
    } else {
        Stats::Preemptions(fields.number(RETRACTED, ",")?)
    };
    Some(StatsLine { engines: Engines::Rank(rank(line, "DP")), content })
}

/// A rank in the prefix, as in `[2026-01-02 03:04:05 DP1 TP2]`. One that is not there is 0.
fn rank(line: &str, of: &str) -> u32 {
    let words = line.split([' ', ']']).take_while(|word| !word.starts_with('#'));
    words.into_iter().find_map(|word| word.strip_prefix(of)?.parse().ok()).unwrap_or(0)
}

fn report(line: &str, fields: &Fields) -> Option<Report> {
    let speculation = fields.number("accept len:", ",").map(|tokens| {
        let accepted = (tokens - 1.0).max(0.0);
        let drafted = fields.number("accept rate:", ",").and_then(|share| ratio(accepted, share));
        Speculation { accepted, drafted: drafted.unwrap_or(accepted).max(accepted) }
    });
    Some(Report {
        cadence: Cadence::Steps(STEPS_PER_REPORT),
        gauges: gauges(line, fields)?,
        output: TokensPerSecond(fields.number("gen throughput (token/s):", ",")?),
        prompts: None,
        prefix_hits: None,
        offloaded_hits: None,
        speculation,
        is_eager: fields.has("graph: False"),
        finished: None,
        preemptions: None,
    })
}

fn gauges(line: &str, fields: &Fields) -> Option<Gauges> {
    const QUEUE: &str = "#queue-req:";
    // The queue may end the line, and then digits on the next row are not its own.
    let unwrapped = || {
        line.split_once(QUEUE)?.1.split_whitespace().next()?.trim_end_matches([',', '"']).parse::<u32>().ok()
    };
    // A hybrid model has several pools, of which the fullest holds requests back.
    let usages = fields.numbers("token usage:", ",").chain(fields.numbers("mamba usage:", ","));
    Some(Gauges {
        running: fields.number("#running-req:", ",")?,
        waiting: unwrapped().map(f64::from).or_else(|| fields.number(QUEUE, ""))?,
        deferred: None,
        kv_usage: usages.flatten().reduce(f64::max).map(|usage| usage.min(1.0)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decode_line_gives_its_rank_its_fullest_pool_and_its_drafts() {
        let line = "[2026-01-02 03:04:05 DP3 TP6 PID9] Decode batch [80], #running-req: 8, #full token: 900, full token \
            usage: 0.10, #swa token: 50, swa token usage: 0.75, accept len: 2.50, accept rate: 0.50, cuda graph: True, \
            gen throughput (token/s): 640.25, #queue-req: 2 45%|###";
        let Some(StatsLine { engines, content: Stats::Report(report) }) = parse(line) else { panic!() };
        assert_eq!((engines, report.output.0), (Engines::Rank(3), 640.25));
        assert_eq!(
            report.gauges,
            Gauges { running: 8.0, waiting: 2.0, deferred: None, kv_usage: Some(0.75) }
        );
        assert_eq!(report.speculation.map(|step| (step.drafted, step.accepted)), Some((3.0, 1.5)));
    }

    #[test]
    fn a_prefill_counts_once_however_many_stages_log_it() {
        let line = |stage| {
            parse(&format!(
                "[2026-01-02 03:04:05 PP{stage}] Prefill batch. #new-seq: 2, #new-token: 700, #cached-token: 300, token \
                 usage: 0.00, #running-req: 0, #queue-req: 4, "
            ))
        };
        let Some(Stats::Prefill { computed, cached, began, found }) = line(0).map(|line| line.content) else {
            panic!()
        };
        assert_eq!((computed.0, cached.0, began, found.waiting), (700.0, 300.0, 2.0, 4.0));
        assert!(line(1).is_none());
    }
}
