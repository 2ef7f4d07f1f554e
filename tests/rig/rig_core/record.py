"""Writes what a server on this machine shows an observer as a recording that `profile --from` reads."""

import argparse
import json
import os
import re
import time
from pathlib import Path

import zstandard

from .server import ENGINE, get

SNAPSHOT = re.compile(r"/[\w./-]*/models--([\w.-]+?)--([\w.-]+)/snapshots/0+")


def main() -> None:
    parser = argparse.ArgumentParser(prog="rig record", description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--port", type=int, default=ENGINE.port)
    parser.add_argument("--dcgm-port", type=int, action="append", default=[])
    parser.add_argument("--pid", type=int, help="the server's process, for its command line")
    parser.add_argument("--sessions", type=int, help="stored as `profile --sessions` would")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--interval", type=float, default=1)
    o = parser.parse_args()
    lines: list[dict[str, object]] = [{"format": "profile-recording", "version": 1}]

    def keep(source: str, body: str | None, port: int = o.port) -> None:
        if body is not None:
            # An online server shows the model's id where this offline one shows its folder.
            body = SNAPSHOT.sub(r"\1/\2", body)
            lines.append({"t": round(time.time(), 3), "source": source, "target": f"127.0.0.1:{port}", "body": body})

    models = get(o.port, "/v1/models")
    if models is None:
        raise SystemExit(f"no server on port {o.port}")
    for source, path in ENGINE.setup_paths.items():
        keep(source, get(o.port, path))
    keep("models", models)
    if o.sessions:
        hints = json.dumps({"sessions": o.sessions})
        lines.append({"t": round(time.time(), 3), "source": "hints", "target": "user", "body": hints})
    if o.pid:
        words = Path(f"/proc/{o.pid}/cmdline").read_text().rstrip("\0").split("\0")
        keep("cmdline", json.dumps([ENGINE.program, *words[words.index("serve") :]]))
        repo = "models--" + json.loads(models)["data"][0]["root"].replace("/", "--")
        keep("model_config", next(Path(os.environ["HF_HOME"], "hub", repo).glob("snapshots/*/config.json")).read_text())
    start = time.monotonic()
    for tick in range(int(o.seconds / o.interval) + 1):
        time.sleep(max(0.0, start + tick * o.interval - time.monotonic()))
        keep("metrics", get(o.port, "/metrics"))
        for port in o.dcgm_port:
            keep("dcgm", get(port, "/metrics"), port)
    text = "".join(json.dumps(line) + "\n" for line in lines)
    o.out.write_bytes(zstandard.compress(text.encode(), 12))


if __name__ == "__main__":
    main()
