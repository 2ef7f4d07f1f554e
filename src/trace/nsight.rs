//! Reads the SQLite export of Nsight Systems. A table exists only if it has rows, and columns vary by release.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{anyhow, ensure};
use rusqlite::limits::Limit;
use rusqlite::{Connection, ErrorCode, OpenFlags, Row};

use super::collect::{Collector, Operation, Work};
use super::event::{Correlation, Interval};
use super::index::Thread;
use crate::units::Bytes;

/// The size limit for a row, the same as for an event in JSON.
const LONGEST_ROW: i32 = 4 << 20;
/// The limit on (process, GPU) pairs, each of which has a row. No real host has this many.
const MOST_PLACEMENTS: usize = 1 << 16;
const DAMAGED: &str = "it is cut short or damaged. Export or copy it again";

struct Export(Connection);

pub fn read(path: &Path, collector: &mut Collector) -> anyhow::Result<()> {
    Export::open(path).and_then(|export| export.collect(collector)).map_err(|error| {
        match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => anyhow!(DAMAGED),
            _ => error,
        }
    })
}

impl Export {
    /// Opens the file as immutable, so that SQLite neither locks it nor writes files beside it.
    fn open(path: &Path) -> anyhow::Result<Self> {
        let mut uri = String::from("file:");
        for byte in path.as_os_str().as_bytes() {
            write!(uri, "%{byte:02x}")?;
        }
        let flags =
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(uri + "?immutable=1", flags)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, LONGEST_ROW)?;
        // Check the length: SQLite notices a missing page, but silently pads a truncated one with zeros.
        let page_size: u32 = connection.pragma_query_value(None, "page_size", |row| row.get(0))?;
        ensure!(path.metadata()?.len().is_multiple_of(page_size.into()), DAMAGED);
        Ok(Self(connection))
    }

    fn collect(&self, collector: &mut Collector) -> anyhow::Result<()> {
        ensure!(
            !self.columns("StringIds")?.is_empty(),
            "it is an SQLite database, but not from Nsight Systems"
        );
        self.work(collector)?;
        let columns = ["start", "end", "globalTid", "correlationId"];
        self.each("CUPTI_ACTIVITY_KIND_RUNTIME", &columns, &["nameId"], |row| {
            let Some(interval) = interval(row) else { return Ok(()) };
            collector.call(interval, thread(row, 2), &text(row, 4), correlation(row, 3))
        })?;
        // Marks and the names of domains and threads have no end.
        self.each("NVTX_EVENTS", &["start", "end", "globalTid", "text"], &["textId"], |row| {
            let Some(interval) = interval(row) else { return Ok(()) };
            let name = Some(text(row, 3)).filter(|name| !name.is_empty()).unwrap_or_else(|| text(row, 4));
            collector.range(interval, thread(row, 2), &name)
        })?;
        self.each("TARGET_INFO_GPU", &["id", "name"], &[], |row| {
            collector.name_gpu(integer(row, 0).unwrap_or_default(), &text(row, 1));
            Ok(())
        })
    }

    fn work(&self, collector: &mut Collector) -> anyhow::Result<()> {
        let placements = self.placements()?;
        let mut collect = |row: &Row, operation: Operation| {
            let Some(interval) = interval(row) else { return Ok(()) };
            let (ordinal, process) = (integer(row, 2).unwrap_or_default(), thread(row, 3).process);
            let gpu = placements.get(&(process, ordinal)).copied().unwrap_or(ordinal);
            collector.work(&Work { interval, gpu, process, correlation: correlation(row, 4), operation })
        };
        let columns = ["start", "end", "deviceId", "globalPid", "correlationId", "copyKind", "bytes"];
        self.each("CUPTI_ACTIVITY_KIND_KERNEL", &columns, &["demangledName", "shortName"], |row| {
            collect(row, Operation::Kernel { signature: &text(row, 7) })
        })?;
        self.each("CUPTI_ACTIVITY_KIND_MEMCPY", &columns, &[], |row| {
            collect(row, copy(integer(row, 5), integer(row, 6).map(|bytes| Bytes(bytes as f64))))
        })?;
        self.each("CUPTI_ACTIVITY_KIND_MEMSET", &columns, &[], |row| collect(row, Operation::Fill))?;
        self.each("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", &columns, &[], |row| collect(row, Operation::Graph))
    }

    /// Maps each process's own device number to the real GPU. Empty where the processes agree, as they do unless each
    /// was given its own `CUDA_VISIBLE_DEVICES`.
    fn placements(&self) -> anyhow::Result<HashMap<(i64, i64), i64>> {
        let mut placements = HashMap::new();
        self.each("TARGET_INFO_CUDA_DEVICE", &["pid", "cudaId", "gpuId"], &[], |row| {
            ensure!(placements.len() < MOST_PLACEMENTS, "it names too many processes");
            placements.extend(integer(row, 0).zip(integer(row, 1)).zip(integer(row, 2)));
            Ok(())
        })?;
        let mut first_meaning = HashMap::new();
        let agree =
            placements.iter().all(|((_, ordinal), gpu)| *first_meaning.entry(ordinal).or_insert(gpu) == gpu);
        Ok(if agree { HashMap::new() } else { placements })
    }

    /// Visits each row's `columns`, then the string that the first present of `string_ids` points to.
    /// A missing column is `NULL`, and a missing table has no rows.
    fn each(
        &self,
        table: &str,
        columns: &[&str],
        string_ids: &[&str],
        mut visit: impl FnMut(&Row) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let present = self.columns(table)?;
        if present.is_empty() {
            return Ok(());
        }
        let column = |name: &&str| present.contains(*name).then(|| format!("t.\"{name}\""));
        let or_null = |column: Option<String>| column.unwrap_or_else(|| "NULL".into());
        let selected: Vec<_> = columns.iter().map(column).map(or_null).collect();
        let (selected, string_id) = (selected.join(", "), or_null(string_ids.iter().find_map(column)));
        let query =
            format!("SELECT {selected}, s.value FROM {table} t LEFT JOIN StringIds s ON s.id = {string_id}");
        let mut statement = self.0.prepare(&query)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }

    /// A table's column names. Empty for a view, which is refused because it could yield rows without end.
    fn columns(&self, table: &str) -> rusqlite::Result<HashSet<String>> {
        let query = "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c \
                     WHERE t.type = 'table' AND t.name = ?";
        self.0.prepare(query)?.query_map([table], |row| row.get(0))?.collect()
    }
}

