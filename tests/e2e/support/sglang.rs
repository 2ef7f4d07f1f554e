//! An SGLang server in a steady state, reduced to the arithmetic of its metrics.

use std::fmt::Write;
use std::time::Instant;

use serde_json::{Value, json};

use super::recording::Recording;
use super::server::{Reply, Request};
use super::vllm::MODEL;

/// Before 1.0, `/server_info` gives these in clear.
pub const SECRETS: [&str; 4] = ["key-in-clear", "admin-in-clear", "tls-in-clear", "storage-in-clear"];
const PREFILL_SECONDS: f64 = 0.03;

/// Each client sends its next request when the last one ends. The figures are those of one engine.
#[derive(Clone, Copy, Debug)]
pub struct Sglang {
    pub version: &'static str,
    /// The groups of data-parallel attention, and the GPUs of each.
    pub groups: u32,
    pub ranks: u32,
    pub seats: f64,
    pub clients: f64,
    /// The requests that admission lets in, if the seats do.
    pub admitted: f64,
    pub pool_tokens: f64,
    pub step_seconds: f64,
    pub prompt_tokens: f64,
    pub output_tokens: f64,
    pub retractions_per_second: f64,
    /// What a request spends before it reaches the scheduler, or for 0.5 before its 50th token.
    pub front_end_seconds: f64,
}

/// 80 of its 96 clients wait for a seat.
pub const CAPPED: Sglang = Sglang {
    version: "1.0.1",
    groups: 1,
    ranks: 1,
    seats: 16.0,
    clients: 96.0,
    admitted: f64::MAX,
    pool_tokens: 255_000.0,
    step_seconds: 0.016,
    prompt_tokens: 500.0,
    output_tokens: 250.0,
    retractions_per_second: 0.0,
    front_end_seconds: 0.0,
};
pub const HEALTHY: Sglang = Sglang { seats: 2048.0, clients: 16.0, ..CAPPED };
pub const OLD: &str = "0.5.10";

impl Sglang {
    pub fn throughput(&self) -> f64 {
        f64::from(self.groups) * self.running() / self.step_seconds
    }

    /// Thirty seconds of its metrics, with its other endpoints.
    pub fn recording(self) -> Recording {
        let scrapes = (0..=30).map(|second| self.scrape(60.0 + f64::from(second)));
        Recording::of_scrapes(scrapes).with("models", models()).with("server_info", self.server_info())
    }

    /// The same on an H100, with its command line read. `settings` are what `/server_info` makes of the `flags`.
    pub fn started_with(self, flags: &str, settings: Value) -> Recording {
        let words = shlex::split(&format!("sglang serve --model-path {MODEL} --enable-metrics {flags}"));
        let mut info = self.server_info();
        settings.as_object().into_iter().flatten().for_each(|(name, value)| info[name] = value.clone());
        let hints = json!({ "gpu": "H100 SXM" });
        self.recording().with("cmdline", json!(words)).with("server_info", info).with("hints", hints)
    }

    /// Answers as a server that has run since `start`.
    pub fn answer(&self, request: &Request, start: Instant) -> Reply {
        match request.path.as_str() {
            "/metrics" => Reply::Body(self.scrape(60.0 + start.elapsed().as_secs_f64())),
            "/server_info" => Reply::Body(self.server_info().to_string()),
            "/v1/models" => Reply::Body(models().to_string()),
            _ => Reply::Status(404),
        }
    }

    pub fn server_info(&self) -> Value {
        let [key, admin, tls, storage] = SECRETS;
        let groups = f64::from(self.groups);
        let mut info = json!({
            "version": self.version, "model_path": MODEL, "dtype": "auto", "kv_cache_dtype": "auto",
            "tp_size": self.groups * self.ranks, "mem_fraction_static": 0.87, "page_size": 1,
            "max_running_requests": (self.seats < 2048.0).then_some((self.seats * groups) as u32),
            "chunked_prefill_size": 8192 / self.groups, "disaggregation_mode": "null",
            "max_total_num_tokens": self.pool_tokens,
            "internal_states": [{ "effective_max_running_requests_per_dp": self.seats, "api_key": key }],
            "api_key": key, "admin_api_key": admin, "ssl_keyfile_password": tls,
            "hicache_storage_backend_extra_config": json!({ "login": storage }).to_string(),
        });
        if self.version == OLD {
            info["cuda_graph_max_bs"] = 256.into();
            (info["dp_size"], info["enable_dp_attention"]) = (self.groups.into(), (self.groups > 1).into());
        } else {
            info["cuda_graph_config"] =
                json!({ "decode": { "backend": "full", "max_bs": self.seats.min(256.0) } });
            info["attn_dp_size"] = self.groups.into();
        }
        info
    }

