#!/usr/bin/env bash
# Unpacks release 0.1.0 from the git history into the cache, once, and prints the folder that holds its packages
# and its test helpers. With that folder first on Python's path, the release runs on the libraries of .venv.
# `release.sh image` builds the release's image instead, for the test cluster.
# Exits with 3 where the history lacks the release.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=acee838683eac0bf978da2d35d09008b20a4bc42
folder=${XDG_CACHE_HOME:-$HOME/.cache}/rallypoint/release-${commit:0:7}
mkdir -p "$(dirname "$folder")"
exec 9>"$folder.lock"
flock 9

if [[ ! -d $folder ]]; then
  if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "release 0.1.0 (commit ${commit:0:7}) is not in this checkout's history; in a shallow clone, run \`git fetch --unshallow\`" >&2
    exit 3
  fi
  rm -rf "$folder.part"
  mkdir "$folder.part"
  git archive $commit cli operator sidecar tests/support | tar --extract --strip-components=1 --directory "$folder.part"
  mv "$folder.part" "$folder"
fi
exec 9>&-
[[ ${1:-} == image ]] || { echo "$folder"; exit; }

source=$(mktemp -d)
trap 'rm -r "$source"' EXIT
git archive $commit | tar --extract --directory "$source"
dev/cluster.sh build localhost/rallypoint:released "$source" --quiet >/dev/null
