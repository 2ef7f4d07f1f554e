#![cfg(unix)]

use super::*;
use crate::serving::Process;
use crate::testing::Tree;

const KFD: &str = "sys/class/kfd/kfd";
const WORKER: u32 = 11;

/// A CPU and three MI300X in one hive, at render nodes 128 to 130, and a server of processes 10 and 11.
struct Host(Tree);

impl Host {
    fn new() -> Self {
        let host = Self(Tree::new());
        host.0.write(&format!("{KFD}/topology/nodes/0/properties"), "simd_count 0\ndrm_render_minor 0\n");
        // Node 10 sorts after node 9 only as a number.
        for (gpu, node) in [(0, 8), (1, 9), (2, 10)] {
            let properties = format!(
                "simd_count 1216\ndrm_render_minor {}\nhive_id 77\nunique_id {}\n",
                128 + gpu,
                0xab0 + gpu
            );
            host.0.write(&format!("{KFD}/topology/nodes/{node}/properties"), &properties);
            host.0.write(&format!("{KFD}/topology/nodes/{node}/gpu_id"), &format!("500{gpu}\n"));
            host.set(gpu, &[("vendor", "0x1002"), ("device", "0x74a1"), ("revision", "0x00")]);
        }
        host
    }

    /// As seen from inside a container: the server's process ids are not the ones that KFD lists.
    fn contained() -> Self {
        let host = Self::new();
        host.0.link(&format!("proc/{WORKER}/fd/3"), "/dev/kfd");
        host
    }

    fn set(&self, gpu: u32, files: &[(&str, &str)]) {
        for (file, text) in files {
            self.0.write(&format!("sys/class/drm/renderD{}/device/{file}", 128 + gpu), &format!("{text}\n"));
        }
    }

    fn hold(&self, pid: u32, gpu: u32, mib: u64) {
        self.0.write(&format!("{KFD}/proc/{pid}/vram_500{gpu}"), &(mib << 20).to_string());
    }

    fn read(&self, environment: &[(&str, &str)]) -> Option<anyhow::Result<Vec<GpuReading>>> {
        let environment = environment.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let process = Process { environment, ..Process::default() };
        let server = LocalServer { pids: vec![10, WORKER], process, ..LocalServer::default() };
        let (sys, proc) = (self.0.path().join("sys"), self.0.path().join("proc"));
        Some(AmdGpus::open(&sys, Procfs(&proc), &server)?.map(|gpus| gpus.read()))
    }

    fn chosen(&self, environment: &[(&str, &str)]) -> Vec<String> {
        self.read(environment).unwrap().unwrap().into_iter().map(|gpu| gpu.id).collect()
    }

    fn only(&self, gpu: u32) -> GpuReading {
        self.hold(WORKER, gpu, 180_000);
        let [reading] = self.read(&[]).unwrap().unwrap().try_into().unwrap();
        reading
    }
}

#[test]
fn the_files_are_read_in_our_units() {
    let host = Host::new();
    host.set(
        1,
        &[
            ("product_name", "AMD Instinct MI300X OAM"),
            ("current_compute_partition", "SPX"),
            ("gpu_busy_percent", "98"),
            ("mem_busy_percent", "61"),
            ("mem_info_vram_total", "206141652992"),
            ("mem_info_vram_used", "190000000000"),
            ("mem_info_gtt_used", "25000000"),
            ("pp_dpm_sclk", "S: 132Mhz\n0: 500Mhz\n1: 1950Mhz *\n2: 2100Mhz"),
            ("hwmon/hwmon4/freq1_input", "1950000000"),
            ("hwmon/hwmon4/temp2_input", "78000"),
            ("hwmon/hwmon4/power1_input", "712000000"),
            ("hwmon/hwmon4/power1_cap", "750000000"),
        ],
    );
    let expected = GpuReading {
        id: "renderD129".into(),
        name: Some("AMD Instinct MI300X OAM".into()),
        pci_id: Some("1002:74a1:00".into()),
        memory_total: Some(Bytes(206_141_652_992.0)),
        memory_used: Some(Bytes(190e9)),
        busy: Some(0.98),
        memory_activity: Some(0.61),
        sm_clock: Some(Megahertz(1950.0)),
        max_sm_clock: Some(Megahertz(2100.0)),
        temperature: Some(Celsius(78.0)),
        power: Some(Watts(712.0)),
        power_limit: Some(Watts(750.0)),
        ..GpuReading::default()
    };
    assert_eq!(host.only(1), expected);
}

#[test]
fn an_integrated_gpus_small_memory_is_not_the_models() {
    let host = Host::new();
    host.set(0, &[("device", "0x1586"), ("product_name", ""), ("hwmon/hwmon0/power1_average", "85000000")]);
    let memory = [("vram_total", "536870912"), ("vram_used", "150000000"), ("gtt_used", "90000000000")];
    memory.iter().for_each(|(name, bytes)| host.set(0, &[(&format!("mem_info_{name}"), bytes)]));
    let gpu = host.only(0);
    assert_eq!((gpu.name.as_deref(), gpu.power), (Some("AMD device 1586"), Some(Watts(85.0))));
    assert_eq!((gpu.memory_total, gpu.memory_used, gpu.busy), (None, None, None));
}

#[test]
fn a_partition_is_not_credited_with_the_whole_gpu() {
    let host = Host::new();
    host.set(0, &[("current_compute_partition", "CPX"), ("gpu_busy_percent", "98")]);
    let gpu = host.only(0);
    assert_eq!((gpu.sliced, gpu.busy), (true, None));
}

#[test]
fn on_a_shared_host_the_servers_gpus_are_those_that_hold_its_model() {
    let host = Host::new();
    for (pid, gpu, mib) in [(90, 0, 180_000), (WORKER, 0, 300), (WORKER, 1, 180_000), (WORKER, 2, 180_000)] {
        host.hold(pid, gpu, mib);
    }
    assert_eq!(host.chosen(&[]), ["renderD129", "renderD130"]);
    assert_eq!(host.read(&[]).unwrap().unwrap()[0].fabric, Some(true));
}

#[test]
fn in_a_container_its_open_files_tell() {
    let host = Host::contained();
    for (gpu, held) in [(0, "drm-memory-vram:\t12 KiB"), (2, "drm-resident-vram:\t180000 MiB")] {
        host.hold(9000 + gpu, gpu, 180_000);
        host.0.link(&format!("proc/{WORKER}/fd/2{gpu}"), &format!("/dev/dri/renderD{}", 128 + gpu));
        host.0.write(&format!("proc/{WORKER}/fdinfo/2{gpu}"), &format!("drm-driver:\tamdgpu\n{held}\n"));
    }
    assert_eq!(host.chosen(&[]), ["renderD130"]);
}

#[test]
fn failing_that_its_variables_tell() {
    let host = Host::contained();
    assert!(host.read(&[]).unwrap().is_err());
    assert_eq!(host.chosen(&[("HIP_VISIBLE_DEVICES", "2")]), ["renderD130"]);
    assert_eq!(host.chosen(&[("ROCR_VISIBLE_DEVICES", "GPU-0000000000000ab1")]), ["renderD129"]);
    assert_eq!(
        host.chosen(&[("ROCR_VISIBLE_DEVICES", "2,0"), ("CUDA_VISIBLE_DEVICES", "1")]),
        ["renderD128"]
    );
}

#[test]
fn a_server_that_does_not_use_rocm_gets_no_amd_gpu() {
    let host = Host::new();
    host.hold(90, 0, 180_000);
    assert!(host.read(&[("CUDA_VISIBLE_DEVICES", "0")]).is_none());
}
