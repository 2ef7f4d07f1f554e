"""Runs SGLang's entry point up to where it would launch its schedulers."""

import runpy
import sys
from typing import NoReturn

from sglang.cli.main import main
from sglang.srt.entrypoints import http_server

from rig_core.verdict import Launched, Start


def run(start: Start) -> None:
    def launch(*_: object, **__: object) -> NoReturn:
        raise Launched

    http_server.Engine._launch_scheduler_processes = launch
    # SGLang binds its port before it has checked all flags.
    sys.argv = ["sglang", *start.arguments, "--host", "127.0.0.1", "--port", "0"]
    if start.module:
        runpy.run_module(start.module, run_name="__main__")
    else:
        main()
