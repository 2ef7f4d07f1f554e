"""Tests `profile plan` with load: the targets must hold at the low end of the planned capacity, break 20% past its high
end, and hold on one replica of the cheapest option, started as printed.

Prints one table row per case. Exits 1 if any of that fails.
"""

import argparse
import dataclasses
import json
import math
import shlex
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .load import options
from .server import PORTS, Case, RigError, loading, read_cases, serving
from .unattended import GRACE_S, print_table, spell, start

PAST = 1.2
COLUMNS = ["Case", "Capacity", "At the low end", "20% past the high end", "Option", "On one replica of it", "Result"]


def at(case: Case, amount: float) -> Case:
    """`case` with so many users, or so many arrivals a second. The last of a repeated option counts."""
    flag = f"--users {amount:.0f}" if options(shlex.split(case.load)).users else f"--rate {amount:.3g}"
    return dataclasses.replace(case, load=f"{case.load} {flag}")


@dataclass(frozen=True)
class Trial:
    """One case on its own ports."""

    case: Case
    slo: str
    traffic: float
    port: int
    profile: Path
    seconds: int
    seed: int
    log: IO[str]

    def ask(self, case: Case, *words: str) -> dict[str, Any]:
        """Puts the load of `case` on the running server, and returns the report of `profile`."""
        call = [str(self.profile), *words, "--format=json", f"--url=127.0.0.1:{self.port}", f"--slo={self.slo}"]
        call += [f"--duration={self.seconds}s", f"--gpu-url=http://127.0.0.1:{self.port + 1}/metrics"]
        call += [f"--sessions={case.sessions}"] if case.sessions else []
        with loading(case, self.port, self.seed, self.log):
            timeout = self.seconds + GRACE_S
            done = subprocess.run(call, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout)
        print(f"$ {shlex.join(call)}\n{done.stdout}{done.stderr}", file=self.log, flush=True)
        if done.returncode:
            raise RigError(f"profile {words[0]} exited with {done.returncode}")
        report: dict[str, Any] = json.loads(done.stdout)
        return report

    def outcome(self, amount: float) -> str:
        """The worst outcome of any target under that much load."""
        outcomes = {target["outcome"] for target in self.ask(at(self.case, amount), "diagnose")["targets"]}
        return next(worst for worst in ("missed", "inconclusive", "met") if worst in outcomes)

    def run(self) -> list[str]:
        case = self.case
        with serving(case, shlex.split(case.command(self.port)), self.port, self.log):
            plan = self.ask(case, "plan", f"--traffic={self.traffic}", f"--on={case.gpu}")
            if not plan["options"]:
                raise RigError(f"the plan has no option: {plan['unknown_because']}")
            users = plan["capacity"]["users"]
            held = users or plan["capacity"]["requests_per_s"]
            low, past = held["low"], PAST * held["high"]
            low, past = (math.floor(low), math.ceil(past)) if users else (low, past)
            outcomes = [self.outcome(low), self.outcome(past)]
        option = plan["options"][0]
        each = self.traffic * held["mid"] / plan["capacity"]["traffic_factor"]["mid"] / option["replicas"]
        each = math.ceil(each - 1e-9) if users else each
        with serving(case, ["sh", "-c", option["command"]], self.port, self.log):
            outcomes.append(self.outcome(each))
        changes = " ".join(spell(change) for change in option["flags"])
        return [
            case.name,
            f"{held['low']:.3g} to {held['high']:.3g} {'sessions' if users else 'requests/s'}",
            f"{outcomes[0]} at {low:.3g}",
            f"{outcomes[1]} at {past:.3g}",
            f"{option['replicas']} x {option['gpu']}" + (f" `{changes}`" if changes else ""),
            f"{outcomes[2]} at {each:.3g}",
            "ok" if outcomes == ["met", "missed", "met"] else "FAILED",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="rig plan", description=__doc__)
    o = start(parser, "tests/rig/cases/plans.toml", "all")
    try:
        cases, entries = read_cases(o.cases), tomllib.loads(o.cases.read_text())
        o.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    names = list(dict.fromkeys(o.names or cases))
    if unknown := [name for name in names if name not in cases]:
        parser.error(f"{o.cases} has no case {', '.join(unknown)}")

    def run(name: str) -> list[str]:
        entry, port = entries[name], o.port + names.index(name) * PORTS
        with (o.out / f"{name}.plan.log").open("w") as log:
            try:
                return Trial(cases[name], entry["slo"], entry["traffic"], port, o.profile, o.seconds, o.seed, log).run()
            except (RigError, subprocess.TimeoutExpired) as error:
                return [name, *[""] * (len(COLUMNS) - 2), f"FAILED: {error}"]

    with ThreadPoolExecutor(o.jobs) as pool:
        print_table(COLUMNS, pool.map(run, names), o.out)


if __name__ == "__main__":
    main()
