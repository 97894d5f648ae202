#!/usr/bin/env bash
# Installs the programs that the tests need beside Python's packages, unless they are there already.
#   dev/tools.sh        Valkey, Prometheus, ip, ss and a static busybox
#   dev/tools.sh helm   Helm, for the checks of the chart
set -euo pipefail
cd "$(dirname "$0")/.."
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rallypoint

die() { echo "dev/tools.sh: $*" >&2; exit 1; }

apt_get() {
  command -v apt-get >/dev/null || die "install these with your system's package manager: ${*:2}"
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends "$@" >&2
}

has() { command -v "$1" >/dev/null || [[ -x $cache/$2/bin/$1 ]]; }

from_conda_forge() {  # FOLDER PACKAGE
  command -v micromamba >/dev/null || die "install $2, or micromamba so that this script can"
  micromamba create --yes --quiet --prefix "$cache/$1" --override-channels -c conda-forge "$2"
}

if [[ ${1:-} == helm ]]; then
  has helm helm || from_conda_forge helm kubernetes-helm
  exit
fi

missing=()
command -v ip >/dev/null && command -v ss >/dev/null || missing+=(iproute2)
command -v busybox >/dev/null || missing+=(busybox-static)
has valkey-server valkey || command -v micromamba >/dev/null || missing+=(valkey-server)
if ((${#missing[@]})) || [[ ! -d $cache/prometheus ]]; then apt_get update; fi
((${#missing[@]} == 0)) || apt_get install "${missing[@]}"
has valkey-server valkey || from_conda_forge valkey valkey-server
dev/prometheus.sh >/dev/null
