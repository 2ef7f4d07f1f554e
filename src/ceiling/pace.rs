//! How fast one request is served, beside what a well-run server gives under the same load.

mod yardstick;

pub use self::yardstick::Assumed;
use self::yardstick::Yardstick;
use crate::calibrate::Load;
use crate::observe::window::Activity;
use crate::observe::{ActivitySeries, Observation};
use crate::serving::Counter;
use crate::units::{Seconds, Tokens, TokensPerSecond, ratio};

/// The multiples of the expected time that real servers take. docs/accuracy.md has the data.
#[derive(Clone, Copy, Debug)]
struct Spread {
    /// About one run in twenty is faster, and one in twenty slower.
    fast: f64,
    slow: f64,
    /// Of 980 runs, one is slower.
    far: f64,
}

const FEW_REQUESTS: f64 = 8.0;
const WITH_FEW: Spread = Spread { fast: 0.75, slow: 2.0, far: 3.0 };
/// Among many requests, it also matters how their prompts bunch and how fast the host is.
const WITH_MANY: Spread = Spread { fast: 0.65, slow: 2.0, far: 4.0 };
/// A host's work for a step takes up to this long, however small the model. A shorter step varies as much as this one.
const HOST_STEP: Seconds = Seconds(4e-3);

/// The pace of the busiest engine.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The time between two tokens of a request.
    pub token: Timing,
    /// The time to compute a prompt, where that shows apart from the wait before it.
    pub prompt: Option<Timing>,
    pub assumed: Assumed,
}

/// A measured time, and a well-run server's.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub measured: Seconds,
    pub expected: Seconds,
    spread: Spread,
}

/// Where a time lies among those of well-run servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Fast,
    Usual,
    /// Some well-run servers are this slow, and most are not.
    Slow,
    /// None is.
    FarTooSlow,
}

impl Pace {
    /// `None` where nothing was decoded, or no server is known to compare with.
    pub fn of(observation: &Observation) -> Option<Self> {
        let ActivitySeries { total: engine, windows, .. } = observation.busiest_engine()?;
        let (mut load, measured) = (Load::of(engine, observation)?, time_per_token(observation)?);
        load.batch = load.batch.max(batch_of_mean_token(windows).unwrap_or(0.0));
        let yardstick = Yardstick::of(observation, engine, load)?;
        let spread = if load.batch <= FEW_REQUESTS { WITH_FEW } else { WITH_MANY };
        let token = Timing { measured, expected: yardstick.token(is_timed_by_throughput(engine))?, spread };
        let prompt = prefill_time(engine).and_then(|measured| {
            // All the requests in flight may have come at once, and shared their steps.
            let together = engine.in_flight.peak()?.ceil().max(1.0);
            let step = token.measured * load.requests.tokens_per_step;
            Some(Timing { measured, expected: yardstick.prompts(together, step)?, spread })
        });
        Some(Self { token, prompt, assumed: yardstick.assumed })
    }

    /// The standing of the time between tokens. `None` if it is within an upper bound, which does not make it usual.
    pub fn standing(&self) -> Option<Standing> {
        Some(self.token.standing())
            .filter(|standing| self.assumed.is_nothing() || *standing > Standing::Usual)
    }
}

impl Timing {
    /// How many times as long as expected it takes.
    pub fn slowness(self) -> f64 {
        self.measured / self.expected
    }

    /// The shortest and the longest time of most well-run servers.
    pub fn usual(self) -> [Seconds; 2] {
        [Standing::Usual, Standing::Slow].map(|standing| self.threshold(standing))
    }

    /// The time past which a server has this standing.
    pub fn threshold(self, standing: Standing) -> Seconds {
        let beyond = |factor: f64| self.expected + self.expected.max(HOST_STEP) * (factor - 1.0);
        match standing {
            Standing::Fast => Seconds(0.0),
            Standing::Usual => self.expected * self.spread.fast,
            Standing::Slow => beyond(self.spread.slow),
            Standing::FarTooSlow => beyond(self.spread.far),
        }
    }

    pub fn standing(self) -> Standing {
        let is_past = |standing: &Standing| self.measured > self.threshold(*standing);
        [Standing::FarTooSlow, Standing::Slow, Standing::Usual]
            .into_iter()
            .find(is_past)
            .unwrap_or(Standing::Fast)
    }
}

/// The speed of a request that gets a token in this time.
pub fn speed(time_per_token: Seconds) -> TokensPerSecond {
    Tokens(1.0) / time_per_token
}

/// The time between two tokens of a request in the busiest engine.
pub fn time_per_token(observation: &Observation) -> Option<Seconds> {
    let engine = &observation.busiest_engine()?.total;
    let by_throughput = || {
        let load = Load::of(engine, observation)?;
        Some(load.step_time() / load.requests.tokens_per_step)
    };
    let time = if is_timed_by_throughput(engine) { by_throughput() } else { engine.time_per_token() };
    time.filter(|time| time.0.is_normal())
}

/// Under a load that varies, most tokens come from the largest batches, and so does the mean time between them.
fn batch_of_mean_token(windows: &[Activity]) -> Option<f64> {
    let weighted = |window: &Activity| {
        let (batch, tokens) = (window.decoding()?.min(window.running.peak()?), window.later_tokens()?);
        Some((batch * tokens, tokens))
    };
    let (sum, tokens) =
        windows.iter().filter_map(weighted).reduce(|all, one| (all.0 + one.0, all.1 + one.1))?;
    ratio(sum, tokens)
}

/// Whether the time of a step comes from the throughput, and so holds a request's own prefill too. The time between
/// tokens is of no use if first tokens were not timed apart from it, or if it holds the waits of preempted requests.
fn is_timed_by_throughput(engine: &Activity) -> bool {
    engine.counts[Counter::FirstTokens].is_none() || engine.counts[Counter::Preemptions] > Some(0.0)
}

fn prefill_time(engine: &Activity) -> Option<Seconds> {
    /// Fewer may be a server's first requests, for which kernels are still compiled.
    const FEWEST_PROMPTS: f64 = 3.0;
    let first_token = engine
        .time_to_first_token()
        .filter(|_| engine.counts[Counter::FirstTokens] >= Some(FEWEST_PROMPTS))?;
    match engine.per(Counter::PrefillSeconds, Counter::Completions).filter(|time| *time > 0.0) {
        // It is counted when a request ends, so it may be of longer prompts than the first tokens are.
        Some(prefill) => Some(first_token.min(Seconds(prefill))),
        // A lone request waits for no other.
        None => (engine.in_flight.peak()? <= 1.0).then_some(first_token),
    }
}
