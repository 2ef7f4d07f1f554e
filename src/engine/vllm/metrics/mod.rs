//! vLLM's `/metrics`, under the names of every version.

mod names;
mod parse;

pub use self::names::NAMES;
pub use self::parse::parse;

#[cfg(test)]
mod tests {
    use crate::serving::{Counter, Scrape};

    fn parse(text: &str) -> Scrape {
        Scrape::parse(text).unwrap()
    }

    #[test]
    fn a_series_under_two_names_counts_once() {
        let scrape = parse(
            "vllm:time_per_output_token_seconds_count 7\nvllm:inter_token_latency_seconds_count 7\n\
             vllm:gpu_cache_usage_perc 0.5\nvllm:admission_rejections_total 3\nvllm_admission_rejections_total 3\n",
        );
        assert_eq!(scrape.total(|engine| engine.counters[Counter::Rejections]), 3.0);
        assert_eq!(scrape.total(|engine| engine.counters[Counter::TokenGaps]), 7.0);
        assert_eq!(scrape.total(|engine| engine.kv_usage), 0.5);
    }

    #[test]
    fn engines_stay_apart_and_finish_reasons_add_up() {
        let scrape = parse(
            r#"ray_vllm_request_success_total{engine="0",finished_reason="stop"} 2
               ray_vllm_request_success_total{engine="0",finished_reason="length"} 3
               ray_vllm_request_success_total{engine="1",finished_reason="stop"} 9
               ray_vllm_request_success_created{engine="1",finished_reason="stop"} 1.7e9"#,
        );
        let finished: Vec<_> =
            scrape.engines.values().map(|engine| engine.counters[Counter::Finished]).collect();
        assert_eq!(finished, [Some(5.0), Some(9.0)]);
    }

    #[test]
    fn the_api_servers_series_count_once_and_make_no_engine() {
        let scrape = parse(
            r#"vllm:num_requests_running{engine="0"} 1
               vllm:num_requests_running{engine="1"} 1
               http_requests_total{handler="/v1/completions",method="POST",status="5xx"} 3
               http_requests_total{handler="none",method="POST",status="4xx"} 9
               vllm:lora_requests_info{max_lora="1",running_lora_adapters="a",waiting_lora_adapters="a,b"} 9
               vllm:lora_requests_info{max_lora="1",running_lora_adapters="",waiting_lora_adapters=""} 8"#,
        );
        assert_eq!(scrape.engines.len(), 2);
        assert_eq!(scrape.total(|engine| engine.counters[Counter::ServerErrorReplies]), 3.0);
        assert_eq!(scrape.engines["0"].counters[Counter::ClientErrorReplies], Some(0.0));
        assert_eq!(scrape.total(|engine| Some(engine.adapters?.wanted)), 2.0);
        assert!(Scrape::parse("process_cpu_seconds_total 1").is_err());
    }

    #[test]
    fn no_cut_of_a_reply_is_a_restart() {
        let reply = |count: u32| {
            format!(
                "vllm:num_requests_running 1\nvllm:prompt_tokens_total {count}\n\
                 vllm:request_success_total{{finished_reason=\"stop\"}} {count}\n\
                 vllm:request_success_total{{finished_reason=\"length\"}} {count}\n\
                 vllm:generation_tokens_total {count}\n"
            )
        };
        for end in ["", "process_start_time_seconds 1700\n"] {
            let (before, whole) = (parse(&(reply(500) + end)), reply(600) + end);
            for cut in (0..whole.len()).filter_map(|length| Scrape::parse(&whole[..length]).ok()) {
                assert!(!cut.follows_restart_of(&before), "{cut:?}");
                assert!(!parse(&whole).follows_restart_of(&cut), "{cut:?}");
            }
            let restarted = reply(7);
            assert!(parse(restarted.rsplit_once("vllm:gen").unwrap().0).follows_restart_of(&before));
        }
    }

    #[test]
    fn a_restart_shows_in_a_fallen_counter_or_a_new_start_time() {
        let at = |tokens, start| {
            parse(&format!("vllm:generation_tokens_total {tokens}\nprocess_start_time_seconds {start}"))
        };
        assert!(!at(20, 1).follows_restart_of(&at(10, 1)));
        assert!(at(5, 1).follows_restart_of(&at(10, 1)));
        assert!(at(20, 2).follows_restart_of(&at(10, 1)));
    }
}
