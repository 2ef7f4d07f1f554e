//! A command that puts load on an idle server.

use super::launch::quote_value;
use super::setup::Setup;
use crate::sample::POD;

/// Lengths vary so that requests fall out of step, as real ones do. The seed is fresh each time,
/// because the same prompts again would hit the prefix cache and fake a gain.
pub fn load_command(setup: &Setup, address: &str) -> Option<String> {
    if address.starts_with(POD) {
        return None;
    }
    let base_url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
    let model = setup.model.as_deref()?;
    // The longest request is half as long again as the mean, and must fit the context.
    let mean_length = setup.max_model_len.map_or(800.0, |limit| (limit.value.0 / 2.0).min(800.0));
    let (input, output) = (mean_length * 0.625, mean_length * 0.375);
    let served_name = match setup.served_name.as_deref().filter(|name| *name != model) {
        Some(name) => format!(" --served-model-name {}", quote_value(name)?),
        None => String::new(),
    };
    let (base_url, model) = (quote_value(&base_url)?, quote_value(model)?);
    Some(format!(
        "vllm bench serve --base-url {base_url} --model {model}{served_name} --dataset-name random \
         --random-input-len {input:.0} --random-output-len {output:.0} --random-range-ratio 0.5 --ignore-eos \
         --max-concurrency 64 --num-prompts 5000 --seed $RANDOM"
    ))
}
