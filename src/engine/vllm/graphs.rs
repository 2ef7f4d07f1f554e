//! The steps for which vLLM captures CUDA graphs. A larger one is launched kernel by kernel.
//!
//! From `_set_cudagraph_sizes` in `config/vllm.py`.

use serde_json::Value;

use super::defaults::{NEWEST, is_sm100};
use super::edited_flags::Flags;
use super::flag::Flag;
use crate::catalog::Gpu;
use crate::engine::flags::Dialect;
use crate::serving::{Edit, Version};
use crate::units::Tokens;

/// Keys of `--compilation-config`. These two are in tokens, and apply to both prefill and decode steps.
const SIZES: &str = "cudagraph_capture_sizes";
const LARGEST: &str = "max_cudagraph_capture_size";
/// From 0.34 decoding has its own keys, which cannot be combined with the two above.
const DECODE_SIZES: &str = "decode_cudagraph_capture_request_sizes";
const DECODE_REQUESTS: &str = "max_decode_cudagraph_capture_requests";
const DECODE_TOKENS: &str = "max_decode_cudagraph_capture_tokens";
const SPLIT_KEYS: [&str; 4] = [
    DECODE_SIZES,
    DECODE_REQUESTS,
    "prefill_cudagraph_capture_token_sizes",
    "max_prefill_cudagraph_capture_tokens",
];

pub const SIZE_FLAGS: [Flag; 3] =
    [Flag::MaxCudagraphCaptureSize, Flag::CudagraphCaptureSizes, Flag::CudaGraphSizes];

/// vLLM's graph sizes are 1, 2, 4, then multiples of 8 up to this size, and multiples of 16 above it.
const COARSE_FROM: f64 = 256.0;
/// A larger step takes longer than launching its kernels does, so its graph would only cost memory.
const LARGEST_USEFUL: f64 = 2048.0;

/// The given flags that turn CUDA graphs off and can be removed. `--compilation-config` can turn them off too.
pub fn disabling_flags(flags: Flags) -> impl Iterator<Item = Flag> {
    let is_level_zero = flags.text(Flag::OptimizationLevel).is_some_and(|level| level == "0");
    let eager = flags.is_on(Flag::EnforceEager).then_some(Flag::EnforceEager);
    eager.into_iter().chain(is_level_zero.then_some(Flag::OptimizationLevel))
}

