//! The load per replica at which to add one, and an autoscaler's settings for it.

use serde_json::json;

use crate::plan::Plan;
use crate::serving::Setup;
use crate::words::rounded;

/// The requests in flight on each of so many `replicas` at the low end of the capacity.
pub fn threshold(plan: &Plan, replicas: f64) -> Option<f64> {
    let each = plan.capacity.as_ref()?.held.ok()?.in_flight / replicas;
    Some(if each >= 10.0 { each.floor() } else { (each * 10.0).floor().max(1.0) / 10.0 })
        .map(|it| rounded(it, 6))
}

/// The PromQL for the requests in flight on all replicas of the model. The gauges swing, so it takes a minute's mean.
pub fn query(setup: &Setup) -> String {
    let spelling = setup.launch.spelling();
    // A JSON string is also one of PromQL.
    let name = setup.served_name.as_ref().or(setup.model.as_ref()).map(|name| json!(name));
    let model = name.map(|name| format!("{}={name}", spelling.model_label));
    let matchers = model.into_iter().chain([spelling.total_only.into()]).filter(|one| !one.is_empty());
    let labels = matchers
        .reduce(|all, one| format!("{all},{one}"))
        .map(|all| format!("{{{all}}}"))
        .unwrap_or_default();
    let sum = |metric| format!("sum(avg_over_time(\n  {metric}{labels}[1m]))");
    format!("{}\n+ {}", sum(spelling.running_metric), sum(spelling.waiting_metric))
}

/// The `triggers` of a KEDA ScaledObject. KEDA divides the query's value by the threshold to get the replicas.
pub fn keda_trigger(setup: &Setup, threshold: f64) -> Vec<String> {
    let head = [
        "triggers:",
        "- type: prometheus",
        "  metadata:",
        "    serverAddress: http://prometheus:9090",
        &format!("    threshold: \"{}\"", threshold as f32),
        "    query: |",
    ];
    head.into_iter()
        .map(String::from)
        .chain(query(setup).lines().map(|line| format!("      {line}")))
        .collect()
}
