//! What each source said about one server: its command line, file, log, endpoints and metrics.

use std::any::Any;

use super::arguments::Arguments;
use super::defaults::NEWEST;
use super::flag::{Flag, Generation};
use super::log::{self, StartupLog};
use super::metrics::settings::Shown;
use super::server_args::ServerArgs;
use crate::engine::flags::config_file::ConfigFile;
use crate::engine::flags::secrets::redact_command;
use crate::engine::flags::sources::{FlagSources, Given};
use crate::secrets::redact_line;
use crate::serving::{FlagValue, Mismatch, RawSetup, Release, Scrape, ServedModel, Setup, Version, hub_id};
use crate::stats::NOISE_FLOOR;
use crate::units::{Known, Origin};

#[derive(Debug)]
pub struct SglangLaunch {
    pub release: Release,
    pub operator: Given<Flag>,
    /// The settings that `/server_info` reported, or else the log.
    pub resolved: Option<Known<ServerArgs>>,
    resolved_flags: Option<Known<Arguments>>,
    pub log: StartupLog,
    pub log_mismatches: Vec<Mismatch>,
    pub shown: Shown,
    pub served: Option<ServedModel>,
    pub model_label: Option<String>,
    assumes_newest_defaults: bool,
}

impl SglangLaunch {
    /// Everything is redacted again: another tool's recording may hold it raw.
    pub fn new(raw: &RawSetup, scrape: &Scrape) -> Self {
        let reported = raw.server_info.as_deref().and_then(ServerArgs::of_reply);
        let release = Release::from(reported.as_ref().and_then(|args| Version::parse(args.version()?)));
        let command = raw.command.clone().map(redact_command::<Flag>);
        let file: Option<ConfigFile<Flag>> =
            raw.config_file.as_ref().and_then(|body| serde_json::from_str(body).ok());
        let (operator, shown) =
            (Given::new(command.as_deref(), file.as_ref(), None, release), Shown::of(scrape));
        let served = raw.models.as_deref().and_then(ServedModel::from_reply).map(ServedModel::redacted);

        let log = raw.log.as_deref().map(log::parse).unwrap_or_default();
        let loaded =
            reported.as_ref().map(ServerArgs::flags).unwrap_or_else(|| operator.command_line.clone());
        let log_mismatches = mismatches(&log, &loaded, &shown);
        let log = if log_mismatches.is_empty() { log } else { StartupLog::default() };
        let resolved = Origin::ServerInfo.of(reported).or_else(|| Origin::Log.of(log.settings.clone()));
        Self {
            release,
            operator,
            resolved_flags: resolved.as_ref().and_then(|args| args.origin.of(Some(args.value.flags()))),
            resolved,
            log,
            log_mismatches,
            shown,
            served,
            model_label: scrape.model_name.as_deref().map(redact_line),
            assumes_newest_defaults: raw.assumes_newest_defaults,
        }
    }

    /// `None` for a server of another engine.
    pub fn of(setup: &Setup) -> Option<&Self> {
        (&*setup.launch as &dyn Any).downcast_ref()
    }

    pub fn resolved_flags(&self) -> Option<&Arguments> {
        self.resolved_flags.as_ref().map(|flags| &flags.value)
    }

    /// What `read` finds among the resolved settings.
    pub fn reported<T>(&self, read: impl Fn(&ServerArgs) -> Option<T>) -> Option<Known<T>> {
        self.resolved.as_ref().and_then(|args| args.origin.of(read(&args.value)))
    }

    /// Whether a flag that was not seen has its default.
    pub fn knows_flags(&self) -> bool {
        self.operator.unset_means_default()
            || self.resolved.as_ref().is_some_and(|args| args.value.is_whole())
    }