pub fn are_on(flags: Flags) -> bool {
    // Searches the text and does not parse it, since a log may truncate the object.
    let is_none =
        |config: String| config.replace(' ', "").to_lowercase().contains(r#""cudagraph_mode":"none""#);
    disabling_flags(flags).next().is_none() && !flags.text(Flag::CompilationConfig).is_some_and(is_none)
}

/// Whether decoding runs in one graph, attention included.
pub fn are_full(flags: Flags) -> bool {
    let mode = &flags.object(Flag::CompilationConfig)["cudagraph_mode"];
    let by_level = !matches!(flags.text(Flag::OptimizationLevel).as_deref(), Some("0" | "1"));
    !flags.is_on(Flag::EnforceEager)
        && mode.as_str().map_or(by_level, |mode| mode.to_uppercase().contains("FULL"))
}

/// The reason, if the flags give the graph sizes in two ways that vLLM does not accept together.
pub fn conflict(flags: Flags) -> Option<String> {
    let config = flags.object(Flag::CompilationConfig);
    let (listed, largest) = (listed(flags), flags.number(Flag::MaxCudagraphCaptureSize));
    let is_doubled =
        listed.is_some() && config[SIZES].is_array() || largest.is_some() && config[LARGEST].is_number();
    let (listed, largest) = (listed.or(last(&config[SIZES])), largest.or(config[LARGEST].as_f64()));
    if is_doubled || is_split(&config) && listed.or(largest).is_some() {
        return Some(format!("{} sets the sizes of the CUDA graphs already", Flag::CompilationConfig.name()));
    }
    let (listed, largest) = listed.zip(largest).filter(|(listed, largest)| listed != largest)?;
    Some(format!("the largest CUDA graph is given as {largest}, and listed as {listed}"))
}

/// The most decoding requests that a graph holds, where the operator chose the sizes.
pub fn captured_requests(flags: Flags) -> Option<f64> {
    given(flags).map(|tokens| tokens / (1.0 + flags.drafts()))
}

/// Whether two values of `--compilation-config` differ only in the sizes of the graphs.
pub fn differ_in_sizes(one: Flags, other: Flags) -> bool {
    let rest = |flags: Flags| {
        let mut fields = flags.object(Flag::CompilationConfig).as_object().cloned().unwrap_or_default();
        fields.retain(|key, _| !key.contains("cudagraph_capture"));
        fields
    };
    rest(one) == rest(other)
}

/// The edits that give a step of `batch` decoding requests a CUDA graph. Empty if it already has one.
///
/// `drafts` is the measured number of draft tokens, used where the flags do not give it. `seats` and `budget` are
/// the limits after the restart.
pub fn capturing(
    flags: Flags,
    gpu: Option<&Gpu>,
    batch: f64,
    seats: f64,
    drafts: f64,
    budget: Tokens,
) -> Vec<Edit> {
    let width = 1.0 + Some(flags.drafts()).filter(|given| *given > 0.0).unwrap_or(drafts.round());
    let mut config = flags.object(Flag::CompilationConfig);
    let version = flags.earliest_version().unwrap_or(NEWEST);
    let most = budget.0.min(LARGEST_USEFUL);
    let (needed, wanted) = ((batch * width).min(most), (on_grid(batch) * width).min(most));
    let wanted = if on_grid(wanted) == wanted { wanted } else { (round_up(batch, 16.0) * width).min(most) };
    let largest = given(flags).unwrap_or_else(|| by_default(version, gpu, seats, width));
    if !are_on(flags) || largest >= wanted || holds(largest, needed, width) {
        return Vec::new();
    }

    if is_split(&config) || config[DECODE_TOKENS].is_number() {
        let requests = (wanted / width).floor();
        extend(&mut config, DECODE_SIZES, requests);
        config[DECODE_REQUESTS] = whole(requests);
        raise(&mut config, DECODE_TOKENS, wanted);
        vec![flags.set(Flag::CompilationConfig, config)]
    } else if config[SIZES].is_array() || config[LARGEST].is_number() {
        extend(&mut config, SIZES, wanted);
        raise(&mut config, LARGEST, wanted);
        [flags.set(Flag::CompilationConfig, config)].into_iter().chain(removals(flags, &SIZE_FLAGS)).collect()
    } else if Flag::MaxCudagraphCaptureSize.since().is_some_and(|since| flags.launch.release.is_before(since))
    {
        // A single value makes vLLM capture all of its usual sizes up to that value.
        vec![flags.set(Flag::CudaGraphSizes, wanted)]
    } else {
        let lists = removals(flags, &[Flag::CudagraphCaptureSizes, Flag::CudaGraphSizes]);
        [flags.set(Flag::MaxCudagraphCaptureSize, wanted)].into_iter().chain(lists).collect()
    }
}

/// The edits that remove each flag in `these` that is set.
pub fn removals(flags: Flags, these: &[Flag]) -> impl Iterator<Item = Edit> {
    these.iter().filter(move |flag| flags.text(**flag).is_some()).map(move |flag| flags.remove(*flag))
}

/// The tokens of the largest decoding graph, where the operator chose it.
fn given(flags: Flags) -> Option<f64> {
    let config = flags.object(Flag::CompilationConfig);
    let requests = last(&config[DECODE_SIZES]).or(config[DECODE_REQUESTS].as_f64());
    let decoding =
        [requests.map(|requests| requests * (1.0 + flags.drafts())), config[DECODE_TOKENS].as_f64()];
    let largest = flags.number(Flag::MaxCudagraphCaptureSize).or(config[LARGEST].as_f64());
    (decoding.into_iter().flatten().reduce(f64::min))
        .or(listed(flags))
        .or(last(&config[SIZES]))
        .or(largest.map(|largest| (largest / spacing(largest)).floor() * spacing(largest)))
}

fn by_default(version: Version, gpu: Option<&Gpu>, seats: f64, width: f64) -> f64 {
    let since = |minor| version >= Version::new(minor, 0);
    let is_sm100 = gpu.and_then(|gpu| gpu.compute_capability).is_some_and(is_sm100);
    match () {
        // V0 captures graphs up to its seat cap, and the first V1 release has no flag for larger ones.
        () if !since(9) => f64::MAX,
        () if !since(10) => 512.0,
        () if !since(13) => (2.0 * seats).min(512.0),
        () if is_sm100 && since(35) => 8192.0,
        () => (2.0 * on_grid(seats) * width).min(if is_sm100 && since(28) { 1024.0 } else { 512.0 }),
    }
}

/// Whether a step fits the largest graph. It is padded to the next size, and with speculation to whole requests.
fn holds(largest: f64, tokens: f64, width: f64) -> bool {
    largest == tokens || round_up(on_grid(tokens), width) <= largest
}

fn spacing(size: f64) -> f64 {
    match size {
        ..2.0 => 1.0,
        ..4.0 => 2.0,
        ..8.0 => 4.0,
        ..COARSE_FROM => 8.0,
        _ => 16.0,
    }
}

fn on_grid(size: f64) -> f64 {
    round_up(size, spacing(size))
}

fn round_up(size: f64, step: f64) -> f64 {
    (size / step).ceil() * step
}

fn listed(flags: Flags) -> Option<f64> {
    let text = flags.text(Flag::CudagraphCaptureSizes).or_else(|| flags.text(Flag::CudaGraphSizes))?;
    text.split_whitespace().filter_map(Flag::parse_number).reduce(f64::max)
}

fn last(sizes: &Value) -> Option<f64> {
    // `-cc.cudagraph_capture_sizes+ 1,2` gives the sizes as strings.
    let number = |size: &Value| size.as_f64().or_else(|| size.as_str()?.parse().ok());
    sizes.as_array()?.iter().filter_map(number).reduce(f64::max)
}

fn is_split(config: &Value) -> bool {
    SPLIT_KEYS.iter().any(|key| !config[key].is_null())
}

fn whole(size: f64) -> Value {
    (size as u64).into()
}

fn raise(config: &mut Value, key: &str, size: f64) {
    if let Some(present) = config[key].as_f64() {
        config[key] = whole(size.max(present));
    }
}

/// Extends the list of sizes up to `largest`. Sizes 25% apart waste at most a fifth of a step on padding.
fn extend(config: &mut Value, key: &str, largest: f64) {
    let Some(from) = last(&config[key]).filter(|from| *from < largest) else { return };
    let next = |size: &f64| Some(on_grid((size * 1.25).max(size + 1.0).max(1.0)));
    let between = std::iter::successors(next(&from), next).take_while(|size| *size < largest);
    if let Some(sizes) = config[key].as_array_mut() {
        sizes.extend(between.chain([largest]).map(whole));
    }
}
