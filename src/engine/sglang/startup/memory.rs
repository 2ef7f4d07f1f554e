//! What must fit the GPU's memory. SGLang sizes its pool by a share, and does not try whether the rest is enough.

use super::Constraint;
use crate::catalog::{Model, WeightFormat};
use crate::engine::sglang::edited_flags::{Flags, kv_type};
use crate::engine::sglang::flag::Flag::{
    self, EpSize, KvCacheDtype, MaxTotalTokens, MemFractionStatic, Quantization,
};
use crate::model::memory::{Ledger, UNIFIED_SHARE};
use crate::serving::Severity::{Refused, Unsafe, Unsure};
use crate::serving::{KvSize, Obstacle, ServerFacts};
use crate::units::{Bytes, Tokens};
use crate::words::gib;

pub const ALL: &[Constraint] =
    &[the_weights_leave_a_pool, the_rest_is_enough, the_host_keeps_its_memory, offloaded_weights_can_return];

/// The share of a GPU that is left beside the ledger's working memory, for NCCL, the graphs of prefills and
/// fragmentation. A server that runs out of it does so under load, and not at its start.
const MARGIN: f64 = 0.06;

/// The model as `flags` would serve it.
fn served(server: ServerFacts, flags: Flags) -> Option<Model> {
    let format = flags.text(Quantization).and_then(|method| WeightFormat::named(&method));
    let stored = server.checkpoint?;
    Some(
        format
            .filter(|_| !stored.is_quantized())
            .map_or_else(|| stored.clone(), |format| stored.quantized(format)),
    )
}

fn ledger<'a>(server: ServerFacts, flags: Flags, model: &'a Model) -> Option<Ledger<'a>> {
    let cache = kv_type(flags.text(KvCacheDtype).as_deref().unwrap_or("auto"))?;
    Some(Ledger {
        model,
        tensor_parallel: flags.gpus_per_engine(),
        data_parallel: flags.attention_groups() as u32,
        expert_parallel: flags.number(EpSize) > Some(1.0),
        context_parallel: flags.setup.context_parallel,
        kv_bytes_per_element: cache.bytes_per_element(Some(model)),
        token_budget: flags.token_budget(server.gpu_memory)?,
        // The default seats are never all taken, and only the graphs' buffers are held for good.
        seats: flags.largest_graph(server.gpu_memory),
        has_cuda_graphs: flags.has_graphs(),
        offloaded: Bytes::GIB * flags.number(Flag::CpuOffloadGb).unwrap_or(0.0),
        kv_size: KvSize::Static(flags.static_share(server.gpu_memory)?),
    })
}

/// What decides the size of the pool under `flags`.
pub fn kv_size(server: ServerFacts, flags: Flags) -> Result<KvSize, String> {
    let share = flags.static_share(server.gpu_memory).map(KvSize::Static);
    let unread =
        || format!("the present {} was not read. Give --server-log or --gpu", MemFractionStatic.name());
    match flags.number(MaxTotalTokens).map(Tokens) {
        Some(cap) if flags.moves(MaxTotalTokens) => {
            let model =
                served(server, flags).ok_or("a pool in tokens needs the model's size. Give --model")?;
            let ledger = ledger(server, flags, &model).ok_or_else(unread)?;
            let capped =
                ledger.pool_of_tokens(cap, flags.setup.max_context.map_or(cap, |longest| longest.value));
            let binds = server.gpu.is_none_or(|gpu| capped < ledger.estimated_pool(gpu));
            Ok(if binds { KvSize::Bytes(capped) } else { ledger.kv_size })
        }
        Some(_) if flags.setup.kv_size == KvSize::Blocks => Ok(KvSize::Blocks),
        _ => share.ok_or_else(unread),
    }
}

/// Where no GPU was read, its memory follows from the share of it that the weights and the pool take.
fn with_implied_memory(server: ServerFacts) -> ServerFacts {
    let setup = server.setup;
    let implied = || match setup.kv_size {
        KvSize::Static(share) => Some((setup.weights_per_gpu? + setup.kv_pool_bytes?) / share),
        _ => None,
    };
    ServerFacts { gpu_memory: server.gpu_memory.or_else(implied), ..server }
}

