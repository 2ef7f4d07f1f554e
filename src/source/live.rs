//! Running servers and exporters, each polled at its own pace.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use super::address::METRICS_PATH;
use super::host::{Clues, Host, Reading};
use super::http::Http;
use super::pace::Pace;
use super::server_info::ServerInfo;
use crate::engine;
use crate::sample::{Sample, Source};
use crate::serving::{EngineKind, ServedModel};
use crate::units::Seconds;

const MODELS_PATH: &str = "v1/models";
/// A loaded API server can take seconds to answer.
const METRICS_PATIENCE: Duration = Duration::from_secs(10);
/// What else is read must not hold up the scrapes for long.
const SIDE_PATIENCE: Duration = Duration::from_secs(3);
/// An exporter that hangs is left alone for this long, so that our requests do not pile up in it.
const EXPORTER_REST: Duration = Duration::from_secs(12);

pub struct Feed {
    http: Http,
    kind: Kind,
    pace: Pace,
    /// When the scrape that is under way was asked for.
    asked: Option<(Seconds, Instant)>,
}

enum Kind {
    Server(Box<Server>),
    Exporter { hung_at: Option<Instant> },
}

struct Server {
    /// As of its last scrape.
    engine: &'static dyn EngineKind,
    host: Host,
    server_info: ServerInfo,
    has_exporter: bool,
}

pub enum Task {
    /// The metrics alone, when they are next due.
    Scrape,
    /// All that changes from one poll to the next, when it is next due.
    Poll,
    /// What holds for as long as the server runs, at once.
    Introduce { model_label: Option<String> },
}

impl Feed {
    pub fn server(http: Http, window: Seconds, has_exporter: bool) -> Self {
        let server = Server {
            engine: engine::DEFAULT,
            host: Host::default(),
            server_info: ServerInfo::default(),
            has_exporter,
        };
        Self { http, kind: Kind::Server(Box::new(server)), pace: Pace::new(window), asked: None }
    }

    pub fn exporter(http: Http, window: Seconds) -> Self {
        Self { http, kind: Kind::Exporter { hung_at: None }, pace: Pace::new(window), asked: None }
    }

    pub fn is_server(&self) -> bool {
        matches!(self.kind, Kind::Server(_))
    }

    pub fn target(&self) -> String {
        self.http.address.to_string()
    }

    /// Hands itself back, so that a caller who awaits many knows whose turn it is.
    pub async fn run(&mut self, task: Task) -> (&mut Self, Vec<Sample>) {
        self.asked = None;
        let is_paced = !matches!(task, Task::Introduce { .. });
        if is_paced {
            self.pace.turn().await;
        }
        let (http, asked) = (&self.http, Instant::now());
        let samples = match (&mut self.kind, task) {
            (Kind::Server(server), Task::Introduce { model_label }) => {
                server.introduce(http, model_label.as_deref()).await
            }
            (Kind::Server(server), Task::Scrape) => vec![server.recognize(scrape(http).await)],
            (Kind::Server(server), Task::Poll) => {
                self.asked = Some((now(), asked));
                let (scrape, others) = tokio::join!(scrape(http), server.poll(http));
                self.asked = None;
                [server.recognize(scrape)].into_iter().chain(others).collect()
            }
            (Kind::Exporter { hung_at: Some(then) }, _) if then.elapsed() < EXPORTER_REST => Vec::new(),
            (Kind::Exporter { hung_at }, _) => {
                let reply = http.get(METRICS_PATH, SIDE_PATIENCE).await;
                *hung_at = (asked.elapsed() >= SIDE_PATIENCE).then(Instant::now);
                vec![sample(http, (Source::Dcgm, reply))]
            }
        };
        if is_paced {
            self.pace.answered_after(asked.elapsed());
        }
        (self, samples)
    }

    /// The failure of a scrape that was given up at the end of a measurement, unless it was only slow.
    pub fn overdue(&self) -> Option<Sample> {
        let (time, asked) = self.asked.filter(|(_, asked)| asked.elapsed() >= SIDE_PATIENCE)?;
        let error = format!("no answer within {} s", asked.elapsed().as_secs());
        Some(Sample { time, ..sample(&self.http, (Source::Metrics, Err(error))) })
    }
}

/// To the millisecond, so that a recording holds exactly what the live run saw.
fn now() -> Seconds {
    static START: LazyLock<(Duration, Instant)> =
        LazyLock::new(|| (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now()));
    Seconds((START.0 + START.1.elapsed()).as_millis() as f64 / 1e3)
}

fn sample(http: &Http, (source, reply): Reading) -> Sample {
    Sample { time: now(), source, target: http.address.to_string(), reply }
}

async fn scrape(http: &Http) -> Sample {
    sample(http, (Source::Metrics, http.get(METRICS_PATH, METRICS_PATIENCE).await))
}

impl Server {
    /// Notes which kind of engine wrote `scrape`, and hands it back.
    fn recognize(&mut self, scrape: Sample) -> Sample {
        self.engine = scrape.reply.as_deref().map_or(self.engine, engine::of_scrape);
        scrape
    }

    async fn poll(&self, http: &Http) -> Vec<Sample> {
        let mut samples: Vec<_> = self.host.poll().into_iter().map(|reading| sample(http, reading)).collect();
        samples
            .extend(self.server_info.ask_again(http, self.engine).await.map(|reading| sample(http, reading)));
        samples
    }

    async fn introduce(&mut self, http: &Http, label: Option<&str>) -> Vec<Sample> {
        let version = http.insist(self.engine.endpoints().version, SIDE_PATIENCE).await;
        let models = http.insist(MODELS_PATH, SIDE_PATIENCE).await;
        let root = models.as_deref().ok().and_then(ServedModel::from_reply).and_then(|model| model.root);
        let mut samples =
            vec![sample(http, (Source::Version, version)), sample(http, (Source::Models, models))];

        let (host, found) = Host::survey(&Clues {
            port: http.address.local_port(),
            model_root: root.as_deref(),
            model_label: label,
            has_exporter: self.has_exporter,
        });
        self.host = host;
        let readings = found.into_iter().chain([self.server_info.ask(http, self.engine).await]);
        samples.extend(readings.map(|reading| sample(http, reading)));
        samples
    }
}
