//! Exports of Nsight Systems. Times are in nanoseconds.

use rusqlite::Connection;
use serde_json::Value;

use super::assert_micros;
use super::files::assert_refused;
use crate::support::assert_says;
use crate::support::gzip;
use crate::support::sandbox::Sandbox;

/// Two processes with a GPU each. A global id is `1 << 48 | pid << 24 | tid`.
const TWO_WORKERS: &str = "
    CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
    INSERT INTO StringIds VALUES (1, 'nvjet_tst_64x8'), (2, 'cudaLaunchKernel_v7000'), (3, 'cudaMalloc_v3020'),
        (4, 'schedule');
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, globalPid, correlationId, demangledName);
    INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES
        (900000, 1000000, 0, 1 << 48 | 10 << 24, 2, 1), (10000, 100000, 0, 1 << 48 | 10 << 24, 1, 1),
        (10000, 200000, 1, 1 << 48 | 11 << 24, 1, 1), (900000, 1000000, 1, 1 << 48 | 11 << 24, 3, 1);
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
    INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
        (0, 5000, 1 << 48 | 10 << 24 | 10, 1, 2), (895000, 900000, 1 << 48 | 10 << 24 | 10, 2, 2),
        (0, 5000, 1 << 48 | 11 << 24 | 11, 1, 2), (200000, 895000, 1 << 48 | 11 << 24 | 11, 2, 3),
        (895000, 900000, 1 << 48 | 11 << 24 | 11, 3, 2);
    CREATE TABLE NVTX_EVENTS (start, end, globalTid, text, textId);
    INSERT INTO NVTX_EVENTS VALUES (50000, 800000, 1 << 48 | 10 << 24 | 10, NULL, 4),
        (800000, 890000, 1 << 48 | 10 << 24 | 10, 'prepare', NULL), (60000, NULL, 1 << 48 | 10 << 24 | 10, 'mark', NULL);
    CREATE TABLE TARGET_INFO_GPU (id, name);
    INSERT INTO TARGET_INFO_GPU VALUES (0, 'NVIDIA L40S'), (1, 'NVIDIA L40S');
";

fn export(statements: &str) -> Vec<u8> {
    let sandbox = Sandbox::new();
    Connection::open(sandbox.path("export")).unwrap().execute_batch(statements).unwrap();
    std::fs::read(sandbox.path("export")).unwrap()
}

#[track_caller]
pub fn report(changes: &str) -> Value {
    let sandbox = Sandbox::new();
    // SQLite reads a name as a URI.
    sandbox.write("50%?a=b#c", export(&format!("{TWO_WORKERS}{changes}")));
    sandbox.run("trace '50%?a=b#c' --format json").success().json()
}

#[test]
fn each_gpu_waits_for_its_own_process() {
    let devices = &report("")["devices"];
    assert_eq!(devices[0]["name"], "NVIDIA L40S");
    assert_micros(&devices[0]["span_s"], 990.0);
    assert_micros(&devices[0]["busy_s"], 190.0);
    let places = [&devices[0]["top_idle"][0], &devices[0]["top_idle"][1], &devices[1]["top_idle"][0]];
    assert_eq!(places.map(|place| place["name"].clone()), ["schedule", "prepare", "cudaMalloc"]);
    assert_micros(&devices[1]["idle_by_cause_s"]["allocation"], 695.0);
}

#[test]
fn processes_that_each_call_their_gpu_the_first_are_kept_apart() {
    let apart = "UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET deviceId = 0;
        CREATE TABLE TARGET_INFO_CUDA_DEVICE (pid, cudaId, gpuId);
        INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (10, 0, 0), (11, 0, 1);";
    assert_eq!(report(apart), report(""));
}

#[test]
fn missing_tables_and_columns_lose_only_what_they_held() {
    let report = report(
        "DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME; DROP TABLE TARGET_INFO_GPU;
        ALTER TABLE NVTX_EVENTS DROP textId;
        ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL RENAME demangledName TO shortName;",
    );
    let device = &report["devices"][0];
    assert_eq!(
        (&device["name"], &device["top_kernels"][0]["name"]),
        (&Value::Null, &"nvjet_tst_64x8".into())
    );
    assert_micros(&device["idle_by_cause_s"]["range"], 90.0);
}

#[test]
fn a_graph_that_was_traced_whole_is_busy_time_of_no_known_kind() {
    let report = report(
        "CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, globalPid);
        INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (100000, 900000, 0, 1 << 48 | 10 << 24);",
    );
    assert_micros(&report["devices"][0]["busy_s"], 990.0);
    assert_eq!(report["verdict"]["bound"], "compute-or-memory");
    assert_says(&report["verdict"]["advice"], "--cuda-graph-trace=node");
}

#[test]
fn copies_count_by_where_they_go() {
    let report = report(
        "CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, copyKind, bytes);
        INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES
            (100000, 700000, 0, 1, 5000), (700000, 750000, 0, 10, 70), (750000, 900000, 0, 8, 900);",
    );
    let device = &report["devices"][0];
    assert_micros(&device["exposed_host_copies_s"], 600.0);
    assert_micros(&device["exposed_peer_transfers_s"], 50.0);
    assert_eq!(device["host_copies_bytes"], 5000.0);
    assert_says(&device["verdict"]["advice"], "--cpu-offload-gb");
}

#[test]
fn other_databases_are_refused_with_the_reason() {
    let whole = export(TWO_WORKERS);
    for length in [16, 100, 4096, whole.len() - 4096, whole.len() - 1] {
        assert_refused(&whole[..length], "cut short");
    }
    assert_refused(gzip(whole), "gunzip");
    assert_refused(export("CREATE TABLE users (name)"), "not from Nsight Systems");
    let endless = "CREATE TABLE StringIds (id, value); CREATE VIEW CUPTI_ACTIVITY_KIND_KERNEL AS
        WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM n) SELECT start FROM n";
    assert_refused(export(endless), "no GPU activity");
}
