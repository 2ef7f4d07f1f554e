//! A server behind a gateway: TLS with a private authority, and headers that are secrets.

use std::net::TcpListener;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::ring;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::assert_says;
use crate::support::sandbox::{Sandbox, profile};
use crate::support::server::{Reply, Request, Server};
use crate::support::vllm::{CAPPED, Live};

const HEADERS: &str = "--header 'X-Token: header-secret' --header X-Team:llm";

fn has_token(request: &Request) -> bool {
    request.header("x-token") == Some("header-secret")
}

/// Lets only requests with both headers through. Its authority's certificate becomes `ca.pem`.
fn gateway(sandbox: &Sandbox) -> String {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "A private authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    sandbox.write("ca.pem", authority.pem());
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    #[expect(deprecated, reason = "the same provider as the client's")]
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate.into()], key.into()).unwrap());

    let live = Live::new(CAPPED);
    let server = Server::behind(
        TcpListener::bind("127.0.0.1:0").unwrap(),
        move |stream| StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), stream),
        move |request| {
            let has_team = request.header("x-team") == Some("llm");
            if has_token(request) && has_team { live.answer(request) } else { Reply::Status(403) }
        },
    );
    format!("https://{}", server.address())
}

#[test]
fn headers_and_an_authority_open_a_gateway_and_no_secret_is_kept_or_passed_on() {
    let (sandbox, exporter) = (Sandbox::new(), Server::start(|_| Reply::Status(404)));
    let addresses = format!("-u {} --gpu-url {}", gateway(&sandbox), exporter.address());
    let flags = format!("{addresses} --ca-cert ca.pem {HEADERS} --duration 5s --record run.jsonl -v");
    let run = sandbox.run(&format!("diagnose {flags}")).success();

    assert_says(&run.stdout, "Concurrency limit");
    for text in [run.stdout, run.stderr, sandbox.read("run.jsonl")] {
        assert!(!text.contains("header-secret"), "{text}");
    }
    let asked = exporter.requests();
    assert!(!asked.is_empty() && !asked.iter().any(has_token), "{asked:#?}");
}

#[test]
fn a_gateway_that_stays_shut_names_the_flag_that_opens_it() {
    let sandbox = Sandbox::new();
    let url = gateway(&sandbox);
    sandbox.write("notes.txt", "no certificate");
    let run = |flags: &str| sandbox.run(&format!("diagnose -u {url} {flags}"));
    run(HEADERS).could_not_measure("--ca-cert");
    run("--ca-cert ca.pem").could_not_measure("--header");
    run("--ca-cert notes.txt").could_not_measure("notes.txt: it holds no certificate");
}

#[test]
fn a_header_follows_a_redirect_only_within_its_origin() {
    let ((elsewhere, _), live) = (CAPPED.serve(), Live::new(CAPPED));
    let away = format!("http://{}/metrics", elsewhere.address());
    let server = Server::start(move |request| match request.path.as_str() {
        "/away/metrics" => Reply::RedirectTo(away.clone()),
        "/near/metrics" => Reply::RedirectTo("/metrics".into()),
        _ if has_token(request) => live.answer(request),
        _ => Reply::Status(403),
    });
    let run = |path| profile(&format!("diagnose -u {}/{path} {HEADERS} --duration 5s", server.address()));
    run("away").could_not_measure("redirects elsewhere");
    assert!(elsewhere.requests().is_empty());
    assert_says(run("near").success().stdout, "Concurrency limit");
}

#[test]
fn a_redirect_to_https_keeps_the_headers() {
    let sandbox = Sandbox::new();
    let secure = gateway(&sandbox);
    let plain = Server::start(move |request| Reply::RedirectTo(format!("{secure}{}", request.path)));
    let run =
        sandbox.run(&format!("diagnose -u {} --ca-cert ca.pem {HEADERS} --duration 5s", plain.address()));
    assert_says(run.success().stdout, "Concurrency limit");
}

#[test]
fn a_malformed_header_is_not_repeated() {
    let run = profile("diagnose --from run.jsonl --header 'Bearer header-secret'").exits(2);
    assert!(run.stderr.contains("Name: value") && !run.stderr.contains("header-secret"), "{}", run.stderr);
}
