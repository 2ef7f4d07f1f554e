//! The CPU that the server's processes used, and what their control group allowed them.

use std::collections::btree_map::{BTreeMap, Entry};

use crate::sample::{CpuReading, ProcessTime, QuotaReading};
use crate::serving::Role;
use crate::units::{Seconds, ratio};

/// The server's CPU use, as means over the whole measurement, idle time included.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HostLoad {
    /// The busiest API server process, in cores.
    pub api_server_cores: Option<f64>,
    /// The busiest engine process, in cores. It can spin while it waits for the GPU, so a full core
    /// matters only if the GPU is idle too.
    pub engine_cores: Option<f64>,
    /// The size of the CPU quota that ran out most often, or else of the smallest.
    pub quota_cores: Option<f64>,
    /// The share of that quota's periods in which it ran out.
    pub throttled_periods: Option<f64>,
    /// Seconds throttled per second. The kernel adds them up over the CPUs, so it can exceed 1.
    pub throttled_cores: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct CpuCounters {
    processes: BTreeMap<u32, FirstAndLast<ProcessTime>>,
    quotas: BTreeMap<usize, FirstAndLast<QuotaReading>>,
}

/// The first and the latest reading of a counter.
#[derive(Clone, Debug)]
struct FirstAndLast<T> {
    started: Seconds,
    duration: Seconds,
    first: T,
    last: T,
}

impl CpuCounters {
    pub fn push(&mut self, time: Seconds, body: &str) {
        let CpuReading { processes, quotas } = serde_json::from_str(body).unwrap_or_default();
        for process in processes {
            FirstAndLast::record(self.processes.entry(process.pid), time, process);
        }
        for quota in quotas {
            FirstAndLast::record(self.quotas.entry(quota.level), time, quota);
        }
    }

    pub fn summarize(&self) -> Option<HostLoad> {
        let busiest = |role| {
            let processes = self.processes.values().filter(|process| process.last.role == role);
            processes.filter_map(|process| process.per_second(|time| time.cpu.0)).reduce(f64::max)
        };
        let tightness =
            |quota: &FirstAndLast<QuotaReading>| (quota.throttled_share().unwrap_or(0.0), -quota.last.cores);
        let quota = self
            .quotas
            .values()
            .reduce(|one, other| if tightness(other) > tightness(one) { other } else { one });
        let load = HostLoad {
            api_server_cores: busiest(Role::ApiServer),
            engine_cores: busiest(Role::Engine),
            quota_cores: quota.map(|quota| quota.last.cores),
            throttled_periods: quota.and_then(FirstAndLast::throttled_share),
            throttled_cores: quota.and_then(|quota| quota.per_second(|reading| reading.throttled.0)),
        };
        (load != HostLoad::default()).then_some(load)
    }
}

impl<T: Copy> FirstAndLast<T> {
    fn record(entry: Entry<impl Ord, Self>, time: Seconds, reading: T) {
        let counter =
            entry.or_insert(Self { started: time, duration: Seconds(0.0), first: reading, last: reading });
        (counter.duration, counter.last) = (time - counter.started, reading);
    }

    /// How much the counter grew. `None` if it fell, as it does when its control group is recreated.
    fn change(&self, counter: impl Fn(T) -> f64) -> Option<f64> {
        Some(counter(self.last) - counter(self.first)).filter(|change| *change >= 0.0)
    }

    fn per_second(&self, counter: impl Fn(T) -> f64) -> Option<f64> {
        ratio(self.change(counter)?, self.duration.0)
    }
}

impl FirstAndLast<QuotaReading> {
    fn throttled_share(&self) -> Option<f64> {
        ratio(self.change(|quota| quota.throttled_periods)?, self.change(|quota| quota.periods)?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn load(reading: impl Fn(f64) -> Value) -> Option<HostLoad> {
        let mut counters = CpuCounters::default();
        (0..=10)
            .map(f64::from)
            .for_each(|second| counters.push(Seconds(second), &reading(second).to_string()));
        counters.summarize()
    }

    fn quota(level: usize, cores: f64, second: f64, throttled: f64) -> Value {
        json!({ "level": level, "cores": cores, "periods": 900.0 + 10.0 * second,
                "throttled_periods": 800.0 + throttled * second, "throttled_s": throttled * second / 4.0 })
    }

    #[test]
    fn the_busiest_process_of_each_role_counts() {
        let process = |pid, role, cpu: f64| json!({ "pid": pid, "role": role, "cpu_s": 500.0 + cpu });
        let load = load(|second| {
            let processes = [(1, "api_server", 0.25), (2, "api_server", 1.0), (3, "engine", 0.5)]
                .map(|(pid, role, cores)| process(pid, role, cores * second));
            json!({ "processes": processes })
        });
        assert_eq!(
            load,
            Some(HostLoad { api_server_cores: Some(1.0), engine_cores: Some(0.5), ..HostLoad::default() })
        );
    }

    #[test]
    fn the_quota_that_runs_out_goes_before_a_smaller_one() {
        let with = |throttled| {
            let load = load(
                |second| json!({ "quotas": [quota(0, 4.0, second, 0.0), quota(1, 6.0, second, throttled)] }),
            );
            load.map(|load| (load.quota_cores, load.throttled_periods, load.throttled_cores))
        };
        assert_eq!(with(8.0), Some((Some(6.0), Some(0.8), Some(2.0))));
        assert_eq!(with(0.0), Some((Some(4.0), Some(0.0), Some(0.0))));
    }

    #[test]
    fn a_falling_counter_gives_no_load() {
        assert_eq!(
            load(|second| json!({ "processes": [{ "pid": 1, "role": "engine", "cpu_s": 20.0 - second }] })),
            None
        );
    }
}
