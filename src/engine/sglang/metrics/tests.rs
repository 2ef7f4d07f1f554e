use super::settings::Shown;
use crate::serving::{Counter, Scrape};

/// Each line is a series without its prefix.
fn scrape(series: &str) -> Scrape {
    Scrape::parse(&series.lines().map(|line| format!("sglang:{}\n", line.trim())).collect::<String>())
        .unwrap()
}

fn count(scrape: &Scrape, counter: Counter) -> f64 {
    scrape.total(|engine| engine.counters[counter])
}

#[test]
fn only_the_lowest_rank_of_each_engine_counts() {
    let read = scrape(
        r#"num_running_reqs{dp_rank="0",tp_rank="0",pp_rank="0"} 3
           num_running_reqs{dp_rank="0",tp_rank="1",pp_rank="0"} 3
           num_running_reqs{dp_rank="0",tp_rank="0",pp_rank="1"} 3
           num_running_reqs{dp_rank="1",tp_rank="2",pp_rank="0"} 5
           num_retracted_requests_total{dp_rank="1",tp_rank="2",pp_rank="0"} 7
           num_retracted_requests_total{dp_rank="1",tp_rank="3",pp_rank="0"} 7"#,
    );
    assert_eq!((read.total(|engine| engine.running), count(&read, Counter::Preemptions)), (8.0, 7.0));
    let shown = Shown::of(&read);
    assert_eq!((shown.gpus, shown.stages, shown.has_attention_groups), (Some(2.0), Some(2.0), true));
}

#[test]
fn rows_by_priority_are_parts_of_a_gauge_and_terms_of_the_front_ends_sums() {
    let read = scrape(
        r#"num_running_reqs{priority=""} 5
           num_running_reqs{priority="1"} 2
           num_running_reqs{priority="2"} 3
           num_requests_total{priority="1",is_streaming="true"} 10
           num_requests_total{priority="2",is_streaming="false"} 20"#,
    );
    assert_eq!((read.total(|engine| engine.running), count(&read, Counter::Finished)), (5.0, 30.0));
}

#[test]
fn tokens_are_counted_as_they_are_made_where_the_scheduler_does_so() {
    let ended =
        "num_running_reqs 1\ngeneration_tokens_total 40\nnum_requests_total 2\nqueue_time_seconds_count 3";
    let by_steps = format!("{ended}\nrealtime_tokens_total{{mode=\"decode\"}} 100");
    let recent = format!("{by_steps}\nprefill_effective_tokens_total{{mode=\"input\"}} 9");
    let tokens = [ended, &by_steps, &recent].map(|series| count(&scrape(series), Counter::OutputTokens));
    assert_eq!(tokens, [40.0, 100.0, 103.0]);
}

#[test]
fn a_prompt_that_is_computed_again_counts_once() {
    let read = scrape(
        r#"num_running_reqs 1
           realtime_tokens_total{mode="prefill_compute"} 900
           prefill_effective_tokens_total{mode="input"} 600
           prefill_effective_tokens_total{mode="device_hit"} 300
           prefill_effective_tokens_total{mode="host_hit"} 100
           hicache_host_total_tokens 5000"#,
    );
    let counters = [Counter::PromptTokens, Counter::ComputedPromptTokens, Counter::OffloadedHits];
    assert_eq!(counters.map(|counter| count(&read, counter)), [1000.0, 600.0, 100.0]);
}

#[test]
fn the_exact_use_of_the_pool_counts_only_if_it_is_the_fullest() {
    let usage = |rounded| {
        let series = format!(
            "num_running_reqs 1\ntoken_usage {rounded}\nnum_used_tokens 423\nmax_total_num_tokens 10000"
        );
        scrape(&series).total(|engine| engine.kv_usage)
    };
    assert_eq!([usage(0.04), usage(0.9)], [0.0423, 0.9]);
}

#[test]
fn drafts_follow_from_the_gauges_of_either_version() {
    for other in ["spec_num_draft_tokens 4", "spec_accept_rate 0.625"] {
        let read = scrape(&format!("num_running_reqs 1\nspec_accept_length 2.5\n{other}"));
        let step = read.engines[""].speculation.unwrap();
        assert_eq!((step.drafted, step.accepted), (3.0, 1.5), "{other}");
    }
}

#[test]
fn only_requests_for_tokens_are_replies() {
    let read = scrape(
        r#"num_running_reqs 1
           http_responses_total{endpoint="/v1/completions",method="POST",status_code="503"} 4
           http_responses_total{endpoint="/health",method="GET",status_code="503"} 50
           http_responses_total{endpoint="/flush_cache",method="POST",status_code="400"} 60"#,
    );
    assert_eq!([Counter::Replies, Counter::Rejections].map(|counter| count(&read, counter)), [4.0, 4.0]);
}

#[test]
fn a_collectors_names_are_read() {
    let read = Scrape::parse("sglang_num_running_reqs 2\nsglang_num_retracted_requests 3\n").unwrap();
    assert_eq!((read.total(|engine| engine.running), count(&read, Counter::Preemptions)), (2.0, 3.0));
}
