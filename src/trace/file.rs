//! Tells a file's format from its first bytes, whatever its name, and passes it to that format's reader.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::collect::Collector;
use super::summary::{Profiler, Trace};
use super::{nsight, pytorch};
use crate::engine;

const GZIP: &[u8] = b"\x1f\x8b";
const SQLITE: &[u8] = b"SQLite format 3\0";
const NSIGHT_REPORT: &[u8] = b"NVIDIA Tegra Profiler Report";

pub fn read(path: &Path) -> anyhow::Result<Trace> {
    read_file(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_file(path: &Path) -> anyhow::Result<Trace> {
    let which_file = engine::KINDS.map(|kind| kind.profiling().which_file).join(". ");
    ensure!(!path.is_dir(), "it is a folder. {which_file}");
    let (head, file) = with_head(File::open(path)?)?;
    let mut collector = Collector::default();
    if head.starts_with(SQLITE) {
        nsight::read(path, &mut collector)?;
        let trace = collector.finish(Profiler::NsightSystems)?;
        return trace.context("it holds no GPU activity. Capture it again with --trace=cuda,nvtx");
    }
    if head.starts_with(NSIGHT_REPORT) {
        bail!("only Nsight Systems reads its own reports. Export it: {}", export_command(path));
    }
    let input: Box<dyn Read> = if head.starts_with(GZIP) {
        let (head, unpacked) = with_head(MultiGzDecoder::new(file)).context("it is cut short or damaged")?;
        ensure!(!head.starts_with(SQLITE), "SQLite cannot be read packed. Unpack it with gunzip");
        Box::new(unpacked)
    } else {
        Box::new(file)
    };
    pytorch::read(
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input),
        &mut collector,
    )?;
    collector.finish(Profiler::Pytorch)?.with_context(|| format!("it holds no GPU activity. {which_file}"))
}

/// Returns the first bytes, and a reader that yields them again, since a pipe cannot be rewound.
fn with_head(mut input: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    input.by_ref().take(NSIGHT_REPORT.len() as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}

fn export_command(report: &Path) -> String {
    let report = report.to_string_lossy();
    let report = if report.starts_with('-') { format!("./{report}") } else { report.into_owned() };
    format!("nsys export --type sqlite {}", shlex::try_quote(&report).unwrap_or("FILE".into()))
}
