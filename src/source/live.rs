//! Running servers and exporters, each polled at its own pace.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use reqwest::StatusCode;

use super::address::METRICS_PATH;
use super::host::{Host, SampleBody};
use super::http::{Http, ReadFailure};
use super::pace::PollTimer;
use crate::engine;
use crate::sample::{ReadError, Sample, Source};
use crate::serving::{Endpoints, EngineBody, EngineKind, ServedModel};
use crate::units::Seconds;

const MODELS_PATH: &str = "v1/models";
/// A loaded API server can take seconds to answer.
const METRICS_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for requests other than the metrics, so that they do not delay a scrape for long.
pub(super) const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
/// When to retry `/server_info`. The first request makes vLLM collect facts for seconds, which it then caches.
const SERVER_INFO_DELAY: Duration = Duration::from_secs(12);
/// An exporter that hangs is not asked for this long, so that our requests do not pile up in it.
const EXPORTER_PAUSE: Duration = Duration::from_secs(12);

/// A server or an exporter that is polled.
pub struct Feed {
    http: Http,
    polled: Polled,
    timer: PollTimer,
    /// When the scrape in progress was requested.
    asked: Option<(Seconds, Instant)>,
}

enum Polled {
    Server(Box<PolledServer>),
    Exporter { hung_at: Option<Instant> },
}

struct PolledServer {
    /// The kind of engine, as of the server's last scrape.
    engine: &'static dyn EngineKind,
    host: Host,
    /// When the first request for the server's settings was sent, if that request timed out.
    unanswered_at: Option<Instant>,
    has_exporter: bool,
    /// Its last scrape failed in a way that waiting may mend.
    may_be_starting: bool,
    /// Why it has no `/metrics`, for as long as that is so.
    lacks_metrics: Option<String>,
}

/// What a feed reads next.
pub enum FeedTask {
    /// Read only the metrics, when they are next due.
    Scrape,
    /// Read everything that changes between polls, when it is next due.
    Poll,
    /// Read at once what stays fixed while the server runs.
    ReadSetup { model_label: Option<String> },
}

impl Feed {
    pub fn server(http: Http, window: Seconds, has_exporter: bool) -> Self {
        let server = PolledServer {
            engine: engine::DEFAULT,
            host: Host::default(),
            unanswered_at: None,
            has_exporter,
            may_be_starting: false,
            lacks_metrics: None,
        };
        Self { http, polled: Polled::Server(Box::new(server)), timer: PollTimer::new(window), asked: None }
    }

    pub fn exporter(http: Http, window: Seconds) -> Self {
        Self { http, polled: Polled::Exporter { hung_at: None }, timer: PollTimer::new(window), asked: None }
    }

    pub fn is_server(&self) -> bool {
        matches!(self.polled, Polled::Server(_))
    }

    pub fn may_be_starting(&self) -> bool {
        matches!(&self.polled, Polled::Server(server) if server.may_be_starting)
    }

    /// The name of its kind of engine, as of its last scrape. `None` for an exporter.
    pub fn engine(&self) -> Option<&'static str> {
        let Polled::Server(server) = &self.polled else { return None };
        Some(server.engine.spelling().engine)
    }

    pub fn target(&self) -> String {
        self.http.address.to_string()
    }

    /// Returns itself too, so that a caller who awaits many feeds knows which one answered.
    pub async fn run(&mut self, task: FeedTask) -> (&mut Self, Vec<Sample>) {
        self.asked = None;
        let is_paced = !matches!(task, FeedTask::ReadSetup { .. });
        if is_paced {
            self.timer.wait().await;
        }
        let (http, asked) = (&self.http, Instant::now());
        let samples = match (&mut self.polled, task) {
            (Polled::Server(server), FeedTask::ReadSetup { model_label }) => {
                server.read_setup(http, model_label.as_deref()).await
            }
            (Polled::Server(server), FeedTask::Scrape) => {
                vec![server.recognize(http, scrape(http).await).await]
            }
            (Polled::Server(server), FeedTask::Poll) => {
                self.asked = Some((now(), asked));
                let (scrape, others) = tokio::join!(scrape(http), server.poll(http));
                self.asked = None;
                [server.recognize(http, scrape).await].into_iter().chain(others).collect()
            }
            (Polled::Exporter { hung_at: Some(then) }, _) if then.elapsed() < EXPORTER_PAUSE => Vec::new(),
            (Polled::Exporter { hung_at }, _) => {
                let reply = http.get(METRICS_PATH, SHORT_TIMEOUT).await.map_err(String::from);
                *hung_at = (asked.elapsed() >= SHORT_TIMEOUT).then(Instant::now);
                vec![sample(http, (Source::Dcgm, reply))]
            }
        };
        if is_paced {
            self.timer.answered_after(asked.elapsed());
        }
        (self, samples)
    }

    /// A failed sample for a scrape still pending when the measurement ends. `None` if it has not been pending long.
    pub fn overdue(&self) -> Option<Sample> {
        let (time, asked) = self.asked.filter(|(_, asked)| asked.elapsed() >= SHORT_TIMEOUT)?;
        let error = format!("no answer within {} s", asked.elapsed().as_secs());
        Some(Sample { time, ..sample(&self.http, (Source::Metrics, Err(error))) })
    }
}

