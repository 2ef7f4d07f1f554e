//! `profile trace`, on small traces whose every figure is known, and on real ones.

mod files;
pub mod nsight;
pub mod timeline;

use std::fs;

use insta::assert_snapshot;
use serde_json::{Value, json};

use self::timeline::Timeline;
use crate::support::recording::{Recording, case};
use crate::support::sandbox::Sandbox;
use crate::support::vllm::CAPPED;
use crate::support::{assert_near, assert_says, shared};

const GEMM: &str = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute";
const ATTENTION: &str = "void flash::flash_fwd_kernel<Traits<128>>(Params)";
const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)";
const DECODE: &str = "execute_context_0(0)_generation_32(32)";
const PREFILL: &str = "execute_context_2(4000)_generation_30(30)";

#[track_caller]
fn assert_micros(seconds: &Value, expected: f64) {
    assert_near(seconds, expected * 1e-6, 1e-9);
}

/// One step that keeps the GPU busy.
fn step(annotation: &str) -> Timeline {
    let mut timeline = Timeline::default();
    timeline.range(annotation, 0, 20).launched(GEMM, 2, 10, 710).launched(ATTENTION, 6, 712, 1010);
    timeline
}

/// A gap of each kind, each of another length.
fn gaps() -> Timeline {
    let mut timeline = Timeline::default();
    timeline.launched(GEMM, 0, 10, 100).launched(GEMM, 4, 103, 200);
    // The host is in this call during the 3 µs above too, but that kernel was already queued.
    timeline.call("cudaStreamSynchronize", 20, 220).launched(GEMM, 220, 222, 300);
    timeline.range("step 1", 290, 1000).call("cudaMalloc", 300, 340).launched(GEMM, 340, 342, 400);
    timeline.range("prepare 7 inputs", 400, 900).launched(GEMM, 950, 952, 1000);
    timeline.launched(GEMM, 1080, 1082, 1100);
    timeline
}

#[test]
fn overlapping_work_is_busy_once() {
    let mut timeline = Timeline::default();
    timeline.kernel(GEMM, 100, 200).kernel(ATTENTION, 150, 250).kernel(GEMM, 160, 170).kernel(GEMM, 400, 500);
    timeline.copy("Memcpy HtoD (Pinned -> Device)", 480, 550).call("cudaDeviceSynchronize", 0, 9000);
    let device = &timeline.report()["devices"][0];
    assert_micros(&device["span_s"], 450.0);
    assert_micros(&device["busy_s"], 300.0);
    assert_micros(&device["idle_s"], 150.0);
    assert_micros(&device["exposed_host_copies_s"], 50.0);
    assert_micros(&device["time_by_class_s"]["matrix-products"], 210.0);
    assert_eq!(device["top_kernels"][0]["calls"], 3);
    assert_eq!(device["top_kernels"][1]["name"], "flash_fwd_kernel");
}

#[test]
fn each_gap_is_put_down_to_what_the_host_was_doing() {
    let device = &gaps().report()["devices"][0];
    let expected = [
        ("range", 550.0),
        ("unmarked", 80.0),
        ("allocation", 40.0),
        ("synchronisation", 20.0),
        ("launch", 8.0),
        ("queued", 3.0),
    ];
    for (cause, micros) in expected {
        assert_micros(&device["idle_by_cause_s"][cause], micros);
    }
    let longest = &device["longest_gaps"][0];
    assert_eq!(longest["name"], "prepare N inputs");
    assert_micros(&longest["start_s"], 390.0);
    assert_micros(&longest["time_s"], 552.0);
}

#[test]
fn a_thread_that_launches_nothing_is_not_blamed() {
    let mut timeline = gaps();
    timeline.on_thread(2).call("cudaEventSynchronize", 0, 1100).range("poll", 410, 890);
    assert_eq!(timeline.report(), gaps().report());
}

#[test]
fn a_host_bound_trace_as_text() {
    assert_snapshot!(gaps().text(""));
}

#[test]
fn a_memory_bound_trace_as_text_and_markdown() {
    assert_snapshot!(step(DECODE).text("") + "\n" + &step(DECODE).run("--format markdown").success().stdout);
}

#[test]
fn the_same_kernels_are_judged_by_the_size_of_their_step() {
    let middling = "execute_context_0(0)_generation_256(256)";
    let bounds =
        [DECODE, PREFILL, middling, "forward"].map(|name| step(name).report()["verdict"]["bound"].take());
    assert_eq!(bounds, ["memory", "compute", "compute-or-memory", "compute-or-memory"]);
}

