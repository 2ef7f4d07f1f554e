//! One binary for all the harnesses in `src/fuzzing`, so that it is linked once. `HARNESS` names one.

#![no_main]

use std::sync::LazyLock;

use vllm_profile::fuzzing::{HARNESSES, Harness};

static HARNESS: LazyLock<Harness> = LazyLock::new(|| {
    let wanted = std::env::var("HARNESS").unwrap_or_default();
    HARNESSES.iter().find(|(name, _)| *name == wanted).expect("HARNESS names a folder in fuzz/seeds").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| HARNESS(input));
