//! One binary for all the harnesses in `fuzz/harnesses`, so that it is linked once. `HARNESS` names one.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use vllm_profile::fuzzing::{HARNESSES, Harness};

/// At the edges of their types.
const NUMBERS: &str = "0 1 2 3 -1 0.4 1e-320 1e-9 1e9 1e15 1e300 1.7e308 -1e308 NaN Inf 1024 65535 16777216 \
    4294967295 9223372036854775807 18446744073709551615";

static HARNESS: LazyLock<Harness> = LazyLock::new(|| {
    let wanted = std::env::var("HARNESS").unwrap_or_default();
    HARNESSES.iter().find(|(name, _)| *name == wanted).expect("HARNESS names a folder in fuzz/seeds").1
});

fuzz_target!(|input: &[u8]| HARNESS(input));

// Changed bytes mostly spoil the syntax. Half of the time a whole number changes, to reach the arithmetic.
fuzz_mutator!(|buffer: &mut [u8], length: usize, most: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    match with_other_number(&buffer[..length], &mut random).filter(|new| new.len() <= most && random.bool()) {
        Some(new) => {
            buffer[..new.len()].copy_from_slice(&new);
            new.len()
        }
        None => fuzzer_mutate(buffer, length, most),
    }
});

fn with_other_number(input: &[u8], random: &mut fastrand::Rng) -> Option<Vec<u8>> {
    let is_start = |at: &usize| input[*at].is_ascii_digit() && b" \n\0\"+|:=[,".contains(&input[at - 1]);
    let start = random.choice((1..input.len()).filter(is_start).collect::<Vec<_>>())?;
    let length = input[start..].iter().take_while(|byte| b"0123456789.e+-".contains(byte)).count();
    let number = random.choice(NUMBERS.split(' ').collect::<Vec<_>>())?;
    Some([&input[..start], number.as_bytes(), &input[start + length..]].concat())
}
