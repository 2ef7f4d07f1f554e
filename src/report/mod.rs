//! Words and layout. Each report is built once as a [`Document`], which then becomes text, Markdown or HTML.
//!
//! It decides nothing: every judgement and every choice of advice is made in the folders below.

pub mod catalog;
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
mod markdown;
mod notes;
mod readings;
mod replicas;
pub mod rounds;
pub mod rules;
pub mod status;
mod text;
mod timeline;
pub mod trace;
pub mod watch;
