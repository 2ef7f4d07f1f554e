"""The stand-in GPU of one engine: a timeline of steps, and the readings that go with it."""

import os
import random
import time

from .physics import Model, Tuning, present_gpu
from .telemetry import Telemetry

TOKENS = range(16, 1000)  # what is sampled: never an end token, so every answer has its full length


def wait(until: float) -> None:
    time.sleep(max(0.0, until - time.monotonic()))


class StandIn:
    def __init__(self, model: Model, indices: range, used_bytes: float, exporter: int) -> None:
        """Stands for the GPUs of `indices`. Their readings are served so many ports after RIG_DCGM_PORT."""
        self.model, self.gpu, self.tuning = model, present_gpu(), Tuning.from_env()
        self.free_at = 0.0  # when it ends the work that it has been given
        self.telemetry = Telemetry(self.gpu, self.tuning, indices, used_bytes)
        if port := os.environ.get("RIG_DCGM_PORT"):
            self.telemetry.serve(int(port) + exporter)

    def run(self, work: list[tuple[int, int]], has_graph: bool, drafts: int = 0) -> float:
        """Queues one step, as `Model.step` takes it, and returns when it ends."""
        step = self.model.step(self.gpu, self.tuning, work)
        busy = step.seconds * random.gauss(1, 0.015) * (1 + 0.04 * drafts)
        launch = 0.0 if has_graph else self.model.layers * self.tuning.launch_us * 1e-6
        start = max(self.free_at, time.monotonic() + self.tuning.host_ms * 1e-3)
        self.free_at = start + max(busy, launch)
        self.telemetry.add(start, self.free_at, busy, step)
        return self.free_at
