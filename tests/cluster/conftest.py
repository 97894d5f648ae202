"""Each module gets a namespace. The jobs that its selected tests name with `starts` are applied together."""

import sys

import pytest

from rallypoint.main import main
from support import cluster
from support.cluster import Namespace
from support.controllers import STAND_IN


def pytest_configure(config):
    config.addinivalue_line("markers", "starts(*objects): applied when the module begins; `job` is the last")
    config.addinivalue_line("markers", "disruptive: restarts the operator or the kubelet, so it runs last")
    config.addinivalue_line("markers", "real_controller(crd): needs that CRD's controller in the cluster")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("disruptive") is not None)


@pytest.fixture(scope="session", autouse=True)
def _needs_cluster():
    if not cluster.KUBECONFIG:
        pytest.skip("no cluster: run dev/test-cluster.sh, or set RALLYPOINT_TEST_KUBECONFIG")


@pytest.fixture(autouse=True)
def _needs_controller(request):
    if marker := request.node.get_closest_marker("real_controller"):
        (crd,) = marker.args
        found = Namespace("default").kubectl("get", "crd", "-l", f"!{STAND_IN}", "-o", "name").stdout
        if crd not in found:
            pytest.skip(f"NOT TESTED AGAINST THE REAL CONTROLLER: this cluster has no {crd}")


@pytest.fixture(scope="module")
def new_namespace(request):
    """Makes namespaces, with the given labels, that last as long as the module."""
    made = []

    def make(labels=None):
        made.append(Namespace.create(request.path.stem.replace("_", "-"), labels))
        return made[-1]

    yield make
    for namespace in made:
        namespace.remove()


@pytest.fixture(scope="module")
def namespace(request, new_namespace):
    namespace = new_namespace()
    tests = [item for item in request.session.items if item.path == request.path]
    if objects := [one for item in tests for mark in item.iter_markers("starts") for one in mark.args]:
        namespace.apply(*objects)
    return namespace


@pytest.fixture
def job(request, namespace):
    return namespace.job(request.node.get_closest_marker("starts").args[-1]["metadata"]["name"])


@pytest.fixture
def cli(namespace, monkeypatch, capfd):
    """In this process, which saves each call seconds of imports. Gives what it printed, or its complaint."""

    def run(*args, code=0, where=namespace):
        place = "--kubeconfig", cluster.KUBECONFIG, "-n", where.name
        monkeypatch.setattr(sys, "argv", ["rallypoint", *place, *args])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capfd.readouterr()
        result = ended.value.code
        assert (1 if isinstance(result, str) else result or 0) == code, (result, out, err)
        return result if isinstance(result, str) else out

    return run


@pytest.fixture
def own_cluster():
    """For tests that need the node itself."""
    if not cluster.ON_TEST_CLUSTER:
        pytest.skip("needs the test cluster of dev/cluster.sh")


def _kueue_object(kind, name, **spec):
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec}


@pytest.fixture
def with_queue(new_namespace, request):
    """Makes a namespace with a LocalQueue of a real Kueue."""

    def make(queue, cpu="250m", strategy="StrictFIFO"):
        namespace = new_namespace()
        name, quotas = namespace.name, {"cpu": cpu, "memory": "8Gi"}
        flavor = {"name": name, "resources": [{"name": k, "nominalQuota": v} for k, v in quotas.items()]}
        groups = [{"coveredResources": list(quotas), "flavors": [flavor]}]
        namespace.apply(
            _kueue_object("ResourceFlavor", name),
            _kueue_object(
                "ClusterQueue", name, namespaceSelector={}, queueingStrategy=strategy, resourceGroups=groups
            ),
            _kueue_object("LocalQueue", queue, clusterQueue=name),
        )
        request.addfinalizer(
            lambda: namespace.kubectl("delete", "clusterqueue,resourceflavor", name, "--wait=false")
        )
        namespace.kubectl("wait", "--for=condition=Active", f"localqueue/{queue}", "--timeout=60s")
        return namespace

    return make
