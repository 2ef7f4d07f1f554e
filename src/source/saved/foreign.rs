//! What a file seems to be that holds no measurement, and what would work instead.

/// A file's first bytes, with the message for it.
const BINARY: [(&[u8], &str); 8] = [
    (b"\x89PNG", PICTURE),
    (b"\xff\xd8\xff", PICTURE),
    (b"%PDF", "it is a PDF. Give the log or the metrics as plain text"),
    (b"PK\x03\x04", ARCHIVE),
    (b"\xfd7zXZ", ARCHIVE),
    (b"BZh9", ARCHIVE),
    (b"SQLite format", "it is a SQLite database. Give an export of Nsight Systems to `profile trace`"),
    (b"NVIDIA Tegra Profiler", "it is a report of Nsight Systems. Export it to SQLite for `profile trace`"),
];
const PICTURE: &str = "it is a picture. Give the log's lines as text";
const ARCHIVE: &str =
    "it is an archive. Unpack it, and give the file in it; only gzip and zstd are read as they are";
pub const NOT_TEXT: &str =
    "it is not text. Give a server's log, its saved /metrics, a benchmark result or a recording";

/// Phrases near the start of a text, in lower case, with the message for it. The first that fits is taken.
const TEXTS: [(&[&str], &str); 9] = [
    (
        &["\"traceevents\"", "\"deviceproperties\""],
        "it seems to be a profiler's trace. Give it to `profile trace`",
    ),
    (
        &["\"architectures\"", "\"num_hidden_layers\""],
        "it seems to be a model's config.json. Give it with --model, and a server's log with --from",
    ),
    (
        &["\"schema\":"],
        "it seems to be a report of profile, which lacks what was read. Keep that with `profile diagnose --record FILE`",
    ),
    (
        &["\"resulttype\""],
        "it seems to be the answer to a query. Give the address of Prometheus itself with --prometheus",
    ),
    (
        &["serving benchmark result", "successful requests:"],
        "it seems to be what a benchmark printed. Have the benchmark save its result as JSON, and give that file",
    ),
    (
        &["nvidia-smi", "utilization.gpu"],
        "it seems to be from nvidia-smi, which says nothing of requests. Name the GPU with --gpu, and give the \
         server's log with --from",
    ),
    (
        &["<!doctype html", "<html"],
        "it is a web page. Save the log or /metrics as plain text, as `curl -o FILE URL` does",
    ),
    (
        &["{\"detail\":", "{\"error\":"],
        "it seems to be an error that a server answered with. Check the address, and save its /metrics again",
    ),
    (
        &["apiversion:", "services:"],
        "it seems to be a deployment's manifest. Give its command line with --command, and the server's log with --from",
    ),
];

pub fn binary(start: &[u8]) -> Option<&'static str> {
    BINARY.into_iter().find(|(magic, _)| start.starts_with(magic)).map(|(_, message)| message)
}

/// The message for a text with no stats line. `has_start` if it has a server's start-up lines.
pub fn text(head: &str, has_start: bool) -> &'static str {
    let lower = head.to_lowercase();
    let words: Vec<_> = head.split_whitespace().map(String::from).collect();
    let is_command = || (0..words.len()).any(|start| crate::engine::read_command(&words[start..]).is_some());
    match TEXTS.into_iter().find(|(phrases, _)| phrases.iter().any(|phrase| lower.contains(phrase))) {
        _ if has_start => {
            "it is a server's log with no line on its throughput. Give the log after some requests have come, with \
             stderr (2>&1); a server with its stats turned off, or with several API servers, writes none. Beside \
             another source, give this file with --server-log"
        }
        Some((_, message)) => message,
        None if is_command() => {
            "it seems to be a launch command, with no line on throughput. Give it with --command, and the server's \
             log with --from"
        }
        None => {
            "it is not a recording, a benchmark result, metrics, or a log with lines on throughput. Give a server's \
             log with its stderr (2>&1), or make a recording with `profile diagnose --record FILE`"
        }
    }
}
