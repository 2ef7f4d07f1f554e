//! What a server says about itself while it starts.

use super::server_args::ServerArgs;
use crate::engine::startup_log::{LineKind, LogFormat, MarkedLine, python, stored};
use crate::units::{Bytes, Tokens};

/// 1.0 prints its settings as a dictionary, and 0.5 as a constructor's call.
const SETTINGS: &str = "server_args={";

/// SGLang's start-up lines.
#[derive(Default)]
pub struct Lines;

impl LogFormat for Lines {
    const MARKERS: &'static [(&'static str, LineKind)] = &[
        (SETTINGS, LineKind::Arguments),
        ("server_args=ServerArgs(", LineKind::Arguments),
        ("Load weight end. elapsed=", LineKind::Weights),
        ("KV Cache is allocated. ", LineKind::KvMemory),
        ("max_total_num_tokens=", LineKind::KvTokens),
    ];
    const DRAFTS_FOLLOW: bool = true;

    /// SGLang's own prefix is `[2026-01-02 03:04:05 TP0] `. Whatever a container runtime adds stands before it.
    fn after_prefix(line: &str) -> Option<&str> {
        let is_stamp = |text: &str| {
            matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, b' ', _, _, b':', _, _, b':', ..])
        };
        let (at, _) = line.match_indices('[').find(|(at, _)| is_stamp(&line[at + 1..]))?;
        // A CSV export puts the line in quotes.
        let is_quoted = line[..at].trim_start_matches('"').replace(",\"", "").contains(['\'', '"']);
        Some(line[at..].split_once("] ").filter(|_| !is_quoted)?.1)
    }

    fn has_prefix(row: &str) -> bool {
        Self::after_prefix(row).is_some()
    }

    fn may_continue(line: &MarkedLine, _: &str) -> bool {
        match line.kind {
            LineKind::Arguments => !python::listing(line.detail).is_closed,
            _ => !line.detail.trim_end_matches('.').ends_with(" GB"),
        }
    }

    fn to_stored(line: &MarkedLine) -> String {
        match line.kind {
            LineKind::Arguments => {
                let settings = settings(line.detail).map(|settings| settings.to_json());
                stored(SETTINGS, settings.as_deref().map_or("", |json| json.trim_start_matches('{')))
            }
            _ => stored(line.marker, line.detail),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StartupLog {
    pub settings: Option<ServerArgs>,
    pub weights_per_gpu: Option<Bytes>,
    pub pool_per_gpu: Option<Bytes>,
    /// The next three are one engine's.
    pub pool: Option<Tokens>,
    pub seats: Option<f64>,
    pub max_context: Option<Tokens>,
}

/// Reads the text that the log's filter returned.
pub fn parse(essentials: &str) -> StartupLog {
    let found: Vec<_> = essentials.lines().filter_map(Lines::recognize).collect();
    let line = |kind| found.iter().find(|line| line.kind == kind).map(|line| line.detail);
    // A figure counts only if something follows it, as the line may be cut off.
    let figure = |kind, lead: &str| {
        let (digits, _) = line(kind)?.split_once(lead)?.1.split_once([',', ' '])?;
        digits.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0)
    };
    let keys_and_values =
        || Some(figure(LineKind::KvMemory, "K size: ")? + figure(LineKind::KvMemory, " V size: ")?);
    StartupLog {
        settings: line(LineKind::Arguments).and_then(settings),
        weights_per_gpu: figure(LineKind::Weights, "mem usage=").map(|size| Bytes::GIB * size),
        pool_per_gpu: figure(LineKind::KvMemory, "KV size: ")
            .or_else(keys_and_values)
            .map(|size| Bytes::GIB * size),
        pool: figure(LineKind::KvTokens, "").map(Tokens),
        seats: figure(LineKind::KvTokens, "max_running_requests="),
        max_context: figure(LineKind::KvTokens, "context_len=").map(Tokens),
    }
}

/// Reads the settings as they are recorded, or else as they were logged.
fn settings(detail: &str) -> Option<ServerArgs> {
    ServerArgs::of_reply(&format!("{{{detail}"))
        .or_else(|| ServerArgs::of_value(&python::listing(detail).fields.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::sglang::Sglang;
    use crate::engine::sglang::flag::Flag;
    use crate::serving::EngineKind;

    #[test]
    fn the_start_of_either_version_is_read_without_its_key() {
        for settings in [
            "ServerArgs(model_path='Org/M', api_key='hidden', tp_size=2, disaggregation_mode='null')",
            "{'model_path': 'Org/M', 'api_key': 'hidden', 'tp_size': 2, 'disaggregation_mode': 'null'}",
        ] {
            let mut filter = Sglang.log_filter();
            for line in [
                &format!("server_args={settings}"),
                "Load weight end. elapsed=9.1 s, type=Qwen3ForCausalLM, avail mem=50.10 GB, mem usage=14.00 GB.",
                "KV Cache is allocated. #tokens: 9000, K size: 2.00 GB, V size: 2.00 GB",
                "max_total_num_tokens=9000, max_running_requests=48, context_len=4096, available_gpu_mem=9.00 GB",
            ] {
                filter.push(&format!("[2026-01-02 03:04:05 TP0] {line}"));
            }
            let essentials = filter.finish();
            assert!(!essentials.contains("hidden"), "{essentials}");
            let log = parse(&essentials);
            assert_eq!(
                (log.pool, log.seats, log.max_context),
                (Some(Tokens(9000.0)), Some(48.0), Some(Tokens(4096.0)))
            );
            assert_eq!(
                [log.weights_per_gpu, log.pool_per_gpu],
                [14.0, 4.0].map(|size| Some(Bytes::GIB * size))
            );
            assert_eq!(log.settings.unwrap().flags().number(Flag::TpSize), Some(2.0));
        }
    }
}
