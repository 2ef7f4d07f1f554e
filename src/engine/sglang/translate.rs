//! Translates between [`Change`]s and SGLang's flags, in both directions.

use super::defaults::{SEATS, SEATS_WITH_SPECULATION};
use super::edited_flags::{FP8, Flags, GIGABYTE, GRAPH_SIZE_FLAGS, kv_type};
use super::flag::Flag::{self, *};
use super::flag::Generation;
use super::startup;
use crate::catalog::WeightFormat;
use crate::serving::{
    Change, Edit, FlagValue, KvSize, KvType, SMALLEST_TOKEN_BUDGET, Scheduling, ServerFacts,
};
use crate::units::Tokens;

const SPECULATION_FLAGS: [Flag; 5] = [
    SpeculativeAlgorithm,
    SpeculativeDraftModelPath,
    SpeculativeNumSteps,
    SpeculativeEagleTopk,
    SpeculativeNumDraftTokens,
];
/// The flags with which an unset `--mem-fraction-static` moves.
const TAKE_MEMORY: [Flag; 5] =
    [ChunkedPrefillSize, MaxRunningRequests, CudaGraphMaxBs, CudaGraphMaxBsDecode, TpSize];

pub fn to_edits(server: ServerFacts, flags: Flags, changes: &[Change]) -> Vec<Edit> {
    // The other flags' values depend on how the GPUs are divided, and the graphs' on the seats.
    let mut edits = parallel_edits(server, flags, changes);
    let (graphs, others): (Vec<Change>, Vec<_>) =
        changes.iter().partition(|change| matches!(change, Change::LargestGraph(_)));
    for change in others.into_iter().chain(graphs) {
        let more = own_edits(flags.with(&edits), change);
        edits.retain(|edit| more.iter().all(|later| later.flag != edit.flag));
        edits.extend(more);
    }
    edits
}

/// The edits that make `change`. Empty where no flag is known to make it.
fn own_edits(flags: Flags, change: Change) -> Vec<Edit> {
    let set_or_remove =
        |flag, to: Option<String>| to.map_or_else(|| flags.remove(flag), |to| flags.set(flag, to));
    let remove_all = |all: &[Flag]| {
        all.iter().filter(|flag| flags.is_set(**flag)).map(|flag| flags.remove(*flag)).collect()
    };
    let of_all_groups = |each: f64| (each * flags.attention_groups()).to_string();
    let edit = match change {
        Change::Seats(seats) => set_or_remove(MaxRunningRequests, seats.map(of_all_groups)),
        Change::TokenBudget(tokens) => flags.set(ChunkedPrefillSize, of_all_groups(tokens.0)),
        Change::MaxContext(most) => set_or_remove(ContextLength, most.map(|tokens| tokens.0.to_string())),
        Change::KvSize(KvSize::Static(share)) => {
            let is_new = flags.setup.memory_share.is_none_or(|present| present.value != share);
            let mut edits: Vec<_> = remove_all(&[MaxTotalTokens]);
            edits.extend(is_new.then(|| flags.set(MemFractionStatic, share)));
            return edits;
        }
        Change::KvType(KvType::Auto) => flags.set(KvCacheDtype, "auto"),
        Change::KvType(KvType::Bits16) => flags.set(KvCacheDtype, "bf16"),
        Change::KvType(KvType::Bits8) => flags.set(KvCacheDtype, FP8),
        Change::KvOffload(Some(size)) => {
            let each = (size / GIGABYTE / f64::from(flags.gpus_per_engine())).floor();
            let switch = (!flags.is_on(EnableHierarchicalCache))
                .then(|| flags.set(EnableHierarchicalCache, FlagValue::On));
            return switch.into_iter().chain([flags.set(HicacheSize, each)]).collect();
        }
        Change::KvOffload(None) => flags.remove(EnableHierarchicalCache),
        // The server turns the cache off by itself for some models, and no flag turns it on then.
        Change::PrefixCaching(true) => {
            let is_off = flags.setup.prefix_caching.is_some_and(|on| !on.value);
            let by_flag = is_off && flags.launch.was_given(DisableRadixCache) != Some(false);
            return Vec::from_iter(by_flag.then(|| flags.remove(DisableRadixCache)));
        }
        Change::PrefixCaching(false) => flags.set(DisableRadixCache, FlagValue::On),
        Change::Quantization(format) => set_or_remove(Quantization, format.map(|format| format.to_string())),
        Change::NoWeightOffload => flags.remove(CpuOffloadGb),
        Change::NoFloat32 => flags.set(Dtype, "auto"),
        Change::NoSpeculation if !flags.launch.knows_flags() => flags.remove(SpeculativeAlgorithm),
        Change::NoSpeculation => return remove_all(&SPECULATION_FLAGS),
        Change::CudaGraphs(true) => {
            return remove_all(&Vec::from_iter(flags.eager_flags().chain([DisablePrefillCudaGraph])));
        }
        Change::CudaGraphs(false) => flags.set(flags.generation().eager_flag(), FlagValue::On),
        Change::LargestGraph(Some(batch)) => return capturing(flags, batch),
        Change::LargestGraph(None) => return remove_all(&GRAPH_SIZE_FLAGS),
        Change::Scheduling(wanted) => return scheduling(flags, wanted),
        Change::ApiServers(count) => flags.set(TokenizerWorkerNum, count),
        Change::LoraSlots(slots) => flags.set(flags.generation().lora_flag(), slots),
        // Its prompts are cut by the token budget alone, and its steps have no other limit.
        Change::PrefillChunk(_)
        | Change::StepCapacity(_)
        | Change::KvSize(_)
        | Change::KvType(KvType::Bits4)
        | Change::TensorParallel(_)
        | Change::ContextParallel(_)
        | Change::DataParallel(_)
        | Change::ExpertParallel(_) => return Vec::new(),
    };
    vec![edit]
}

