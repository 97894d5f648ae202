#!/usr/bin/env bash
# Installs one PyTorch release under the cache, once, and prints the path of its interpreter.
#   dev/torch.sh 2.7
# Releases come from conda-forge (CPU builds, needs micromamba) or, where it has none, from PyPI
# (CUDA builds of several GB that also run without a GPU, needs uv).
set -euo pipefail

release=${1:-}
conda=()
case $release in
  1.13) conda=(python=3.10 'pytorch=1.13.1=cpu*' 'numpy<2' 'mkl<2024.1') ;;
  2.1) conda=(python=3.11 'pytorch=2.1.*=cpu_generic*' 'numpy<2') ;;
  2.3) conda=(python=3.11 'pytorch=2.3.1=cpu_generic*' 'numpy<2') ;;
  2.7) conda=(python=3.11 'pytorch=2.7.1=cpu_generic*' numpy) ;;
  2.14) conda=('pytorch=2.14.1=cpu*' numpy) ;;
  2.15 | 2.16) ;;
  *)
    echo "usage: dev/torch.sh 1.13|2.1|2.3|2.7|2.14|2.15|2.16" >&2
    exit 2
    ;;
esac

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/rallypoint/torch-$release
mkdir -p "$(dirname "$prefix")"
exec 9>"$prefix.lock"
flock 9

# The marker is written last, so an interrupted installation starts over.
if [[ ! -e $prefix/.installed ]]; then
  rm -rf "$prefix"
  if ((${#conda[@]})); then
    micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "${conda[@]}"
  else
    uv venv --quiet --no-project --python python3 "$prefix"
    uv pip install --quiet --python "$prefix/bin/python" "torch==$release.*" numpy
  fi
  "$prefix/bin/python" -c 'import torch.distributed.rpc'
  touch "$prefix/.installed"
fi >&2

echo "$prefix/bin/python"
