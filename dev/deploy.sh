#!/usr/bin/env bash
# Starts the test cluster if it is not up, builds the image, installs the chart for all namespaces and waits
# until it is ready. Run it again after a change to the source. Arguments go to `helm upgrade`.
set -euo pipefail
cd "$(dirname "$0")/.."

cluster=dev/cluster.sh image=localhost/rallypoint:dev worker=localhost/rallypoint-test-worker:dev
$cluster check
$cluster install
$cluster is-up || $cluster up
id=$($cluster build $image . --quiet | sed -n 1p)
[[ $($cluster exec ctr images list --quiet) == *$worker* ]] ||
  $cluster build $worker tests/cluster --file tests/cluster/worker.Dockerfile --quiet >/dev/null

# A tag for each build, so that pods are replaced exactly when the image has changed.
tag=dev-${id:0:12}
$cluster exec ctr images tag --force $image "${image%:*}:$tag" >/dev/null
$cluster exec helm upgrade --install rallypoint charts/rallypoint --namespace rallypoint-system --create-namespace \
  --set "image.repository=${image%:*},image.tag=$tag,image.pullPolicy=Never" --wait --timeout 5m "$@"
echo "Try: $cluster exec kubectl get djob --all-namespaces"
