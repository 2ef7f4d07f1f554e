use std::path::Path;

use super::*;

fn server(pids: &[u32], environment: &[(&str, &str)]) -> LocalServer {
    let environment = environment.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    LocalServer {
        pids: pids.into(),
        process: Process { environment, ..Process::default() },
        ..LocalServer::default()
    }
}

fn load(library: &Path) -> Result<Nvml, NvmlError> {
    Nvml::builder().lib_path(library.as_os_str()).init()
}

#[cfg(unix)]
fn stand_in() -> Result<Nvml, NvmlError> {
    let folder = tempfile::TempDir::new().unwrap();
    let library = folder.path().join("libnvidia-ml.so.1");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/nvml_stand_in.c");
    let mut compiler = std::process::Command::new("cc");
    assert!(compiler.args(["-shared", "-fPIC", source, "-o"]).arg(&library).status().unwrap().success());
    load(&library)
}

#[cfg(unix)]
#[test]
fn readings_come_through_the_library_in_our_units() {
    let library = stand_in();
    let gpus = NvidiaGpus::choose(&library, &server(&[1, 4242], &[])).unwrap();
    let [first] = gpus.read().try_into().unwrap();
    let expected = GpuReading {
        id: "GPU-bbbbbbbb-0000-0000-0000-000000000000".to_owned(),
        name: Some("NVIDIA H100 80GB HBM3".to_owned()),
        pci_id: None,
        memory_total: Some(Bytes::MIB * 81559.0),
        memory_used: Some(Bytes::MIB * 74000.0),
        busy: Some(0.97),
        sm_activity: None,
        memory_activity: None,
        sm_clock: Some(Megahertz(1980.0)),
        max_sm_clock: Some(Megahertz(1980.0)),
        throttle_reasons: Some(0),
        temperature: Some(Celsius(62.0)),
        power: Some(Watts(500.0)),
        power_limit: Some(Watts(650.0)),
        energy: first.energy,
        fabric: None,
        sliced: false,
    };
    assert_eq!(first, expected);

    std::thread::sleep(std::time::Duration::from_millis(20));
    let [second] = gpus.read().try_into().unwrap();
    let used = second.energy.unwrap() - first.energy.unwrap();
    assert!((9.0..5000.0).contains(&used.0), "{used:?}");
    assert_eq!((second.sm_activity, second.memory_activity), (Some(0.75), Some(0.625)));
}

#[cfg(unix)]
#[test]
fn what_an_older_gpu_lacks_is_unread() {
    let library = stand_in();
    let gpus = NvidiaGpus::choose(&library, &server(&[1], &[(VISIBLE_DEVICES, "GPU-aaaa")])).unwrap();
    gpus.read();
    let [l4] = gpus.read().try_into().unwrap();
    assert_eq!(
        (l4.name.as_deref(), l4.energy, l4.sm_activity, l4.sliced),
        (Some("NVIDIA L4"), None, None, false)
    );
}

#[cfg(unix)]
#[test]
fn nvlink_counts_only_if_it_joins_every_pair() {
    let library = stand_in();
    assert_eq!(
        NvidiaGpus::choose(&library, &server(&[4242, 4343], &[])).unwrap().read()[0].fabric,
        Some(true)
    );
    let nvml = library.as_ref().unwrap();
    let all = [1, 2, 0].map(|index| Gpu::new(index, nvml.device_by_index(index).unwrap()));
    assert_eq!(are_all_linked(&all), Some(false));
}

#[test]
fn a_missing_library_is_one_short_line() {
    let error = NvidiaGpus::choose(&load(Path::new("/missing/libnvidia-ml.so.1")), &LocalServer::default())
        .err()
        .unwrap();
    assert_eq!(format!("{error:#}"), "no NVIDIA driver library here");
}

#[cfg(unix)]
#[test]
fn in_another_pid_namespace_the_visible_devices_tell() {
    let library = stand_in();
    let chosen = |environment: &[(&str, &str)]| {
        let readings = NvidiaGpus::choose(&library, &server(&[7], environment)).ok()?.read();
        Some(readings.iter().map(|gpu| &gpu.id[4..5]).collect::<String>())
    };
    let by_bus = ("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    assert_eq!(chosen(&[(VISIBLE_DEVICES, "GPU-cccc, GPU-bbbb")]).as_deref(), Some("bc"));
    assert_eq!(chosen(&[(VISIBLE_DEVICES, "2"), by_bus]).as_deref(), Some("c"));
    // Among unlike GPUs, CUDA's number 2 need not be NVML's.
    assert_eq!(chosen(&[(VISIBLE_DEVICES, "2")]), None);
    assert_eq!(chosen(&[(VISIBLE_DEVICES, "")]), None);
    assert_eq!(chosen(&[]), None);
}

#[cfg(unix)]
#[test]
fn a_slice_is_found_by_either_of_its_names_and_gets_none_of_the_whole_gpus_memory() {
    let library = stand_in();
    for name in
        ["MIG-eeeeeeee-0000-0000-0000-000000000000", "MIG-GPU-dddddddd-0000-0000-0000-000000000000/1/0"]
    {
        let gpus = NvidiaGpus::choose(&library, &server(&[7], &[(VISIBLE_DEVICES, name)])).unwrap();
        let [gpu] = gpus.read().try_into().unwrap();
        assert_eq!((&gpu.id[..8], gpu.sliced, gpu.memory_total, gpu.busy), ("GPU-dddd", true, None, None));
    }
}
