"""Closes the loop unattended: diagnoses a case, restarts it with the command that `profile` printed, and repeats.

Prints one table row per case. Exits 1 if a command did not start, a round could not be measured, or a case ends
under 95% of the throughput of its best `after` recording.
"""

import argparse
import json
import queue
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from .server import ENGINE, PORTS, Case, RigError, read_cases, running, under_load
from .unattended import GRACE_S, print_table, spell, start

RESTARTS = 3
LEAST_SHARE = 0.95
COLUMNS = ["Case", "Causes", "Flags applied", "Tokens/s (forecast)", "Verdicts", "Of best `after`", "Result"]


@dataclass(frozen=True)
class Report:
    """What the loop needs of one `profile diagnose`."""

    finding: str  # the cause, or else the status
    throughput: float
    verdict: str | None  # against the round before
    changes: list[str]
    command: str | None
    forecast: tuple[float, float] | None  # for the round after

    @staticmethod
    def parse(text: str) -> "Report":
        try:
            report = json.loads(text)
            fix = report["fix"] or {}
            band = (fix.get("forecast") or {}).get("output_tokens_per_s")
            return Report(
                finding=report["cause"]["id"] if report["cause"] else report["status"],
                throughput=float(report["measured"]["output_tokens_per_s"]),
                verdict=(report.get("delta") or {}).get("verdict"),
                changes=[spell(change) for change in fix.get("flags") or []],
                command=fix.get("command"),
                forecast=(float(band["low"]), float(band["high"])) if band else None,
            )
        except (ValueError, KeyError, TypeError) as error:
            raise RigError(f"profile's report cannot be used: {error!r}") from error


@dataclass
class Outcome:
    case: Case
    rounds: list[Report] = field(default_factory=list)
    share: float | None = None
    failure: str | None = None

    def cells(self) -> list[str]:
        forecasts = [None, *(report.forecast for report in self.rounds)]
        throughputs = [
            f"{report.throughput:,.0f}" + (f" ({forecast[0]:,.0f} to {forecast[1]:,.0f})" if forecast else "")
            for report, forecast in zip(self.rounds, forecasts, strict=False)
        ]
        return [
            self.case.name,
            " → ".join(report.finding for report in self.rounds),
            " → ".join(f"`{' '.join(report.changes)}`" for report in self.rounds[:RESTARTS] if report.changes),
            " → ".join(throughputs),
            ", ".join(report.verdict or "none" for report in self.rounds[1:]),
            "" if self.share is None else f"{self.share:.1%}",
            f"FAILED: {self.failure}" if self.failure else "ok",
        ]


@dataclass(frozen=True)
class Loop:
    profile: Path
    out: Path
    seconds: int
    seed: int

    def run(self, case: Case, port: int) -> Outcome:
        outcome = Outcome(case)
        try:
            best = max(map(self.recorded_throughput, case.afters), default=None)
            self.follow_fixes(outcome, port)
        except RigError as error:
            outcome.failure = f"round {len(outcome.rounds) + 1}: {error}"
            return outcome
        if best:
            outcome.share = outcome.rounds[-1].throughput / best
            if outcome.share < LEAST_SHARE:
                outcome.failure = f"under {LEAST_SHARE:.0%}"
        return outcome

    def follow_fixes(self, outcome: Outcome, port: int) -> None:
        case = outcome.case
        for stale in self.out.glob(f"{case.name}.round-*"):
            stale.unlink()
        command: str | None = case.command(port)
        for number in range(1, RESTARTS + 2):
            if command is None:
                raise RigError("the fix came with no command")
            report = self.measure(case, number, command, port)
            outcome.rounds.append(report)
            print(f"{case.name}, round {number}: {report.finding}, {report.throughput:,.0f} tok/s", file=sys.stderr)
            if not report.changes:
                return
            command = report.command

    def measure(self, case: Case, number: int, command: str, port: int) -> Report:
        """Starts `command` as a user would paste it, diagnoses it under the case's load, and stops it."""

        def file(kind: str, of_round: int = number) -> Path:
            return self.out / f"{case.name}.round-{of_round}.{kind}"

        words = [str(self.profile), "diagnose", "--format=json", f"--url=127.0.0.1:{port}"]
        words += [f"--duration={self.seconds}s", f"--record={file('jsonl.zst')}"]
        if case.sessions:
            words.append(f"--sessions={case.sessions}")
        if number > 1:
            words.append(f"--baseline={file('jsonl.zst', number - 1)}")
        with file("log").open("w") as log, file("json").open("w") as report:
            print(f"$ {command}", file=log, flush=True)
            with under_load(case, ["sh", "-c", command], port, self.seed, log) as server:
                words += [f"--gpu-url=http://127.0.0.1:{exporter}/metrics" for exporter in server.exporters]
                with running(words, out=report, err=log) as profile:
                    try:
                        code = profile.wait(self.seconds + GRACE_S)
                    except subprocess.TimeoutExpired:
                        raise RigError("profile did not finish") from None
        if code:
            raise RigError(f"profile exited with {code}")
        return Report.parse(file("json").read_text())

    def recorded_throughput(self, recording: Path) -> float:
        return Report.parse(self.ask("diagnose", "--format=json", f"--from={recording}")).throughput

    def known_causes(self) -> set[str]:
        return set(re.findall(r"^\s*([a-z-]+)\s", self.ask("explain"), re.MULTILINE))

    def ask(self, *words: str) -> str:
        done = subprocess.run([self.profile, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise RigError(f"profile {words[0]}: {' '.join(done.stderr.split())}")
        return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(prog="rig loop", description=__doc__)
    o = start(parser, f"{ENGINE.case_folders[0]}/cases.toml", "those with a fix whose causes `profile explain` lists")
    loop = Loop(o.profile.resolve(), o.out, o.seconds, o.seed)
    try:
        cases = read_cases(o.cases)
        known = loop.known_causes()
        o.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError, RigError) as error:
        parser.error(str(error))
    names = o.names or [name for name, case in cases.items() if case.fixes and known.issuperset(case.causes)]
    if not names:
        parser.error(f"{o.cases} has no case with a fix that profile knows")
    if unknown := [name for name in names if name not in cases]:
        parser.error(f"{o.cases} has no rig case {', '.join(unknown)}")

    ports: queue.SimpleQueue[int] = queue.SimpleQueue()
    for job in range(o.jobs):
        ports.put(o.port + job * PORTS)

    def run(name: str) -> Outcome:
        port = ports.get()
        try:
            return loop.run(cases[name], port)
        finally:
            ports.put(port)

    with ThreadPoolExecutor(o.jobs) as pool:
        print_table(COLUMNS, (outcome.cells() for outcome in pool.map(run, dict.fromkeys(names))), o.out)


if __name__ == "__main__":
    main()
