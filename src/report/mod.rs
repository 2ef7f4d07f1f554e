//! Words and layout. Each report is built once as a [`Document`], which then becomes text, Markdown or HTML.
//!
//! It decides nothing: every judgement and every choice of advice is made in the folders below.

mod autoscale;
pub mod basis;
pub mod benchmark;
pub mod ceiling;
mod changes;
mod delta;
mod diagnosis;
pub mod document;
mod figures;
mod fix;
pub mod fleet;
pub mod forecast;
pub mod html;
pub mod json;
pub mod lookups;
mod markdown;
mod notes;
pub mod plan;
mod replicas;
pub mod rounds;
mod speed;
pub mod status;
mod text;
mod timeline;
pub mod trace;
mod verbose;
pub mod watch;
mod workload;
