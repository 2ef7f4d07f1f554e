//! The forms that a trace arrives in, and files that are none.

use serde_json::Value;

use super::gaps;
use super::timeline::{Timeline, run_on};
use crate::support::sandbox::profile;
use crate::support::{gzip, saved_on_windows};

#[track_caller]
pub fn assert_refused(contents: impl AsRef<[u8]>, reason: &str) {
    let run = run_on(contents, "");
    assert_eq!(run.stderr.lines().count(), 1, "{run:#?}");
    run.could_not_measure(reason);
}

#[test]
fn every_way_of_saving_a_trace_gives_one_answer() {
    let file = gaps().file();
    let (first_half, second_half) = file.split_at(file.len() / 2);
    let mut not_utf8 = file.clone().into_bytes();
    not_utf8[file.find("process_name").unwrap()] = 0xff;
    let forms = [
        gzip(&file),
        [gzip(first_half), gzip(second_half)].concat(),
        file.replace("\"kernel\"", "\"Kernel\"").replace("cuda_runtime", "Runtime").into_bytes(),
        file.replace("\"tid\": 0", "\"tid\": \"0\"").replace("}\n  ],", "},\n  ],").into_bytes(),
        not_utf8,
    ];
    let expected = gaps().report();
    for form in forms.into_iter().chain(saved_on_windows(&file)) {
        assert_eq!(run_on(form, "--format json").success().json(), expected);
    }
    let events_alone = serde_json::from_str::<Value>(&file).unwrap()["traceEvents"].to_string();
    assert_eq!(run_on(events_alone, "--format json").success().json()["verdict"], expected["verdict"]);
}

#[test]
fn a_trace_that_is_cut_anywhere_is_refused() {
    let file = gaps().file();
    for whole in [gzip(&file), file.into_bytes()] {
        for length in (2..whole.len()).step_by(whole.len() / 20).chain([whole.len() - 1]) {
            assert_refused(&whole[..length], "cut short");
        }
    }
}

#[test]
fn other_files_are_refused_with_the_reason() {
    let foreign = "neither a PyTorch profiler trace nor an Nsight Systems SQLite export";
    assert_refused("", "it is empty");
    assert_refused(gzip("\n"), "it is empty");
    assert_refused("<html>", foreign);
    assert_refused(b"\x7fELF\x02\x01\xff", foreign);
    assert_refused(r#"{"architectures": ["LlamaForCausalLM"]}"#, foreign);
    assert_refused("[1, 2]", "the entry at byte 1");
    assert_refused(gaps().file().replacen("\"dur\"", "\"length\"", 1), "no `dur`");
    assert_refused(gaps().file().repeat(2), "one trace at a time");
    assert_refused("NVIDIA Tegra Profiler Report 2026@2", "nsys export --type sqlite capture");
    assert_refused(Timeline::default().range("generate", 0, 10).file(), "async_llm");
    profile("trace cases").could_not_measure("it is a folder");
    profile("trace absent.json").could_not_measure("cannot read absent.json");
}

#[test]
fn what_is_beyond_the_limits_is_refused() {
    assert_refused(Timeline::default().kernel(&"k".repeat(5 << 20), 0, 1).file(), "over 4 MiB");
    assert_refused(format!(r#"[{{"ts": {}{}}}]"#, "[".repeat(200), "]".repeat(200)), "makes no sense");
    let mut timeline = Timeline::default();
    for gpu in 0..=128 {
        timeline.on_gpu(gpu).kernel("k", 0, 1);
    }
    assert_refused(timeline.file(), "more than 128 GPUs");
}
