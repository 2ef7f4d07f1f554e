//! What the fuzzer found, each as the number that it changed in a seed.

use super::servers;

const ONE_GPU: &str = include_str!("../../fuzz/seeds/server/seq-limit");
const TWO_GPUS: &str = include_str!("../../fuzz/seeds/server/tp-over-pcie");

#[track_caller]
fn with_value(seed: &str, series: &str, value: &str) {
    let line = seed.lines().find(|line| line.starts_with(series)).expect("the seed has that series");
    servers::server(seed.replace(line, &format!("{series} {value}")).as_bytes());
}

#[track_caller]
fn with_flag(seed: &str, flag: &str, value: &str) {
    let (before, after) = seed.split_once(r#""--host""#).expect("the seed has a command line");
    servers::server(format!(r#"{before}"{flag}","{value}","--host"{after}"#).as_bytes());
}

#[test]
fn an_infinite_figure_is_rounded_and_plotted() {
    with_value(TWO_GPUS, "vllm:num_requests_running", "1.7e308|31");
    with_value(ONE_GPU, "vllm:generation_tokens_total", "+1.7e308");
}

#[test]
fn a_time_that_is_no_number_is_budgeted() {
    with_value(TWO_GPUS, "vllm:num_preemptions_total", "+1.7e308");
}

#[test]
fn a_search_below_the_least_float_ends() {
    with_flag(ONE_GPU, "--max-num-batched-tokens", "1e-320");
}

#[test]
fn billions_of_gpus_are_not_split_in_every_way() {
    with_flag(TWO_GPUS, "--tensor-parallel-size", "4294967295");
}

#[test]
fn scrapes_may_lie_further_apart_than_any_duration() {
    let scrape = |time| format!(r#"{{"t":{time},"source":"metrics","body":"vllm:num_requests_running 1"}}"#);
    let lines = [r#"{"format":"profile-recording","version":1}"#.to_owned(), scrape("1"), scrape("1e300")];
    servers::recording(lines.join("\n").as_bytes());
}
