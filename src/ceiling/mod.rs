//! What the hardware could deliver for the traffic that it was given, or for traffic that is planned.

pub mod pace;
pub mod planned;
pub mod time_shares;

use self::time_shares::TimeShares;
use crate::calibrate::{Load, NotModelled, StepModel, TrafficModel, config_of};
use crate::model::memory::Ledger;
use crate::model::{AtBatch, at_batch};
use crate::observe::{ActivitySeries, Observation};
use crate::serving::{Config, Latency, Requests};
use crate::units::{Seconds, Tokens, TokensPerSecond};

/// The bounds that the datasheet sets on an observed server, and where its time went.
#[derive(Clone, Debug)]
pub struct Ceiling {
    /// The least time per token, at the present batch, context and prefill share.
    pub itl_floor: Seconds,
    /// The most throughput that the whole server could deliver, at `batch`.
    pub throughput: TokensPerSecond,
    /// The largest batch of this traffic that fits one engine's GPUs.
    pub batch: f64,
    pub time_shares: TimeShares,
}

/// The most throughput that a server could deliver, as a curve over running requests. It ends at the ceiling.
pub struct Roof {
    config: Config,
    requests: Requests,
    engines: f64,
    /// How many requests of this traffic fit in all the engines together.
    pub most_running: f64,
}

impl Ceiling {
    /// The floor and the ceiling come from the datasheet alone; `model` only divides up the time.
    pub fn of(observation: &Observation, model: Option<&StepModel>) -> Result<Self, NotModelled> {
        let config = config_of(observation)?;
        let (model, busiest) = model.zip(Load::of_busiest(observation)).ok_or(NotModelled::NoWorkload)?;
        let loads: Vec<_> =
            observation.engines.iter().map(|engine| Load::of(&engine.total, observation)).collect();

        let (ledger, traffic) = (Ledger::of(&config), TrafficModel::of(observation));
        let roof = Roof::new(observation, &busiest, traffic.as_ref(), config.clone(), 1.0);
        let (batch, throughput) = (roof.most_running / roof.engines, roof.top());
        let delivered = observation.measured.throughput.map_or(0.0, |throughput| throughput.value);
        let memory = observation.deployment.gpu_memory.unwrap_or(config.gpu.memory);
        if ledger.weights() > memory || delivered > throughput.0 {
            return Err(NotModelled::Contradicted);
        }

        let time_shares = |(load, engine): (&Option<Load>, &ActivitySeries)| {
            load.map_or(TimeShares::idle(), |load| {
                TimeShares::of(model, &load, &engine.windows, &engine.total, observation)
            })
        };
        Ok(Self {
            itl_floor: itl_floor(&config, &loads, observation).ok_or(NotModelled::Contradicted)?,
            throughput,
            batch,
            time_shares: TimeShares::mean(
                &loads.iter().zip(&observation.engines).map(time_shares).collect::<Vec<_>>(),
            ),
        })
    }
}

impl Roof {
    pub fn of(observation: &Observation) -> Option<Self> {
        let (load, traffic) = (Load::of_busiest(observation)?, TrafficModel::of(observation));
        Some(Self::new(observation, &load, traffic.as_ref(), config_of(observation).ok()?, 1.0))
    }

    /// The roof of the observed `load` under `config`, whose KV pool is `pool_growth` times the observed one.
    pub fn new(
        observation: &Observation,
        load: &Load,
        traffic: Option<&TrafficModel>,
        config: Config,
        pool_growth: f64,
    ) -> Self {
        let (mut requests, mut shared) = (load.requests, Tokens(0.0));
        if let Some(traffic) = traffic.filter(|_| config.caches_prefixes) {
            // History that was evicted need not be computed again, so it is no limit of the hardware.
            requests = requests.with_fewer_computed(traffic.most_evicted);
            shared =
                traffic.likeliest.shared_prefix.min(requests.context - requests.computed_prompt).max(shared);
        }
        if !config.speculates {
            requests = requests.without_speculation();
        }
        let fits = Ledger::of(&config).most_requests(&config.gpu, requests.context - shared);
        let batch = fits.max(load.capacity.unwrap_or(0.0).max(load.running) * pool_growth);
        let engines = observation.mean_engines * config.engines as f64 / observation.setup.engines as f64;
        Self { config, requests, engines, most_running: batch * engines }
    }

    /// The ceiling.
    pub fn top(&self) -> TokensPerSecond {
        self.at(self.most_running)
    }

    /// The most throughput with `running` requests on average, spread evenly over the engines.
    pub fn at(&self, running: f64) -> TokensPerSecond {
        at_best(&self.config, self.requests, running / self.engines).throughput * self.engines
    }
}

fn at_best(config: &Config, requests: Requests, batch: f64) -> AtBatch {
    at_batch(config, &requests, batch, None)
}

/// The least inter-token latency that the datasheet allows. `None` if the measured one is lower.
fn itl_floor(config: &Config, loads: &[Option<Load>], observation: &Observation) -> Option<Seconds> {
    let engines: Vec<_> = loads
        .iter()
        .flatten()
        .map(|load| (at_best(config, load.requests, load.batch), load.decoded()))
        .collect();
    let floor = |time: fn(&AtBatch) -> Seconds| {
        engines.iter().map(|(best, tokens)| time(best) * *tokens).sum::<Seconds>()
            / engines.iter().map(|(_, tokens)| tokens).sum::<f64>()
    };
    let measured = observation.measured.mean(Latency::BetweenTokens).map(|mean| Seconds(mean.value));
    // Clients that start together all finish prefill before any decodes, so the decode-only floor is tried too.
    let floors = [floor(|best| best.between_tokens), floor(|best| best.between_tokens_plain)];
    floors.into_iter().find(|floor| measured.is_none_or(|measured| *floor <= measured))
}
