#!/bin/sh
# Installs the `profile` binary of a release, and changes nothing else.
set -eu

# packaging/build fills this in with the address of the release.
from=''

usage() {
  cat <<END
Usage: sh install.sh [--from URL_OR_FOLDER] [--to FOLDER]

  --from  Where the release's archives and checksums are. ${from:+Default: $from}
  --to    Where to put the binary. Default: /usr/local/bin for root, else ~/.local/bin
END
}

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

misuse() {
  printf 'error: %s\n\n%s\n' "$*" "$(usage)" >&2
  exit 2
}

target() {
  [ "$(uname -s)" = Linux ] || fail "the builds are for Linux, and this is $(uname -s)"
  getconf GNU_LIBC_VERSION >/dev/null 2>&1 ||
    fail "the builds need glibc, as NVIDIA's library does, and this system has none. Build from source"
  case $(uname -m) in
    x86_64 | aarch64) echo "$(uname -m)-unknown-linux-gnu" ;;
    *) fail "the builds are for x86_64 and aarch64, and this is $(uname -m). Build from source" ;;
  esac
}

# An error does not repeat the address, which may hold a password.
fetch() {
  case $from in
    *://*)
      if command -v curl >/dev/null; then
        curl --fail --silent --show-error --location --connect-timeout 15 --speed-time 30 \
          --output "$work/$1" "${from%/}/$1"
      elif command -v wget >/dev/null; then
        wget --quiet --timeout 30 --tries 1 --output-document "$work/$1" "${from%/}/$1"
      else
        fail "a download needs curl or wget"
      fi
      ;;
    *) cp -- "$from/$1" "$work/$1" ;;
  esac || fail "cannot get $1"
}

main() {
  to=
  while [ $# -gt 0 ]; do
    case $1 in
      --from | --to)
        [ -n "${2-}" ] || misuse "$1 needs a value"
        if [ "$1" = --from ]; then from=$2; else to=$2; fi
        shift 2
        ;;
      -h | --help) usage && return ;;
      *) misuse "unknown argument $1" ;;
    esac
  done
  [ -n "$from" ] || misuse "this copy belongs to no release, so it needs --from"
  if [ -z "$to" ]; then
    if [ "$(id -u)" = 0 ]; then to=/usr/local/bin; else to=$HOME/.local/bin; fi
  fi
  name=vllm-profile-$(target)

  # Beside its destination, the binary is renamed into place, also over one that runs, and /tmp may be noexec.
  work=$({ mkdir -p -- "$to" && cd -- "$to" && mktemp -d "$PWD/.profile-install.XXXXXX"; } 2>/dev/null) ||
    fail "cannot write to $to. Choose another folder with --to"
  trap 'rm -rf "$work"' EXIT
  trap 'exit 1' HUP INT TERM
  to=$(dirname "$work")

  fetch "$name.tar.gz.sha256"
  fetch "$name.tar.gz"
  found=$(sha256sum <"$work/$name.tar.gz")
  [ "${found%% *}" = "$(cut -d ' ' -f 1 "$work/$name.tar.gz.sha256")" ] ||
    fail "$name.tar.gz does not match its checksum"
  tar -xzf "$work/$name.tar.gz" -C "$work" --no-same-owner "$name/profile" || fail "cannot unpack $name.tar.gz"
  chmod 755 "$work/$name/profile"
  version=$("$work/$name/profile" --version) || fail "the binary does not run on this system"
  mv -f -T "$work/$name/profile" "$to/profile"

  echo "Installed $version as $to/profile"
  case $(command -v profile || true) in
    "$to/profile") ;;
    '') echo "That folder is not on your PATH." ;;
    *) echo "Your PATH finds another one first: $(command -v profile)" ;;
  esac
}

# Nothing runs unless the whole script has arrived.
main "$@"