/// The largest share with which steps are sure of their memory: SGLang's own, or more where the ledger allows it.
fn safe_share(server: ServerFacts, flags: Flags) -> Option<f64> {
    let (memory, model) = (server.gpu_memory?, served(server, flags));
    let working = model.as_ref().and_then(|model| Some(ledger(server, flags, model)?.working_memory()));
    // The ledger does not know a draft model, or the buffers of data-parallel attention.
    let is_plain = flags.text(Flag::SpeculativeAlgorithm).is_none() && flags.attention_groups() == 1.0;
    let by_ledger = ((1.0 - MARGIN - working.filter(|_| is_plain).map_or(1.0, |working| working / memory))
        * 100.0)
        .floor()
        / 100.0;
    Some(by_ledger.max(flags.default_static_share(memory)))
}

/// The pool with all the memory that a flag now withholds from it. `None` where none is withheld.
pub fn largest_pool(server: ServerFacts, flags: Flags) -> Option<KvSize> {
    let server = with_implied_memory(server);
    let present = flags.static_share(server.gpu_memory)?;
    if flags.setup.kv_size == KvSize::Blocks {
        return Some(KvSize::Static(present));
    }
    // Where the server chose less than it usually does, as for an image encoder, it knows of memory that we do not.
    let usual = flags.default_static_share(server.gpu_memory?);
    let unexplained =
        if flags.is_set(MemFractionStatic) { 0.0 } else { ((usual - present) * 100.0).floor().max(0.0) };
    let safe = (((safe_share(server, flags)? * 100.0).round() - unexplained) / 100.0)
        .min(if server.has_unified_memory { UNIFIED_SHARE } else { 1.0 });
    // The default is an estimate of ours, and may be off by this much.
    (safe > present + 0.01).then_some(KvSize::Static(safe))
}

fn the_weights_leave_a_pool(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let model = served(server, flags)?;
    let ledger = ledger(server, flags, &model)?;
    Refused.unless(ledger.estimated_pool(server.gpu?) > Bytes(0.0), || {
        format!("the weights ({} a GPU) would leave no memory for the KV cache", gib(ledger.weights()))
    })
}

fn the_rest_is_enough(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let server = with_implied_memory(server);
    let (memory, name) = (server.gpu_memory?, MemFractionStatic.name());
    let spare = |flags: Flags| Some(safe_share(server, flags)? - flags.static_share(Some(memory))?);
    // What the running server has got by with is enough too.
    let proven = spare(flags.with(&[])).filter(|_| server.is_running).unwrap_or(0.0).min(0.0);
    let (share, is_capped) = (flags.static_share(Some(memory))?, flags.number(MaxTotalTokens).is_some());
    Unsure.unless(is_capped || !flags.is_set(MemFractionStatic) || spare(flags)? >= proven - 0.01, || {
        format!(
            "{name} {share} leaves {} for activations and graphs, which may run out under load",
            gib(memory * (1.0 - share))
        )
    })
}

fn the_host_keeps_its_memory(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    let share = flags.changed(MemFractionStatic).and(flags.number(MemFractionStatic))?;
    let most = flags.setup.memory_share.map_or(UNIFIED_SHARE, |present| present.value.max(UNIFIED_SHARE));
    Unsafe.unless(!server.has_unified_memory || share <= most, || {
        format!(
            "this GPU's memory is the host's too. Stay within {} {UNIFIED_SHARE}",
            MemFractionStatic.name()
        )
    })
}

fn offloaded_weights_can_return(server: ServerFacts, flags: Flags) -> Option<Obstacle> {
    Unsure.unless(!flags.moves(Flag::CpuOffloadGb) || server.model.is_some() && server.gpu.is_some(), || {
        "it is not known whether the weights fit the GPU. Give --gpu and --model".into()
    })
}
