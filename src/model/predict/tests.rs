//! The simulation against queueing theory, and against what must hold on any server.

use super::*;
use crate::catalog;
use crate::model::efficiency::Factors;
use crate::model::memory::{Ledger, Pool};
use crate::model::{Bound, Reference, at_batch};
use crate::serving::Latency::{BetweenTokens, EndToEnd, FirstToken};
use crate::serving::{KvSize, Reservation, Scheduling};
use crate::stats::Quantiles;
use crate::units::{Bytes, Seconds, Tokens};

const TRIAL: Trial = Trial { seed: 0, requests: 2048 };

/// Qwen3-8B on an H100, with a pool of so many tokens.
fn config(seats: f64, pool: f64) -> Config {
    let config = Config::new(catalog::gpu_named("h100").unwrap(), catalog::model_named("Qwen3-8B").unwrap());
    let kv_size = KvSize::Bytes(Ledger::of(&config).cache_held(Tokens(1.0)) * pool);
    Config { seats: Some(seats), token_budget: Tokens(8192.0), kv_size, ..config }
}

fn chat(demand: Demand) -> Workload {
    Workload {
        shared_prefix: Tokens(0.0),
        history: Tokens(0.0),
        fresh: Quantiles::gamma(500.0, 0.5),
        output: Quantiles::gamma(300.0, 0.5),
        think: Seconds(0.0),
        demand,
        engine_shares: Vec::new(),
        drafts: 0.0,
        tokens_per_step: 1.0,
    }
}

fn arrivals(per_second: f64, variation: f64) -> Workload {
    chat(Demand::Arrivals { per_second, variation })
}

fn agents(count: f64) -> Workload {
    Workload { history: Tokens(8000.0), think: Seconds(3.0), ..chat(Demand::Users(count)) }
}

fn typical(config: &Config, workload: &Workload) -> Prediction {
    predict(config, workload, &Calibration::default(), TRIAL)
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found / expected - 1.0).abs() < share, "{found} is not within {share} of {expected}");
}

#[test]
fn users_obey_littles_law_with_and_without_a_queue() {
    for (seats, think) in [(16.0, 0.0), (256.0, 0.0), (16.0, 5.0), (256.0, 5.0)] {
        let workload = Workload { think: Seconds(think), ..chat(Demand::Users(96.0)) };
        let state = typical(&config(seats, 4e5), &workload);
        assert_near(state.requests_per_second * (state.mean(EndToEnd).unwrap().0 + think), 96.0, 0.02);
    }
}

#[test]
fn one_seat_gives_the_wait_of_pollaczek_and_khinchine() {
    let alone = typical(&config(1.0, 4e5), &chat(Demand::Users(1.0)));
    let (service, load) = (alone.mean(EndToEnd).unwrap().0, 0.5);
    let trial = Trial { requests: 20_000, ..TRIAL };
    let state = predict(&config(1.0, 4e5), &arrivals(load / service, 1.0), &Calibration::default(), trial);
    let wait = state.mean(FirstToken).unwrap() - alone.mean(FirstToken).unwrap();
    assert_near(wait.0, service * load / (1.0 - load) * (1.0 + 0.5 * 0.5) / 2.0, 0.1);
}

#[test]
fn seats_beyond_the_pool_add_nothing() {
    let [some, many] = [80.0, 256.0].map(|seats| typical(&config(seats, 3e4), &chat(Demand::Users(96.0))));
    assert_eq!(some.throughput, many.throughput);
    assert!(many.queues_for(Bound::KvCache) && !many.queues_for(Bound::Seats) && many.kv_usage > 0.9);
}

#[test]
fn arrivals_get_what_they_ask_for_until_the_queue_grows_without_end() {
    let [roomy, tight] = [256.0, 8.0].map(|seats| typical(&config(seats, 4e5), &arrivals(7.0, 1.0)));
    assert_near(roomy.throughput.0, 2100.0, 1e-6);
    assert!(!roomy.is_overloaded && roomy.mean(FirstToken) < Some(Seconds(0.1)));
    assert!(tight.is_overloaded && tight.throughput.0 < 1100.0);
}

