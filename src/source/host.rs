//! What this machine shows of a server that runs on it: its processes, its files and its GPUs.

use std::path::Path;

use super::cpu::Cpus;
use super::process::procfs::Procfs;
use super::process::{self, Server};
use super::{amdgpu, config_file, model_files, nvml};
use crate::engine;
use crate::sample::Source;

const PROC: &str = "/proc";
const SYS: &str = "/sys";

/// A sample without its time and target.
pub type Reading = (Source, Result<String, String>);

/// What is known of a server from its address and its endpoints.
pub struct Clues<'a> {
    /// `None` for an address that is not this machine's.
    pub port: Option<u16>,
    /// The hub id or folder that `/v1/models` gives.
    pub model_root: Option<&'a str>,
    /// The model's name in the metrics.
    pub model_label: Option<&'a str>,
    /// An exporter reads the GPUs, so the driver is left alone.
    pub has_exporter: bool,
}

/// Empty unless the server's process was found: a forwarded port must not get this machine's GPU.
#[derive(Default)]
pub struct Host {
    cpus: Option<Cpus>,
    gpus: Option<Gpus>,
}

enum Gpus {
    Nvidia(nvml::Gpus<'static>),
    Amd(amdgpu::Gpus),
}

impl Host {
    /// Looks for the server, and reads what holds for as long as it runs.
    pub fn survey(clues: &Clues) -> (Self, Vec<Reading>) {
        let mut server = clues.port.and_then(|port| process::find(Path::new(PROC), port));
        let (mut host, mut readings) = (Self::default(), Vec::new());
        if let Some(server) = &mut server {
            readings.extend([json(Source::Cmdline, &server.words), json(Source::Process, &server.process)]);
            readings.extend(take_in_config_file(server));
            host.cpus = Cpus::open(Path::new(PROC), &server.pids);
            if !clues.has_exporter {
                match Gpus::open(server) {
                    Ok(gpus) => host.gpus = Some(gpus),
                    Err((source, error)) => readings.push((source, Err(format!("{error:#}")))),
                }
            }
        }

        let started_with = server.as_ref().and_then(|server| engine::read_command(&server.words)?.model);
        let names = [clues.model_root, started_with.as_deref(), clues.model_label];
        let files = names.into_iter().flatten().find_map(|name| model_files::find(name, server.as_ref()));
        let bodies = files.into_iter().flat_map(model_files::ModelFiles::into_bodies);
        readings.extend(bodies.map(|(source, body)| (source, Ok(body))));
        (host, readings)
    }

    /// Reads what changes from one poll to the next.
    pub fn poll(&self) -> Vec<Reading> {
        let cpus = self.cpus.as_ref().map(|cpus| json(Source::Host, &cpus.read()));
        cpus.into_iter().chain(self.gpus.as_ref().map(Gpus::read)).collect()
    }
}

impl Gpus {
    /// A failure comes with the source that it is recorded under.
    fn open(server: &Server) -> Result<Self, (Source, anyhow::Error)> {
        match amdgpu::Gpus::open(Path::new(SYS), Procfs(Path::new(PROC)), server) {
            Some(gpus) => gpus.map(Self::Amd).map_err(|error| (Source::Amdgpu, error)),
            None => nvml::Gpus::open(server).map(Self::Nvidia).map_err(|error| (Source::Nvml, error)),
        }
    }

    fn read(&self) -> Reading {
        match self {
            Self::Nvidia(gpus) => json(Source::Nvml, &gpus.read()),
            Self::Amd(gpus) => json(Source::Amdgpu, &gpus.read()),
        }
    }
}

/// Adds the file's flags to the server's words, because the model's name and folder may be among them.
fn take_in_config_file(server: &mut Server) -> Option<Reading> {
    Some(match config_file::read(server)? {
        Ok(file) => {
            server.words = file.command;
            (Source::ServerConfig, Ok(file.body))
        }
        Err(error) => (Source::ServerConfig, Err(error.to_string())),
    })
}

fn json(source: Source, body: &impl serde::Serialize) -> Reading {
    (source, serde_json::to_string(body).map_err(|error| error.to_string()))
}
