//! Translates between [`Change`]s and vLLM's flags, in both directions.

use super::edited_flags::Flags;
use super::flag::Flag;
use super::{cache, defaults, graphs, startup};
use crate::catalog::WeightFormat;
use crate::serving::{Change, Edit, FlagValue, KvSize, SMALLEST_TOKEN_BUDGET, ServerFacts};
use crate::units::{Bytes, Tokens};

pub fn to_edits(server: ServerFacts, flags: Flags, changes: &[Change]) -> Vec<Edit> {
    let starts = |edits: &[Edit]| startup::obstacle(server, flags.with(edits)).is_none();
    let mut edits: Vec<_> =
        changes.iter().flat_map(|change| own_edits(server, flags, *change, changes)).collect();
    for companion in changes.iter().filter_map(|change| companion(flags, *change)) {
        let accompanied = [&edits[..], &[companion]].concat();
        if !edits.is_empty() && !starts(&edits) && starts(&accompanied) {
            edits = accompanied;
        }
    }
    edits
}

/// The edits that make `change`, which is one of `among`. Empty where no flag is known to make it.
fn own_edits(server: ServerFacts, flags: Flags, change: Change, among: &[Change]) -> Vec<Edit> {
    let launch = flags.launch;
    let set_or_remove =
        |flag, to: Option<String>| to.map_or_else(|| flags.remove(flag), |to| flags.set(flag, to));
    let edit = match change {
        Change::Seats(seats) => set_or_remove(launch.seat_flag(), seats.map(|seats| seats.to_string())),
        Change::TokenBudget(tokens) => flags.set(launch.budget_flag(), tokens.0),
        Change::StepCapacity(tokens) => flags.set(Flag::MaxNumBatchedTokens, tokens.0),
        Change::PrefillChunk(tokens) => flags.set(Flag::LongPrefillTokenThreshold, tokens.0),
        Change::Scheduling(_) => return Vec::new(),
        Change::MaxContext(most) => set_or_remove(Flag::MaxModelLen, most.map(|tokens| tokens.0.to_string())),
        Change::KvSize(size) => return kv_size(flags, size),
        Change::KvType(kv_type) => flags.set(Flag::KvCacheDtype, cache::dtype(kv_type)),
        Change::KvOffload(size) => {
            set_or_remove(Flag::KvOffloadingSize, size.map(|bytes| (bytes / Bytes::GIB).to_string()))
        }
        Change::PrefixCaching(true) => flags.set(Flag::EnablePrefixCaching, FlagValue::On),
        Change::PrefixCaching(false) => flags.set(Flag::EnablePrefixCaching, FlagValue::Off),
        Change::Quantization(format) => {
            set_or_remove(Flag::Quantization, format.map(|format| format.to_string()))
        }
        Change::NoFloat32 => flags.set(Flag::Dtype, "auto"),
        Change::NoWeightOffload => flags.remove(Flag::CpuOffloadGb),
        // Speculation was turned on by some other flag, so removing this one would not help.
        Change::NoSpeculation
            if launch.operator.arguments.is_some() && flags.text(Flag::SpeculativeConfig).is_none() =>
        {
            return Vec::new();
        }
        Change::NoSpeculation => flags.remove(Flag::SpeculativeConfig),
        Change::CudaGraphs(true) => {
            return graphs::disabling_flags(flags).map(|flag| flags.remove(flag)).collect();
        }
        Change::CudaGraphs(false) => flags.set(Flag::EnforceEager, FlagValue::On),
        Change::LargestGraph(Some(batch)) => {
            let budget = among.iter().find_map(|change| change.step_tokens());
            let budget = budget.unwrap_or(flags.setup.token_budget_or_smallest());
            let seats =
                among.iter().find_map(|change| if let Change::Seats(seats) = change { *seats } else { None });
            let seats = seats.or(flags.setup.seats.map(|seats| seats.value)).unwrap_or(batch).max(batch);
            return graphs::capturing(flags, server.gpu, batch, seats, server.drafts, budget);
        }
        Change::LargestGraph(None) => return graphs::removals(flags, &graphs::SIZE_FLAGS).collect(),
        Change::TensorParallel(gpus) => flags.set(Flag::TensorParallelSize, gpus),
        Change::ContextParallel(1) => flags.remove(Flag::DecodeContextParallelSize),
        Change::ContextParallel(gpus) => flags.set(Flag::DecodeContextParallelSize, gpus),
        Change::DataParallel(engines) => flags.set(Flag::DataParallelSize, engines),
        Change::ExpertParallel(true) => flags.set(Flag::EnableExpertParallel, FlagValue::On),
        Change::ExpertParallel(false) => flags.remove(Flag::EnableExpertParallel),
        Change::ApiServers(count) => flags.set(Flag::ApiServerCount, count),
        Change::LoraSlots(slots) => {
            Edit { from: server.lora_slots.map(FlagValue::new), ..flags.set(Flag::MaxLoras, slots) }
        }
    };
    vec![edit]
}

fn kv_size(flags: Flags, size: KvSize) -> Vec<Edit> {
    let present = flags.setup.memory_share.map(|share| share.value);
    let share = match size {
        KvSize::Share(share) => share,
        KvSize::Bytes(bytes) => return vec![flags.set(Flag::KvCacheMemoryBytes, bytes.0.round())],
        KvSize::Static(_) | KvSize::Blocks | KvSize::Unread => return Vec::new(),
    };
    let cache = &flags.launch.stated.cache;
    let fixed = (cache.fixed_bytes.map(|_| Flag::KvCacheMemoryBytes))
        .or(cache.fixed_blocks.map(|_| Flag::NumGpuBlocksOverride));
    let new_share = match () {
        () if share == present.unwrap_or(flags.setup.default_memory_share) => None,
        // A share of 1 needs the whole GPU free. Without the flag, vLLM takes what is free.
        () if share == 1.0 && flags.launch.can_extend_cache() => {
            Some(flags.remove(Flag::GpuMemoryUtilization))
        }
        () => Some(flags.set(Flag::GpuMemoryUtilization, share)),
    };
    fixed.map(|flag| flags.remove(flag)).into_iter().chain(new_share).collect()
}