#[test]
fn bursts_queue_where_the_same_mean_rate_fits() {
    let [paced, bursty] = [0.0, 3.0].map(|variation| typical(&config(24.0, 4e5), &arrivals(6.0, variation)));
    assert!(!paced.queues_for(Bound::Seats) && bursty.queues_for(Bound::Seats) && !bursty.is_overloaded);
}

#[test]
fn a_smaller_budget_trades_the_first_token_for_the_worst_gap() {
    let documents = Workload { fresh: Quantiles::gamma(6000.0, 0.3), ..arrivals(2.0, 1.0) };
    let [large, small] = [8192.0, 256.0]
        .map(|budget| typical(&Config { token_budget: Tokens(budget), ..config(256.0, 4e5) }, &documents));
    let worst_gap = |state: &Prediction| state.quantile(BetweenTokens, 0.999).unwrap();
    assert!(worst_gap(&small) < worst_gap(&large) / 5.0 && small.mean(FirstToken) > large.mean(FirstToken));
}

#[test]
fn conversations_that_outgrow_the_pool_lose_their_history_unless_the_host_keeps_it() {
    let server = config(256.0, 2e5);
    let [few, many] = [12.0, 48.0].map(|count| typical(&server, &agents(count)));
    let offloaded = typical(&Config { kv_offload: Some(Bytes::GIB * 128.0), ..server }, &agents(48.0));
    assert_near(few.prefix_hits(), 8000.0 / 8500.0, 0.01);
    assert_near(offloaded.prefix_hits(), few.prefix_hits(), 0.01);
    assert!(many.prefix_hits() < 0.2 && offloaded.throughput > many.throughput * 1.3);
}

#[test]
fn a_benchmarks_clients_wait_for_each_others_prompts() {
    let [fresh, output] = [2000.0, 300.0].map(|length| Quantiles::gamma(length, 0.0));
    let fixed = Workload { fresh, output, ..chat(Demand::Users(64.0)) };
    let varied = Workload { output: Quantiles::gamma(300.0, 0.5), ..fixed.clone() };
    let [waves, spread] = [fixed, varied].map(|workload| typical(&config(256.0, 4e5), &workload));
    assert!(waves.mean(FirstToken).unwrap() > spread.mean(FirstToken).unwrap() * 1.5);
}

#[test]
fn a_server_that_was_never_measured_is_predicted_on_any_gpu_and_number_of_engines() {
    let (one, clients) = (config(256.0, 2e5), chat(Demand::Users(96.0)));
    let throughput = |config: Config| typical(&config, &clients).throughput;
    let slower = Config { gpu: catalog::gpu_named("l40s").unwrap(), ..one.clone() };
    assert!(throughput(slower) < throughput(one.clone()) / 2.0);
    assert!(throughput(Config { has_cuda_graphs: false, ..one.clone() }) < throughput(one.clone()));
    let half = typical(&one, &clients.times(0.5)).throughput;
    assert_near(throughput(Config { engines: 2, ..one }).0, half.0 * 2.0, 1e-9);
}

fn prompts_first(config: Config) -> Config {
    Config { scheduling: Scheduling { prefills_first: true, ..config.scheduling }, ..config }
}

fn reserving(share: f64, config: Config) -> Config {
    let reservation =
        Reservation { first_share: share, least_share: share, steps: 1.0, longest_answer: Tokens(4096.0) };
    Config { scheduling: Scheduling { reservation: Some(reservation), ..config.scheduling }, ..config }
}

#[test]
fn a_lone_client_is_served_alike_wherever_prompts_go() {
    let (shared, alone) = (config(256.0, 4e5), chat(Demand::Users(1.0)));
    let [shared, first] = [shared.clone(), prompts_first(shared)].map(|config| typical(&config, &alone));
    assert_near(first.throughput.0, shared.throughput.0, 1e-9);
    assert_eq!(first.mean(FirstToken), shared.mean(FirstToken));
}

#[test]
fn a_prompt_that_goes_first_costs_a_step_of_its_own() {
    let short = Workload { fresh: Quantiles::gamma(20.0, 0.5), ..chat(Demand::Users(64.0)) };
    let shared = config(256.0, 4e5);
    let [shared, first] = [shared.clone(), prompts_first(shared)].map(|config| typical(&config, &short));
    // A step ends 64 / 300 requests on average, and at least one in 19% of the steps. Reading the weights is most of a step.
    let slowdown = shared.throughput / first.throughput;
    assert!((1.1..1.19).contains(&slowdown), "{slowdown}");
}

