//! The `profile` binary, run as its users run it.
//!
//! After a deliberate change of wording, `INSTA_UPDATE=always cargo test --test e2e` rewrites the
//! snapshots; read their diff before committing it.

#![cfg(test)]

mod bad_files;
mod bad_replies;
mod benchmarks;
mod cases;
mod check;
mod conflicts;
mod deltas;
mod experts;
mod field;
mod fleets;
mod forecasts;
mod formats;
mod gateways;
mod html;
mod installer;
mod live;
mod local_server;
mod logs;
mod lookups;
mod names;
mod network;
mod plans;
mod prometheus;
mod recordings;
mod relays;
mod saved_metrics;
mod schema;
mod scrapes;
mod secrets;
mod servers;
mod settings;
mod sglang;
mod signatures;
mod spellings;
mod support;
mod terminal_loop;
mod timeline;
mod trace;
mod typed_command;
mod usage;
mod verdicts;
mod watch;
mod what_if;