/// The time, cut to the millisecond so that a recording holds exactly what the live run saw.
pub fn now() -> Seconds {
    static START: LazyLock<(Duration, Instant)> =
        LazyLock::new(|| (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now()));
    Seconds((START.0 + START.1.elapsed()).as_millis() as f64 / 1e3)
}

fn sample(http: &Http, (source, reply): SampleBody) -> Sample {
    Sample { time: now(), source, target: http.address.to_string(), reply: reply.map_err(ReadError) }
}

/// A reply of `/metrics`, and when it came.
async fn scrape(http: &Http) -> (Result<String, ReadFailure>, Seconds) {
    (http.get(METRICS_PATH, METRICS_TIMEOUT).await, now())
}

/// What to say of a server that has no `/metrics`, if it is or may be an engine that has none by default.
pub(super) async fn why_no_metrics(http: &Http) -> Option<String> {
    let mut advice = engine::KINDS.iter().filter_map(|kind| kind.endpoints().without_metrics);
    match http.get(MODELS_PATH, SHORT_TIMEOUT).await {
        Ok(models) => {
            let owner = ServedModel::from_reply(&models)?.owned_by?;
            advice.find(|advice| advice.owner == owner).map(|advice| advice.if_sure.into())
        }
        Err(failure) if failure.status == Some(StatusCode::UNAUTHORIZED) => {
            advice.next().map(|advice| format!("it has no /{METRICS_PATH}. {}", advice.if_unsure))
        }
        Err(_) => None,
    }
}

impl PolledServer {
    /// Notes which kind of engine wrote `scrape`, and returns it.
    async fn recognize(
        &mut self,
        http: &Http,
        (reply, time): (Result<String, ReadFailure>, Seconds),
    ) -> Sample {
        self.engine = reply.as_deref().map_or(self.engine, engine::of_scrape);
        self.may_be_starting = reply.as_ref().is_err_and(|failure| failure.may_pass);
        let absence = reply.as_ref().err().filter(|failure| failure.is_not_found());
        self.lacks_metrics = match (absence, self.lacks_metrics.take()) {
            (Some(failure), None) => why_no_metrics(http).await.or_else(|| Some(failure.reason.clone())),
            (absence, known) => absence.and(known),
        };
        let reply = reply.map_err(|failure| self.lacks_metrics.clone().unwrap_or(failure.reason));
        Sample { time, ..sample(http, (Source::Metrics, reply)) }
    }

    async fn poll(&mut self, http: &Http) -> Vec<Sample> {
        let mut samples: Vec<_> = self.host.poll().map(|reading| sample(http, reading)).collect();
        if self.unanswered_at.is_some_and(|asked| asked.elapsed() >= SERVER_INFO_DELAY) {
            self.unanswered_at = None;
            samples.push(sample(http, self.server_info(http).await));
        }
        samples
    }

    async fn read_setup(&mut self, http: &Http, label: Option<&str>) -> Vec<Sample> {
        let mut samples = Vec::new();
        if let Some(path) = self.engine.endpoints().version {
            let version = http.get_with_retries(path, &[], SHORT_TIMEOUT).await.map_err(String::from);
            samples.push(sample(http, (Source::Version, version)));
        }
        let models = http.get_with_retries(MODELS_PATH, &[], SHORT_TIMEOUT).await.map_err(String::from);
        let root = models.as_deref().ok().and_then(ServedModel::from_reply).and_then(|model| model.root);
        samples.push(sample(http, (Source::Models, models)));

        let (host, found) =
            Host::inspect(http.address.local_port(), root.as_deref(), label, self.has_exporter);
        self.host = host;
        let (asked, server_info) = (Instant::now(), self.server_info(http).await);
        let timeout = self.engine.endpoints().server_info_timeout;
        self.unanswered_at = (server_info.1.is_err() && asked.elapsed() >= timeout).then_some(asked);
        samples.extend(found.into_iter().chain([server_info]).map(|reading| sample(http, reading)));
        samples
    }

    /// vLLM gives its settings only in development mode.
    async fn server_info(&self, http: &Http) -> SampleBody {
        let Endpoints { server_info, server_info_timeout, .. } = self.engine.endpoints();
        let reply = http.get(server_info, server_info_timeout).await.map_err(String::from);
        let kept = |reply: String| self.engine.to_store(EngineBody::ServerInfo, &reply);
        (
            Source::ServerInfo,
            reply.and_then(|reply| {
                kept(reply).ok_or_else(|| format!("it is not {}'s reply", self.engine.spelling().engine))
            }),
        )
    }
}