/// An extra edit that the server may need in order to start with `change`.
fn companion(flags: Flags, change: Change) -> Option<Edit> {
    Some(match change {
        Change::Seats(Some(seats)) if flags.launch.seat_flag() != Flag::MaxNumSeqs => {
            flags.set(Flag::MaxNumSeqs, seats)
        }
        // Graphs need a Mamba block per seat. A request also holds an attention block, so at most half as many run.
        Change::CudaGraphs(true) => {
            let blocks = flags.launch.stated.cache.blocks(flags.setup.data_parallel())?;
            flags.set(Flag::MaxNumSeqs, (blocks / 2.0).floor())
        }
        // By default each engine would get its own API server, and not every setup allows several.
        Change::DataParallel(_) => flags.set(Flag::ApiServerCount, 1),
        Change::KvOffload(Some(_)) => flags.set(Flag::KvOffloadingBackend, cache::NATIVE_OFFLOAD),
        Change::LoraSlots(slots) => flags.set(Flag::MaxCpuLoras, slots),
        _ => return None,
    })
}

/// The changes that `edit`, one of the edits in `flags`, makes. The error says why its effect is unknown.
pub fn to_changes(server: ServerFacts, flags: Flags, edit: &Edit) -> Result<Vec<Change>, String> {
    let not_modelled = || format!("the effect of {} is not modelled", edit.flag);
    let flag = Flag::named(&edit.flag).ok_or_else(not_modelled)?;
    let (value, number) = (edit.to.as_ref().map(FlagValue::as_str), flags.number(flag));
    let (seat_flag, defaults) = (flags.launch.seat_flag(), defaults::limits_of(server));
    let largest_graph = Change::LargestGraph(graphs::captured_requests(flags));
    let size = number.unwrap_or(1.0) as u32;
    let change = match flag {
        Flag::MaxNumSeqs if seat_flag != flag => return Ok(Vec::new()),
        Flag::MaxNumSeqs | Flag::MaxNumActiveSeqs => {
            Change::Seats(number.or(defaults.map(|limits| limits.seats)))
        }
        Flag::MaxNumBatchedTokens | Flag::MaxNumScheduledTokens => {
            let default = defaults.and_then(|limits| limits.token_budget);
            Change::TokenBudget(number.map(Tokens).or(default).unwrap_or(SMALLEST_TOKEN_BUDGET))
        }
        Flag::MaxModelLen => Change::MaxContext(number.map(Tokens)),
        Flag::NumGpuBlocksOverride if value.is_some() => return Err(not_modelled()),
        Flag::GpuMemoryUtilization | Flag::KvCacheMemoryBytes | Flag::NumGpuBlocksOverride => {
            Change::KvSize(flags.kv_size())
        }
        Flag::KvCacheDtype => {
            let dtype = value.unwrap_or("auto");
            Change::KvType(
                cache::kv_type(dtype).ok_or_else(|| format!("the size of a {dtype} cache is not known"))?,
            )
        }
        Flag::KvOffloadingSize | Flag::KvOffloadingBackend if !flags.offloads_natively() => {
            return Err("the size of a cache outside vLLM is not known".into());
        }
        Flag::KvOffloadingSize => Change::KvOffload(number.map(|gib| Bytes::GIB * gib)),
        Flag::Quantization
            if value == flags.setup.quantization.as_ref().map(|method| method.value.as_str()) =>
        {
            return Ok(Vec::new());
        }
        Flag::Quantization => Change::Quantization(
            value.map(|method| WeightFormat::named(method).ok_or_else(not_modelled)).transpose()?,
        ),
        Flag::TensorParallelSize => Change::TensorParallel(size),
        Flag::DataParallelSize => Change::DataParallel(size),
        Flag::EnableExpertParallel => Change::ExpertParallel(flags.is_on(flag)),
        Flag::EnforceEager | Flag::OptimizationLevel => Change::CudaGraphs(graphs::are_on(flags)),
        Flag::SpeculativeConfig if value.is_none() => return Ok(vec![Change::NoSpeculation, largest_graph]),
        Flag::SpeculativeConfig => return Err("how many drafts would be accepted depends on the text".into()),
        Flag::EnablePrefixCaching => Change::PrefixCaching(edit.to != Some(FlagValue::Off)),
        // These flags are modelled only as companions of another edit, which needs them to start and to work.
        Flag::DecodeContextParallelSize if flags.moves(Flag::TensorParallelSize) => {
            Change::ContextParallel(flags.context_parallel())
        }
        Flag::KvOffloadingBackend if flags.moves(Flag::KvOffloadingSize) => return Ok(Vec::new()),
        Flag::ApiServerCount if flags.moves(Flag::DataParallelSize) => return Ok(Vec::new()),
        Flag::CompilationConfig
            if flags.moves(seat_flag) && graphs::differ_in_sizes(flags, flags.with(&[])) =>
        {
            largest_graph
        }
        _ if flags.moves(seat_flag) && graphs::SIZE_FLAGS.contains(&flag) => largest_graph,
        _ => return Err(not_modelled()),
    };
    Ok(vec![change])
}
