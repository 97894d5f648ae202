#!/usr/bin/env bash
# Rewrites the two lock files. Pins that still fit stay; `--upgrade` or `--upgrade-package NAME` moves them.
set -euo pipefail
cd "$(dirname "$0")/.."

export UV_CUSTOM_COMPILE_COMMAND="make lock"
uv=(.venv/bin/uv pip compile --quiet --no-config)
# PyTorch is left to the Makefile: which build to take depends on the machine.
lock=("${uv[@]}" --universal --python-version 3.11 --annotation-style line "$@")
"${lock[@]}" pyproject.toml --output-file requirements.lock
"${lock[@]}" pyproject.toml dev/requirements.txt --constraints requirements.lock --excludes <(echo torch) \
  --output-file dev/requirements.lock

# The image has no compiler.
for python in 3.11 3.12 3.13; do
  for machine in x86_64 aarch64; do
    "${uv[@]}" requirements.lock --only-binary :all: --python-version $python \
      --python-platform $machine-manylinux_2_36 >/dev/null
  done
done
