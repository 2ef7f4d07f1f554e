#!/usr/bin/env python3
"""Tries an installed `profile` in an empty folder: the demo, then a live diagnosis of a loopback server.

The server gives the scrapes of a recording, one for each request. Needs the `zstd` program.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

RECORDING = Path(__file__).resolve().parent.parent / "tests/cases/seq-limit.jsonl.zst"
SOURCES = {"/metrics": "metrics", "/version": "version", "/v1/models": "models"}
PATIENCE_SECONDS = 120


def serve() -> ThreadingHTTPServer:
    bodies: defaultdict[str, list[bytes]] = defaultdict(list)
    for line in subprocess.check_output(["zstd", "-dcq", RECORDING]).splitlines()[1:]:
        sample = json.loads(line)
        bodies[sample["source"]].append(sample["body"].encode())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path not in SOURCES:
                self.send_error(404)
                return
            left = bodies[SOURCES[self.path]]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(left.pop(0) if len(left) > 1 else left[0])

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def expect(phrase: str, *command: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.run(
            command,
            cwd=folder,
            env={"HOME": folder},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
        )
        litter = [path.name for path in Path(folder).iterdir()]
    if run.returncode != 0 or phrase not in run.stdout:
        sys.exit(f"{run.stdout}{run.stderr}\n{' '.join(command)}: exit code {run.returncode}; wanted 0 and {phrase!r}")
    if litter:
        sys.exit(f"{' '.join(command)}: left {litter} behind")
    print(f"ok: {' '.join(command)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    binary = str(parser.parse_args().binary.resolve())
    expect("--max-num-seqs 16 → ", binary, "demo")
    with serve() as server:
        url = f"127.0.0.1:{server.server_port}"
        expect("✗ Concurrency limit", binary, "diagnose", "--url", url, "--duration", "10s", "--gpu", "h100")
        server.shutdown()


if __name__ == "__main__":
    main()
