#!/usr/bin/env bash
# Runs the launcher, RPC and framework tests with other PyTorch releases as the workers' Python.
#   dev/matrix.sh             every release
#   dev/matrix.sh ci          the `old_torch` subset, on the oldest and the newest release
#   dev/matrix.sh 2.3 2.7     these releases
# Words after `--` go to pytest. The release in .venv is covered by `make test-local`.
set -euo pipefail
cd "$(dirname "$0")/.."

releases=()
while (($#)) && [[ $1 != -- ]]; do
  releases+=("$1")
  shift
done
(($#)) && shift

# Lightning and Accelerate are installed in .venv only, and the gateway's tests use no PyTorch.
tests=(tests/launch tests/rpc tests/frameworks -m "not full"
  --ignore tests/frameworks/test_libraries.py --ignore tests/launch/test_gateway.py)
case ${releases[*]-} in
  "") releases=(1.13 2.3 2.7 2.14 2.15 2.16) ;;
  # From every local folder, since `make test` runs a test with this mark nowhere else.
  ci) releases=(1.13 2.16) tests=(tests --ignore tests/cluster -m old_torch) ;;
esac

# uv installs no bytecode, and without it every import of torch compiles it anew.
unset PYTHONDONTWRITEBYTECODE

failed=()
for release in "${releases[@]}"; do
  echo "=== PyTorch $release"
  if ! python=$(dev/torch.sh "$release") ||
    ! RALLYPOINT_TEST_PYTHON=$python .venv/bin/pytest "${tests[@]}" "$@"; then
    failed+=("$release")
  fi
done

if ((${#failed[@]})); then
  echo "Failed on PyTorch ${failed[*]}" >&2
  exit 1
fi
echo "Passed on PyTorch ${releases[*]}"
