//! `profile trace`: where a GPU's time went, from a profiler's file.

use anyhow::anyhow;

use crate::cli::args::TraceArgs;
use crate::cli::exit::RunError;
use crate::{report, trace};

pub fn run(args: &TraceArgs) -> Result<(), RunError> {
    let mut trace = trace::read(&args.file)?;
    trace.engine = args.engine.unwrap_or(trace.engine);
    let judged = match args.device {
        Some(id) => trace.devices.iter().find(|device| device.id == id),
        None => trace.slowest_gpu(),
    };
    let judged = judged.ok_or_else(|| {
        let ids: Vec<_> = trace.devices.iter().map(|device| device.id.to_string()).collect();
        RunError::Usage(anyhow!("no such --device in this trace. It has {}", ids.join(", ")))
    })?;
    args.output.print(|| report::trace::document(&trace, judged), || report::json::trace(&trace, judged))?;
    Ok(())
}
