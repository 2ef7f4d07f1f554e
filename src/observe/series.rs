//! Activity over consecutive windows, and the stretches of it in which a condition held.

use super::window::Activity;
use crate::units::Seconds;

/// A condition that holds this long is lasting: a measurement of the usual length could fall wholly within it.
pub const LASTING: Seconds = Seconds(30.0);
/// Up to this long, a condition is brief: a burst of requests waits a few steps, and no step takes seconds.
pub const BRIEF: Seconds = Seconds(2.5);

/// The windows of one engine or of the whole server, and their sum.
#[derive(Clone, Debug)]
pub struct ActivitySeries {
    /// The replica's address or pod, and "engine N" where a server has several.
    pub name: String,
    pub windows: Vec<Activity>,
    pub total: Activity,
}

impl ActivitySeries {
    pub fn new(name: String, windows: impl Iterator<Item = Activity>) -> Self {
        let windows: Vec<_> = windows.collect();
        Self { name, total: Activity::total(&windows), windows }
    }
}

/// The most requests that any one of `engines` ran at once.
pub fn most_running(engines: &[ActivitySeries]) -> f64 {
    engines.iter().filter_map(|engine| engine.total.running.peak()).fold(0.0, f64::max)
}

/// Consecutive windows in which a condition held.
pub struct Stretch<'a> {
    pub windows: &'a [Activity],
    pub total: Activity,
    /// The time from the stretch's end to the end of the measurement.
    pub ago: Seconds,
}

/// Each longest run of `windows` that pass `holds`, the latest first.
pub fn stretches(windows: &[Activity], holds: impl Fn(&Activity) -> bool) -> Vec<Stretch<'_>> {
    let (mut stretches, mut ago) = (Vec::new(), Seconds(0.0));
    for windows in windows.chunk_by(|one, next| holds(one) == holds(next)).rev() {
        let total = Activity::total(windows);
        stretches.extend(holds(&windows[0]).then_some(Stretch { windows, total, ago }));
        ago += total.duration;
    }
    stretches
}
