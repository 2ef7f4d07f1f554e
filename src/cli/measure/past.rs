//! One measurement out of what was stored: a recording, or Prometheus.

use std::io::Read;
use std::path::Path;

use anyhow::anyhow;
use jiff::Timestamp;

use crate::cli::args::RoundArgs;
use crate::cli::files::recording::RoundRecording;
use crate::cli::inputs::UserInputs;
use crate::cli::{feeds, output};
use crate::observe::fleet::{Fleet, Observer};
use crate::source::address::Address;
use crate::source::recording;
use crate::units::Seconds;
use crate::words::{counted, exact_duration};

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

pub fn from_recording(recording: impl Read, inputs: &UserInputs) -> anyhow::Result<Fleet> {
    let mut observer = Observer::default();
    let damaged = recording::read(recording, |sample| observer.push(sample))?;
    inputs.samples(Seconds::default()).for_each(|sample| observer.push(sample));
    let fleet = observer.finish().map_err(anyhow::Error::msg)?;
    mention_damage(damaged);
    Ok(fleet)
}

pub fn mention_damage(damaged: usize) {
    if damaged > 0 {
        let lines = counted(damaged as f64, "line");
        output::note(format!("The recording is damaged or cut off: {lines} left out."));
    }
}

pub async fn from_prometheus(
    address: &Address,
    args: &RoundArgs,
    inputs: &UserInputs,
) -> anyhow::Result<Fleet> {
    let prometheus = feeds::prometheus(address, &args.stored, &args.server)?;
    let unreadable =
        |reason| anyhow!("cannot read Prometheus at {address}: {}", prometheus.http.without_secrets(reason));
    let at = args.at.map_or_else(Timestamp::now, |at| at.instant);
    let end = Seconds(at.as_millisecond() as f64 / 1e3);
    let plan =
        prometheus.plan(end, args.server.duration).await.map_err(|failure| unreadable(failure.reason))?;
    output::note(format!("Reading the {} up to {at:.0} from {address}.", exact_duration(plan.duration)));

    let (mut observer, mut recording) = (Observer::default(), RoundRecording::new(args.record.as_deref()));
    inputs.samples(end - plan.duration).for_each(|sample| observer.push(recording.pass(sample)));
    let mut opened = Ok(());
    let take = |sample| {
        observer.push(recording.pass(sample));
        if opened.is_ok() {
            opened = recording.open();
        }
    };
    prometheus.read(&plan, take).await.map_err(|failure| unreadable(failure.reason))?;
    opened?;
    observer.finish().map_err(unreadable)
}
