//! What an engine counts, and the arithmetic of counts that may be missing.

use std::ops::Index;

/// A total that only grows while a server runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    OutputTokens,
    /// Whole prompts, cache hits included, counted at the first token.
    PromptTokens,
    ComputedPromptTokens,
    PrefixQueries,
    /// Prompt tokens found on the GPU.
    PrefixHits,
    /// Prompt tokens found outside the GPU, such as in host memory.
    OffloadedHits,
    Preemptions,
    Finished,
    FinishedOutputTokens,
    FirstTokens,
    FirstTokenSeconds,
    /// Gaps between tokens: one for each request in each step after its first, however many tokens the step gave.
    TokenGaps,
    TokenGapSeconds,
    Completions,
    /// The sum of the completed requests' mean times per output token.
    SecondsPerOutputToken,
    CompletionSeconds,
    /// The next three are parts of `CompletionSeconds`: queued, scheduled to last token, scheduled to first token.
    QueueSeconds,
    InferenceSeconds,
    PrefillSeconds,
    /// Engine steps that produced a token. With several API servers, each counts the same step.
    Steps,
    /// Those of them that ran without a CUDA graph.
    EagerSteps,
    /// The next five are for a server with a [`FrontEnd`](super::FrontEnd), whose gaps between tokens follow from them.
    /// Requests whose prompt has been computed. A first token may be counted long after that.
    Prefills,
    /// Steps that computed prompts, and are not among `Steps`.
    PrefillSteps,
    /// One for each request in each step that had drafts.
    Verifications,
    /// The tokens whose time since the one before was taken, which need not be all.
    TimedTokens,
    TimedTokenSeconds,
    DraftTokens,
    AcceptedTokens,
    /// Finished requests that ended in an engine error.
    Errors,
    /// The next four cover a sample of the cached KV blocks, and need `--kv-cache-metrics`.
    Evictions,
    SecondsIdleBeforeEviction,
    Reuses,
    SecondsBetweenReuses,
    /// From here on the counters are the API server's. Only its first engine stores them, so sums count them once.
    Replies,
    ServerErrorReplies,
    ClientErrorReplies,
    /// Requests refused by a limit on the queue.
    Rejections,
    ApiServerCpuSeconds,
}

const COUNTERS: usize = Counter::ApiServerCpuSeconds as usize + 1;

/// The counters' values, or their change over some time. Any of them may be missing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counters([Option<f64>; COUNTERS]);

impl Default for Counters {
    fn default() -> Self {
        Self([None; COUNTERS])
    }
}

impl Counters {
    /// Adds `value` if `counts`, and else 0, which still marks the counter as read. A series may appear only with its
    /// first event, so its sibling series are the evidence that the count is 0.
    pub fn add(&mut self, counter: Counter, value: f64, counts: bool) {
        *self.0[counter as usize].get_or_insert(0.0) += if counts { value } else { 0.0 };
    }

    pub fn set(&mut self, counter: Counter, value: Option<f64>) {
        self.0[counter as usize] = value;
    }

    pub fn since(&self, earlier: &Self) -> Self {
        self.zip(earlier, |now, then| Some((now? - then?).max(0.0)))
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.zip(other, |one, other| one.into_iter().chain(other).reduce(|sum, value| sum + value))
    }

    pub fn times(&self, factor: f64) -> Self {
        Self(self.0.map(|count| Some(count? * factor)))
    }

    pub fn or(&self, other: &Self) -> Self {
        self.zip(other, Option::or)
    }

    /// Marks non-finite counters as unread: they are sums in which one part had no reading.
    pub fn without_unread(&self) -> Self {
        Self(self.0.map(|count| count.filter(|count| count.is_finite())))
    }

    /// How many of the three counters that grow on every working server are lower than in `earlier`.
    pub fn fallen_since(&self, earlier: &Self) -> usize {
        [Counter::OutputTokens, Counter::PromptTokens, Counter::Finished]
            .into_iter()
            .filter(|counter| self[*counter].zip(earlier[*counter]).is_some_and(|(now, then)| now < then))
            .count()
    }

    fn zip(&self, other: &Self, join: impl Fn(Option<f64>, Option<f64>) -> Option<f64>) -> Self {
        Self(std::array::from_fn(|index| join(self.0[index], other.0[index])))
    }
}

impl Index<Counter> for Counters {
    type Output = Option<f64>;

    fn index(&self, counter: Counter) -> &Option<f64> {
        &self.0[counter as usize]
    }
}
