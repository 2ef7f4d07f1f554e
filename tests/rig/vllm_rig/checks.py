"""Runs vLLM's entry point up to where it would launch its engines."""

import runpy
import sys
from typing import TYPE_CHECKING, NoReturn

import vllm.entrypoints.cli.serve  # noqa: F401  # imported before the checks fork
from vllm.v1.engine import async_llm, utils

from rig_core.verdict import Launched, Start

if TYPE_CHECKING:
    from vllm.config import VllmConfig

API_SERVERS = "--api-server-count"


def run(start: Start) -> None:
    words = start.arguments
    wanted = int(words[words.index(API_SERVERS) + 1]) if API_SERVERS in words else None

    def launch(vllm_config: "VllmConfig", count: int = 1, **_: object) -> NoReturn:
        raise Launched(None if wanted in (None, count) else f"{API_SERVERS} is ignored")

    async_llm.AsyncLLM.from_vllm_config = utils.bind_engine_zmq_listeners = launch
    # vLLM binds its port before it reads the other flags.
    sys.argv = ["vllm", *words, "--host", "127.0.0.1", "--port", "0"]
    runpy.run_module(start.module or "vllm.entrypoints.cli.main", run_name="__main__")
