//! A server's flags with some of them changed, and what vLLM's parser asks of each new value.

use serde_json::Value;

use super::{Kind, Obstacle};
use crate::engine::vllm::arguments::{OFF, parse_number, parse_object};
use crate::engine::vllm::cache;
use crate::engine::vllm::flag::{Flag, Setting};
use crate::engine::vllm::setup::Setup;
use crate::serving::Version;

pub const DTYPES: [&str; 6] = ["auto", "half", "float16", "bfloat16", "float", "float32"];

#[derive(Clone, Copy)]
pub struct Flags<'a> {
    pub setup: &'a Setup,
    pub settings: &'a [Setting],
}

impl<'a> Flags<'a> {
    pub fn of(setup: &'a Setup) -> Self {
        Self { setup, settings: &[] }
    }

    /// Its new value if it changes, which is `None` if it goes.
    pub fn changed(self, flag: Flag) -> Option<Option<&'a str>> {
        self.settings.iter().rfind(|setting| setting.name == flag.name()).map(|setting| setting.to.as_deref())
    }

    pub fn moves(self, flag: Flag) -> bool {
        self.changed(flag).is_some()
    }

    pub fn text(self, flag: Flag) -> Option<String> {
        match self.changed(flag) {
            Some(value) => value.map(String::from),
            None => self.setup.text(flag).map(|given| given.value),
        }
    }

    /// `None` also for 0, which turns a limit off.
    pub fn number(self, flag: Flag) -> Option<f64> {
        parse_number(&self.text(flag)?).filter(|number| *number > 0.0)
    }

    /// As [`Self::number`], with a better source than the flags for the present value.
    pub fn number_or(self, flag: Flag, present: Option<f64>) -> Option<f64> {
        if self.moves(flag) { self.number(flag) } else { present }
    }

    pub fn switch(self, flag: Flag) -> Option<bool> {
        self.text(flag).map(|value| value != OFF)
    }

    /// `Null` where it is not given.
    pub fn object(self, flag: Flag) -> Value {
        self.text(flag).and_then(|text| parse_object(&text)).unwrap_or_default()
    }

    /// The tokens that speculation adds to each request in a step.
    pub fn drafts(self) -> f64 {
        self.object(Flag::SpeculativeConfig)["num_speculative_tokens"].as_f64().unwrap_or(0.0)
    }

    pub fn context_parallel(self) -> u32 {
        self.number(Flag::DecodeContextParallelSize).map_or(1, |size| size as u32).max(1)
    }

    /// By the operator, to the server that runs.
    pub fn was_given(self, flag: Flag) -> bool {
        self.setup.arguments.as_ref().is_some_and(|given| given.value.text(flag).is_some())
    }

    /// The version, or else the oldest that has the server's cache labels and the flags that it was given.
    pub fn earliest_version(self) -> Option<Version> {
        // Older releases have other flags that are read as these two.
        let is_dated = |flag: &Flag| !matches!(flag, Flag::OptimizationLevel | Flag::SpeculativeConfig);
        let given = Flag::ALL.iter().copied().filter(is_dated).filter(|flag| self.was_given(*flag));
        let bounds = given.filter_map(Flag::since).chain(self.setup.cache.earliest_version());
        self.setup.version.or_else(|| bounds.max())
    }

    pub fn variable(self, name: &str) -> Option<&'a str> {
        self.setup.process.as_ref()?.variable(name)
    }

    /// `None` where the environment was not read.
    pub fn is_enabled_by_variable(self, name: &str) -> Option<bool> {
        self.setup.process.as_ref().filter(|process| !process.environment_hidden)?;
        Some(
            self.variable(name)
                .is_some_and(|value| matches!(value.trim().to_lowercase().as_str(), "1" | "true")),
        )
    }

    /// The flags that get a value, with it.
    pub(super) fn set(self) -> impl Iterator<Item = (Flag, &'a str)> {
        self.settings.iter().filter_map(|setting| Flag::named(&setting.name).zip(setting.to.as_deref()))
    }

    pub(super) fn validate(self) -> Result<(), Obstacle> {
        self.set().try_for_each(|(flag, value)| validate(flag, value))
    }
}

fn validate(flag: Flag, value: &str) -> Result<(), Obstacle> {
    let takes = |is_valid, what: &str| {
        Kind::Refused.unless(is_valid, || format!("{} takes {what}, not '{value}'", flag.name()))
    };
    let one_of =
        |choices: &[&str]| takes(choices.contains(&value), &format!("one of {}", choices.join(", ")));
    match flag {
        Flag::MaxModelLen if matches!(value, "auto" | "-1") => Ok(()),
        // Sizes take a suffix such as `8k`, and counts of requests or GPUs do not.
        Flag::MaxModelLen
        | Flag::MaxNumBatchedTokens
        | Flag::MaxNumScheduledTokens
        | Flag::KvCacheMemoryBytes => takes(
            parse_number(value).is_some_and(|size| size >= 1.0 && size.fract() == 0.0),
            "a whole number from 1",
        ),
        Flag::MaxNumSeqs
        | Flag::MaxNumActiveSeqs
        | Flag::TensorParallelSize
        | Flag::DataParallelSize
        | Flag::DecodeContextParallelSize
        | Flag::ApiServerCount
        | Flag::MaxLoras
        | Flag::MaxCpuLoras
        | Flag::MaxCudagraphCaptureSize => {
            takes(value.parse::<u16>().is_ok_and(|count| count >= 1), "a whole number from 1")
        }
        Flag::LongPrefillTokenThreshold => takes(value.parse::<u32>().is_ok(), "a whole number"),
        Flag::GpuMemoryUtilization => takes(
            value.parse().is_ok_and(|share: f64| share > 0.0 && share <= 1.0),
            "a share above 0 and at most 1",
        ),
        Flag::OptimizationLevel => takes(matches!(value, "0" | "1" | "2" | "3"), "0 to 3"),
        Flag::Dtype => one_of(&DTYPES),
        Flag::PerformanceMode => one_of(&["balanced", "interactivity", "throughput"]),
        Flag::KvCacheDtype => Kind::Refused.unless(cache::type_since(value).is_some(), || {
            format!("no version that was checked has a KV cache type {value}. Try auto or fp8")
        }),
        _ => Ok(()),
    }
}
