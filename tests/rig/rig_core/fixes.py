"""Hands every fix and runner-up that `profile` gives for recordings to the engine's own argument checks.

Prints one line per command, then the counts. Exits 1 if the engine refuses a command, or ignores a part of it.
"""

import argparse
import io
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zstandard

from . import hub
from .physics import GPUS
from .server import ENGINE
from .unattended import ROOT
from .verdict import Judge, Start

STAND_IN_MODEL = "meta-llama/Llama-3.1-8B-Instruct"
STAND_IN_GPU = "h100"


@dataclass(frozen=True)
class Advice:
    name: str
    command: list[str]
    before: list[str] | None  # the command that was running
    config: dict[str, object] | None  # the model's, where the recording has it
    gpu: str | None  # as the catalog names it


def bodies(recording: Path, sources: set[str]) -> dict[str, Any]:
    """The first sample of each of `sources`, whose bodies are JSON."""
    found: dict[str, Any] = {}
    with recording.open("rb") as file:
        packed = recording.suffix == ".zst"
        stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True) if packed else file
        for sample in map(json.loads, io.TextIOWrapper(stream, encoding="utf-8")):
            if sample.get("source") in sources - found.keys() and "body" in sample:
                found[sample["source"]] = json.loads(sample["body"])
    return found


def advice_for(recording: Path, profile: Path) -> Iterator[Advice]:
    words = [str(profile), "diagnose", "--from", str(recording), "--format", "json"]
    run = subprocess.run(words, capture_output=True, text=True, check=False)
    if not run.stdout:
        print(f"{'no report':<10} {recording.name}: {run.stderr.strip().splitlines()[:1]}")
        return
    report = json.loads(run.stdout)
    for kind in ("fix", "runner_up"):
        if not (fix := report.get(kind)):
            continue
        read = bodies(recording, {"cmdline", "model_config"})
        # Where the report has no command to paste, its flags are added to what is known of the server's.
        before = read.get("cmdline") or [ENGINE.program, "serve", report["server"]["model"] or STAND_IN_MODEL]
        added = [word for flag in fix["flags"] if flag["to"] is not None for word in (flag["name"], flag["to"]) if word]
        command = shlex.split(fix["command"]) if fix["command"] else before + added
        name = f"{recording.name.partition('.jsonl')[0]} ({kind.replace('_', '-')})"
        yield Advice(name, command, before, read.get("model_config"), report["server"]["gpu"])


def refusal(judge: Judge, command: list[str], advice: Advice, scratch: Path) -> str | None:
    """With the advice's model laid out in a folder, as no checkpoint is at hand."""
    starts = (at for at, word in enumerate(command) if word == "serve" or word.endswith(ENGINE.server_module))
    if (at := next(starts, None)) is None:
        return f"it starts no {ENGINE.name} server"
    is_cli = command[at] == "serve"
    arguments = command[at:] if is_cli else command[at + 1 :]
    model_at = next((arguments.index(flag) + 1 for flag in ENGINE.model_flags if flag in arguments), 1)
    model = scratch / "model"
    hub.lay_out_model(model, advice.config or hub.MODELS.get(arguments[model_at], hub.MODELS[STAND_IN_MODEL]))
    variables = dict(word.split("=", 1) for word in command[:at] if re.match(rf"{ENGINE.program.upper()}_\w+=", word))
    gpu = next((gpu for gpu in GPUS if gpu in (advice.gpu or "").lower().split()), STAND_IN_GPU)
    start = Start(
        module=None if is_cli else command[at],
        arguments=[*arguments[:model_at], str(model), *arguments[model_at + 1 :]],
        environment=variables | {"RIG_GPU": gpu},
    )
    with (scratch / "log").open("w+") as log:
        return judge.refusal(start, log)


def outcome_of(judge: Judge, advice: Advice, scratch: Path) -> tuple[str, str]:
    reason = refusal(judge, advice.command, advice, scratch)
    if reason is None:
        return "accepted", ""
    # The recording may be of another release, or name files that are not here.
    if advice.before and refusal(judge, advice.before, advice, scratch) == reason:
        return "unjudged", f": the server's own command is refused too: {reason}"
    return "refused", f": {shlex.join(advice.command)}\n{'':<10} {reason}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="rig fixes", description=__doc__)
    parser.add_argument("paths", type=Path, nargs="*", metavar="RECORDING", help="or a folder of them")
    parser.add_argument("--profile", type=Path, default=ROOT / "target/release/profile")
    parser.add_argument("--command", action="append", default=[], help="check this command, and no recordings")
    o = parser.parse_args()
    paths = o.paths or ([] if o.command else [ROOT / folder for folder in ENGINE.case_folders])
    recordings = [file for path in paths for file in (sorted(path.glob("*.jsonl*")) if path.is_dir() else [path])]
    if missing := [path for path in [*recordings, *([o.profile] if recordings else [])] if not path.is_file()]:
        parser.error(f"no {missing[0]}")
    commands = [Advice("--command", shlex.split(command), None, None, None) for command in o.command]
    commands += [advice for recording in recordings for advice in advice_for(recording, o.profile)]

    judge = Judge(ENGINE)
    counts = Counter(accepted=0, refused=0, unjudged=0)
    with tempfile.TemporaryDirectory() as scratch:
        for advice in commands:
            outcome, detail = outcome_of(judge, advice, Path(scratch))
            counts[outcome] += 1
            print(f"{outcome:<10} {advice.name}{detail}", flush=True)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    print(f"{len(commands)} commands from {len(recordings)} recordings: {tally}")
    sys.exit(1 if counts["refused"] or not counts["accepted"] else 0)


if __name__ == "__main__":
    main()