fn scheduling(flags: Flags, wanted: Scheduling) -> Vec<Edit> {
    let present = flags.scheduling();
    let mixing = (wanted.prefills_first != present.prefills_first).then(|| match wanted.prefills_first {
        true => flags.remove(EnableMixedChunk),
        false => flags.set(EnableMixedChunk, FlagValue::On),
    });
    let usual = flags.reservation(1.0).first_share;
    let value = wanted.reservation.map(|wanted| (wanted.first_share / usual * 100.0).round() / 100.0);
    let reserve = value.filter(|value| *value > 0.0 && wanted.reservation != present.reservation);
    mixing.into_iter().chain(reserve.map(|value| flags.set(ScheduleConservativeness, value))).collect()
}

/// The edits with which a batch of this size has a CUDA graph. Empty where it has one, or where that is not known.
fn capturing(flags: Flags, batch: f64) -> Vec<Edit> {
    let present = flags.setup.largest_graph.filter(|_| !flags.seats_size_graphs() && flags.has_graphs());
    let follows_seats = flags.seats_size_graphs() && flags.seats() >= Some(batch);
    if follows_seats || !flags.has_graphs() || present >= Some(batch) || flags.launch.generation().is_none() {
        return Vec::new();
    }
    // The config overrides every other flag.
    let mut config = flags.object(CudaGraphConfig);
    if let Some(decode) = config
        .get_mut("decode")
        .and_then(|decode| decode.as_object_mut())
        .filter(|it| it.contains_key("max_bs") || it.contains_key("bs"))
    {
        decode.remove("bs");
        decode.insert("max_bs".into(), (batch as u64).into());
        return vec![flags.set(CudaGraphConfig, config)];
    }
    let lists = [CudaGraphBsDecode, CudaGraphBs].into_iter().filter(|flag| flags.is_set(*flag));
    lists.map(|flag| flags.remove(flag)).chain([flags.set(flags.generation().graph_flag(), batch)]).collect()
}

/// The edits for other numbers of GPUs and engines. Engines divide a model's experts by data-parallel attention.
fn parallel_edits(server: ServerFacts, flags: Flags, changes: &[Change]) -> Vec<Edit> {
    let present = (f64::from(flags.gpus_per_engine()), flags.engines(), flags.setup.expert_parallel);
    let (each, engines, whole_experts) =
        changes.iter().fold(present, |(each, engines, whole), change| match *change {
            Change::TensorParallel(gpus) => (gpus.into(), engines, whole),
            Change::DataParallel(count) => (each, count.into(), whole),
            Change::ExpertParallel(is_on) => (each, engines, is_on),
            _ => (each, engines, whole),
        });
    if (each, engines, whole_experts) == present {
        return Vec::new();
    }
    let by_groups = server.model.is_some_and(|model| model.has_experts()) && engines > 1.0;
    let gpus = if by_groups { each * engines } else { each };
    let in_own_flag = by_groups && flags.generation() == Generation::V1;
    let sizes = [
        (TpSize, gpus),
        (DpSize, if in_own_flag { 1.0 } else { engines }),
        (AttnDpSize, if in_own_flag { engines } else { 1.0 }),
        (EpSize, if whole_experts { gpus } else { 1.0 }),
    ];
    let differing = sizes.into_iter().filter(|(flag, size)| flags.number(*flag).unwrap_or(1.0) != *size);
    let mut edits: Vec<_> = differing.map(|(flag, size)| flags.set(flag, size)).collect();
    match (by_groups && !in_own_flag, flags.is_on(EnableDpAttention)) {
        (true, false) => edits.push(flags.set(EnableDpAttention, FlagValue::On)),
        (false, true) => edits.push(flags.remove(EnableDpAttention)),
        _ => {}
    }
    edits
}

