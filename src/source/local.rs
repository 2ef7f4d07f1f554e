//! Finds the server on this machine, where the user named none.

use super::access::Credentials;
use super::address::{Address, METRICS_PATH};
use super::http::{Clients, Http, Peer};
use super::live::{self, SHORT_TIMEOUT};
use crate::engine;

/// Where each kind of engine listens by default.
pub fn default_addresses() -> Vec<Address> {
    engine::KINDS.iter().flat_map(|kind| kind.endpoints().default_port.to_string().parse()).collect()
}

/// The first of `addresses` that has an engine's metrics. Failing that, the likeliest of those that answer at all, so
/// that reading it says what is wrong. No key is sent, as any program may hold such a port.
pub async fn find(clients: &Clients, addresses: &[Address]) -> Option<Address> {
    let (mut without_metrics, mut other) = (None, None);
    for address in addresses {
        let http = Http::new(clients, address, Peer::Server, &Credentials::default());
        match http.get(METRICS_PATH, SHORT_TIMEOUT).await {
            Ok(reply) if engine::is_scrape(&reply) => return Some(address.clone()),
            Err(failure) if failure.has_no_listener => {}
            Err(failure) if failure.is_not_found() && live::why_no_metrics(&http).await.is_some() => {
                without_metrics.get_or_insert(address);
            }
            _ => _ = other.get_or_insert(address),
        }
    }
    without_metrics.or(other).cloned()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use tokio::net::TcpSocket;

    use super::*;

    const VLLM: (&str, &str) = ("/metrics", "vllm:num_requests_running 0\n");
    const SGLANG: (&str, &str) = ("/metrics", "sglang:num_running_reqs 0\n");
    const WITHOUT_METRICS: (&str, &str) = ("/v1/models", r#"{"data": [{"id": "m", "owned_by": "sglang"}]}"#);
    const WEB_APP: (&str, &str) = ("/metrics", "django_requests_total 3\n");

    /// A server that has one path.
    fn serve((path, body): (&'static str, &'static str)) -> Address {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string().parse().unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let status = if head[0].contains(path) { 200 } else { 404 };
                let length = body.len();
                write!(stream, "HTTP/1.0 {status} \r\ncontent-length: {length}\r\n\r\n{body}").unwrap();
            }
        });
        address
    }

    #[tokio::test]
    async fn an_engine_goes_before_any_other_program() {
        // Bound and not listening, so that it refuses connections and no other test gets its port.
        let closed = TcpSocket::new_v4().unwrap();
        closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let nothing: Address = closed.local_addr().unwrap().to_string().parse().unwrap();
        let clients = Clients::new(None).unwrap();
        for (servers, expected) in [
            ([Some(VLLM), Some(SGLANG)], Some(0)),
            ([None, Some(SGLANG)], Some(1)),
            ([Some(WEB_APP), Some(SGLANG)], Some(1)),
            ([Some(WEB_APP), Some(WITHOUT_METRICS)], Some(1)),
            ([Some(WEB_APP), None], Some(0)),
            ([None, None], None),
        ] {
            let addresses = servers.map(|server| server.map_or(nothing.clone(), serve));
            let found = find(&clients, &addresses).await;
            assert!(found.as_ref() == expected.map(|at: usize| &addresses[at]), "{servers:?}");
        }
    }

    #[test]
    fn both_default_ports_are_on_loopback() {
        let addresses: Vec<_> = default_addresses().iter().map(Address::to_string).collect();
        assert_eq!(addresses, ["localhost:8000", "localhost:30000"]);
    }
}
