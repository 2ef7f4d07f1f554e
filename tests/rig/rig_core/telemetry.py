"""The stand-in GPU's readings, served in dcgm-exporter's format."""

import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, HTTPServer

from .physics import Gpu, Step, Tuning

SW_THERMAL_SLOWDOWN = 0x20
SPAN = 0.5


class Telemetry:
    def __init__(self, gpu: Gpu, tuning: Tuning, indices: range, used_bytes: float) -> None:
        self.gpu, self.tuning, self.indices = gpu, tuning, indices
        self.used_mib = int(used_bytes / 2**20)
        self.steps: deque[tuple[float, float, float, Step]] = deque(maxlen=512)
        self.started = time.monotonic()
        self.work_joules = 0.0

    def add(self, start: float, end: float, busy: float, step: Step) -> None:
        self.steps.append((start, end, busy, step))
        self.work_joules += self._joules(busy, step)

    def _joules(self, busy: float, step: Step) -> float:
        load = 0.2 * busy + 0.55 * step.memory_bytes / self.gpu.bandwidth + 0.9 * step.flops / self.gpu.flops
        return self.gpu.watts * min(0.85 * busy, load)

    def exposition(self) -> str:
        now, gpu = time.monotonic(), self.gpu
        busy = moved = flops = joules = 0.0
        for start, end, seconds, step in list(self.steps):
            share = max(0.0, min(end, now) - max(start, now - SPAN)) / (end - start) / SPAN
            busy, joules = busy + share * seconds, joules + share * self._joules(seconds, step)
            moved, flops = moved + share * step.memory_bytes, flops + share * step.flops
        hot = self.tuning.clock < 1 and busy > 0.1
        idle_watts = 0.14 * gpu.watts
        readings = {
            "DCGM_FI_DEV_SM_CLOCK": int(gpu.sm_mhz * (self.tuning.clock if hot else 1)),
            "DCGM_FI_DEV_GPU_TEMP": 89 if hot else int(38 + 30 * busy),
            "DCGM_FI_DEV_POWER_USAGE": round(idle_watts + joules, 3),
            "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": int(1e3 * (idle_watts * (now - self.started) + self.work_joules)),
            "DCGM_FI_DEV_GPU_UTIL": min(100, round(100 * busy)),
            "DCGM_FI_DEV_FB_FREE": gpu.memory_mib - self.used_mib,
            "DCGM_FI_DEV_FB_USED": self.used_mib,
            "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": SW_THERMAL_SLOWDOWN if hot else 0,
            "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": round(min(1, flops / gpu.flops), 6),
            "DCGM_FI_PROF_DRAM_ACTIVE": round(min(1, moved / gpu.bandwidth), 6),
        }
        lines = []
        for name, value in readings.items():
            lines.append(f"# TYPE {name} {'counter' if 'ENERGY' in name else 'gauge'}")
            for n in self.indices:
                labels = f'gpu="{n}",UUID="GPU-0000000{n}",device="nvidia{n}",modelName="{gpu.name}",Hostname="rig"'
                lines.append(f"{name}{{{labels}}} {value}")
        return "\n".join(lines) + "\n"

    def serve(self, port: int) -> None:
        exposition = self.exposition

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = exposition().encode()
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *args: object) -> None:
                pass

        threading.Thread(target=HTTPServer(("127.0.0.1", port), Handler).serve_forever, daemon=True).start()
