"""Makes the text of each file in golden/ from the code as it is. `make goldens` writes them."""

import base64
import json
import shutil
import subprocess
import tempfile
import urllib.request
from importlib.metadata import version
from pathlib import Path

import yaml

from compat import internals, outlines
from compat.example_pods import pods_of
from support.admissions import indexed_pod, review, start_webhook
from support.processes import RALLYPOINT, Services, http_get

ROOT = Path(__file__).parents[2]
GOLDEN = Path(__file__).with_name("golden")
EXAMPLES = ROOT / "manifests/examples"

_INSTALLATION = [
    *("--image-pull-policy", "Always", "--image-pull-secret", "registry", "--scrape-annotations"),
    *("--metrics-peer", '{"podSelector": {"matchLabels": {"app": "prometheus"}}}'),
]
_ANNOTATIONS = {
    "rallypoint.dev/containers": "second",
    "rallypoint.dev/rpc-channels": "basic",
    "rallypoint.dev/rpc-max-concurrent-dials": "7",
    "rallypoint.dev/rpc-transports": "uv",
    "rallypoint.dev/shards": "3",
    "rallypoint.dev/sidecar": '{"resources": {"requests": {"cpu": "1"}}}',
    "rallypoint.dev/store": '{"shards": 2}',
}
# It has a sample of every metric of the operator.
_STATUS = {
    "phase": "Rendezvous",
    "phaseTime": "2026-01-01T00:00:00Z",
    "ranks": {"joined": 6, "expected": 8, "missing": "2-3"},
    "missing": [{"cause": "ImagePull", "rankCount": 2}],
    "findings": [{"kind": "loopback_hostname", "podCount": 1}],
    "timeline": [{"attempt": 0, "stages": [{"name": "Scheduled", "seconds": 1}]}],
    "conditions": [{"type": "StoreReady", "status": "True"}],
}


def current():
    """Each file's text, by its path in golden/."""
    with tempfile.TemporaryDirectory() as folder, Services(folder) as services:
        shard = services.shard()
        sidecar, webhook = services.sidecar([shard]), start_webhook(services)
        files = {f"render/{path.name}": _render(path) for path in sorted(EXAMPLES.glob("*.yaml"))}
        files["render/ddp-with-flags.yaml"] = _render(EXAMPLES / "ddp.yaml", *_INSTALLATION)
        for path in sorted(EXAMPLES.glob("injection/*.yaml")):
            files[f"patch/{path.name}"] = _dump([_patch(webhook, pod) for pod in pods_of(path.stem)])
        files["patch/annotated.yaml"] = _dump([_patch(webhook, _annotated(_ANNOTATIONS))])
        marks = outlines.marks([list(yaml.safe_load_all(text)) for text in files.values()])
        marks |= internals.mark_names() | _annotations_obeyed(webhook)
        expositions = [http_get(one.ready().metrics_port, "/metrics")[1] for one in (shard, sidecar, webhook)]
    expositions.append(internals.operator_metrics(_STATUS))
    lists = {
        "flags.txt": outlines.flags(internals.command_group),
        "crd.txt": outlines.crd(_load("manifests/crd.yaml")),
        "chart-values.txt": outlines.chart_values(_load("charts/rallypoint/values.yaml")),
        "metrics.txt": sorted({line for text in expositions for line in outlines.metrics(text)}),
        "labels-and-annotations.txt": sorted(marks),
    }
    files |= {name: "".join(f"{line}\n" for line in lines) for name, lines in lists.items()}
    files["flags.txt"] = files["flags.txt"].replace(f":{version('rallypoint')}", ":VERSION")
    return files


def _load(path):
    return yaml.load((ROOT / path).read_text(), yaml.CSafeLoader)


def _dump(documents):
    return yaml.safe_dump_all(documents, default_flow_style=None, width=160)


def _render(path, *flags):
    command = [RALLYPOINT, "render", path, "--image", "rallypoint:test", *flags]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _patch(webhook, pod):
    """Or the reason for a refusal."""
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=webhook.trust)
    )
    with opener.open(webhook.url, json.dumps(review(pod)).encode(), timeout=60) as reply:
        response = json.load(reply)["response"]
    return json.loads(base64.b64decode(response["patch"])) if response["allowed"] else response["status"]


def _annotated(annotations):
    pod = indexed_pod(annotations=annotations)
    pod["spec"]["containers"].append({"name": "second", "image": "pytorch"})
    return pod


def _annotations_obeyed(webhook):
    def spec_changes(annotations):
        patch = _patch(webhook, _annotated(annotations))
        return isinstance(patch, list) and [one for one in patch if one["path"].startswith("/spec")]

    without = spec_changes({})
    return {key for key, text in _ANNOTATIONS.items() if spec_changes({key: text}) not in (False, without)}


def rewrite():
    files = current()
    shutil.rmtree(GOLDEN)
    for name, text in files.items():
        (GOLDEN / name).parent.mkdir(parents=True, exist_ok=True)
        (GOLDEN / name).write_text(text)


if __name__ == "__main__":
    rewrite()