/// The changes that `edit`, one of the edits in `flags`, makes. The error says why its effect is unknown.
pub fn to_changes(server: ServerFacts, flags: Flags, edit: &Edit) -> Result<Vec<Change>, String> {
    let not_modelled = || format!("the effect of {} is not modelled", edit.flag);
    let flag = Flag::named(&edit.flag).ok_or_else(not_modelled)?;
    let (value, memory) = (edit.to.as_ref().map(FlagValue::as_str), server.gpu_memory);
    let largest_graph = Change::LargestGraph(flags.largest_graph(memory));
    let seats = Change::Seats(Some(flags.seats().unwrap_or(default_seats(flags))));
    let budget = Change::TokenBudget(flags.token_budget(memory).unwrap_or(SMALLEST_TOKEN_BUDGET));
    let mut changes = match flag {
        MaxRunningRequests => vec![seats, largest_graph],
        ChunkedPrefillSize => vec![budget, Change::Scheduling(flags.scheduling())],
        ContextLength => vec![Change::MaxContext(flags.number(flag).map(Tokens))],
        MemFractionStatic | MaxTotalTokens => vec![Change::KvSize(startup::kv_size(server, flags)?)],
        KvCacheDtype => {
            let name = value.unwrap_or("auto");
            vec![Change::KvType(
                kv_type(name).ok_or_else(|| format!("the size of a {name} cache is not known"))?,
            )]
        }
        EnableHierarchicalCache | HicacheSize | HicacheRatio => match flags.kv_offload() {
            None if flags.is_on(EnableHierarchicalCache) => {
                return Err(format!("the pool's size in bytes was not read. Give {}", HicacheSize.name()));
            }
            size => vec![Change::KvOffload(size)],
        },
        DisableRadixCache => vec![Change::PrefixCaching(!flags.is_on(flag))],
        Quantization if value == flags.setup.quantization.as_ref().map(|method| method.value.as_str()) => {
            Vec::new()
        }
        Quantization => vec![Change::Quantization(
            value.map(|method| WeightFormat::named(method).ok_or_else(not_modelled)).transpose()?,
        )],
        TpSize | DpSize | AttnDpSize | EnableDpAttention | EpSize => {
            let regrouped = flags.attention_groups() != flags.with(&[]).attention_groups();
            let limits = [seats, budget].into_iter().filter(|_| regrouped);
            parallel_changes(server, flags)?.into_iter().chain(limits).collect()
        }
        DisableCudaGraph | DisableDecodeCudaGraph | CudaGraphBackendDecode => {
            vec![Change::CudaGraphs(flags.has_graphs())]
        }
        DisablePrefillCudaGraph if flags.has_graphs() != flags.setup.has_cuda_graphs => Vec::new(),
        CudaGraphMaxBs | CudaGraphMaxBsDecode | CudaGraphBs | CudaGraphBsDecode => vec![largest_graph],
        CudaGraphConfig => vec![Change::CudaGraphs(flags.has_graphs()), largest_graph],
        EnableMixedChunk | ScheduleConservativeness => vec![Change::Scheduling(flags.scheduling())],
        SpeculativeAlgorithm if value.is_none() && flags.is_set(MaxRunningRequests) => {
            vec![Change::NoSpeculation]
        }
        SpeculativeAlgorithm if value.is_none() => vec![Change::NoSpeculation, Change::Seats(Some(SEATS))],
        _ if SPECULATION_FLAGS.contains(&flag) && flags.text(SpeculativeAlgorithm).is_none() => Vec::new(),
        _ if SPECULATION_FLAGS.contains(&flag) => {
            return Err("how many drafts would be accepted depends on the text".into());
        }
        _ => return Err(not_modelled()),
    };
    if TAKE_MEMORY.contains(&flag) && server.model.is_some() && !flags.setup.kv_size.is_fixed() {
        changes.extend(
            startup::kv_size(server, flags)
                .ok()
                .filter(|size| *size != flags.setup.kv_size)
                .map(Change::KvSize),
        );
    }
    Ok(changes)
}

pub fn default_seats(flags: Flags) -> f64 {
    if flags.text(SpeculativeAlgorithm).is_some() {
        (SEATS_WITH_SPECULATION / flags.attention_groups()).ceil()
    } else {
        SEATS
    }
}

fn parallel_changes(server: ServerFacts, flags: Flags) -> Result<Vec<Change>, String> {
    let (engines, has_experts) = (flags.engines(), server.model.is_some_and(|model| model.has_experts()));
    let is_same = engines == flags.with(&[]).engines()
        && flags.attention_groups() == flags.with(&[]).attention_groups();
    match (has_experts, flags.attention_groups() > 1.0) {
        (true, false) if engines > 1.0 && !is_same => {
            return Err(format!("{} starts whole replicas of this model. Give --replicas", DpSize.name()));
        }
        (false, true) => return Err("data-parallel attention is modelled only with experts".into()),
        _ => {}
    }
    let gpus = Some(flags.gpus_per_engine()).filter(|gpus| *gpus != flags.with(&[]).gpus_per_engine());
    let whole_experts =
        Some(flags.number(EpSize) > Some(1.0)).filter(|is_on| *is_on != flags.setup.expert_parallel);
    let changes = [
        gpus.map(Change::TensorParallel),
        (!is_same).then_some(Change::DataParallel(engines as u32)),
        whole_experts.map(Change::ExpertParallel),
    ];
    Ok(changes.into_iter().flatten().collect())
}
