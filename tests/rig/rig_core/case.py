"""Starts one case of a cases.toml, loads it, records it and stops it."""

import argparse
import dataclasses
import shlex
import sys
from pathlib import Path

from .server import PORTS, RigError, module, read_cases, running, under_load


def main() -> None:
    parser = argparse.ArgumentParser(prog="rig case", description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("name")
    parser.add_argument("out", type=Path)
    parser.add_argument("--flags", help="serve flags in place of the case's own")
    parser.add_argument("--load", help="load options in place of the case's own")
    parser.add_argument("--port", type=int, default=18000, help=f"the first of {PORTS} ports")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60)
    o = parser.parse_args()
    case = read_cases(o.cases).get(o.name)
    if case is None:
        parser.error(f"{o.cases} has no rig case {o.name}")
    case = dataclasses.replace(
        case, flags=case.flags if o.flags is None else o.flags, load=case.load if o.load is None else o.load
    )
    try:
        with under_load(case, shlex.split(case.command(o.port)), o.port, o.seed) as server:
            exporters = [f"--dcgm-port={port}" for port in server.exporters]
            hints = [f"--sessions={case.sessions}"] if case.sessions else []
            record = module("record", o.out, "--port", o.port, "--pid", server.pid, "--seconds", o.seconds)
            with running(record + exporters + hints) as recorder:
                if recorder.wait():
                    raise RigError("the recording failed")
    except RigError as error:
        sys.exit(f"rig: {error}")


if __name__ == "__main__":
    main()
