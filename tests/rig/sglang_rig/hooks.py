"""Where SGLang's start-up is led to the stand-in. These are private names, so check them on each upgrade."""

import os
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from .device import free_gib


def _with_timed_runner(original: Callable[[object], object], worker: object) -> object:
    from .runner import install

    install()
    return original(worker)


def _sized_as_on_cuda(original: Callable[[object], object], server_args: object) -> object:
    """SGLang picks its CUDA graph sizes as it would on a GPU."""
    from sglang.srt.arg_groups import memory_hook

    view = memory_hook.resolving_view

    class AsCuda:
        device = "cuda"

        def __init__(self, args: object) -> None:
            self.view = view(args)

        def __getattr__(self, name: str) -> object:
            return getattr(self.view, name)

    with patch.object(memory_hook, "resolving_view", AsCuda):
        return original(server_args)


def register() -> None:
    # Torch's TCP rendezvous listens on every interface, and a file needs no socket. The workers inherit the name.
    rendezvous = Path(tempfile.gettempdir(), f"sglang-rig-{uuid.uuid4()}")
    os.environ.setdefault("SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE", rendezvous.as_uri())
    for name, hook, kind in [
        ("arg_groups.memory_hook.handle_gpu_memory_settings", _sized_as_on_cuda, HookType.AROUND),
        ("managers.tp_worker.TpModelWorker._init_model_runner", _with_timed_runner, HookType.AROUND),
        ("distributed.bootstrap._bind_threads_if_cpu", lambda **_: None, HookType.REPLACE),
        ("utils.device.get_available_gpu_memory", free_gib, HookType.REPLACE),
        # So that a command starts as it was printed, with no `--device cpu`.
        ("utils.device.get_device", lambda device_id=None: "cpu", HookType.REPLACE),
    ]:
        HookRegistry.register(f"sglang.srt.{name}", hook, kind)
