"""What `rig loop` and `rig plan` share: their options, their start and their table."""

import argparse
import os
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .server import PORTS

ROOT = Path(__file__).resolve().parents[3]
GRACE_S = 60  # for `profile`, beyond the time that it measures


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def start(parser: argparse.ArgumentParser, cases: str, which: str) -> argparse.Namespace:
    """Parses the options, where `which` of the `cases` run unless some are named."""
    add = parser.add_argument
    add("names", nargs="*", metavar="CASE", help=f"default: {which}")
    add("--cases", type=Path, default=ROOT / cases, help=f"default: {cases}")
    add("--profile", type=Path, default=ROOT / "target/release/profile", help="default: target/release/profile")
    add("--out", type=Path, default=ROOT / "target/rig", help="for recordings, reports and logs; default: target/rig")
    add("--port", type=positive, default=18000, help=f"each job takes {PORTS} ports from here on; default: 18000")
    add("--jobs", type=positive, default=1, help="cases to run at once; default: 1")
    add("--seconds", type=positive, default=60, help="how long each measurement takes; default: 60")
    add("--seed", type=int, default=0, help="of the load, the same each time; default: 0")
    o = parser.parse_args()
    if not os.access(o.profile, os.X_OK):
        parser.error(f"no {o.profile}: run cargo build --release")
    # Ctrl-C ends every job at once, and `running` cleans up behind them.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # `profile` must find everything out for itself.
    for name in [name for name in os.environ if name.startswith("PROFILE_")]:
        del os.environ[name]
    return o


def spell(change: dict[str, Any]) -> str:
    name, to = change["name"], change["to"]
    return f"drop {name}" if to is None else f"{name} {to}".strip()


def print_table(columns: list[str], rows: Iterable[list[str]], logs: Path) -> None:
    """Prints each row as it comes, in Markdown. Exits with 1 unless all end in "ok"."""

    def show(cells: list[str]) -> str:
        print("| " + " | ".join(cell or "-" for cell in cells) + " |", flush=True)
        return cells[-1]

    show(columns)
    show(["---"] * len(columns))
    if any(result != "ok" for result in list(map(show, rows))):
        sys.exit(f"rig: a case failed; its logs are in {logs}")
