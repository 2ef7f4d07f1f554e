//! The names and files that the user gave, checked once and turned into samples.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, anyhow};

use super::args::{HintArgs, ServerArgs, TypedCommand};
use super::exit::RunError;
use super::output;
use crate::catalog;
use crate::sample::{Hints, ReadError, Sample, Source, USER};
use crate::serving::EngineKind;
use crate::source::log::{self, CAUGHT_UP};
use crate::source::model_files::{self, ModelConfigs};
use crate::units::Seconds;

/// What the user said of the server: the hints, the command line, the model's files and the log.
#[derive(Clone, Default)]
pub struct UserInputs {
    hints: Hints,
    command: Option<Vec<String>>,
    model: Option<ModelConfigs>,
    log: Option<Log>,
}

#[derive(Clone)]
struct Log {
    path: PathBuf,
    essentials: Result<String, String>,
    modified: Option<SystemTime>,
}

/// What `--model` names.
pub enum ModelChoice {
    Listed(Box<catalog::Model>),
    Files(ModelConfigs),
}

impl UserInputs {
    pub fn of_server(args: &HintArgs, server: &ServerArgs) -> Result<Self, RunError> {
        let log = server.server_log.as_deref();
        refuse_shared_input(server.from.iter().map(PathBuf::as_path).chain(log))?;
        Ok(Self::read(args, log)?.with_command(server.command.as_ref()))
    }

    pub fn with_command(self, command: Option<&TypedCommand>) -> Self {
        let hints = Hints { command_is_partial: command.map(|command| command.had_prefix), ..self.hints };
        Self { hints, command: command.map(|command| command.words.clone()), ..self }
    }

    /// These inputs with the plain command by which `engine` would serve the model that was `typed`.
    pub fn serving(self, typed: &str, engine: &dyn EngineKind) -> Self {
        let path = Path::new(typed);
        let model = self.hints.model.clone().unwrap_or_else(|| match path.parent() {
            Some(folder) if path.ends_with("config.json") => {
                Path::new(".").join(folder).display().to_string()
            }
            // A config under another name does not say where the weights are.
            _ if path.is_file() => "MODEL".into(),
            _ => typed.into(),
        });
        Self { command: Some(engine.start_command(&model)), ..self }
    }

    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    pub fn read(args: &HintArgs, log: Option<&Path>) -> Result<Self, RunError> {
        let gpu = args.gpu.as_deref().map(catalog::gpu_named).transpose().map_err(RunError::Usage)?;
        let (listed, model) = match args.model.as_deref().map(find_model).transpose()? {
            Some(ModelChoice::Listed(model)) => (Some(model.name), None),
            Some(ModelChoice::Files(files)) => (None, Some(files)),
            None => (None, None),
        };
        let hints = Hints {
            gpu: gpu.map(|gpu| gpu.name),
            model: listed,
            max_num_seqs: args.max_num_seqs,
            tensor_parallel_size: args.tensor_parallel_size,
            cost_per_hour: args.cost_per_hour,
            sessions: args.sessions,
            ..Hints::default()
        };
        let log = log.map(|path| {
            let essentials =
                read_log(path).with_context(|| format!("cannot use the log {}", path.display()))?;
            anyhow::Ok(Log { path: path.to_owned(), essentials: Ok(essentials), modified: modified(path) })
        });
        Ok(Self { hints, command: None, model, log: log.transpose()? })
    }

    pub fn marked_as_past(self) -> Self {
        Self { hints: Hints { is_past: true, ..self.hints }, ..self }
    }

    /// These inputs without the seat cap, the sessions, the command and the log, which may not apply to an earlier run.
    pub fn for_baseline(&self) -> Self {
        Self {
            hints: Hints {
                max_num_seqs: None,
                sessions: None,
                command_is_partial: None,
                ..self.hints.clone()
            },
            command: None,
            model: self.model.clone(),
            log: None,
        }
    }

    /// Forgets the old server's seat cap and command, and reads the log again if it has been written since.
    pub fn server_restarted(&mut self) {
        (self.hints.max_num_seqs, self.hints.command_is_partial, self.command) = (None, None, None);
        if let Some(log) = &mut self.log {
            let earlier = std::mem::replace(&mut log.modified, modified(&log.path));
            log.essentials = if earlier == log.modified {
                Err("it was last written before the restart".into())
            } else {
                read_log(&log.path).map_err(|error| format!("{error:#}"))
            };
        }
    }

    pub fn samples(&self, time: Seconds) -> impl Iterator<Item = Sample> {
        let hints = (self.hints != Hints::default()).then(|| (Source::Hints, json(&self.hints)));
        let command = self.command.as_ref().map(|words| (Source::Cmdline, json(words)));
        let files = self.model.clone().into_iter().flat_map(ModelConfigs::into_bodies);
        let model = files.map(|(source, body)| (source, Ok(body)));
        let log = self.log.as_ref().map(|log| (Source::ServerLog, log.essentials.clone()));
        (hints.into_iter().chain(command).chain(model).chain(log)).map(move |(source, reply)| Sample {
            time,
            source,
            target: USER.into(),
            reply: reply.map_err(ReadError),
        })
    }
}

/// Standard input can be read only once.
pub fn refuse_shared_input<'a>(paths: impl Iterator<Item = &'a Path>) -> Result<(), RunError> {
    match paths.filter(|path| *path == Path::new("-")).count() {
        0 | 1 => Ok(()),
        _ => Err(RunError::Usage(anyhow!("only one file can be standard input. Give the other by its name"))),
    }
}

fn json(body: &impl serde::Serialize) -> Result<String, String> {
    serde_json::to_string(body).map_err(|error| error.to_string())
}

fn read_log(path: &Path) -> anyhow::Result<String> {
    let log = log::start::read(path)?;
    if log.is_followed {
        output::note(format!(
            "The log has not ended, but brought no old lines for {} s. Its newest start so far is used.",
            CAUGHT_UP.as_secs()
        ));
    }
    Ok(log.essentials)
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// Finds `--model` as a path, else in the catalog, else in the Hugging Face cache.
pub fn find_model(typed: &str) -> Result<ModelChoice, RunError> {
    let path = Path::new(typed);
    if path.exists() || typed.ends_with(".json") {
        return Ok(ModelChoice::Files(model_files::read(path)?));
    }
    let listed = catalog::model_named(typed).map(|model| ModelChoice::Listed(Box::new(model)));
    listed.or_else(|| model_files::find(typed, None).map(ModelChoice::Files)).ok_or_else(|| {
        let similar = Some(catalog::similar_models(typed).join(", ")).filter(|names| !names.is_empty());
        let choices =
            similar.map_or("see `profile catalog`".to_owned(), |names| format!("did you mean {names}?"));
        RunError::Usage(anyhow!(
            "no model {typed} in the catalog or on this host. Give its config.json, or {choices}"
        ))
    })
}
