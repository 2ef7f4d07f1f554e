use super::*;
use crate::testing::shared;
use crate::units::Celsius;

/// One GPU's lines of a scrape.
fn gpu(index: u32, labels: &str, fields: &[(&str, f64)]) -> String {
    let labels = format!(r#"{{gpu="{index}",UUID="GPU-{index}abc",modelName="NVIDIA L4",{labels}}}"#);
    fields.iter().map(|(field, value)| format!("DCGM_FI_{field}{labels} {value}\n")).collect()
}

fn holding(index: u32, labels: &str, used_mib: f64, busy_percent: f64) -> String {
    let memory = [("DEV_FB_USED", used_mib), ("DEV_FB_FREE", 23_000.0 - used_mib)];
    gpu(index, labels, &memory) + &gpu(index, labels, &[("DEV_GPU_UTIL", busy_percent)])
}

/// Feeds in the scrapes, one second apart.
fn fold(scrapes: impl IntoIterator<Item = String>) -> GpuTrackers {
    let mut devices = GpuTrackers::default();
    (0..).zip(scrapes).for_each(|(second, body)| devices.push_dcgm(Seconds(second.into()), "node", &body));
    devices
}

fn telemetry(scrapes: impl IntoIterator<Item = String>, expected: ExpectedGpus) -> Telemetry {
    fold(scrapes).summarize(expected, &[], Seconds(0.0)).unwrap()
}

fn usage(scrapes: impl IntoIterator<Item = String>) -> GpuUsage {
    telemetry(scrapes, ExpectedGpus::default()).own.unwrap()
}

#[test]
fn a_reading_that_the_exporter_repeats_counts_once() {
    let usage = usage((0..70).map(|second| {
        let refreshes = f64::from((second + 25) / 30);
        let busy = if refreshes == 0.0 { 20.0 } else { 100.0 };
        gpu(0, "", &[("DEV_GPU_UTIL", busy), ("DEV_TOTAL_ENERGY_CONSUMPTION", refreshes * 30.0 * 60e3)])
    }));
    assert_eq!((usage.readings, usage.busy, usage.power), (4, Some(0.8), Some(Watts(60.0))));
}

#[test]
fn a_drivers_readings_all_count_although_they_repeat() {
    let mut devices = GpuTrackers::default();
    for (second, busy) in (0..).zip([1.0, 0.0, 0.0, 0.0]) {
        devices.push_driver(Seconds(second.into()), &format!(r#"[{{"id": "a", "busy": {busy}}}]"#));
    }
    let usage = devices.summarize(ExpectedGpus::default(), &[], Seconds(3.0)).unwrap().own.unwrap();
    assert_eq!((usage.readings, usage.busy), (4, Some(0.25)));
}

#[test]
fn empty_gpus_and_those_of_other_pods_are_not_the_servers() {
    let usage = usage([holding(0, r#"pod="trainer""#, 20e3, 10.0)
        + &holding(1, r#"pod="chat-0",container="vllm""#, 20e3, 90.0)
        + &holding(2, r#"pod="""#, 0.0, 0.0)]);
    assert_eq!((usage.count, usage.busy), (1, Some(0.9)));
}

#[test]
fn among_more_loaded_gpus_than_the_server_uses_only_its_visible_devices_tell() {
    let with = |visible| {
        telemetry(
            [holding(0, "", 20e3, 10.0) + &holding(1, "", 20e3, 90.0)],
            ExpectedGpus { count: Some(1), visible },
        )
    };
    let unsure = with(None);
    assert!(unsure.name.as_deref() == Some("NVIDIA L4") && unsure.own.is_none());
    for list in ["1", "GPU-1a"] {
        assert_eq!(with(Some(list)).own.unwrap().busy, Some(0.9), "{list}");
    }
}

#[test]
fn the_slices_of_one_gpu_are_kept_apart() {
    let slice = |id, pod, active| {
        let labels = format!(r#"GPU_I_PROFILE="3g.40gb",GPU_I_ID="{id}",pod="{pod}""#);
        gpu(0, &labels, &[("PROF_GR_ENGINE_ACTIVE", active), ("DEV_POWER_USAGE", 300.0)])
    };
    let telemetry =
        telemetry([slice(1, "vllm-0", 0.75) + &slice(2, "trainer", 0.25)], ExpectedGpus::default());
    let usage = telemetry.own.unwrap();
    assert_eq!((telemetry.sliced, usage.busy, usage.power), (true, Some(0.75), None));
}

#[test]
fn the_slowest_gpu_is_judged_by_its_busy_readings_alone() {
    let reading = |index, busy, clock, reasons| {
        let load = [("DEV_GPU_UTIL", busy), ("DEV_POWER_USAGE", 2.0 * busy), ("DEV_GPU_TEMP", busy - 10.0)];
        gpu(index, "", &load)
            + &gpu(index, "", &[("DEV_SM_CLOCK", clock), ("DEV_CLOCKS_EVENT_REASONS", reasons)])
    };
    let usage = usage([
        reading(0, 0.0, 210.0, 0.0) + &reading(1, 100.0, 800.0, 32.0),
        reading(0, 60.0, 210.0, 1.0) + &reading(1, 100.0, 1000.0, 0.0),
        reading(0, 100.0, 1100.0, 4.0) + &reading(1, 0.0, 2000.0, 0.0),
    ]);
    let expected = UnderLoad {
        readings: 2,
        busy: 1.0,
        sm_clock: Megahertz(900.0),
        max_sm_clock: None,
        power: Some(Watts(200.0)),
        power_limit: None,
        temperature: Some(Celsius(90.0)),
        throttle_reasons: Some(32),
    };
    assert_eq!(usage.slowest, Some(expected));
}

#[test]
fn a_pause_in_the_traffic_is_not_held_against_the_gpu() {
    let seconds = [(1.0, 90.0), (1.0, 91.0), (1.0, 80.0), (0.0, 30.0), (0.0, 0.0), (1.0, 40.0), (1.0, 100.0)];
    let window = |&(running, _)| Activity {
        duration: Seconds(1.0),
        occupied: GaugeStats::of(Some(running)),
        ..Activity::default()
    };
    let windows: Vec<_> = seconds[1..].iter().map(window).collect();
    let devices = fold(seconds.map(|(_, busy)| gpu(0, "", &[("DEV_GPU_UTIL", busy)])));
    let usage = devices.summarize(ExpectedGpus::default(), &windows, Seconds(6.0)).unwrap().own.unwrap();
    assert_eq!((usage.busy_while_running.count(), usage.busy_while_running.mean()), (2.0, Some(0.9)));
}

#[test]
fn only_traffic_on_a_link_proves_that_it_is_there() {
    let pair = |rate| (0..2).map(|index| gpu(index, "", &[("DEV_NVLINK_BANDWIDTH_TOTAL", rate)])).collect();
    assert_eq!(usage([pair(5e3), pair(0.0)]).fabric, Some(true));
    assert_eq!(usage([pair(0.0), pair(9.223_372_036_854_776e18)]).fabric, None);
}

#[test]
fn the_default_counters_of_a_real_exporter_are_read() {
    let Some(scrape) = shared("field/scrapes/dcgm-t4.prom") else { return };
    let telemetry = telemetry(vec![std::fs::read_to_string(scrape).unwrap(); 30], ExpectedGpus::default());
    assert_eq!(
        (telemetry.name.as_deref(), telemetry.memory),
        (Some("Tesla T4"), Some(Bytes::MIB * 15_358.0))
    );
    let usage = telemetry.own.unwrap();
    assert_eq!((usage.readings, usage.busy, usage.memory_activity), (1, Some(0.91), Some(0.092_781)));
    let slowest = usage.slowest.unwrap();
    assert_eq!((slowest.sm_clock, slowest.temperature), (Megahertz(660.0), Some(Celsius(74.0))));
}

fn reading(fields: &[(&str, f64)]) -> GpuReading {
    dcgm::parse(&gpu(0, "", fields)).next().unwrap().0
}

#[test]
fn the_names_and_units_of_release_4_9_give_the_same_reading() {
    let mib = Bytes::MIB.0;
    let fields = [
        ("DEV_GPU_UTIL", 97.0, "DEV_GPU_UTIL_RATIO", 0.97),
        ("DEV_MEM_COPY_UTIL", 40.0, "DEV_MEMORY_UTIL_RATIO", 0.4),
        ("DEV_SM_CLOCK", 2520.0, "DEV_SM_CLOCK_HERTZ", 2.52e9),
        ("DEV_MAX_SM_CLOCK", 3105.0, "DEV_SM_MAX_CLOCK_HERTZ", 3.105e9),
        ("DEV_GPU_TEMP", 70.0, "DEV_GPU_TEMP_CELSIUS", 70.0),
        ("DEV_POWER_USAGE", 300.0, "DEV_BOARD_POWER_WATTS", 300.0),
        ("DEV_ENFORCED_POWER_LIMIT", 400.0, "DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS", 400.0),
        ("DEV_POWER_MGMT_LIMIT", 450.0, "DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS", 450.0),
        ("DEV_TOTAL_ENERGY_CONSUMPTION", 5e12, "DEV_GPU_ENERGY_JOULES_TOTAL", 5e9),
        ("DEV_FB_USED", 20e3, "DEV_FB_USED_BYTES", 20e3 * mib),
        ("DEV_FB_FREE", 2048.0, "DEV_FB_FREE_BYTES", 2048.0 * mib),
        ("DEV_FB_RESERVED", 500.0, "DEV_FB_RESERVED_BYTES", 500.0 * mib),
        ("DEV_NVLINK_BANDWIDTH_TOTAL", 9e3, "DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", 9e9),
        ("PROF_GR_ENGINE_ACTIVE", 0.9, "PROF_GR_ENGINE_UTIL_RATIO", 0.9),
        ("PROF_SM_ACTIVE", 0.6, "PROF_SM_UTIL_RATIO", 0.6),
        ("PROF_DRAM_ACTIVE", 0.5, "PROF_DRAM_UTIL_RATIO", 0.5),
    ];
    for (old, value, new, converted) in fields {
        assert_eq!(reading(&[(new, converted)]), reading(&[(old, value)]), "{new}");
        assert!(dcgm::has_a_reading(&gpu(0, "", &[(new, converted)])), "{new}");
    }
    let all = reading(&fields.map(|(_, _, new, converted)| (new, converted)));
    assert_eq!(all, reading(&fields.map(|(old, value, ..)| (old, value))));
    assert_eq!(
        (all.memory_total, all.sm_clock, all.busy, all.power_limit),
        (Some(Bytes::MIB * 22_548.0), Some(Megahertz(2520.0)), Some(0.97), Some(Watts(400.0)))
    );
    assert_eq!(reading(&[("DEV_FB_CAPACITY_BYTES", 85e9)]).memory_total, Some(Bytes(85e9)));
}

#[test]
fn a_blank_is_no_reading_in_either_unit() {
    let blank = 2_147_483_634.0;
    let fields = [
        ("DEV_GPU_UTIL", blank),
        ("DEV_GPU_UTIL_RATIO", blank / 100.0),
        ("DEV_SM_CLOCK", blank),
        ("DEV_SM_CLOCK_HERTZ", blank * 1e6),
        ("DEV_BOARD_POWER_WATTS", 140_737_488_355_330.0),
        ("DEV_FB_USED_BYTES", 9.223_372_036_854_776e18),
    ];
    assert_eq!(reading(&fields), reading(&[("DEV_XID_ERROR", 0.0)]));
}

#[test]
fn labels_in_lower_case_are_read_too() {
    let line =
        r#"DCGM_FI_DEV_GPU_UTIL{uuid="gpu-a",modelname="nvidia l4",gpu_i_id="1",gpu_i_profile="1g"} 5"#;
    let (reading, _) = dcgm::parse(line).next().unwrap();
    assert_eq!((&*reading.id, reading.name.as_deref(), reading.sliced), ("gpu-a/1", Some("nvidia l4"), true));
}
