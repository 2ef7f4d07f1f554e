//! What holds of a simulated engine however it schedules.

use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::check;
use crate::catalog;
use crate::model::memory::Ledger;
use crate::model::{Calibration, Prediction, Trial, at_batch, predict};
use crate::serving::{Config, Demand, KvSize, Latency, Reservation, Scheduling, Workload};
use crate::stats::Quantiles;
use crate::units::{Seconds, Tokens};

fn schedulings() -> impl Strategy<Value = Scheduling> {
    let reservation = (0.0..=1.0, select(&[256.0, 4096.0])).prop_map(|(first_share, longest)| Reservation {
        first_share,
        least_share: first_share / 7.0,
        steps: 600.0,
        longest_answer: Tokens(longest),
    });
    (any::<bool>(), option::of(reservation), any::<bool>()).prop_map(
        |(prefills_first, reservation, requeues_last)| Scheduling {
            prefills_first,
            reservation,
            requeues_last,
        },
    )
}

/// Clients that wait for their answers, on a server whose pool holds from a few of them to all.
fn servers() -> impl Strategy<Value = (Config, Workload, f64)> {
    let model = catalog::model_named("Qwen3-8B").unwrap();
    let server = Config::new(catalog::gpu_named("h100").unwrap(), model);
    let limits = (select(&[4.0, 32.0, 256.0]), select(&[512.0, 8192.0]), select(&[3e4, 4e5]));
    let traffic = (1..128_u32, 10.0..3000.0, 20.0..800.0);
    (schedulings(), limits, traffic).prop_map(
        move |(scheduling, (seats, budget, pool), (users, prompt, output))| {
            let config = Config {
                scheduling,
                seats: Some(seats),
                token_budget: Tokens(budget),
                kv_size: KvSize::Bytes(Ledger::of(&server).cache_held(Tokens(pool))),
                ..server.clone()
            };
            let workload = Workload {
                shared_prefix: Tokens(0.0),
                history: Tokens(0.0),
                fresh: Quantiles::gamma(prompt, 0.5),
                output: Quantiles::gamma(output, 0.5),
                think: Seconds(0.0),
                demand: Demand::Users(users.into()),
                engine_shares: Vec::new(),
                drafts: 0.0,
                tokens_per_step: 1.0,
            };
            (config, workload, users.into())
        },
    )
}

fn simulate(config: &Config, workload: &Workload) -> Prediction {
    predict(config, workload, &Calibration::default(), Trial { seed: 0, requests: 2048 })
}

/// The requests in flight at the two ends of a trial are counted in part.
fn is_near(one: f64, other: f64) -> bool {
    (one / other - 1.0).abs() < 0.05
}

#[test]
fn no_request_is_lost_and_all_its_time_is_between_its_tokens() {
    check(150, servers(), |(config, workload, users)| {
        let state = simulate(&config, &workload);
        let [first, between, whole] = [Latency::FirstToken, Latency::BetweenTokens, Latency::EndToEnd]
            .map(|each| state.mean(each).unwrap().0);
        prop_assert!(
            is_near(state.requests_per_second * whole, users),
            "{whole} s at {}",
            state.requests_per_second
        );
        let parts = first + between * (workload.mean_output().0 - 1.0);
        prop_assert!(is_near(parts, whole), "{first} s and {between} s of {whole} s");
        Ok(())
    });
}

#[test]
fn no_limit_and_no_ceiling_is_passed() {
    check(150, servers(), |(config, workload, users)| {
        let state = simulate(&config, &workload);
        let most = config.seats.unwrap().min(users);
        prop_assert!(state.running <= most * (1.0 + 1e-9) && state.kv_usage <= 1.0, "{} run", state.running);
        let ceiling = at_batch(&config, &workload.mean_request(&config), most, None).throughput;
        prop_assert!(state.throughput < ceiling, "{:?} of {ceiling:?}", state.throughput);
        Ok(())
    });
}

#[test]
fn a_reserve_changes_nothing_in_a_pool_with_room() {
    check(50, servers(), |(config, workload, _)| {
        let roomy =
            Config { kv_size: KvSize::Bytes(Ledger::of(&config).cache_held(Tokens(1e4)) * 1e3), ..config };
        let without =
            Config { scheduling: Scheduling { reservation: None, ..roomy.scheduling }, ..roomy.clone() };
        prop_assert_eq!(simulate(&roomy, &workload).throughput, simulate(&without, &workload).throughput);
        Ok(())
    });
}
