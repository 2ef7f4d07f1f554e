//! What the hardware could deliver for the traffic that it was given, or for traffic that is planned.

pub mod planned;
pub mod time_shares;

use self::time_shares::TimeShares;
use crate::calibrate::{Load, NotModelled, StepModel, config_of};
use crate::model::memory::Ledger;
use crate::model::{Calibration, Prediction, predict};
use crate::observe::{ActivitySeries, Observation};
use crate::serving::{Config, Latency, Requests};
use crate::units::{Seconds, TokensPerSecond};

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

        let ledger = Ledger::of(&config);
        let fits = ledger.most_requests(&config.gpu, busiest.requests.context);
        let batch = fits.max(busiest.capacity.unwrap_or(0.0)).max(busiest.running);
        let throughput = at_best(&config, busiest.requests, batch).throughput * observation.mean_engines;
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
    pub fn of(observation: &Observation, ceiling: &Ceiling) -> Option<Self> {
        Some(Self {
            config: config_of(observation).ok()?,
            requests: Load::of_busiest(observation)?.requests,
            engines: observation.mean_engines,
            most_running: ceiling.batch * observation.mean_engines,
        })
    }

    /// The most throughput with `running` requests on average, spread evenly over the engines.
    pub fn at(&self, running: f64) -> TokensPerSecond {
        at_best(&self.config, self.requests, running / self.engines).throughput * self.engines
    }
}

fn at_best(config: &Config, requests: Requests, batch: f64) -> Prediction {
    predict(config, &requests.in_batch(batch), &Calibration::Datasheet)
}

/// The least inter-token latency that the datasheet allows. `None` if the measured one is lower.
fn itl_floor(config: &Config, loads: &[Option<Load>], observation: &Observation) -> Option<Seconds> {
    let engines: Vec<_> = loads
        .iter()
        .flatten()
        .map(|load| (at_best(config, load.requests, load.batch), load.decoded()))
        .collect();
    let floor = |time: fn(&Prediction) -> Seconds| {
        engines.iter().map(|(best, tokens)| time(best) * *tokens).sum::<Seconds>()
            / engines.iter().map(|(_, tokens)| tokens).sum::<f64>()
    };
    let measured = observation.measured.mean(Latency::BetweenTokens).map(|mean| Seconds(mean.value));
    // Clients that start together all finish prefill before any decodes, so the decode-only floor is tried too.
    let floors = [floor(|best| best.between_tokens), floor(|best| best.between_tokens_plain)];
    floors.into_iter().find(|floor| measured.is_none_or(|measured| *floor <= measured))
}
