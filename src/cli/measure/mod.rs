//! One round, from a live server, a file or Prometheus.

pub mod live;
pub mod past;
pub mod saved;

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use jiff::Timestamp;

use self::live::Poller;
use self::saved::Period;
use super::args::RoundArgs;
use super::exit::RunError;
use super::files::clashes;
use super::inputs::{self, UserInputs};
use super::runtime::block_on;
use super::{feeds, output};
use crate::observe::fleet::Fleet;
use crate::session::Session;
use crate::session::fleet_round::FleetRound;
use crate::session::measurement::Ending;
use crate::source::otlp;
use crate::units::Seconds;

pub fn one_round(args: &RoundArgs) -> Result<(FleetRound, Ending), RunError> {
    let (session, inputs) = prepare(args, args.record.as_deref())?;
    let (mut fleet, ending) = match (&args.server.from[..], &args.stored.prometheus) {
        (paths @ [_, ..], _) => {
            let period = Period { end: args.at, duration: args.server.duration };
            (saved::from_files(paths, period, &inputs)?, Ending::Complete)
        }
        (_, Some(address)) => (block_on(past::from_prometheus(address, args, &inputs))?, Ending::Complete),
        _ => block_on(async {
            let mut poller = Poller::new(&args.server, inputs, false).await?;
            let (fleet, ending) = poller.measure(args.record.as_deref(), false).await?;
            Ok((fleet?, ending))
        })?,
    };
    add_spans(&mut fleet, args)?;
    Ok((session.judge(fleet), ending))
}

/// Checks the arguments and reads the input files, so that no error waits until after the measurement.
pub fn prepare(args: &RoundArgs, record: Option<&Path>) -> Result<(Session, UserInputs), RunError> {
    feeds::refuse_repeats(&args.server)?;
    record.map_or(Ok(()), |record| clashes::check_record(record, args))?;
    if let Some(path) = args.spans.as_ref().filter(|_| args.server.from.is_empty()) {
        otlp::read(path, Seconds(0.0)..Seconds(0.0))?;
    }
    let files = args.server.from.iter().chain(&args.server.server_log).chain(&args.baseline);
    inputs::refuse_shared_input(files.map(PathBuf::as_path))?;
    // A log's clock may be ahead of this machine's.
    if let Some(at) = args.at.filter(|at| args.stored.prometheus.is_some() && at.instant > Timestamp::now()) {
        return Err(RunError::Usage(anyhow!("bad --at: {:.0} is still to come", at.instant)));
    }
    let inputs = UserInputs::of_server(&args.hints, &args.server)?;
    let mut session = Session::new(args.targets.all());
    if let Some(path) = &args.baseline {
        session.keep_baseline(saved::from_file(path, Period::default(), &inputs.for_baseline())?);
    }
    Ok((session, if args.at.is_some() { inputs.marked_as_past() } else { inputs }))
}

/// Reads the spans after the measurement, as the application is still writing them. If the file was valid before a live
/// run and is cut off now, the report is printed without the spans.
pub fn add_spans(fleet: &mut Fleet, args: &RoundArgs) -> anyhow::Result<()> {
    let Some(path) = &args.spans else { return Ok(()) };
    let windows = fleet.groups.iter().map(|group| group.start()..group.end);
    let whole = windows.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end));
    match otlp::read(path, whole.unwrap_or_default()) {
        Ok(spans) => fleet.groups.iter_mut().for_each(|group| group.add_spans(&spans)),
        Err(error) if !args.server.from.is_empty() => return Err(error),
        Err(error) => output::note(format!("The report leaves the spans out: {error:#}.")),
    }
    Ok(())
}
