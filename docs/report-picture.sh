#!/usr/bin/env bash
# Makes docs/report.png, the picture in docs/diagnose.md, from the demo's first recording.
# Needs Debian's chromium, fonts-inter and pngquant.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cargo run --quiet --locked -- diagnose --from src/cli/commands/demo/before.jsonl.zst --format html >"$work/report.html"

flags=(--headless --disable-gpu --no-first-run --disable-background-networking --hide-scrollbars)
((EUID != 0)) || flags+=(--no-sandbox) # Chromium does not start as root with its sandbox.
chromium "${flags[@]}" --user-data-dir="$work/chromium" --window-size=960,900 --force-device-scale-factor=1.5 \
  --screenshot="$work/report.png" "$work/report.html" 2>/dev/null
pngquant --force --strip --nofs --output docs/report.png 64 "$work/report.png"
