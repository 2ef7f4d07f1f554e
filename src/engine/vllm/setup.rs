//! From vLLM's flags, labels and log to a [`Setup`].

use std::sync::Arc;

use super::defaults::{self, ASYNC_SCHEDULING_SINCE, NEWEST, OLDEST};
use super::edited_flags::Flags;
use super::flag::Flag;
use super::sources::VllmLaunch;
use super::statements::Statements;
use super::{cache, graphs, mismatch};
use crate::engine::flags::sources::FlagSources;
use crate::serving::{Setup, SlowKernel, Unjudged, UnreadFlags, hub_id, is_folder};
use crate::units::{Bytes, Known, Origin, Tokens};
use crate::words::lists;

/// Builds the setup of one server with this many engines.
pub fn resolve(mut said: Statements, engines: usize) -> Setup {
    let log_mismatches = mismatch::between_log_and_server(&said);
    if !log_mismatches.is_empty() {
        said.log = Default::default();
    }
    let launch = Arc::new(VllmLaunch::new(said.redacted()));
    let VllmLaunch { release, stated, operator } = &*launch;
    let arguments = &operator.arguments;
    let Statements { version, served, model_label: label, cache, log, .. } = stated;

    let root = served.as_ref().and_then(|served| served.root.as_deref());
    let model = root.or_else(|| launch.sources().find_map(|source| source.value.model()));
    let model = model.or(label.as_deref()).map(hub_id);
    let is_gguf = is_gguf(&launch, model.as_deref());
    let whole = |count: f64| count as u32;
    let by_default = |value| Origin::Default.of(operator.unset_means_default().then_some(value));
    let has_lora = launch.given(|given| given.switch(Flag::EnableLora)).is_some_and(|on| on.value);
    let pipeline_parallel = launch.positive(Flag::PipelineParallelSize, whole).map_or(1, |size| size.value);
    let method = arguments.as_ref().and_then(|given| given.value.text(Flag::Quantization));
    let kv_type_name = Origin::Metrics.of(cache.dtype.clone()).or_else(|| launch.text(Flag::KvCacheDtype));
    let is_checked = release.is_from(OLDEST) && release.is_before(NEWEST.next_minor());

    let mut setup = Setup {
        release: *release,
        release_name: version.clone().or_else(|| log.version.map(|version| version.to_string())),
        checked_releases: (!is_checked).then_some([OLDEST, NEWEST]),
        // An alias or a folder may be named after a different model.
        is_model_certain: (root.is_some() || stated.command.is_some())
            && !model.as_deref().is_some_and(is_folder),
        model,
        max_context: (Origin::Metrics
            .of(served.as_ref().and_then(|served| served.max_model_len).map(Tokens)))
        .or_else(|| launch.positive(Flag::MaxModelLen, Tokens)),
        served_name: served.as_ref().map(|served| &served.id).or(label.as_ref()).cloned(),
        seats: launch.positive(launch.seat_flag(), f64::round),
        token_budget: launch.positive(launch.budget_flag(), Tokens),
        prefill_chunk: launch.positive(Flag::LongPrefillTokenThreshold, Tokens),
        lacks_async_scheduling: release.is_before(ASYNC_SCHEDULING_SINCE),
        api_servers: (launch.positive(Flag::ApiServerCount, whole))
            .or_else(|| by_default(defaults::api_servers(release.version()?, engines))),
        has_lora,
        lora_slots: (launch.positive(Flag::MaxLoras, whole).or(by_default(defaults::LORA_SLOTS)))
            .filter(|_| has_lora),
        tensor_parallel: launch.positive(Flag::TensorParallelSize, whole).or(by_default(1)),
        pipeline_parallel,
        data_parallel_ranks: (launch.positive(Flag::DataParallelSize, whole).map_or(1, |size| size.value))
            .max(engines as u32),
        expert_parallel: launch
            .given(|given| given.switch(Flag::EnableExpertParallel))
            .is_some_and(|on| on.value),
        dtype: launch.text(Flag::Dtype).map(|dtype| dtype.value),
        quantization: launch.text(Flag::Quantization),
        is_gguf,
        slow_kernel: SlowKernel {
            method: method.map(String::from),
            is_ruled_out: method.is_some_and(|method| defaults::rules_out_marlin(method, *release)),
            is_logged: log.forced_slow_kernel,
        },
        weights_per_gpu: log.weights_per_gpu,
        offloaded_weights: (launch.positive(Flag::CpuOffloadGb, |gib| Bytes::GIB * gib))
            .map(|offload| offload.value)
            .or(cache.offloaded_weights),
        kv_type: cache::kv_type(kv_type_name.as_ref().map_or("auto", |name: &Known<_>| &name.value)),
        kv_type_name,
        kv_pool: Origin::Metrics.of(cache.pool(engines)).or(Origin::Log.of(log.kv_tokens)),
        kv_pool_bytes: cache.fixed_bytes.or(log.kv_memory_per_gpu),
        kv_offload: kv_offload(&launch),
        kv_block: cache.block_size,
        memory_share: (Origin::Metrics.of(cache.memory_share))
            .or_else(|| launch.positive(Flag::GpuMemoryUtilization, |share| share)),
        takes_free_memory: cache.extensible == Some(true),
        default_memory_share: defaults::memory_share(*release, launch.can_extend_cache()),
        prefix_caching: (Origin::Metrics.of(cache.prefix_caching))
            .or_else(|| launch.given(|given| given.switch(Flag::EnablePrefixCaching))),
        retention_interval: (Origin::Metrics.of(cache.retention_interval))
            .or_else(|| launch.given(|given| given.number(Flag::PrefixCacheRetentionInterval).map(Tokens))),
        unjudged: unjudged(&launch, pipeline_parallel),
        given_flags: arguments.as_ref().map(|given| given.value.settings()),
        knows_flags: launch.knows_flags(),
        unread_flags: unread_flags(&launch),
        log_mismatches,
        process: stated.process.clone(),
        offloads_to_shared_memory: true,
        ..Setup::unread(launch.clone(), engines)
    };
    // `--nnodes` divides all the GPUs evenly, so a group is split if there are more nodes than groups.
    let groups = f64::from(setup.data_parallel_ranks) * f64::from(pipeline_parallel);
    setup.spans_nodes = log.spans_nodes
        || launch.positive(Flag::Nnodes, |nodes| nodes > groups).is_some_and(|split| split.value);
    let flags = Flags::of(&setup, &launch);
    (setup.context_parallel, setup.has_cuda_graphs, setup.largest_graph, setup.kv_size) =
        (flags.context_parallel(), graphs::are_on(flags), graphs::captured_requests(flags), flags.kv_size());
    setup
}

