"""An SGLang platform whose GPU computes nothing."""

from sglang.srt.platforms.cpu import CpuDeviceMixin
from sglang.srt.platforms.device_mixin import PlatformEnum
from sglang.srt.platforms.interface import SRTPlatform

from rig_core.physics import GIB, present_gpu

used: dict[str, float] = {"context": 0.6 * GIB}  # bytes of the stand-in GPU's memory, by owner


def free_gib(*_: object, **__: object) -> float:
    return (present_gpu().memory_bytes - sum(used.values())) / GIB


class RigPlatform(CpuDeviceMixin, SRTPlatform):
    _enum = PlatformEnum.OOT
    device_name = "rig"

    def get_device(self, device_id: int = 0) -> str:
        return "cpu"

    def get_device_name(self, device_id: int = 0) -> str:
        return present_gpu().name

    def get_device_total_memory(self, device_id: int = 0) -> int:
        return present_gpu().memory_bytes

    def is_pin_memory_available(self, device: object = None) -> bool:
        return False

    def get_default_attention_backend(self) -> str:
        return "torch_native"

    def get_kv_pool_cls(self, *, kind: str) -> type | None:
        from .runner import EmptyPool

        return EmptyPool if kind == "mha" else None
