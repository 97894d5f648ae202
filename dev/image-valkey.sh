#!/usr/bin/env bash
# Prints a folder that holds a `valkey-server` which runs the image's own Valkey on this machine.
# Put it first on PATH to run the store tests against the release that shards use.
set -euo pipefail
cd "$(dirname "$0")/.."

dir=${XDG_CACHE_HOME:-$HOME/.cache}/rallypoint/image-valkey
if [[ ! -x $dir/bin/valkey-server ]]; then
  image=localhost/rallypoint:dependencies
  { dev/cluster.sh check && dev/cluster.sh install && dev/cluster.sh build $image . --target dependencies --quiet; } >&2
  rm -rf "$dir"
  dev/cluster.sh unpack $image "$dir/root" >&2
  libraries=$(echo "$dir"/root/usr/lib/*-linux-gnu)
  # A process is named after the file that was run, and the benchmarks find Valkey by its name.
  ln -s "$libraries"/ld-linux*.so.* "$dir/valkey-server"
  # The binary behind the link picks its role from the name it is called by.
  mkdir "$dir/bin"
  printf '#!/bin/sh\nexec %q --argv0 valkey-server --library-path %q %q "$@"\n' \
    "$dir/valkey-server" "$libraries" "$dir/root/usr/bin/valkey-server" >"$dir/bin/valkey-server"
  chmod +x "$dir/bin/valkey-server"
fi
echo "$dir/bin"
