//! What each flag does to a scenario, and which values would stop vLLM from starting.

use super::bounds::default_limits;
use super::scenario::{Scenario, Sizing};
use super::{Forecaster, NoForecast};
use crate::catalog::WeightFormat;
use crate::units::{Bytes, Tokens};
use crate::vllm::arguments::{OFF, parse_number};
use crate::vllm::flag::{Flag, Setting};
use crate::vllm::setup::FP8;
use crate::vllm::{cache, defaults};
use crate::words::{count, gib};

fn refuse<T>(reason: impl Into<String>) -> Result<T, NoForecast> {
    Err(NoForecast::WouldNotStart(reason.into()))
}

fn unknowable<T>(reason: impl Into<String>) -> Result<T, NoForecast> {
    Err(NoForecast::Unknowable(reason.into()))
}

impl Forecaster<'_> {
    pub(super) fn scenario(&self, settings: &[Setting]) -> Result<Scenario, NoForecast> {
        let mut scenario = self.present.clone();
        // A flag that stops the start is worth knowing of even beside one whose effect is not.
        let mut unknown = None;
        for setting in settings {
            match self.apply(&mut scenario, setting) {
                Err(NoForecast::Unknowable(reason)) => unknown = unknown.or(Some(reason)),
                applied => applied?,
            }
        }
        self.check_together(&scenario, settings)?;
        unknown.map_or(Ok(scenario), unknowable)
    }

    fn apply(&self, scenario: &mut Scenario, setting: &Setting) -> Result<(), NoForecast> {
        let (name, value) = (&setting.name, setting.to.as_deref());
        let Some(flag) = Flag::named(name) else {
            return unknowable(format!("the effect of {name} is not modelled"));
        };
        let setup = &self.observation.setup;
        if let Some((since, version)) =
            flag.since().zip(setup.version).filter(|(since, version)| version < since)
        {
            return refuse(format!("{name} came with vLLM {since}, and this is {version}"));
        }
        let whole = || value.map(|value| whole_number(flag, value)).transpose();
        match flag {
            Flag::MaxNumSeqs if setup.seat_flag() != flag => {}
            Flag::MaxNumSeqs | Flag::MaxNumActiveSeqs => {
                scenario.seats = whole()?.or(default_limits(self.observation).map(|limits| limits.seats))
            }
            Flag::MaxNumBatchedTokens | Flag::MaxNumScheduledTokens => {
                let default = default_limits(self.observation).and_then(|limits| limits.token_budget);
                scenario.workload.token_budget =
                    whole()?.map(Tokens).or(default).unwrap_or(defaults::SMALLEST_TOKEN_BUDGET);
            }
            Flag::MaxModelLen if matches!(value, Some("auto" | "-1")) => scenario.max_model_len = None,
            Flag::MaxModelLen => self.set_length(scenario, whole()?.map(Tokens))?,
            Flag::GpuMemoryUtilization => self.set_memory_share(scenario, value)?,
            Flag::KvCacheMemoryBytes => {
                self.needs_model(name)?;
                scenario.sizing = whole()?.map_or(self.unsized_pool(), |bytes| Sizing::Bytes(Bytes(bytes)));
            }
            Flag::NumGpuBlocksOverride if value.is_none() => scenario.sizing = self.unsized_pool(),
            Flag::KvCacheDtype => self.set_cache_type(scenario, value.unwrap_or("auto"))?,
            Flag::Quantization => self.set_quantization(scenario, value)?,
            Flag::TensorParallelSize => self.set_tensor_parallel(scenario, whole()?.unwrap_or(1.0) as u32)?,
            Flag::DataParallelSize => {
                scenario.engines = whole()?.unwrap_or(1.0) as usize * self.observation.setup.replicas
            }
            Flag::EnforceEager => scenario.graphs.enforce_eager = value.is_some_and(|value| value != OFF),
            Flag::OptimizationLevel => match value {
                None | Some("0" | "1" | "2" | "3") => scenario.graphs.level_zero = value == Some("0"),
                Some(level) => return refuse(format!("-O takes 0 to 3, not {level}")),
            },
            Flag::SpeculativeConfig if value.is_none() => {
                (scenario.workload.drafts, scenario.workload.tokens_per_step) = (0.0, 1.0);
            }
            Flag::SpeculativeConfig => {
                return unknowable("how many drafts would be accepted depends on the text");
            }
            Flag::EnablePrefixCaching => self.set_prefix_caching(scenario, value != Some(OFF))?,
            _ => return unknowable(format!("the effect of {name} is not modelled")),
        }
        Ok(())
    }

    fn unsized_pool(&self) -> Sizing {
        let setup = &self.observation.setup;
        let default = defaults::memory_share(setup.version, setup.can_extend_cache());
        Sizing::Share(setup.memory_share.map_or(default, |share| share.value))
    }

    fn needs_model(&self, name: &str) -> Result<(), NoForecast> {
        if self.model.knows_model {
            Ok(())
        } else {
            unknowable(format!("{name} needs the model's size. Give --model"))
        }
    }

    fn set_length(&self, scenario: &mut Scenario, length: Option<Tokens>) -> Result<(), NoForecast> {
        let declared = self
            .observation
            .deployment
            .model()
            .and_then(|model| model.max_context)
            .map(|most| Tokens(most.into()));
        // Rope scaling lifts the declared limit, so only a server that is within it is known to be bound by it.
        let limit = declared.filter(|limit| scenario.max_model_len.is_some_and(|present| present <= *limit));
        scenario.max_model_len = length.or(declared);
        let measured = &self.observation.measured;
        let mean = [measured.prompt_tokens, measured.output_tokens]
            .iter()
            .flatten()
            .map(|length| length.value)
            .sum::<f64>();
        match (length, limit) {
            (Some(length), Some(limit)) if length > limit => {
                refuse(format!("the model's context ends at {} tokens", count(limit.0)))
            }
            // Lengths spread, so a limit under twice their mean turns a noticeable part away.
            (Some(length), _) if length.0 < 2.0 * mean && Some(length) < self.present.max_model_len => {
                unknowable(format!(
                    "requests average {} tokens, so vLLM would refuse the longer ones",
                    count(mean)
                ))
            }
            _ => Ok(()),
        }
    }

    fn set_memory_share(&self, scenario: &mut Scenario, value: Option<&str>) -> Result<(), NoForecast> {
        let (setup, name) = (&self.observation.setup, Flag::GpuMemoryUtilization.name());
        let share = match value.map(str::parse::<f64>) {
            None => defaults::memory_share(setup.version, setup.can_extend_cache()),
            Some(Ok(share)) if share > 0.0 && share <= 1.0 => share,
            Some(_) => return refuse(format!("{name} must be above 0 and at most 1")),
        };
        // Without the extensible cache, all of the share must be free before the CUDA context is made.
        if share > defaults::LARGEST_MEMORY_SHARE && !setup.can_extend_cache() {
            return refuse(format!("the driver and CUDA keep some memory, so {name} {share} is never free"));
        }
        match scenario.sizing {
            Sizing::Bytes(_) | Sizing::Blocks => return Ok(()),
            Sizing::Share(_) | Sizing::Unread => scenario.sizing = Sizing::Share(share),
        }
        self.needs_model(name)
    }

    fn set_cache_type(&self, scenario: &mut Scenario, dtype: &str) -> Result<(), NoForecast> {
        let deployment = &self.observation.deployment;
        let Some(bytes) = cache::bytes_per_element(dtype, deployment.model()) else {
            return match cache::is_packed(dtype) {
                true => unknowable(format!("the size of a {dtype} cache is not known")),
                false => refuse(format!("no version that was checked has a KV cache type {dtype}")),
            };
        };
        if bytes < scenario.machine.kv_bytes_per_element
            && !defaults::has_fp8_cache(deployment.gpu(), self.observation.setup.version)
        {
            return refuse(format!("this GPU has no attention backend for a {dtype} cache"));
        }
        scenario.machine.kv_bytes_per_element = bytes;
        Ok(())
    }

    fn set_quantization(&self, scenario: &mut Scenario, method: Option<&str>) -> Result<(), NoForecast> {
        let present = self.observation.setup.quantization.as_ref().map(|method| method.value.as_str());
        if method == present {
            return Ok(());
        }
        self.needs_model(Flag::Quantization.name())?;
        let deployment = &self.observation.deployment;
        let checkpoint = deployment.checkpoint.as_ref().unwrap_or(&scenario.machine.model);
        let fp8 = WeightFormat::named(FP8);
        scenario.machine.model = match (method, method.and_then(WeightFormat::named)) {
            (None, _) => checkpoint.clone(),
            (Some(_), Some(format)) if checkpoint.weight_formats().contains(&format.to_string()) => {
                checkpoint.clone()
            }
            (Some(method), _) if checkpoint.is_quantized() => {
                return refuse(format!(
                    "the checkpoint is {} already, and {method} must agree with it",
                    checkpoint.weight_formats()
                ));
            }
            (Some(_), format)
                if format == fp8
                    && !defaults::has_fp8_weights(deployment.gpu(), self.observation.setup.version) =>
            {
                return refuse("this GPU has no kernel for fp8 weights");
            }
            (Some(_), Some(format)) if Some(format) == fp8 => checkpoint.quantized(format),
            (Some(method), _) => {
                return refuse(format!(
                    "{method} needs a checkpoint made that way; only {FP8} quantizes at load time"
                ));
            }
        };
        Ok(())
    }

    fn set_tensor_parallel(&self, scenario: &mut Scenario, size: u32) -> Result<(), NoForecast> {
        self.needs_model(Flag::TensorParallelSize.name())?;
        let heads = scenario.machine.model.attention_heads;
        if !heads.is_multiple_of(size) {
            return refuse(format!("{size} GPUs do not divide the model's {heads} attention heads"));
        }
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

    /// The constraints that tie several flags together.
    fn check_together(&self, scenario: &Scenario, settings: &[Setting]) -> Result<(), NoForecast> {
        let setup = &self.observation.setup;
        let given =
            |flag: Flag| settings.iter().any(|setting| setting.name == flag.name() && setting.to.is_some());
        // vLLM lowers a default cap to the budget by itself, but not one that was given.
        let seats_are_set = given(Flag::MaxNumSeqs) || setup.text(Flag::MaxNumSeqs).is_some();
        let budget_is_known = given(Flag::MaxNumBatchedTokens) || setup.token_budget.is_some();
        let budget = scenario.workload.token_budget.0;
        if let Some(seats) =
            scenario.seats.filter(|seats| *seats > budget && seats_are_set && budget_is_known)
        {
            let (seat_flag, budget_flag) = (Flag::MaxNumSeqs.name(), Flag::MaxNumBatchedTokens.name());
            return refuse(format!("{seat_flag} {seats} must not exceed {budget_flag}, which is {budget}"));
        }
        if let Some((seats, most)) = scenario.seats.zip(setup.upper_bound(Flag::MaxNumActiveSeqs))
            && given(Flag::MaxNumActiveSeqs)
            && !given(Flag::MaxNumSeqs)
            && seats > most
        {
            return refuse(format!(
                "{} must not exceed {} {most}",
                Flag::MaxNumActiveSeqs.name(),
                Flag::MaxNumSeqs.name()
            ));
        }

        let Some(measured) = self.pool.filter(|_| self.model.knows_model) else { return Ok(()) };
        let Some(pool) = scenario.pool(&self.present, measured) else { return Ok(()) };
        let weights = scenario.machine.weights_per_gpu();
        let needed = scenario.machine.cache_held(scenario.max_model_len.unwrap_or(scenario.workload.context));
        let needed_now = self
            .present
            .machine
            .cache_held(self.present.max_model_len.unwrap_or(self.present.workload.context));
        let free = |of: &Scenario| {
            Scenario { sizing: Sizing::Share(1.0), ..of.clone() }.pool(&self.present, measured)
        };
        // A pool of a fixed size does not give way. The present one fits, whatever the estimate says.
        let is_fixed = matches!(scenario.sizing, Sizing::Bytes(_) | Sizing::Blocks);
        let most = (free(scenario).zip(free(&self.present)))
            .map(|(then, now)| then + (measured.bytes - now).max(Bytes(0.0)));
        if pool <= Bytes(0.0) {
            refuse(format!("the weights ({} a GPU) would leave no memory for the KV cache", gib(weights)))
        } else if pool < needed && pool / needed < measured.bytes / needed_now {
            let flag = Flag::MaxModelLen.name();
            refuse(format!(
                "one request of {flag} needs {} of KV cache, and about {} would be left",
                gib(needed),
                gib(pool)
            ))
        } else if let Some(most) = most.filter(|most| is_fixed && pool > *most + Bytes::MIB) {
            refuse(format!("only about {} of each GPU is free for the KV cache", gib(most.max(Bytes(0.0)))))
        } else {
            Ok(())
        }
    }
}

/// vLLM takes a suffix such as `8k` on sizes, but not on counts of requests or GPUs.
fn whole_number(flag: Flag, value: &str) -> Result<f64, NoForecast> {
    let is_size = matches!(
        flag,
        Flag::MaxModelLen
            | Flag::MaxNumBatchedTokens
            | Flag::MaxNumScheduledTokens
            | Flag::KvCacheMemoryBytes
    );
    let most = if is_size { f64::MAX } else { f64::from(u16::MAX) };
    let number = if is_size { parse_number(value) } else { value.parse().ok() };
    match number.filter(|number| (1.0..=most).contains(number) && number.fract() == 0.0) {
        Some(number) => Ok(number),
        None => refuse(format!("{} takes a whole number from 1, not '{value}'", flag.name())),
    }
}