fn integer(row: &Row, column: usize) -> Option<i64> {
    row.get_ref(column).ok()?.as_i64().ok()
}

fn text<'a>(row: &'a Row, column: usize) -> Cow<'a, str> {
    String::from_utf8_lossy(
        row.get_ref(column).ok().and_then(|value| value.as_bytes().ok()).unwrap_or_default(),
    )
}

/// Reads the start and the end from the row's first two columns.
fn interval(row: &Row) -> Option<Interval> {
    Interval::new(integer(row, 0)?, integer(row, 1)?)
}

fn correlation(row: &Row, column: usize) -> Correlation {
    NonZeroU64::new(integer(row, column)?.try_into().ok()?)
}

/// A global id has the thread in its lowest 24 bits and the process in the next 24.
fn thread(row: &Row, column: usize) -> Thread {
    const MASK: i64 = (1 << 24) - 1;
    let id = integer(row, column).unwrap_or_default();
    Thread { process: (id >> 24) & MASK, id: id & MASK }
}

/// Decodes a copy's kind, as numbered in the table `ENUM_CUDA_MEMCPY_OPER`.
fn copy(kind: Option<i64>, bytes: Option<Bytes>) -> Operation<'static> {
    match kind {
        Some(1 | 3 | 11) => Operation::CopyFromHost(bytes),
        Some(2 | 4 | 9 | 12) => Operation::CopyToHost(bytes),
        Some(10 | 13) => Operation::CopyBetweenGpus,
        _ => Operation::CopyWithinGpu,
    }
}
