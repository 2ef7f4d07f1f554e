//! The candidate that keeps cached prompts in host memory.

use crate::diagnose::candidate::{Candidate, Price};
use crate::diagnose::evidence::Evidence;
use crate::model::memory::Ledger;
use crate::serving::Change;
use crate::units::{Bytes, Tokens};

/// The share of the host's spare memory that a fix takes. The cache is pinned, so the rest must do for all else.
const MOST_OF_SPARE: f64 = 0.75;

/// The host memory that holds `tokens` for one engine, in requests of the measured length.
pub fn host_bytes(evidence: &Evidence, tokens: Tokens) -> Option<Bytes> {
    let (setup, context) = (evidence.setup, evidence.load?.requests.context);
    let on_each_gpu = match evidence.model.filter(|model| model.knows_model) {
        Some(model) => Ledger::of(&model.config).pool_of_tokens(tokens, context),
        None => setup.kv_pool_bytes? * (tokens / setup.kv_pool?.value),
    };
    Some(on_each_gpu * f64::from(setup.tensor_parallel.map_or(1, |gpus| gpus.value)))
}

/// The size of the largest tier of the prefix cache. The host also keeps what the GPU has, so the two do not add up.
pub fn present_cache(evidence: &Evidence) -> Option<Bytes> {
    let pool = host_bytes(evidence, evidence.setup.kv_pool?.value)?;
    Some(pool.max(evidence.setup.kv_offload.unwrap_or_default()))
}

/// The most host memory that each engine may take, where the host was read.
pub fn host_room(evidence: &Evidence) -> Option<Bytes> {
    let (setup, process) = (evidence.setup, evidence.setup.process.as_ref()?);
    // A container is created anew for the fix, and can then be given a larger /dev/shm.
    let shared =
        process.spare_shared_memory.filter(|_| setup.offloads_to_shared_memory && !process.is_contained());
    let spare = shared.into_iter().fold(process.spare_memory?, Bytes::min);
    Some((spare / setup.data_parallel().max(1) as f64 + setup.kv_offload.unwrap_or_default()) * MOST_OF_SPARE)
}

/// Proposes `wanted` host memory, or what the host can spare if that still enlarges the cache.
pub fn host_cache(evidence: &Evidence, wanted: Bytes) -> Option<Candidate> {
    let room = host_room(evidence).map_or(f64::MAX, |room| (room / Bytes::GIB).floor());
    let size = Bytes::GIB * (wanted / Bytes::GIB).ceil().min(room);
    let candidate = Candidate::new(Change::KvOffload(Some(size)), Price::HostMemory);
    (size > present_cache(evidence)?).then_some(candidate)
}