    /// Whether the operator gave `flag`. `None` where only its resolved value was read.
    pub fn was_given(&self, flag: Flag) -> Option<bool> {
        match self.operator.sources().any(|source| source.value.text(flag).is_some()) {
            false if !self.operator.unset_means_default() => self.resolved.as_ref()?.value.was_given(flag),
            is_given => Some(is_given),
        }
    }

    /// Which flags this server takes, as far as anything that was read shows.
    pub fn generation(&self) -> Option<Generation> {
        let has = |flag| self.text(flag).is_some();
        let by_release = self.release.version().filter(|version| *version >= NEWEST).map(|_| Generation::V1);
        // A build between the two has 1.0's flags for graphs, and may still take some of 0.5's.
        let by_flags =
            |generation| Flag::ALL.iter().any(|flag| flag.only_in() == Some(generation) && has(*flag));
        (by_release.or(has(Flag::CudaGraphMaxBs).then_some(Generation::V0)))
            .or([Generation::V1, Generation::V0].into_iter().find(|generation| by_flags(*generation)))
            .or(self.release.version().map(|_| Generation::V0))
            .or((self.shown.is_recent || self.assumes_newest_defaults).then_some(Generation::V1))
            .or(self.shown.has_prompts.then_some(Generation::V0))
    }

    pub fn likely_generation(&self) -> Generation {
        self.generation().unwrap_or(Generation::V1)
    }
}

impl FlagSources for SglangLaunch {
    type Flag = Flag;

    fn operator(&self) -> &Given<Flag> {
        &self.operator
    }

    fn sources(&self) -> impl Iterator<Item = Known<&Arguments>> {
        let resolved = self.resolved_flags.as_ref().and_then(|flags| flags.origin.of(Some(&flags.value)));
        self.operator.sources().chain(resolved)
    }

    fn resolved(&self, setup: &Setup, flag: Flag) -> Option<String> {
        let groups = f64::from(setup.data_parallel_ranks);
        let number = match flag {
            Flag::KvCacheDtype => return setup.kv_type_name.as_ref().map(|name| name.value.clone()),
            _ if self.text(flag).is_some() => return None,
            Flag::DisableRadixCache => {
                return setup.prefix_caching.filter(|on| !on.value).map(|_| FlagValue::On.to_string());
            }
            Flag::MaxRunningRequests => setup.seats?.value * groups,
            Flag::ChunkedPrefillSize => setup.token_budget?.value.0 * groups,
            Flag::MemFractionStatic => setup.memory_share?.value,
            Flag::ContextLength => setup.max_context?.value.0,
            _ if flag == self.likely_generation().graph_flag() => setup.largest_graph?,
            _ => return None,
        };
        Some(number.to_string())
    }
}

/// Where the log differs from the running server, whose flags are `loaded`.
fn mismatches(log: &StartupLog, loaded: &Arguments, shown: &Shown) -> Vec<Mismatch> {
    let logged = log.settings.as_ref().map(ServerArgs::flags).unwrap_or_default();
    let models = logged.model().map(hub_id).zip(loaded.model().map(hub_id));
    if let Some((logged, actual)) = models.filter(|(logged, actual)| logged != actual) {
        return vec![Mismatch { logged, actual }];
    }
    let of_flag = |flag: Flag| {
        let (logged, actual) = (logged.number(flag)?, loaded.number(flag)?);
        (logged != actual)
            .then(|| Mismatch { logged: format!("{} {logged}", flag.name()), actual: actual.to_string() })
    };
    // The pools of one start's engines differ by less than this.
    let pools =
        log.pool.zip(shown.pool).filter(|(logged, actual)| (*logged / *actual - 1.0).abs() > NOISE_FLOOR);
    let of_pool = pools.map(|(logged, actual)| Mismatch {
        logged: format!("a KV pool of {} tokens", logged.0),
        actual: actual.0.to_string(),
    });
    [Flag::TpSize, Flag::MaxRunningRequests, Flag::ContextLength]
        .into_iter()
        .filter_map(of_flag)
        .chain(of_pool)
        .collect()
}
