//! One measurement out of what Prometheus has stored.

use anyhow::anyhow;
use jiff::Timestamp;

use crate::cli::args::RoundArgs;
use crate::cli::files::recording::RoundRecording;
use crate::cli::inputs::UserInputs;
use crate::cli::{feeds, output};
use crate::observe::fleet::{Fleet, Observer};
use crate::observe::gpu::dcgm;
use crate::source::address::Address;
use crate::source::prometheus::Prometheus;
use crate::units::Seconds;
use crate::words::exact_duration;

pub async fn measure(address: &Address, args: &RoundArgs, inputs: &UserInputs) -> anyhow::Result<Fleet> {
    let prometheus = Prometheus {
        http: feeds::prometheus(address, &args.server)?,
        selector: args.selector.clone().unwrap_or_default(),
        exporters: args.server.gpu_url.clone(),
        gpu_series: dcgm::names().collect(),
    };
    let unreadable =
        |reason| anyhow!("cannot read Prometheus at {address}: {}", prometheus.http.without_secrets(reason));
    let at = args.at.unwrap_or_else(Timestamp::now);
    let end = Seconds(at.as_millisecond() as f64 / 1e3);
    let plan = prometheus.plan(end, args.server.duration).await.map_err(unreadable)?;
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
    prometheus.read(&plan, take).await.map_err(unreadable)?;
    opened?;
    observer.finish().map_err(unreadable)
}
