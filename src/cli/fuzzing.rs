//! The fuzz harness for the command line: addresses, headers, targets, selectors, times and names.

use clap::Parser;

use super::args::Cli;
use crate::{catalog, fuzzing};

/// One word a line. They are parsed and never acted on.
pub fn command_line(input: &[u8]) {
    let words = fuzzing::words(&String::from_utf8_lossy(input));
    if let Err(error) = Cli::try_parse_from(&words) {
        std::hint::black_box(error.to_string());
    }
    if let Some(name) = words.last() {
        std::hint::black_box((catalog::gpu_named(name).ok(), catalog::similar_models(name)));
    }
}
