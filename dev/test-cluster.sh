#!/usr/bin/env bash
# Runs tests/cluster. Arguments go to pytest; if none of them is a path, all of tests/cluster runs.
#
# With RALLYPOINT_TEST_KUBECONFIG, the tests use that cluster, which must have the chart installed (see
# tests/support/cluster.py). Otherwise they use the test cluster, which is stopped again if this script started it.
set -euo pipefail
cd "$(dirname "$0")/.."

pytest=("${PYTHON:-$PWD/.venv/bin/python}" -m pytest -o testpaths=tests/cluster "$@")
[[ -z ${RALLYPOINT_TEST_KUBECONFIG:-} ]] || exec "${pytest[@]}"

if ! why=$(dev/cluster.sh check 2>&1); then
  echo "Skipping the cluster tests: ${why#cluster.sh: }. Set RALLYPOINT_TEST_KUBECONFIG to use another cluster." >&2
  [[ -z ${CI:-} ]] || { echo "Under CI a skip is a failure." >&2; exit 1; }
  exit 0
fi

dev/cluster.sh is-up || trap 'dev/cluster.sh down' EXIT
# Not cluster.local, so that every test shows that nothing assumes it.
CLUSTER_DOMAIN=rallypoint.test dev/deploy.sh --hide-notes
dev/release.sh image
dev/cluster.sh exec bash -c 'RALLYPOINT_TEST_KUBECONFIG=$KUBECONFIG exec "$@"' - "${pytest[@]}"
