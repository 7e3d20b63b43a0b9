# shellcheck shell=bash
# Sourced by every script in hack/.
set -euo pipefail

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/openstack-ccm
export ROOT CACHE

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Prints the comment that opens the running script.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2
  exit 2
}

need() { # COMMAND WHAT_TO_INSTALL
  command -v "$1" >/dev/null || die "$1 is missing: install $2"
}

need_rust() {
  need cargo "Rust 1.100 or later (https://rustup.rs)"
  need cc "a C compiler (Debian: build-essential)"
}

apt_install() { # PACKAGE...
  local package missing=()
  need dpkg-query "these by hand, as this is not Debian: $*"
  for package; do
    [[ $(dpkg-query -Wf "\${db:Status-Status}" "$package" 2>&1) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || die "install these Debian packages: ${missing[*]}"
  apt-get -qq -o DPkg::Lock::Timeout=600 update
  DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install \
    --no-install-recommends "${missing[@]}" >/dev/null
}