#[test]
fn where_prompts_go_first_a_smaller_budget_does_not_shorten_the_worst_gap() {
    let documents = Workload { fresh: Quantiles::gamma(6000.0, 0.3), ..arrivals(2.0, 1.0) };
    let [large, small] = [8192.0, 256.0].map(|budget| {
        let config = prompts_first(Config { token_budget: Tokens(budget), ..config(256.0, 4e5) });
        typical(&config, &documents).quantile(BetweenTokens, 0.999).unwrap()
    });
    assert!(small > large && large > Seconds(0.1));
}

#[test]
fn where_prompts_go_first_the_budget_does_not_limit_the_batch() {
    let (tight, clients) =
        (Config { token_budget: Tokens(128.0), ..config(256.0, 4e5) }, chat(Demand::Users(200.0)));
    assert!(typical(&tight, &clients).batch < 128.0);
    assert!(typical(&prompts_first(tight), &clients).batch > 180.0);
}

#[test]
fn the_closed_form_agrees_with_the_simulation_where_prompts_go_first() {
    for (users, prompt, budget) in
        [(8.0, 500.0, 8192.0), (200.0, 50.0, 8192.0), (200.0, 500.0, 512.0), (32.0, 6000.0, 2048.0)]
    {
        let config = prompts_first(Config { token_budget: Tokens(budget), ..config(256.0, 4e5) });
        let workload = Workload { fresh: Quantiles::gamma(prompt, 0.1), ..chat(Demand::Users(users)) };
        let state = typical(&config, &workload);
        let closed =
            at_batch(&config, &workload.mean_request(&config), state.batch, Some(&Factors::default()));
        assert_near(closed.throughput.0, state.throughput.0, 0.08);
        assert_near(closed.between_tokens.0, state.mean(BetweenTokens).unwrap().0, 0.08);
    }
}

#[test]
fn reserved_answers_queue_beside_free_blocks_and_are_never_preempted() {
    let (eager, clients) = (prompts_first(config(256.0, 3e4)), chat(Demand::Users(96.0)));
    let [eager, careful] = [eager.clone(), reserving(1.0, eager)].map(|config| typical(&config, &clients));
    assert!(careful.queues_for(Bound::KvCache) && careful.kv_usage < 0.85 && eager.kv_usage > 0.95);
    let worst_gap = |state: &Prediction| state.quantile(BetweenTokens, 1.0).unwrap();
    assert!(worst_gap(&careful) < worst_gap(&eager) / 2.0);
}

#[test]
fn admission_reserves_what_clients_allow_and_not_what_they_use() {
    let (config, clients) = (reserving(0.1, config(256.0, 3e4)), chat(Demand::Users(96.0)));
    let pool = Calibration::default().pool(&config).map(|bytes| Pool {
        bytes,
        gpu_memory: None,
        context: Tokens(1.0),
    });
    let reference = Reference {
        config: config.clone(),
        batch: 1.0,
        step_time: Seconds(0.01),
        host_share: 0.0,
        pool,
        capacity: None,
        answer_limit: Tokens(4096.0),
    };
    let calibration = Calibration { reference: Some(&reference), ..Calibration::default() };
    let context = clients.mean_context().0;
    // The next in line needs its prompt and all 4,096, and each that runs its context and a tenth of what it has left.
    let fitting = (3e4 - 500.0 - 4096.0) / (context + 0.1 * (4096.0 - (context - 500.0)));
    assert_near(predict(&config, &clients, &calibration, TRIAL).running, fitting, 0.05);
}

#[test]
fn a_preempted_request_that_goes_to_the_end_waits_for_the_whole_queue() {
    let (next, clients) = (config(256.0, 3e4), chat(Demand::Users(200.0)));
    let last = Config { scheduling: Scheduling { requeues_last: true, ..next.scheduling }, ..next.clone() };
    let [next, last] =
        [next, last].map(|config| typical(&config, &clients).quantile(BetweenTokens, 1.0).unwrap());
    assert!(last > next * 5.0, "{last:?} and {next:?}");
}
