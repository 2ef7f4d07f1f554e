//! From SGLang's flags, metrics and log to a [`Setup`].

use std::sync::Arc;

use super::defaults::{self, NEWEST, OLDEST};
use super::edited_flags::{Flags, kv_type};
use super::flag::Flag::{self, *};
use super::flag::Generation;
use super::log::StartupLog;
use super::server_args::ServerArgs;
use super::sources::SglangLaunch;
use crate::engine::flags::sources::FlagSources;
use crate::serving::{KvSize, RawSetup, Scrape, Setup, SlowKernel, Unjudged, UnreadFlags, hub_id, is_folder};
use crate::units::{Bytes, Known, Origin, Tokens};

/// Builds the setup of one server with this many engines.
pub fn resolve(raw: RawSetup, scrape: &Scrape, engines: usize) -> Setup {
    let launch = Arc::new(SglangLaunch::new(&raw, scrape));
    let stated = Setup { process: raw.process, ..stated(&launch, engines) };
    with_derived(stated, &launch)
}

/// The settings that some source states.
fn stated(launch: &Arc<SglangLaunch>, engines: usize) -> Setup {
    let SglangLaunch { release, operator, log, shown, served, model_label, .. } = &**launch;
    let whole = |count: f64| count as u32;
    let is_on = |flag| launch.given(|given| given.switch(flag)).is_some_and(|on| on.value);
    let has = |flag, wanted: &str| launch.text(flag).is_some_and(|given| given.value == wanted);
    // The root in `/v1/models` is the served name, which may be an alias.
    let loaded = launch.text(Model).map(|model| hub_id(&model.value));
    let served_name = served.as_ref().map(|served| &served.id).or(model_label.as_ref()).cloned();
    let is_gguf = loaded.as_ref().is_some_and(|name| name.to_lowercase().ends_with(".gguf"));
    let has_lora = is_on(EnableLora) || launch.text(LoraPaths).is_some() || shown.adapter_slots.is_some();
    let slots = [MaxDeviceLoras, MaxLorasPerBatch].into_iter().find_map(|flag| launch.positive(flag, whole));
    let stages =
        launch.positive(PpSize, whole).map(|size| size.value).or(shown.stages.map(whole)).unwrap_or(1);
    let is_split =
        shown.is_half_of_split || has(DisaggregationMode, "prefill") || has(DisaggregationMode, "decode");
    let kv_type_name = launch.text(KvCacheDtype).or_else(|| by_default(launch, "auto".into()));
    let is_checked = release.is_from(OLDEST) && release.is_before(NEWEST.next_minor());
    let reported = |read: fn(&ServerArgs) -> Option<Bytes>| Some(launch.reported(read)?.value);
    Setup {
        release: *release,
        release_name: launch.reported(|args| args.version().map(String::from)).map(|name| name.value),
        checked_releases: (!is_checked).then_some([OLDEST, NEWEST]),
        is_model_certain: loaded.as_deref().is_some_and(|name| !is_folder(name)),
        model: loaded.or(served_name.as_deref().map(hub_id)),
        served_name,
        max_context: (Origin::Metrics
            .of(shown.max_context.or(served.as_ref().and_then(|it| it.max_model_len).map(Tokens))))
        .or(Origin::Log.of(log.max_context))
        .or_else(|| launch.positive(ContextLength, Tokens)),
        lacks_async_scheduling: is_on(DisableOverlapSchedule),
        times_first_tokens_late: !shown.is_recent && launch.likely_generation() == Generation::V0,
        checks_own_pool: true,
        api_servers: launch.positive(TokenizerWorkerNum, whole).or(by_default(launch, 1)),
        lora_slots: (slots.or(Origin::Metrics.of(shown.adapter_slots.map(whole))))
            .or(by_default(launch, defaults::LORA_SLOTS))
            .filter(|_| has_lora),
        has_lora,
        is_gguf: is_gguf || has(Quantization, "gguf") || has(LoadFormat, "gguf"),
        pipeline_parallel: stages,
        context_parallel: launch.positive(DcpSize, whole).map_or(1, |size| size.value.max(1)),
        expert_parallel: launch.positive(EpSize, whole).is_some_and(|size| size.value > 1),
        dtype: launch.text(Dtype).map(|dtype| dtype.value),
        quantization: launch.text(Quantization).filter(|method| method.value != "unquant"),
        slow_kernel: slow_kernel(launch),
        weights_per_gpu: shown
            .weights_per_gpu
            .or(reported(ServerArgs::weights_per_gpu))
            .or(log.weights_per_gpu),
        offloaded_weights: launch.positive(CpuOffloadGb, |size| Bytes::GIB * size).map(|size| size.value),
        kv_type: kv_type(kv_type_name.as_ref().map_or("auto", |name| &name.value)),
        kv_type_name,
        kv_pool: Origin::Metrics
            .of(shown.pool)
            .or(launch.reported(ServerArgs::pool))
            .or(Origin::Log.of(log.pool)),
        kv_pool_bytes: shown.pool_per_gpu.or(reported(ServerArgs::pool_per_gpu)).or(log.pool_per_gpu),
        kv_block: shown.page.or(launch.positive(PageSize, Tokens).map(|page| page.value)),
        memory_share: launch
            .positive(MemFractionStatic, |share| share)
            .map(|share| chosen(launch, MemFractionStatic, share)),
        prefix_caching: (launch.given(|given| given.switch(DisableRadixCache).map(|is_off| !is_off)))
            .or(by_default(launch, true))
            .or(Origin::Metrics.of(shown.has_cache)),
        unjudged: (is_on(IsEmbedding).then_some(Unjudged::Pooling))
            .or(is_split.then_some(Unjudged::SplitPrefill))
            .or((stages > 1).then_some(Unjudged::PipelineParallel)),
        given_flags: operator.arguments.as_ref().map(|given| given.value.settings()),
        knows_flags: launch.knows_flags(),
        unread_flags: unread_flags(launch),
        log_mismatches: launch.log_mismatches.clone(),
        ..Setup::unread(launch.clone(), engines)
    }
}

