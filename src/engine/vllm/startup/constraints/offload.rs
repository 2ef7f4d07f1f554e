//! What offloading the KV cache to host memory needs. From `config/vllm.py` and `v1/kv_offload/`.

use super::{Constraint, EngineArgs, Flag, Platform};
use crate::engine::obstacles;
use crate::engine::vllm::cache::NATIVE_OFFLOAD;
use crate::serving::Obstacle;
use crate::serving::Severity::{Futile, Refused, Unsure};
use crate::units::Bytes;

pub const ALL: &[Constraint] = &[
    a_backend_is_named,
    the_backend_takes_a_size,
    no_other_connector_is_replaced,
    segments_stay_in_place,
    hybrid_layers_can_be_offloaded,
    the_host_has_memory_of_its_own,
];

const SIZE: &str = Flag::KvOffloadingSize.name();

/// The size for each engine, if an edit sets it.
fn new_size(args: &EngineArgs) -> Option<Bytes> {
    args.flags.changed(Flag::KvOffloadingSize)?;
    args.flags.number(Flag::KvOffloadingSize).map(|gib| Bytes::GIB * gib)
}

fn a_backend_is_named(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    new_size(args)?;
    Refused.unless(on.since(14, 0) || args.flags.kv_offload_backend().is_some(), || {
        format!("before 0.14 {SIZE} needs {} {NATIVE_OFFLOAD}", Flag::KvOffloadingBackend.name())
    })
}

fn the_backend_takes_a_size(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    new_size(args)?;
    Futile.unless(args.flags.offloads_natively(), || format!("LMCache sets its own size, and ignores {SIZE}"))
}

fn no_other_connector_is_replaced(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    new_size(args)?;
    let transfer = Flag::KvTransferConfig;
    let config = args.flags.text(transfer)?;
    let is_own = config.contains("OffloadingConnector") && !config.contains("MultiConnector");
    Futile.unless(is_own, || format!("{SIZE} would replace the connector of {}", transfer.name()))
}

/// The check was read in 0.35. The release that brought it is not known.
fn segments_stay_in_place(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    const VARIABLE: &str = "PYTORCH_CUDA_ALLOC_CONF";
    const EXPANDABLE: &str = "expandable_segments:True";
    new_size(args)?;
    let can_move = args.flags.variable(VARIABLE)?.contains(EXPANDABLE);
    let severity = if on.since(35, 0) { Refused } else { Unsure };
    severity.unless(!can_move || args.flags.is_on(Flag::EnableCumemAllocator), || {
        format!("{SIZE} does not go with {VARIABLE}={EXPANDABLE}")
    })
}

/// Without its hybrid KV manager, vLLM keeps every token of a sliding window, and cannot hold recurrent state.
fn hybrid_layers_can_be_offloaded(args: &EngineArgs, on: Platform) -> Option<Obstacle> {
    new_size(args)?;
    let is_hybrid =
        args.state.is_some() || args.server.model.is_some_and(|model| !model.keeps_whole_context());
    Futile.unless(!is_hybrid || on.since(21, 0), || {
        "before 0.21 offloading does not support sliding-window or recurrent layers".into()
    })
}

fn the_host_has_memory_of_its_own(args: &EngineArgs, _: Platform) -> Option<Obstacle> {
    new_size(args)?;
    obstacles::shared_host_memory(args.server)
}
