//! The names in an engine's metrics that are needed before a scrape is parsed: to query Prometheus, and to tell
//! servers apart.

/// What one kind of engine calls its series and labels.
pub struct MetricNames {
    /// What may stand before the names of its series.
    pub prefixes: &'static [&'static str],
    /// The names that are read of a server that uses this prefix. Those that its libraries write have none.
    pub read_under: fn(&str) -> Vec<&'static str>,
    /// The gauge of running requests, without a prefix. Every scrape has one for each engine.
    pub running: &'static str,
    /// Which key series has this name, under any prefix.
    pub key_series: fn(&str) -> Option<KeySeries>,
    pub model_label: &'static str,
    /// Tells apart the engines of one server.
    pub engine_label: &'static str,
    /// Each API server of one server may export its own copy of a gauge under this label.
    pub process_label: &'static str,
    /// What it takes for there to be metrics. Follows "check that".
    pub precondition: &'static str,
}

/// The series by which one server is told from another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeySeries {
    Running,
    Waiting,
    KvUsage,
    OutputTokens,
    StartTime,
}