#[test]
fn a_kernel_belongs_to_the_step_that_launched_it_however_late_it_runs() {
    let mut timeline = Timeline::default();
    timeline.range(PREFILL, 0, 10).launched(GEMM, 2, 100, 900);
    timeline.range(DECODE, 20, 30).launched(GEMM, 22, 900, 1000);
    let times = &timeline.report()["devices"][0]["time_by_resource_s"];
    assert_micros(&times["compute"], 800.0);
    assert_micros(&times["memory"], 100.0);
}

#[test]
fn a_collective_costs_only_what_no_kernel_hides() {
    let bound =
        |start| step(DECODE).kernel(ALL_REDUCE, start, start + 900).report()["verdict"]["bound"].take();
    assert_eq!([bound(1010), bound(200)], ["communication", "memory"]);
}

#[test]
fn the_verdict_is_of_the_gpu_that_the_others_wait_for() {
    let mut timeline = Timeline::default();
    timeline.on_gpu(2).kernel(GEMM, 10, 100).kernel(ALL_REDUCE, 100, 1000);
    timeline.on_gpu(5).kernel(GEMM, 10, 100).kernel(ALL_REDUCE, 990, 1000);
    timeline.on_gpu(7).kernel(GEMM, 10, 11);
    let report = timeline.report();
    assert_eq!((&report["verdict"]["bound"], &report["verdict_device"]), (&json!("host"), &json!(1)));
    assert_eq!((&report["devices"][1]["index"], &report["devices"][1]["id"]), (&json!(1), &json!(5)));
    assert_says(timeline.text("--device 2"), "✗ Communication-bound");
    assert_says(timeline.run("--device 0").exits(2).stderr, "It has 2, 5, 7");
}

#[test]
fn eager_mode_is_suspected_only_where_no_graph_ran() {
    assert_says(gaps().text(""), "--enforce-eager");
    assert!(!gaps().call("cudaGraphLaunch", 1090, 1092).text("").contains("--enforce-eager"));
}

#[test]
fn an_amd_gpu_gets_its_own_kernel_profiler() {
    let report = step(DECODE).call("hipGraphLaunch", 12, 14).report();
    assert_says(&report["verdict"]["kernel_command"], "rocprof-compute profile");
}

#[test]
fn names_reach_neither_the_terminal_nor_the_shell() {
    let name = "gemv_$HOME;`id`'\u{1b}[2J\n.*";
    let mut timeline = Timeline::default();
    timeline.kernel(name, 10, 1000).range("<b>\u{1b}]0;title\u{7}", 1000, 1100).kernel(name, 1100, 2000);
    assert!(!timeline.text("").contains(|c: char| c.is_control() && c != '\n'));
    assert!(!timeline.run("--format markdown").stdout.contains("<b>"));
    assert_says(&timeline.report()["verdict"]["kernel_command"], "regex:gemv_ --launch-count");
}

#[test]
fn real_traces_give_the_published_figures() {
    let Some(folder) = shared("traces") else { return };
    let sandbox = Sandbox::new();
    sandbox.link("traces", &folder);
    let table = fs::read_to_string(folder.join("expected.tsv")).unwrap();
    assert!(table.lines().count() > 1);
    for row in table.lines().skip(1) {
        let [file, index, span_ms, busy_ms, ..] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let report = sandbox.run(&format!("trace traces/{file} --format json")).success().json();
        let device = &report["devices"][index.parse::<usize>().unwrap()];
        assert_near(&device["span_s"], span_ms.parse::<f64>().unwrap() / 1e3, 0.005);
        assert_near(&device["busy_s"], busy_ms.parse::<f64>().unwrap() / 1e3, 0.005);
        let other = device["time_by_class_s"]["other"].as_f64().unwrap_or(0.0);
        assert!(other <= 0.1 * device["busy_s"].as_f64().unwrap(), "{file}: {other} s are of no class");
    }
}

#[test]
fn a_diagnosis_says_how_to_trace_only_when_it_cannot_see_further() {
    let diagnose = |recording: Recording| {
        Sandbox::with(&recording)
            .run("diagnose --from run.jsonl --gpu h100-sxm --tensor-parallel-size 1")
            .success()
            .stdout
    };
    let queue_with_free_seats = diagnose(CAPPED.started_with("--max-num-seqs 256"));
    assert_says(&queue_with_free_seats, "--profiler-config.torch_profiler_dir=");
    assert_says(&queue_with_free_seats, "/start_profile && sleep 1 && curl");
    // Without the GPU's readings and the command line, nothing explains an eager server's long steps.
    let from_afar = |name| diagnose(Recording::open(&case(name)).only(&["metrics", "version", "models"]));
    assert_says(from_afar("eager"), "profile trace");
    assert!(!from_afar("eager.graphs").contains("profile trace"));
}
