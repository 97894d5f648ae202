#!/usr/bin/env bash
# Records real processes of release 0.1.0 into a new folder. This is how tests/compat/released was made.
#   dev/record.sh FOLDER
# It needs what the test cluster needs: the shards run the image's Valkey, since that cannot read a newer one's files.
set -euo pipefail
out=$(realpath -m "${1:?usage: dev/record.sh FOLDER}")
cd "$(dirname "$0")/.."

release=$(dev/release.sh)
valkey=$(dev/image-valkey.sh)
# In namespaces of its own, so that no name or address of the machine is recorded.
PATH=$valkey:$PATH PYTHONPATH=$release:$PWD/tests exec unshare --net --uts \
  sh -ec 'hostname localhost; ip link set lo up; exec "$@"' - .venv/bin/python dev/record/record.py "$release" "$out"