    fn running(&self) -> f64 {
        self.clients.min(self.seats).min(self.admitted)
    }

    /// The metrics after it has worked for this long.
    pub fn scrape(&self, seconds: f64) -> String {
        let (is_old, running) = (self.version == OLD, self.running());
        let tokens = running / self.step_seconds * seconds;
        let requests = tokens / self.output_tokens;
        let (prompts, waiting) = (requests * self.prompt_tokens, self.clients - running);
        let used = running * (self.prompt_tokens + self.output_tokens / 2.0);
        let of_each_rank = [
            ("max_total_num_tokens", "", self.pool_tokens),
            ("queue_time_seconds_sum", "", waiting * seconds),
            ("queue_time_seconds_count", "", requests),
            ("per_stage_req_latency_seconds_sum", r#"stage="prefill_forward","#, requests * PREFILL_SECONDS),
            ("per_stage_req_latency_seconds_count", r#"stage="prefill_forward","#, requests),
            (
                "cuda_graph_passes_total",
                r#"mode="decode_cuda_graph","#,
                (tokens - requests) / running.max(1.0),
            ),
            ("num_retracted_requests_total", "", self.retractions_per_second * seconds),
        ];
        let of_first_rank = [
            // The gauge lacks the newcomer of the last prefill.
            ("num_running_reqs", "", (running - 1.0).max(0.0)),
            ("num_queue_reqs", "", waiting),
            ("token_usage", "", (used / self.pool_tokens * 100.0).round() / 100.0),
            ("num_used_tokens", "", used),
            ("cuda_graph_passes_total", r#"mode="prefill_none","#, requests),
            ("realtime_tokens_total", r#"mode="decode","#, if is_old { tokens } else { tokens - requests }),
            ("realtime_tokens_total", r#"mode="prefill_compute","#, prompts),
        ];
        let since_1_0 = [
            ("prefill_effective_tokens_total", r#"mode="input","#, prompts),
            ("max_running_requests_under_SLO", "", self.seats),
        ];
        let mut text = String::new();
        for rank in 0..self.groups * self.ranks {
            let group =
                if self.groups > 1 { format!(r#"dp_rank="{}","#, rank / self.ranks) } else { String::new() };
            let own = of_first_rank.iter().chain(since_1_0.iter().filter(|_| !is_old));
            for (name, label, value) in of_each_rank.iter().chain(own.filter(|_| rank % self.ranks == 0)) {
                let place = format!(r#"{group}engine_type="unified",pp_rank="0",tp_rank="{rank}""#);
                writeln!(text, r#"sglang:{name}{{{label}model_name="{MODEL}",{place}}} {value}"#).unwrap();
            }
        }
        let first_tokens = waiting * seconds + requests * (PREFILL_SECONDS + self.front_end_seconds);
        let gaps = (tokens - requests) * self.step_seconds;
        for (name, value) in [
            ("num_requests_total", requests),
            ("prompt_tokens_total", prompts),
            ("generation_tokens_total", tokens),
            ("time_to_first_token_seconds_count", requests),
            ("time_to_first_token_seconds_sum", first_tokens),
            ("inter_token_latency_seconds_count", tokens - requests),
            ("inter_token_latency_seconds_sum", gaps),
            ("e2e_request_latency_seconds_count", requests),
            ("e2e_request_latency_seconds_sum", first_tokens + gaps),
        ] {
            writeln!(text, r#"sglang:{name}{{model_name="{MODEL}"}} {}"#, value * f64::from(self.groups))
                .unwrap();
        }
        let open = self.clients * f64::from(self.groups);
        text + &format!("sglang:http_requests_active{{endpoint=\"/generate\",method=\"POST\"}} {open}\n")
    }
}

fn models() -> Value {
    json!({ "data": [{ "id": MODEL, "root": MODEL, "owned_by": "sglang", "max_model_len": 40960 }] })
}
