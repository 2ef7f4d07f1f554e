"""A vLLM platform whose GPU computes nothing and takes as long as a real one."""

from typing import TYPE_CHECKING

from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum

from rig_core.physics import present_gpu

if TYPE_CHECKING:
    from vllm.config import VllmConfig


class RigPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = "rig"
    device_type = "cpu"
    dist_backend = "gloo"
    device_control_env_var = "CUDA_VISIBLE_DEVICES"

    @classmethod
    def import_kernels(cls) -> None:
        pass

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return present_gpu().name

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return present_gpu().memory_bytes

    @classmethod
    def get_device_capability(cls, device_id: int = 0) -> DeviceCapability:
        return DeviceCapability(*present_gpu().capability)

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def support_static_graph_mode(cls) -> bool:
        return True

    @classmethod
    def support_hybrid_kv_cache(cls) -> bool:
        return True

    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        vllm_config.parallel_config.distributed_executor_backend = "vllm_rig.executor.TimedExecutor"
        # As on CUDA, where the pool is extensible unless its size is given.
        cache = vllm_config.cache_config
        if cache.enable_extensible_kv_cache is None:
            cache.enable_extensible_kv_cache = not (cache.kv_cache_memory_bytes or cache.num_gpu_blocks_override)
        cache._extensible_kv_cache_resolved = True
