//! Everything that reads the outside. It yields raw, timed samples, failures included.

pub mod access;
pub mod address;
mod amdgpu;
pub mod capture;
mod cgroup;
mod config_file;
mod cpu;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod host;
pub mod http;
mod kernel_file;
pub mod live;
pub mod local;
pub mod log;
mod memory;
pub mod model_files;
mod nvml;
pub mod otlp;
pub mod pace;
mod placement;
mod process;
mod procfs;
pub mod prometheus;
pub mod recording;
pub mod saved;
mod text;
