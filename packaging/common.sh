# shellcheck shell=bash
# What `build` and .ci/install-check share. Both take --dev for an unoptimised build.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR PIP_DISABLE_PIP_VERSION_CHECK=1

export cargo_profile=release
if [[ ${1-} == --dev ]]; then
  cargo_profile=dev
  shift
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

export maturin=maturin==1.16.0

# Puts these Python packages' programs on the PATH.
use_tools() {
  local tools=$CARGO_TARGET_DIR/packaging-tools
  "$tools/bin/pip" --version &>/dev/null || python3 -m venv --clear "$tools"
  "$tools/bin/pip" install -q --no-compile "$@"
  PATH=$tools/bin:$PATH
}

try_wheel() {
  python3 -m venv "$work/venv"
  "$work/venv/bin/pip" install -q --no-index "$1"
  "$root/packaging/try.py" "$work/venv/bin/profile"
}
