//! Recordings: a header line, then one sample a line as JSON, plain or packed. See docs/recordings.md.

pub mod file;
mod limits;
mod redaction;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zstd::stream::raw::{self, CParameter};

use self::file::Packing;
use self::limits::{LONGEST_LINE, ReadLimits};
use super::text::GZIP_MAGIC;
use crate::sample::{ReadError, Sample, Source};
use crate::secrets::redact_line;
use crate::units::Seconds;

const FORMAT: &str = "profile-recording";
const VERSION: u64 = 1;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// A 512 KB window reaches back to the previous scrape, even with eight engines, and keeps the encoder small.
const ZSTD_WINDOW_LOG: u32 = 19;
/// A quarter of the default match tables, which saves over half a megabyte of memory.
const ZSTD_TABLES: [CParameter; 2] = [CParameter::HashLog(15), CParameter::ChainLog(14)];

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: Value,
}

#[derive(Serialize, Deserialize)]
struct Line<'a> {
    t: Seconds,
    source: Source,
    #[serde(default)]
    target: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Cow<'a, str>>,
}

/// Hands each sample to `each`, up to the end or to where the recording was cut off.
/// Returns how many lines were damaged.
pub fn read(input: impl Read, mut each: impl FnMut(Sample)) -> anyhow::Result<usize> {
    let (mut input, mut line) = (past_header(input)?, Vec::new());
    let (mut damaged, mut limits) = (0, ReadLimits::default());
    loop {
        line.clear();
        match input.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line) {
            Ok(0) => return Ok(damaged),
            Ok(length) => limits.count_line(length)?,
            Err(_) => return Ok(damaged + 1),
        }
        match serde_json::from_slice(&line).map(Line::into_sample) {
            Ok(sample) => {
                limits.count_sample(&sample)?;
                each(sample);
            }
            Err(_) => damaged += usize::from(!line.trim_ascii().is_empty() && !is_foreign(&line)),
        }
    }
}

pub fn is_recording(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| past_header(file).is_ok())
}

fn past_header<'a>(input: impl Read + 'a) -> anyhow::Result<Box<dyn BufRead + 'a>> {
    let mut input = unpacked(input)?;
    check_header(&first_line(&mut input)?)?;
    Ok(input)
}

/// As much of the first line as a header can take.
pub(super) fn first_line(input: impl BufRead) -> anyhow::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(4096).read_until(b'\n', &mut line).context("it is damaged at its start")?;
    ensure!(
        !line.is_empty(),
        "it is empty. Save a log with its stderr (2>&1), or make a recording with `profile diagnose --record FILE`"
    );
    Ok(line)
}

pub(super) fn is_header(line: &[u8]) -> bool {
    parse_header(line).is_some()
}

fn parse_header(line: &[u8]) -> Option<Header> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    serde_json::from_slice::<Header>(line).ok().filter(|header| header.format == FORMAT)
}

pub(super) fn unpacked<'a>(input: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut input = BufReader::new(input);
    Ok(if input.fill_buf()?.starts_with(&ZSTD_MAGIC) {
        Box::new(BufReader::new(zstd::Decoder::with_buffer(input)?))
    } else if input.fill_buf()?.starts_with(GZIP_MAGIC) {
        Box::new(BufReader::new(MultiGzDecoder::new(input)))
    } else {
        Box::new(input)
    })
}

/// Whether the line has an unknown source. That is not damage: another release may store any kind of body.
fn is_foreign(line: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Named {
        source: Source,
    }
    serde_json::from_slice::<Named>(line).is_ok_and(|named| named.source == Source::Unknown)
}

fn check_header(line: &[u8]) -> anyhow::Result<()> {
    let header = parse_header(line);
    let version =
        header.context("it is not a recording. Make one with `profile diagnose --record FILE`")?.version;
    ensure!(
        version.as_u64().is_some_and(|number| number <= VERSION),
        "it is of format version {version}, and this release reads up to {VERSION}. Upgrade profile"
    );
    Ok(())
}

impl Line<'_> {
    fn into_sample(self) -> Sample {
        let error = || self.error.map_or_else(|| "no reply was recorded".into(), |error| redact_line(&error));
        let reply = self
            .body
            .map(|body| redaction::body_as_read(self.source, body.into_owned()))
            .ok_or_else(|| ReadError(error()));
        let target = redaction::target(self.target.into_owned());
        Sample { time: self.t, source: self.source, target, reply }
    }
}

