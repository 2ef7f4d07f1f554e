//! What must hold for every input, tried on generated ones. The seeds are fixed, so every run is the same.

mod ceiling;
mod command;
mod demand;
mod exposition;
mod noise;
mod reports;
mod scheduling;
mod simulation;
mod startup;
mod steady;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner, contextualize_config};

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for more cases, or others.
#[track_caller]
pub fn check<S: Strategy>(cases: u32, inputs: S, property: impl Fn(S::Value) -> TestCaseResult) {
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() };
    if let Err(failure) = TestRunner::new(contextualize_config(config)).run(&inputs, property) {
        panic!("{failure}");
    }
}

fn scrape<'a>(series: impl IntoIterator<Item = (&'a str, f64)>) -> String {
    series.into_iter().map(|(name, value)| format!("vllm:{name} {value}\n")).collect()
}
