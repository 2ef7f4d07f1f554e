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

/// What is known of a server from its address and its endpoints.
pub struct RemoteFacts<'a> {
    /// `None` for an address that is not this machine's.
    pub port: Option<u16>,
    /// The hub id or folder that `/v1/models` gives.
    pub model_root: Option<&'a str>,
    /// The model's name in the metrics.
    pub model_label: Option<&'a str>,
    /// An exporter reads the GPUs, so the driver is not opened.
    pub has_exporter: bool,
}

/// Empty unless the server's process was found: a forwarded port must not get this machine's GPU.
#[derive(Default)]
pub struct Host {
    cpus: Option<CpuReader>,
    read_gpus: Option<ReadGpus>,
}

type ReadGpus = Box<dyn Fn() -> SampleBody>;

impl Host {
    /// Looks for the server, and reads what holds for as long as it runs.
    pub fn inspect(facts: &RemoteFacts) -> (Self, Vec<SampleBody>) {
        let proc = Procfs(Path::new(PROC));
        let mut server = facts.port.and_then(|port| process::find(proc.0, port));
        let (mut host, mut readings) = (Self::default(), Vec::new());
        if let Some(server) = &mut server {
            readings.extend([json(Source::Cmdline, &server.words), json(Source::Process, &server.process)]);
            readings.extend(merge_config_file(server));
            host.cpus = CpuReader::open(proc, &server.pids);
            if !facts.has_exporter {
                match open_gpus(proc, server) {
                    Ok(gpus) => host.read_gpus = Some(gpus),
                    Err((source, error)) => readings.push((source, Err(format!("{error:#}")))),
                }
            }
        }

        let started_with = server.as_ref().and_then(|server| engine::read_command(&server.words)?.model);
        let names = [facts.model_root, started_with.as_deref(), facts.model_label];
        let files = names.into_iter().flatten().find_map(|name| model_files::find(name, server.as_ref()));
        readings.extend(
            files
                .into_iter()
                .flat_map(model_files::ModelConfigs::into_bodies)
                .map(|(source, body)| (source, Ok(body))),
        );
        (host, readings)
    }

    /// Reads what changes from one poll to the next.
    pub fn poll(&self) -> Vec<SampleBody> {
        let cpus = self.cpus.as_ref().map(|cpus| json(Source::Host, &cpus.read()));
        cpus.into_iter().chain(self.read_gpus.as_ref().map(|read| read())).collect()
    }
}

/// A failure comes with the source that it is recorded under.
fn open_gpus(proc: Procfs, server: &LocalServer) -> Result<ReadGpus, (Source, anyhow::Error)> {
    if let Some(gpus) = AmdGpus::open(Path::new(SYS), proc, server) {
        let gpus = gpus.map_err(|error| (Source::Amdgpu, error))?;
        return Ok(Box::new(move || json(Source::Amdgpu, &gpus.read())));
    }
    let gpus = NvidiaGpus::open(server).map_err(|error| (Source::Nvml, error))?;
    Ok(Box::new(move || json(Source::Nvml, &gpus.read())))
}

/// Adds the file's flags to the server's words, because the model's name and folder may be among them.
fn merge_config_file(server: &mut LocalServer) -> Option<SampleBody> {
    Some(match config_file::read(server)? {
        Ok(file) => {
            server.words = file.command;
            (Source::ServerConfig, Ok(file.body))
        }
        Err(error) => (Source::ServerConfig, Err(error.to_string())),
    })
}

fn json(source: Source, body: &impl serde::Serialize) -> SampleBody {
    (source, serde_json::to_string(body).map_err(|error| error.to_string()))
}
