//! What no vLLM sends is refused with its cause, under a cap on memory and time.

use std::io::Write;
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::sandbox::{Run, Sandbox, diagnose};
use crate::support::says;
use crate::support::server::{Reply, Server};
use crate::support::vllm::CAPPED;

fn first_contact(reply: impl Fn() -> Reply + Send + Sync + 'static) -> Run {
    Sandbox::new().run_capped(&format!("diagnose --url {}", Server::start(move |_| reply()).address()))
}

fn body(text: String) -> Run {
    first_contact(move || Reply::Body(text.clone()))
}

#[test]
fn a_server_that_never_answers() {
    first_contact(|| Reply::Silence).could_not_measure("no answer within 10 s");
}

#[test]
fn a_body_that_drips() {
    first_contact(|| Reply::Endless("#".into(), Duration::from_millis(100)))
        .could_not_measure("had not ended after 10 s");
}

#[test]
fn a_body_without_end() {
    first_contact(|| Reply::Endless("# more\n".repeat(100_000), Duration::ZERO))
        .could_not_measure("over 64 MB");
}

#[test]
fn a_body_that_unpacks_to_gigabytes_or_not_at_all() {
    let megabyte = vec![b'#'; 1 << 20];
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    // Its header with the first megabyte, and then a megabyte that can be repeated.
    let [start, more] = [(); 2].map(|()| {
        gzip.write_all(&megabyte).and_then(|()| gzip.flush()).unwrap();
        std::mem::take(gzip.get_mut())
    });
    let zstd = zstd::encode_all(&megabyte[..], 1).unwrap().repeat(4000);
    for (encoding, body) in [("gzip", [start, more.repeat(4000)].concat()), ("zstd", zstd)] {
        first_contact(move || Reply::Encoded(encoding, body.clone())).could_not_measure("over 64 MB");
    }
    first_contact(|| Reply::Encoded("br", b"any".to_vec())).could_not_measure("other than gzip");
    first_contact(|| Reply::Encoded("gzip", b"plain".to_vec())).could_not_measure("damaged");
}

#[test]
fn too_many_series_engines_or_buckets_or_too_long_a_line() {
    let lines = |count, line: fn(u32) -> String| body((0..count).map(|index| line(index) + "\n").collect());
    lines(1_000_001, |_| "a 1".into()).could_not_measure("over 1000000 series");
    lines(9000, |engine| format!("vllm:num_requests_running{{engine=\"{engine}\"}} 1"))
        .could_not_measure("over 2000 engines");
    lines(9000, |edge| format!("vllm:e2e_request_latency_seconds_bucket{{le=\"{edge}\"}} 1"))
        .could_not_measure("over 1000 buckets");
    lines(1, |_| format!("vllm:num_requests_running{{model_name=\"{}\"}} 1", "m".repeat(2 << 20)))
        .could_not_measure("bytes in one line");
}

#[test]
fn a_login_page_a_closed_door_or_no_engine_metrics() {
    body("\n<!doctype html><form>Sign in".into()).could_not_measure("web page");
    // All that vLLM exports under --disable-log-stats.
    body("process_open_fds 9\nhttp_request_duration_highr_seconds_count 0\n".into())
        .could_not_measure("start it without --disable-log-stats");
    body(String::new()).could_not_measure("no metrics of vLLM or SGLang");
    first_contact(|| Reply::Status(401)).could_not_measure("--api-key");
    first_contact(|| Reply::Status(429)).could_not_measure("rate limit");
    first_contact(|| Reply::Status(404)).could_not_measure("404");
    first_contact(|| Reply::Status(503)).could_not_measure("may be starting");
    first_contact(|| Reply::HangUp).could_not_measure("Check the address");
    first_contact(|| Reply::RedirectTo("/metrics".into())).could_not_measure("in a circle");
}

#[test]
fn a_side_endpoint_that_is_bottomless_or_a_login_page_costs_only_itself() {
    let server = CAPPED.serve_except(|request, _| match request.path.as_str() {
        "/metrics" => None,
        "/version" => Some(Reply::Body("<input name=csrf value=page-secret>".into())),
        _ => Some(Reply::Body(format!("{{\"data\": {}", "[{\"vllm_config\":".repeat(100_000)))),
    });
    let sandbox = Sandbox::new();
    let run = sandbox.run_capped(&format!(
        "diagnose --url {} --duration 10s --record run --format json",
        server.address()
    ));
    assert_eq!(run.success().json()["cause"]["id"], "concurrency-limit");
    assert!(!sandbox.read("run").contains("page-secret"));
}

#[test]
fn an_exporter_with_no_reading_that_is_known_is_named_in_the_report() {
    let gpu = r#"{gpu="0",modelName="NVIDIA H100 80GB HBM3"}"#;
    for (body, is_of_use) in [
        ("node_load1 0.5\n".into(), false),
        (String::new(), false),
        (format!("DCGM_FI_DEV_OF_A_LATER_RELEASE{gpu} 1\n"), false),
        (format!("DCGM_FI_DEV_GPU_UTIL_RATIO{gpu} 0.9\n"), true),
    ] {
        let report = diagnose(&CAPPED.recording().with_each_second("dcgm", |_| body.clone()));
        assert_eq!(says(&report["notes"].to_string(), "none of dcgm-exporter's"), !is_of_use, "{report:#}");
        assert_eq!(report["server"]["gpu"] == "H100 SXM", body.contains("H100"));
    }
}

#[test]
fn https_to_a_plain_server_or_a_key_of_two_lines() {
    let (server, _) = CAPPED.serve();
    Sandbox::new()
        .run_capped(&format!("diagnose --url {} --api-key 'a\nb'", server.address()))
        .could_not_measure("--api-key holds a line break");

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let refusal = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        stream
    });
    Sandbox::new().run_capped(&format!("diagnose --url https://{address}")).could_not_measure("with http://");
    refusal.join().unwrap();
}

#[test]
fn a_prometheus_that_never_answers_or_never_ends() {
    let ask =
        |server: Server| Sandbox::new().run_capped(&format!("diagnose --prometheus {}", server.address()));
    ask(Server::start(|_| Reply::Silence)).could_not_measure("no answer within 14 s");
    ask(Server::start(|_| Reply::Endless(" ".repeat(1 << 20), Duration::ZERO)))
        .could_not_measure("over 64 MB");
}
