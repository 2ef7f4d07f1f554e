//! HTTP clients, made when first needed and shared among addresses.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use reqwest::{Certificate, Client, Url, redirect};

use crate::source::address::is_loopback;
use crate::source::text;

/// The limit on a `--ca-cert` file. All the public authorities together take a quarter of a megabyte.
const LARGEST_BUNDLE: ByteSize = ByteSize::mib(4);

/// The HTTP clients of a run. Each holds a copy of the system's certificates, so addresses share one per route.
#[derive(Clone)]
pub struct Clients {
    /// Certificate authorities to trust in addition to the system's.
    authorities: Rc<[Certificate]>,
    made: Rc<RefCell<BTreeMap<Route, Client>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    is_secure: bool,
    is_loopback: bool,
}

impl Clients {
    pub fn new(ca_cert: Option<&Path>) -> anyhow::Result<Self> {
        let read = |path: &Path| {
            read_certificates(path).with_context(|| format!("cannot use --ca-cert {}", path.display()))
        };
        let authorities = ca_cert.map(read).transpose()?.unwrap_or_default().into();
        Ok(Self { authorities, made: Rc::default() })
    }

    pub(super) fn to(&self, url: &Url) -> reqwest::Result<Client> {
        let route = Route { is_secure: url.scheme() == "https", is_loopback: is_loopback(url) };
        Ok(match self.made.borrow_mut().entry(route) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => entry.insert(self.make(route)?).clone(),
        })
    }

    fn make(&self, route: Route) -> reqwest::Result<Client> {
        // Installing a provider fails only if there is one already.
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but aws-lc costs every run memory"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // We follow redirects ourselves: the client would send custom headers, which may be secret, to any host.
        let mut builder = Client::builder()
            .redirect(redirect::Policy::none())
            .user_agent(concat!("profile/", env!("CARGO_PKG_VERSION")));
        if route.is_loopback {
            builder = builder.no_proxy();
        }
        let authorities = self.authorities.iter().cloned();
        // Load the system's certificates only for https: they cost more CPU and memory than the rest of a run.
        if route.is_secure {
            builder.tls_certs_merge(authorities)
        } else {
            builder.tls_certs_only(authorities)
        }
        .build()
    }
}

fn read_certificates(path: &Path) -> anyhow::Result<Vec<Certificate>> {
    let pem = text::read(path, LARGEST_BUNDLE)?;
    let certificates = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM format");
    Ok(certificates)
}
