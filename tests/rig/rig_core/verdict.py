"""Runs an engine's own entry point on a command, in a process of its own, and says whether the engine takes it."""

import importlib
import multiprocessing
import os
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TextIO

from .engine import Engine

CHECK_S = 600  # vLLM inspects an architecture in a new process, once


@dataclass(frozen=True)
class Start:
    module: str | None  # what `python -m` runs, in place of the engine's program
    arguments: list[str]
    environment: dict[str, str]


class Launched(BaseException):
    """Raised where the engine would start its workers. It passes through the engine's handlers of `Exception`."""

    def __init__(self, flaw: str | None = None) -> None:
        self.flaw = flaw  # how the launch differs from what the command asks for


class Judge:
    def __init__(self, engine: Engine) -> None:
        # Each check is a fork of this process, so the engine is imported once.
        self.name, self.run = engine.name, importlib.import_module(f"{engine.program}_rig.checks").run

    def refusal(self, start: Start, log: TextIO) -> str | None:
        """Why the engine does not take `start`. What it prints goes to `log`."""
        context = multiprocessing.get_context("fork")
        answer, asked = context.Pipe(duplex=False)
        child = context.Process(target=self._judge, args=(start, log, asked))
        child.start()
        asked.close()
        try:
            reason: str | None = answer.recv() if answer.poll(CHECK_S) else f"no answer in {CHECK_S} s"
        except EOFError:
            reason = f"{self.name} crashed"
        child.kill()
        child.join()
        return reason

    def _judge(self, start: Start, log: TextIO, answer: Connection) -> None:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
        os.environ.update(start.environment)
        try:
            self.run(start)
            answer.send(f"{self.name} ended before it made an engine")
        except Launched as launched:
            answer.send(launched.flaw)
        except SystemExit:
            log.seek(0)
            answer.send(log.read().strip().rpartition("\n")[2])
        except Exception as error:
            answer.send(" ".join(f"{type(error).__name__}: {error}".split()))