/// Adds the settings that follow from several flags.
fn with_derived(setup: Setup, launch: &SglangLaunch) -> Setup {
    let flags = Flags::of(&setup, launch);
    let (groups, gpus) = (flags.attention_groups(), flags.gpus_per_engine());
    let origin = |flag| launch.text(flag).map(|given| given.origin);
    let tensor_parallel = (origin(TpSize).and_then(|origin| origin.of(Some(gpus))))
        .or(by_default(launch, 1))
        .or(Origin::Inferred.of(launch.shown.gpus.map(|seen| seen as u32)));
    // The pool or the recurrent state may hold the seats under what the flag says.
    let in_force = (Origin::Metrics.of(launch.shown.seats))
        .or(launch.reported(ServerArgs::seats))
        .or(Origin::Log.of(launch.log.seats));
    let given = origin(MaxRunningRequests).and_then(|origin| origin.of(flags.seats()));
    let seats = given.filter(|given| in_force.is_none_or(|it| it.value == given.value)).or(in_force);
    let budget = origin(ChunkedPrefillSize).and_then(|origin| origin.of(flags.token_budget(None)));
    let nodes = flags.number(Nnodes).unwrap_or(1.0);
    let mut setup = Setup {
        tensor_parallel,
        data_parallel_ranks: groups as u32,
        spans_nodes: nodes > f64::from(setup.pipeline_parallel) * flags.engines(),
        unseen_engines: if nodes > 1.0 {
            (flags.engines() as u32).saturating_sub(setup.engines as u32)
        } else {
            0
        },
        seats: seats.map(|seats| chosen(launch, MaxRunningRequests, seats)),
        token_budget: budget.map(|budget| chosen(launch, ChunkedPrefillSize, budget)),
        has_cuda_graphs: flags.has_graphs(),
        largest_graph: flags.largest_graph(None),
        scheduling: flags.scheduling(),
        kv_size: kv_size(flags),
        ..setup.clone()
    };
    setup.kv_offload = Flags::of(&setup, launch).kv_offload();
    setup
}

/// Left to itself, the server runs these two formats with Marlin.
fn slow_kernel(launch: &SglangLaunch) -> SlowKernel {
    let method = launch.text(Quantization).map(|method| method.value);
    let is_ruled_out =
        matches!(method.as_deref(), Some("awq" | "gptq")) && launch.was_given(Quantization) != Some(false);
    SlowKernel { method, is_ruled_out, is_logged: false }
}

fn kv_size(flags: Flags) -> KvSize {
    let (setup, cap) = (flags.setup, flags.number(MaxTotalTokens).map(Tokens));
    // The pool is cut to whole pages.
    let reaches =
        |cap| setup.kv_pool.is_none_or(|pool| pool.value + setup.kv_block.unwrap_or_default() >= cap);
    match setup.memory_share {
        _ if cap.is_some_and(reaches) => KvSize::Blocks,
        Some(share) => KvSize::Static(share.value),
        None => KvSize::Unread,
    }
}

fn by_default<T>(launch: &SglangLaunch, value: T) -> Option<Known<T>> {
    Origin::Default.of(launch.knows_flags().then_some(value))
}

/// Marks `setting` as a default if the server is known to have chosen it.
fn chosen<T>(launch: &SglangLaunch, flag: Flag, setting: Known<T>) -> Known<T> {
    match launch.was_given(flag) {
        Some(false) => Known { origin: Origin::Default, ..setting },
        _ => setting,
    }
}

fn unread_flags(launch: &SglangLaunch) -> Option<UnreadFlags> {
    match launch.operator.unread_config_file() {
        _ if launch.knows_flags() => None,
        _ if launch.log != StartupLog::default() => Some(UnreadFlags::LogIsCut),
        Some(path) => Some(UnreadFlags::InFile(path.into())),
        None => Some(UnreadFlags::NoSource),
    }
}