/// Writes a recording. It flushes every sample, so that a killed process leaves a recording that opens.
pub struct Writer(Box<dyn Write>);

impl Writer {
    /// Creates a recording, compressed as its name says. An existing file is renamed, not overwritten.
    pub fn create(path: &Path) -> io::Result<Self> {
        let packing = Packing::of(path).map_err(io::Error::other)?;
        let file = file::create(path)?;
        let mut writer = Self(match packing {
            Packing::Plain => Box::new(file),
            Packing::Gzip => Box::new(GzEncoder::new(file, Compression::default())),
            Packing::Zstd => Box::new(zstd::Encoder::with_encoder(file, compressor()?).auto_finish()),
        });
        writer.put(&header()?)?;
        Ok(writer)
    }

    pub fn write(&mut self, sample: &Sample) -> io::Result<()> {
        self.put(&line(sample)?)
    }

    fn put(&mut self, line: &[u8]) -> io::Result<()> {
        self.0.write_all(line)?;
        self.0.flush()
    }
}

pub(super) fn compressor() -> io::Result<raw::Encoder<'static>> {
    let mut encoder = raw::Encoder::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
    encoder.set_parameter(CParameter::WindowLog(ZSTD_WINDOW_LOG))?;
    ZSTD_TABLES.into_iter().try_for_each(|size| encoder.set_parameter(size))?;
    Ok(encoder)
}

pub(super) fn header() -> io::Result<Vec<u8>> {
    json_line(&Header { format: FORMAT.into(), version: VERSION.into() })
}

pub(super) fn line(sample: &Sample) -> io::Result<Vec<u8>> {
    json_line(&Line {
        t: sample.time,
        source: sample.source,
        target: Cow::from(&sample.target),
        body: sample.reply.as_deref().ok().map(|body| redaction::body(sample.source, body).into()),
        error: sample.reply.as_ref().err().map(|error| Cow::from(&error.0)),
    })
}

fn json_line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(bytes: &[u8]) -> anyhow::Result<(Vec<Sample>, usize)> {
        let mut samples = Vec::new();
        let damaged = read(bytes, |sample| samples.push(sample))?;
        Ok((samples, damaged))
    }

    #[test]
    fn what_was_written_is_read_back_up_to_any_cut() {
        let written: Vec<_> = (0..20)
            .map(|second| Sample {
                time: Seconds(1_798_176_392.125 + f64::from(second)),
                source: Source::Metrics,
                target: "gpu:8000".into(),
                reply: if second == 3 {
                    Err("timed out".into())
                } else {
                    Ok(format!("a{{b=\"é\"}} {second}\n"))
                },
            })
            .collect();
        let folder = tempfile::tempdir().unwrap();
        for name in ["run.jsonl", "run.jsonl.zst", "run.jsonl.gz"] {
            let path = folder.path().join(name);
            let mut writer = Writer::create(&path).unwrap();
            written.iter().for_each(|sample| writer.write(sample).unwrap());
            drop(writer);
            let bytes = std::fs::read(&path).unwrap();
            assert_eq!(samples(&bytes).unwrap(), (written.clone(), 0));

            // Cut enough to get past gzip's trailer and its empty blocks.
            let cut = if name.ends_with("gz") { 20 } else { 12 };
            let (kept, damaged) = samples(&bytes[..bytes.len() - cut]).unwrap();
            assert_eq!((kept.as_slice(), damaged), (&written[..19], 1), "{name}");
        }
    }

    #[test]
    fn unknown_sources_and_keys_are_no_damage() {
        let text = r#"{"format": "profile-recording", "version": 1, "by": "x"}
            {"t": 1, "source": "weather", "body": {"rain": true}}
            {"t": 2, "source": "version", "body": "{}", "mood": 3}"#;
        let (read, damaged) = samples(text.as_bytes()).unwrap();
        assert_eq!((read.len(), read[0].source, damaged), (1, Source::Version, 0));
    }

    #[test]
    fn a_later_version_is_refused_by_its_number() {
        for version in ["7", "1.1", r#""2""#] {
            let header = format!(r#"{{"format": "profile-recording", "version": {version}}}"#);
            let error = samples(header.as_bytes()).unwrap_err();
            assert!(error.to_string().contains(&format!("version {version}")), "{error}");
        }
    }
}
