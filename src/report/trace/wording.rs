//! Kernel names, kernel classes and short times, as the trace report prints them.

use crate::trace::class::KernelClass;
use crate::units::Seconds;
use crate::words::{count, duration};

/// Shortens a kernel name. Generated names differ in their tile size, such as `128x64`, so that part is kept.
pub fn clipped(name: &str, width: usize) -> String {
    let cut = |text: &str, width: usize| match text.chars().nth(width) {
        Some(_) => text.chars().take(width - 1).chain(['…']).collect(),
        None => text.to_owned(),
    };
    let is_tile = |three: &[u8]| matches!(three, [b'0'..=b'9', b'x', b'0'..=b'9']);
    let begins_with_tile =
        |rest: &&str| rest.split('_').next().is_some_and(|part| part.as_bytes().windows(3).any(is_tile));
    let mut tails = name.match_indices('_').filter(|(at, _)| *at > width / 2).map(|(at, _)| &name[at + 1..]);
    match tails.find(begins_with_tile) {
        Some(tail) if name.chars().count() > width => cut(name, width / 2) + &cut(tail, width / 2),
        _ => cut(name, width),
    }
}

pub fn time(time: Seconds) -> String {
    if time.0 < 0.000_999_5 { format!("{} µs", count(time.0 * 1e6)) } else { duration(time) }
}

pub fn class_name(class: KernelClass) -> &'static str {
    match class {
        KernelClass::Attention => "attention",
        KernelClass::MatrixProducts => "matrix products",
        KernelClass::Experts => "experts",
        KernelClass::Communication => "communication",
        KernelClass::Copies => "copies",
        KernelClass::Sampling => "sampling",
        KernelClass::Elementwise => "elementwise",
        KernelClass::Graphs => "CUDA graphs",
        KernelClass::Other => "other",
    }
}