/// A GGUF model is named by its file, or by its repository and type, as in `owner/name-GGUF:Q4_K_M`.
fn is_gguf(launch: &VllmLaunch, model: Option<&str>) -> bool {
    let is_named = |name: String| name.ends_with(".gguf") || name.contains("gguf:");
    let is_set = |flag| launch.text(flag).is_some_and(|given| given.value == "gguf");
    let names = launch.sources().filter_map(|source| source.value.model()).chain(model);
    is_set(Flag::Quantization) || is_set(Flag::LoadFormat) || names.map(str::to_lowercase).any(is_named)
}

/// The size that a flag gives comes first, since the connector's own figure is rounded down to whole blocks.
fn kv_offload(launch: &VllmLaunch) -> Option<Bytes> {
    let given = || Some(launch.positive(Flag::KvOffloadingSize, |gib| Bytes::GIB * gib)?.value);
    let size = launch.stated.cache.kv_offload.or_else(given);
    let is_native = launch.kv_offload_backend().is_none_or(|name| name == cache::NATIVE_OFFLOAD);
    size.filter(|_| is_native).or(launch.stated.kv_offload)
}

fn unjudged(launch: &VllmLaunch, pipeline_parallel: u32) -> Option<Unjudged> {
    if launch.sources().any(|source| source.value.is_pooling()) {
        Some(Unjudged::Pooling)
    } else if pipeline_parallel > 1 {
        Some(Unjudged::PipelineParallel)
    } else {
        splits_prefill(&launch.text(Flag::KvTransferConfig)?.value).then_some(Unjudged::SplitPrefill)
    }
}

fn unread_flags(launch: &VllmLaunch) -> Option<UnreadFlags> {
    if launch.knows_flags() || launch.stated.log.arguments.is_some() {
        None
    } else if launch.stated.log.is_empty() {
        let in_file = launch.operator.unread_config_file().map(|path| UnreadFlags::InFile(path.into()));
        Some(in_file.unwrap_or(UnreadFlags::NoSource))
    } else {
        Some(UnreadFlags::LogIsCut)
    }
}

/// Whether the server does only prefill or only decode. The role `kv_both` normally means a cache in host memory or a
/// shared store, but server-to-server connectors use it for both halves of a split too.
fn splits_prefill(transfer_config: &str) -> bool {
    const ONE_WAY_ROLES: &str = "kv_producer kv_consumer";
    const SERVER_TO_SERVER: &str = "NixlConnector NixlPullConnector NixlPushConnector P2pNcclConnector \
        MooncakeConnector MoRIIOConnector";
    // Search by word: a MultiConnector nests other connectors, and a log does not print them as JSON.
    (transfer_config.split(|each: char| !each.is_alphanumeric() && each != '_'))
        .any(|word| lists(ONE_WAY_ROLES, word) || lists(SERVER_TO_SERVER, word))
}
