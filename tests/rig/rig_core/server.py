"""Runs a case's server and its load, in processes that cannot outlive this one."""

import json
import os
import shlex
import socket
import subprocess
import sys
import threading
import time
import tomllib
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import IO

from . import engine
from .load import sessions

ENGINE = engine.current()
PORTS = 10  # per server: its own, then a GPU exporter for each engine
START_S = 600
PORT_RELEASE_S = 10

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# A start takes a whole core. Several at once would stall the steps of servers that are being measured.
_starting = threading.Lock()


class RigError(Exception):
    """A case could not be run to its end."""


@dataclass(frozen=True)
class Case:
    """An entry of a cases.toml."""

    name: str
    gpu: str
    model: str
    flags: str
    load: str
    tuning: dict[str, float]
    warm_up: float
    causes: list[str]
    fixes: list[str]
    afters: list[Path]  # recordings of the same load after a change of flags

    @property
    def sessions(self) -> int | None:
        return sessions(shlex.split(self.load))

    def command(self, port: int) -> str:
        serve = [ENGINE.program, "serve", self.model, *ENGINE.needed_flags, *shlex.split(self.flags)]
        return shlex.join([*serve, "--host", "127.0.0.1", "--port", str(port)])


def read_cases(path: Path) -> dict[str, Case]:
    """The entries that the rig can start. One recorded on a real GPU names no `gpu`."""
    return {
        name: Case(
            name=name,
            gpu=entry["gpu"],
            model=entry["model"],
            flags=entry["flags"],
            load=entry["load"],
            tuning=entry.get("tuning", {}),
            warm_up=entry.get("warm_up", 30),
            causes=entry.get("cause", []),
            fixes=entry.get("fix", []),
            afters=[
                path.with_name(f"{name}.{key}.jsonl.zst")
                for key, after in entry.get("after", {}).items()
                if "load" not in after
            ],
        )
        for name, entry in tomllib.loads(path.read_text()).items()
        if "gpu" in entry
    }


@dataclass(frozen=True)
class Server:
    pid: int
    exporters: list[int]  # ports


def get(port: int, path: str) -> str | None:
    try:
        with _direct.open(f"http://127.0.0.1:{port}{path}", timeout=5) as reply:
            body: bytes = reply.read()
    except (OSError, HTTPException):
        return None
    return body.decode()


def module(name: str, *words: object) -> list[str]:
    return [sys.executable, "-m", f"rig_core.{name}", *map(str, words)]


@contextmanager
def running(
    words: list[str], *, env: Mapping[str, str] | None = None, out: IO[str] | None = None, err: IO[str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a program, and kills it with all its descendants on leaving.

    A guard leads the new process group and kills it when its standard input closes. The kernel closes that pipe
    however this process ends, so the clean-up needs no signal handler and survives SIGKILL.
    """
    with subprocess.Popen(["sh", "-c", "read _; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0) as guard:
        process = subprocess.Popen(
            words, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=guard.pid
        )
        try:
            yield process
        finally:
            guard.communicate()
            process.wait()


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def _await_ports(first: int) -> None:
    """vLLM would share a port with another vLLM, and the load must never reach a server that is not ours."""
    deadline = time.monotonic() + PORT_RELEASE_S
    while taken := [port for port in range(first, first + PORTS) if not _is_free(port)]:
        if time.monotonic() > deadline:
            raise RigError(f"port {taken[0]} is in use")
        time.sleep(0.2)


def _await_ready(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + START_S
    while get(port, ENGINE.ready_path) is None:
        if server.poll() is not None:
            raise RigError(f"{ENGINE.name} did not start: exit {server.returncode}")
        if time.monotonic() > deadline:
            raise RigError(f"{ENGINE.name} did not start: no answer on port {port} in {START_S} s")
        time.sleep(0.5)


@contextmanager
def serving(case: Case, words: list[str], port: int, log: IO[str] | None = None) -> Iterator[int]:
    """Starts `words` on the case's GPU, and yields its process id when it answers."""
    env = os.environ | {"RIG_GPU": case.gpu, "RIG_TUNING": json.dumps(case.tuning), "RIG_DCGM_PORT": str(port + 1)}
    with ExitStack() as stack:
        with _starting:
            _await_ports(port)
            server = stack.enter_context(running(words, env=env, out=log, err=log))
            _await_ready(server, port)
        yield server.pid
        if server.poll() is not None:
            raise RigError(f"{ENGINE.name} stopped under load: exit {server.returncode}")


@contextmanager
def loading(case: Case, port: int, seed: int, log: IO[str] | None = None) -> Iterator[None]:
    """Puts the case's load on the server at `port`, and yields when it is warm."""
    load = module("load", "--port", port, "--seconds", "inf", "--seed", seed, *shlex.split(case.load))
    with running(load, out=log, err=log) as client:
        time.sleep(case.warm_up)
        yield
        if client.poll():
            raise RigError(f"the load failed: exit {client.returncode}")


@contextmanager
def under_load(case: Case, words: list[str], port: int, seed: int, log: IO[str] | None = None) -> Iterator[Server]:
    with serving(case, words, port, log) as pid, loading(case, port, seed, log):
        yield Server(pid, [other for other in range(port + 1, port + PORTS) if get(other, "/metrics")])
