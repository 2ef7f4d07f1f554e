//! HTTP clients, made when first needed and shared among addresses.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use reqwest::{Client, Url, redirect};

use crate::source::access::Authorities;
use crate::source::address::is_loopback;

/// The HTTP clients of a run. Each holds its own copy of the system's certificates, so there is one for each route.
#[derive(Clone)]
pub struct Clients {
    authorities: Rc<Authorities>,
    made: Rc<RefCell<BTreeMap<Route, Client>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    is_secure: bool,
    is_loopback: bool,
}

impl Clients {
    pub fn new(authorities: Authorities) -> Self {
        Self { authorities: Rc::new(authorities), made: Rc::default() }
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
        // The client's own redirects would carry any header but the standard secrets to any host.
        let mut builder = Client::builder()
            .redirect(redirect::Policy::none())
            .user_agent(concat!("profile/", env!("CARGO_PKG_VERSION")));
        if route.is_loopback {
            builder = builder.no_proxy();
        }
        let authorities = self.authorities.0.iter().cloned();
        // Loading the system's certificates costs more CPU and memory than the rest of a run.
        if route.is_secure {
            builder.tls_certs_merge(authorities)
        } else {
            builder.tls_certs_only(authorities)
        }
        .build()
    }
}
