//! What this machine shows of a server that runs on it: its processes, its files and its GPUs.

use std::path::Path;

use super::amdgpu::AmdGpus;
use super::cpu::CpuReader;
use super::nvml::NvidiaGpus;
use super::process::{self, LocalServer};
use super::procfs::Procfs;
use super::{config_file, model_files};
use crate::engine;
use crate::sample::Source;

const PROC: &str = "/proc";
const SYS: &str = "/sys";

/// A sample without its time and target.
pub type SampleBody = (Source, Result<String, String>);

/// The readers of a local server's CPUs and GPUs. Empty if no process was found, as behind a forwarded port.
#[derive(Default)]
pub struct Host(Vec<Reader>);

type Reader = Box<dyn Fn() -> SampleBody>;

impl Host {
    /// Finds the server on a local `port`, and reads what stays fixed while it runs. `model_root` is the model in
    /// `/v1/models`, and `model_label` the one in the metrics. With `has_exporter`, no GPU driver is opened.
    pub fn inspect(
        port: Option<u16>,
        model_root: Option<&str>,
        model_label: Option<&str>,
        has_exporter: bool,
    ) -> (Self, Vec<SampleBody>) {
        let proc = Procfs(Path::new(PROC));
        let mut server = port.and_then(|port| process::find(proc.0, port));
        let (mut readers, mut readings) = (Vec::<Reader>::new(), Vec::new());
        if let Some(server) = &mut server {
            readings.extend([json(Source::Cmdline, &server.words), json(Source::Process, &server.process)]);
            readings.extend(merge_config_file(server));
            if let Some(cpus) = CpuReader::open(proc, &server.pids) {
                readers.push(Box::new(move || json(Source::Host, &cpus.read())));
            }
            if !has_exporter {
                match open_gpus(proc, server) {
                    Ok(gpus) => readers.push(gpus),
                    Err((source, error)) => readings.push((source, Err(format!("{error:#}")))),
                }
            }
        }

        let started_with = server.as_ref().and_then(|server| engine::read_command(&server.words)?.model);
        let names = [model_root, started_with.as_deref(), model_label];
        let files = names.into_iter().flatten().find_map(|name| model_files::find(name, server.as_ref()));
        let bodies = files.into_iter().flat_map(model_files::ModelConfigs::into_bodies);
        readings.extend(bodies.map(|(source, body)| (source, Ok(body))));
        (Self(readers), readings)
    }

    /// Reads what changes from one poll to the next.
    pub fn poll(&self) -> impl Iterator<Item = SampleBody> {
        self.0.iter().map(|read| read())
    }
}

/// Opens the server's AMD or NVIDIA GPUs. An error comes with the source to record it under.
fn open_gpus(proc: Procfs, server: &LocalServer) -> Result<Reader, (Source, anyhow::Error)> {
    if let Some(gpus) = AmdGpus::open(Path::new(SYS), proc, server) {
        let gpus = gpus.map_err(|error| (Source::Amdgpu, error))?;
        return Ok(Box::new(move || json(Source::Amdgpu, &gpus.read())));
    }
    let gpus = NvidiaGpus::open(server).map_err(|error| (Source::Nvml, error))?;
    Ok(Box::new(move || json(Source::Nvml, &gpus.read())))
}

/// Adds the file's flags to the server's words, because the model's name and folder may be among them.
fn merge_config_file(server: &mut LocalServer) -> Option<SampleBody> {
    let body = config_file::read(server)?.map(|file| {
        server.words = file.command;
        file.body
    });
    Some((Source::ServerConfig, body.map_err(|error| error.to_string())))
}

fn json(source: Source, body: &impl serde::Serialize) -> SampleBody {
    (source, serde_json::to_string(body).map_err(|error| error.to_string()))
}
