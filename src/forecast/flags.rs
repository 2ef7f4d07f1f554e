//! What each flag does to a scenario.

use super::scenario::Scenario;
use super::{Forecaster, NoForecast};
use crate::catalog::WeightFormat;
use crate::engine::vllm::arguments::OFF;
use crate::engine::vllm::flag::{Flag, Setting};
use crate::engine::vllm::startup::Obstacle;
use crate::engine::vllm::startup::flags::Flags;
use crate::engine::vllm::startup::memory::Sizing;
use crate::engine::vllm::{defaults, graphs};
use crate::units::Tokens;
use crate::words::count;

fn unknowable<T>(reason: impl Into<String>) -> Result<T, NoForecast> {
    Err(NoForecast::Unknowable(reason.into()))
}

impl Forecaster<'_> {
    pub(super) fn scenario(&self, settings: &[Setting]) -> Result<Scenario, NoForecast> {
        if let Some(obstacle) = self.observation.startup().check(settings).err().filter(Obstacle::forbids) {
            return Err(NoForecast::Forbidden(obstacle));
        }
        let (mut scenario, flags) =
            (self.present.clone(), Flags { setup: &self.observation.setup, settings });
        settings.iter().try_for_each(|setting| self.apply(&mut scenario, setting, flags))?;
        Ok(Scenario { captured_requests: graphs::captured_requests(flags), ..scenario })
    }

    fn apply(&self, scenario: &mut Scenario, setting: &Setting, flags: Flags) -> Result<(), NoForecast> {
        let (name, value) = (&setting.name, setting.to.as_deref());
        let not_modelled = || unknowable(format!("the effect of {name} is not modelled"));
        let Some(flag) = Flag::named(name) else { return not_modelled() };
        let (setup, start, number) = (flags.setup, self.observation.startup(), flags.number(flag));
        let comes_with_seats = flags.moves(setup.seat_flag());
        match flag {
            Flag::MaxNumSeqs if setup.seat_flag() != flag => {}
            Flag::MaxNumSeqs | Flag::MaxNumActiveSeqs => {
                scenario.seats = number.or(start.default_limits().map(|limits| limits.seats));
            }
            Flag::MaxNumBatchedTokens | Flag::MaxNumScheduledTokens => {
                let default = start.default_limits().and_then(|limits| limits.token_budget);
                scenario.workload.token_budget =
                    number.map(Tokens).or(default).unwrap_or(defaults::SMALLEST_TOKEN_BUDGET);
            }
            Flag::MaxModelLen => self.keeps_requests(number.map(Tokens))?,
            Flag::NumGpuBlocksOverride if value.is_some() => return not_modelled(),
            Flag::GpuMemoryUtilization | Flag::KvCacheMemoryBytes | Flag::NumGpuBlocksOverride => {
                scenario.sizing = Sizing::of(flags);
                if flag == Flag::KvCacheMemoryBytes
                    || flag == Flag::GpuMemoryUtilization && !scenario.sizing.is_fixed()
                {
                    self.needs_model(name)?;
                }
            }
            Flag::KvCacheDtype => match start.kv_bytes_with(flags) {
                Some(bytes) => scenario.machine.kv_bytes_per_element = bytes,
                None => {
                    return unknowable(format!(
                        "the size of a {} cache is not known",
                        value.unwrap_or_default()
                    ));
                }
            },
            Flag::Quantization
                if value == setup.quantization.as_ref().map(|method| method.value.as_str()) => {}
            Flag::Quantization => {
                self.needs_model(name)?;
                let is_sized = value.is_none_or(|method| WeightFormat::named(method).is_some());
                let Some(model) = start.model_with(flags).filter(|_| is_sized) else { return not_modelled() };
                scenario.machine.model = model.into_owned();
            }
            Flag::TensorParallelSize => self.set_tensor_parallel(scenario, number.unwrap_or(1.0) as u32)?,
            Flag::DataParallelSize => scenario.engines = number.unwrap_or(1.0) as usize * setup.replicas,
            Flag::EnforceEager => scenario.graphs.enforce_eager = value.is_some_and(|value| value != OFF),
            Flag::OptimizationLevel => scenario.graphs.level_zero = value == Some("0"),
            Flag::SpeculativeConfig if value.is_none() => {
                (scenario.workload.drafts, scenario.workload.tokens_per_step) = (0.0, 1.0);
            }
            Flag::SpeculativeConfig => {
                return unknowable("how many drafts would be accepted depends on the text");
            }
            Flag::EnablePrefixCaching => self.set_prefix_caching(scenario, value != Some(OFF))?,
            // These follow another flag, so that it starts and does what it says.
            Flag::DecodeContextParallelSize if flags.moves(Flag::TensorParallelSize) => {
                scenario.context_parallel = flags.context_parallel();
            }
            Flag::ApiServerCount if flags.moves(Flag::DataParallelSize) => {}
            Flag::CompilationConfig
                if comes_with_seats && graphs::differ_in_sizes(flags, Flags::of(setup)) => {}
            _ if comes_with_seats && graphs::SIZE_FLAGS.contains(&flag) => {}
            _ => return not_modelled(),
        }
        Ok(())
    }

    fn needs_model(&self, name: &str) -> Result<(), NoForecast> {
        if self.model.knows_model {
            Ok(())
        } else {
            unknowable(format!("{name} needs the model's size. Give --model"))
        }
    }

    /// Lengths spread, so a limit under twice their mean turns a noticeable part away.
    fn keeps_requests(&self, limit: Option<Tokens>) -> Result<(), NoForecast> {
        let measured = &self.observation.measured;
        let mean: f64 = [measured.prompt_tokens, measured.output_tokens]
            .iter()
            .flatten()
            .map(|length| length.value)
            .sum();
        let present = self.observation.setup.max_model_len.map(|length| length.value);
        if limit.is_some_and(|limit| limit.0 < 2.0 * mean && Some(limit) < present) {
            return unknowable(format!(
                "requests average {} tokens, so vLLM would refuse the longer ones",
                count(mean)
            ));
        }
        Ok(())
    }

    fn set_tensor_parallel(&self, scenario: &mut Scenario, size: u32) -> Result<(), NoForecast> {
        self.needs_model(Flag::TensorParallelSize.name())?;
        scenario.machine.tensor_parallel = size;
        if self.model.knows_gpu {
            Ok(())
        } else {
            unknowable("the GPUs and their link were not read. Give --gpu and their number")
        }
    }

    fn set_prefix_caching(&self, scenario: &mut Scenario, on: bool) -> Result<(), NoForecast> {
        let was_on = self.observation.setup.prefix_caching.map(|on| on.value);
        if on && was_on != Some(true) {
            return unknowable("with caching off, vLLM does not count how much the prompts share");
        }
        if let Some(prompt) = self.observation.server.total.prompt_length().filter(|_| !on) {
            let workload = &mut scenario.workload;
            workload.prefill_per_token *= prompt / workload.computed_prompt.max(Tokens(1.0));
            (workload.computed_prompt, workload.prefill_context) = (prompt, prompt / 2.0);
            scenario.shares_prefixes = false;
        }
        Ok(())
    }
}
