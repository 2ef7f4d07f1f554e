//! The names in an engine's metrics that are needed before a scrape is parsed: to query Prometheus, and to tell
//! servers apart.

/// What one kind of engine calls its series and labels.
pub struct MetricNames {
    /// The prefixes that the names of its series may have.
    pub prefixes: &'static [&'static str],
    /// The series names to read from a server that uses this prefix. Series from its libraries are unprefixed.
    pub read_under: fn(&str) -> Vec<&'static str>,
    /// The gauge of running requests, without a prefix. Every scrape has one for each engine.
    pub running: &'static str,
    /// Maps a series name, with any prefix, to its key series.
    pub key_series: fn(&str) -> Option<KeySeries>,
    pub model_label: &'static str,
    /// The label that tells apart the engines of one server.
    pub engine_label: &'static str,
    /// Each API server of one server may export its own copy of a gauge under this label.
    pub process_label: &'static str,
    /// Further labels that the engine itself puts on its key series, such as ranks. They never tell servers apart.
    pub inner_labels: &'static [&'static str],
    /// What the server needs in order to export metrics, worded to follow "check that".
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
