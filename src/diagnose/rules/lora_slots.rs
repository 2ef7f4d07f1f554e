use super::{Confidence, Evidence, Finding, NotFired, QueueReason, Rule, Scope};
use crate::diagnose::candidate::{Candidate, Price};
use crate::serving::Change;
use crate::words::{count, counted};

pub const RULE: Rule = Rule {
    title: "Queue for LoRA slots",
    meaning: "A batch holds at most `{lora_slots}` adapters, by default {default_lora_slots}. Requests for other adapters \
        wait.",
    fires: "In a quarter of the windows, more adapters are asked for than there are slots, and requests wait \
        for 5% of their latency with room in the batch and the KV cache.",
    remedy: "Raise `{lora_slots}` to the adapters in use at once. Each slot takes memory from the KV cache.",
    scope: Scope::Engine,
    check,
};

fn check(evidence: &Evidence) -> Result<Finding, NotFired> {
    let total = evidence.total;
    let (slots, wanted) =
        total.adapter_slots.peak().zip(total.adapters_wanted.peak()).ok_or("no LoRA adapter is served")?;
    let queue = evidence.queue(QueueReason::Adapter);
    queue.require_harm("a LoRA slot")?;

    let (wanted, reason, most) = if wanted > slots {
        let reason =
            format!("up to {} adapters are asked for, and a batch holds {}", count(wanted), count(slots));
        (wanted, reason, Confidence::High)
    } else {
        // Only the adapters that run are counted, so the waiting requests may lack something else.
        (
            2.0 * slots,
            format!("no slot is free, of the {} that a batch has for adapters", count(slots)),
            Confidence::Medium,
        )
    };
    let candidate = Candidate::new(Change::LoraSlots(wanted), Price::KvCache)
        .unmodelled("{engine} does not say how the requests are spread over the adapters");
    let text =
        format!("{} waiting with seats and KV cache free: {reason}.", counted(queue.waiting, "request"));
    let finding =
        queue.finding(text, vec![candidate], "Route each adapter's requests to a replica of their own.");
    Ok(Finding { confidence: finding.confidence.min(most), ..finding })
}
