//! The settings that the metrics show.

use std::collections::BTreeSet;

use super::Reading;
use super::names::Level;
use super::scheduler::Scheduler;
use crate::serving::{Scrape, SettingLabels};
use crate::units::{Bytes, Tokens};

const POOL: &str = "pool";
const LEVELS: [(&str, Level); 7] = [
    ("pool_gib", Level::PoolGib),
    ("weights_gib", Level::WeightsGib),
    ("page", Level::PageTokens),
    ("context", Level::ContextTokens),
    ("seats", Level::Seats),
    ("host_pool", Level::HostTokens),
    ("adapter_slots", Level::AdapterSlots),
];

/// One engine's settings. 0.5 shows few of them.
#[derive(Clone, Debug, Default)]
pub struct Shown {
    pub pool: Option<Tokens>,
    pub pool_per_gpu: Option<Bytes>,
    pub weights_per_gpu: Option<Bytes>,
    pub page: Option<Tokens>,
    pub max_context: Option<Tokens>,
    pub seats: Option<f64>,
    pub host_pool: Option<Tokens>,
    pub adapter_slots: Option<f64>,
    /// The ranks that were seen. Those on other hosts are not.
    pub gpus: Option<f64>,
    pub stages: Option<f64>,
    /// The engines are groups of data-parallel attention, and not whole replicas.
    pub has_attention_groups: bool,
    pub is_half_of_split: bool,
    /// It has counted prompts, and has done so with the series that came with 1.0.
    pub has_prompts: bool,
    pub is_recent: bool,
    /// Whether the prefix cache is on, where its hits or its emptiness tell.
    pub has_cache: Option<bool>,
}

/// The settings that never change while a server runs, and those that may appear late.
pub(super) fn labels(engines: &[Scheduler], readings: &[&Reading]) -> (Option<SettingLabels>, SettingLabels) {
    let Some(first) = engines.first() else { return Default::default() };
    let level = |level| engines.iter().find_map(|engine| engine.level(level).filter(|value| *value > 0.0));
    let own = readings.first().map(|first| first.engine);
    let ranks = |place: fn(&Reading) -> u32| {
        let of_engine = readings
            .iter()
            .filter(|reading| Some(reading.engine) == own && reading.labels.get("tp_rank").is_some());
        Some(BTreeSet::from_iter(of_engine.map(|reading| place(reading))).len() as f64)
            .filter(|count| *count > 0.0)
    };
    let is_half =
        |reading: &&Reading| reading.has("engine_type", "prefill") || reading.has("engine_type", "decode");
    let signs = [
        ("attention_groups", engines.iter().any(|engine| engine.first_rank != first.first_rank)),
        ("split", readings.first().is_some_and(is_half)),
        ("prompts", engines.iter().any(Scheduler::counts_steps)),
        ("recent", engines.iter().any(Scheduler::is_recent)),
        ("hits", engines.iter().any(Scheduler::has_hits)),
        ("uncached", engines.iter().all(Scheduler::keeps_nothing)),
    ];
    let figures = (LEVELS.into_iter().map(|(name, of)| (name, level(of))))
        .chain([
            ("gpus", ranks(|reading| reading.rank.tensor)),
            ("stages", ranks(|reading| reading.rank.pipeline)),
        ])
        .chain(signs.map(|(name, holds)| (name, holds.then_some(1.0))));
    let late = figures.filter_map(|(name, figure)| Some((name, figure?.to_string()))).collect();
    // Engines' pools differ a little, so it is always the same engine's.
    let pool = first.level(Level::PoolTokens).filter(|tokens| *tokens > 0.0);
    (pool.map(|tokens| [(POOL, tokens.to_string())].into()), late)
}

impl Shown {
    pub fn of(scrape: &Scrape) -> Self {
        let figure = |name| scrape.late_settings.get(name)?.parse::<f64>().ok();
        Self {
            pool: scrape.settings.as_ref().and_then(|all| all.get(POOL)?.parse().ok()).map(Tokens),
            pool_per_gpu: figure("pool_gib").map(|size| Bytes::GIB * size),
            weights_per_gpu: figure("weights_gib").map(|size| Bytes::GIB * size),
            page: figure("page").map(Tokens),
            max_context: figure("context").map(Tokens),
            seats: figure("seats"),
            host_pool: figure("host_pool").map(Tokens),
            adapter_slots: figure("adapter_slots"),
            gpus: figure("gpus"),
            stages: figure("stages"),
            has_attention_groups: figure("attention_groups").is_some(),
            is_half_of_split: figure("split").is_some(),
            has_prompts: figure("prompts").is_some(),
            is_recent: figure("recent").is_some(),
            has_cache: figure("hits").map(|_| true).or(figure("uncached").map(|_| false)),
        }
    }
}
