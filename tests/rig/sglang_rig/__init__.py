"""Real SGLang with a timed stand-in for the GPU. See README.md."""

import os


def platform_plugin() -> str | None:
    return "sglang_rig.device.RigPlatform" if "RIG_GPU" in os.environ else None


def general_plugin() -> None:
    if "RIG_GPU" in os.environ:
        from .hooks import register

        register()
