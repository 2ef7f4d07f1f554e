//! Follows a fleet through Prometheus: each window is read as `diagnose --prometheus` would read it.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::bail;
use jiff::Timestamp;
use tokio::time::{Instant, interval, sleep_until};

use super::watcher::Watcher;
use crate::cli::console::{Console, REDRAW};
use crate::observe::OUTAGE;
use crate::observe::fleet::{Fleet, Observer};
use crate::source::http::ReadFailure;
use crate::source::prometheus::Prometheus;
use crate::units::Seconds;

/// The time of day, by which Prometheus dates its samples.
pub fn now() -> Seconds {
    Seconds(Timestamp::now().as_millisecond() as f64 / 1e3)
}

pub async fn follow(
    prometheus: &Prometheus,
    duration: Option<Seconds>,
    watcher: &RefCell<&mut Watcher>,
    console: &mut Console,
) -> anyhow::Result<()> {
    let name = prometheus.http.address.to_string();
    console.status(&format!("Reading {name}"));
    let (mut due, mut has_read) = (Instant::now(), false);
    loop {
        let next = async {
            sleep_until(due).await;
            (Instant::now(), read(prometheus, duration, watcher).await)
        };
        let (began, window) = tokio::select! {
            read = next => read,
            () = console.quit() => return Ok(()),
            () = draw_until_output_ends(watcher) => return Ok(()),
        };
        let mut watcher = watcher.borrow_mut();
        let pause = match window {
            Ok((fleet, end, length)) => {
                (has_read, watcher.watch.duration) = (true, length);
                watcher.announce_watching(console, &name);
                watcher.take_window(fleet, end);
                length
            }
            Err(ReadFailure { reason, may_pass, .. }) => {
                let reason = prometheus.http.without_secrets(reason);
                if !has_read && !may_pass {
                    bail!("cannot read Prometheus at {name}: {reason}");
                } else if !has_read {
                    watcher.announce_waiting(console, &name, &reason);
                }
                watcher.miss_window(&name, &reason, now());
                OUTAGE.min(watcher.watch.duration)
            }
        };
        due = began + Duration::from_secs_f64(pause.0);
    }
}

/// Reads the window that ends now. Returns its fleet, its end and its length.
async fn read(
    prometheus: &Prometheus,
    duration: Option<Seconds>,
    watcher: &RefCell<&mut Watcher>,
) -> Result<(Fleet, Seconds, Seconds), ReadFailure> {
    let plan = prometheus.plan(now(), duration).await?;
    let mut observer = Observer::default();
    watcher.borrow().watch.user_inputs.iter().for_each(|sample| observer.push(sample.clone()));
    let take = |sample| {
        watcher.borrow_mut().keep(&sample);
        observer.push(sample);
    };
    prometheus.read(&plan, take).await?;
    let fleet = observer.finish().map_err(ReadFailure::for_now)?;
    Ok((fleet, plan.end, plan.duration))
}

async fn draw_until_output_ends(watcher: &RefCell<&mut Watcher>) {
    let mut frames = interval(REDRAW);
    while !watcher.borrow().has_no_reader() {
        frames.tick().await;
        watcher.borrow_mut().draw();
    }
}
