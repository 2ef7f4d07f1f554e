//! A printed command starts: from generated servers, through their diagnosis, to vLLM's own conditions.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

use super::check;
use super::startup::{Release, Start};
use super::steady::{Circumstances, Oddity};
use crate::catalog::{self, Gpu, Model};
use crate::diagnose::{History, diagnose};

const RELEASES: &[Release] =
    &[(6, 6), (7, 3), (8, 0), (9, 0), (11, 0), (20, 0), (31, 0), (33, 0), (35, 0), (35, 0)];
const GPUS: &[&str] =
    &["T4", "L4", "RTX 4090", "L40S", "A100 SXM 80GB", "H100 SXM", "B200", "GB10", "MI300X"];
/// How often a setting is made, and the ways to make it.
const SETTINGS: &[(f64, &[&str])] = &[
    (0.9, &["--max-model-len 512", "--max-model-len=4096", "--max_model_len 32K"]),
    (0.3, &["-tp 2", "--tensor-parallel-size 4", "--tensor_parallel_size=8"]),
    (0.1, &["--quantization fp8", "--quantization awq"]),
    (0.1, &["--kv-cache-dtype fp8"]),
    (0.1, &["--cpu-offload-gb 2", "--cpu-offload-gb 10"]),
    (0.4, &["--gpu-memory-utilization 0.5", "--gpu-memory-utilization=.8"]),
    (0.3, &["--kv-cache-memory-bytes 2G", "--kv-cache-memory-bytes 16G", "--num-gpu-blocks-override 4096"]),
    (0.4, &["--max-num-batched-tokens 256", "--max-num-batched-tokens 1K", "--max_num_batched_tokens=4096"]),
    (0.5, &["--max-num-seqs 8", "--max_num_seqs=64", "--max-num-seqs 4 --max-num-seqs 200"]),
    (0.3, &["--max-num-active-seqs 8", "--max-num-active-seqs 200"]),
    (0.3, &["--max-num-scheduled-tokens 256", "--max-num-scheduled-tokens 1024"]),
    (0.1, &["--long-prefill-token-threshold 2048"]),
    (0.1, &["--no-enable-chunked-prefill"]),
    (0.2, &["--no-enable-prefix-caching"]),
    (0.2, &["--enforce-eager", "-O0", "--enforce-eager -O0"]),
    (0.3, &["--enable-lora", "--enable-lora --max-loras 2 --max-cpu-loras 2"]),
    (0.3, &[r#"--speculative-config '{"method":"ngram","num_speculative_tokens":5}'"#]),
    (0.1, &["--api-server-count 2"]),
    (0.2, &["--attention-backend TRITON_ATTN", "--attention-backend FLASH_ATTN"]),
    (0.2, &["--max-cudagraph-capture-size 16", "--cuda-graph-sizes 8"]),
];

#[derive(Clone)]
struct Server {
    start: Start,
    flags: Vec<String>,
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Start { release, gpu, checkpoint, .. } = &self.start;
        write!(formatter, "{release:?} on {}: {} {}", gpu.name, checkpoint.name, self.flags.join(" "))
    }
}

/// With those of the settings that it starts with, in their order.
fn server(release: Release, gpu: &Gpu, model: &Model, settings: Vec<Option<&str>>) -> Option<Server> {
    let with =
        |flags: Vec<String>| Server { start: Start::new(release, gpu.clone(), model.clone(), &flags), flags };
    let starts = |server: &Server| server.start.obstacle().is_none();
    let server = settings.into_iter().flatten().fold(with(Vec::new()), |server, setting| {
        let next = with([server.flags.clone(), shlex::split(setting).unwrap()].concat());
        if starts(&next) || !starts(&server) { next } else { server }
    });
    Some(server).filter(starts)
}

fn servers() -> impl Strategy<Value = Server> {
    let gpus: Vec<_> = GPUS.iter().map(|name| catalog::gpu_named(name).unwrap()).collect();
    let settings: Vec<_> = SETTINGS.iter().map(|(often, ways)| weighted(*often, select(*ways))).collect();
    (select(RELEASES), select(gpus), select(catalog::models()), settings)
        .prop_filter_map("it does not start", |(release, gpu, model, settings)| {
            server(release, &gpu, &model, settings)
        })
}

prop_compose! {
    fn circumstances()(
        clients in select(&[7.0, 60.0, 190.0, 600.0, 3000.0]),
        (prompt, output) in select(&[(20.0, 200.0), (500.0, 200.0), (6000.0, 20.0)]),
        adapters in select(&[1, 1, 6]),
        busy in select(&[0.99, 0.99, 0.6]),
        front_end in select(&[0.0, 0.0, 0.0, 30.0]),
        oddity in weighted(0.4, select(&[Oddity::LongPrompt, Oddity::Shift, Oddity::GpuUnread])),
    ) -> Circumstances {
        Circumstances { clients, prompt, output, adapters, busy, front_end, oddity }
    }
}

#[test]
fn every_command_meets_the_conditions_of_a_start() {
    let changed = RefCell::new(BTreeMap::<_, u32>::new());
    check(300, (servers(), circumstances()), |(Server { start, flags }, circumstances)| {
        // A stated limit: a GPU that was not read is taken for Ampere or later, with memory of its own.
        let is_unusual = start.is_before_ampere() || start.gpu.unified_memory;
        prop_assume!(!(is_unusual && circumstances.oddity == Some(Oddity::GpuUnread)));
        let program = ["vllm", "serve", &start.checkpoint.name].map(String::from);
        let observation = start.measure(&[&program[..], &flags].concat(), circumstances);
        let diagnosis = diagnose(&observation, &History::default(), &[]);
        // A held cause or a runner-up has its turn in a later round.
        for fix in
            diagnosis.primary().into_iter().chain(&diagnosis.held).flat_map(|found| &found.choice.fixes)
        {
            let command = observation.setup.restart_command(&fix.edits).unwrap().to_string();
            let words = shlex::split(&command).unwrap();
            let flags = words.strip_prefix(&program).unwrap();
            let again = Start::new(start.release, start.gpu.clone(), start.checkpoint.clone(), flags);
            prop_assert_eq!(again.obstacle(), None, "{}", command);
            let host_keeps = |start: &Start| 1.0 - start.memory_used() / start.gpu.memory;
            let spares_host = host_keeps(&again) >= host_keeps(&start).min(0.2) - 1e-6;
            prop_assert!(!start.gpu.unified_memory || spares_host, "{}", command);
            let seats =
                |start: &Start| start.number("--max-num-active-seqs").or(start.number("--max-num-seqs"));
            prop_assert!(seats(&again) <= seats(&start) || again.captures_its_seats(), "{}", command);
            for change in &fix.edits {
                *changed.borrow_mut().entry(change.flag.clone()).or_default() += 1;
            }
        }
        Ok(())
    });
    let changed = changed.into_inner();
    assert!(changed.values().sum::<u32>() >= 200 && changed.len() >= 15, "too few commands: {changed:?}");
}

#[test]
fn a_smaller_cache_type_is_no_fix_for_a_fixed_number_of_blocks() {
    let (gpu, model) = (catalog::gpu_named("H100 SXM").unwrap(), catalog::model_named("Qwen3-8B").unwrap());
    let load = Circumstances {
        clients: 190.0,
        prompt: 500.0,
        output: 200.0,
        adapters: 1,
        busy: 0.99,
        front_end: 0.0,
        oddity: None,
    };
    let advises_fp8_cache = |sizing: &str| {
        let words =
            shlex::split(&format!("vllm serve {} --max-model-len 4096 {sizing}", model.name)).unwrap();
        let observation = Start::new((35, 0), gpu.clone(), model.clone(), &words[3..]).measure(&words, load);
        let diagnosis = diagnose(&observation, &History::default(), &[]);
        let mut changes = diagnosis.primary().unwrap().choice.fixes.iter().flat_map(|fix| &fix.edits);
        changes.any(|change| change.flag == "--kv-cache-dtype")
    };
    assert!(advises_fp8_cache("--kv-cache-memory-bytes 2G"));
    assert!(!advises_fp8_cache("--num-gpu-blocks-override 1024"));
}
