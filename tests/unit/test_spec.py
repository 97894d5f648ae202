"""`rallypoint render`: its verdicts on specs, and the files that it reads."""

import io
import json

import pytest
import yaml
from click.testing import CliRunner

from rallypoint import options
from rallypoint.commands.render import command
from rallypoint_operator.spec.crd import custom_resource_definition
from rallypoint_operator.spec.documents import read_objects
from support.cluster import ROOT
from support.specs import BAD, GOOD, document, template

JOB = document(template=template({"args": ["--lr", "1e-4", "y", "naïve \U0001f600"]}))


def dump(value):
    """PyYAML leaves two of the job's words bare that kubectl does not read as text."""
    text = yaml.dump(value, sort_keys=False, allow_unicode=True)
    return text.replace("- 1e-4\n", "- '1e-4'\n").replace("- y\n", "- 'y'\n")


CLEAN = dump(JOB)


def render(data):
    return CliRunner().invoke(command, ["-"], input=data, catch_exceptions=False, standalone_mode=False)


def refusal(data):
    try:
        result = render(data)
    except Exception as error:
        return error.format_message()  # only a ClickException has this, so a crash fails the test
    assert (result.return_value, result.stdout) == (1, "")
    return result.stderr


@pytest.mark.parametrize(("field", "job"), BAD, ids=[field for field, _ in BAD])
def test_bad_spec_is_refused_by_name(field, job):
    assert field in refusal(json.dumps(job))


@pytest.mark.parametrize("name", GOOD)
def test_good_spec_is_rendered(name):
    kinds = {one["kind"] for one in yaml.safe_load_all(render(json.dumps(GOOD[name])).stdout)}
    assert kinds == {"Secret", "NetworkPolicy", "Service", "StatefulSet", "Job"}


@pytest.mark.parametrize("name", ["ddp", "torchrun", "parameter-server"])
def test_example_is_valid(name):
    assert "kind: Job" in render((ROOT / f"manifests/examples/{name}.yaml").read_bytes()).stdout


def as_kubectl_gets_it():
    server = {"resourceVersion": "7", "generation": 1, "managedFields": [{"fieldsV1": {"f:spec": {}}}]}
    item = JOB | {"metadata": JOB["metadata"] | server, "status": {"phase": "Running"}}
    text = dump({"apiVersion": "v1", "kind": "List", "items": [item]})
    return text.replace("    generation: 1\n", "    creationTimestamp: 2026-01-01T00:00:00Z\n")


SAVED = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "JSON": json.dumps(JOB).encode(),
    "JSON with tabs": json.dumps(JOB, indent="\t", separators=(",", ":\t")).encode() + b"\n\t\n",
    "JSON from PowerShell": json.dumps(JOB, indent=4).encode("utf-16"),
    "empty documents": f"---\n# nothing\n---\n{CLEAN}---\n".encode(),
    "other kinds": f"apiVersion: v1\nkind: ConfigMap\n---\n{CLEAN}".encode(),
    "kubectl get": as_kubectl_gets_it().encode(),
    "merge key": CLEAN.replace("  nodes: 2", "  <<: {nodes: 1}\n  nodes: 2").encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_file_as_people_save_it_gives_the_same_objects(name):
    assert render(SAVED[name]).stdout == render(CLEAN.encode()).stdout != ""


def test_text_stays_text_for_kubectl():
    output = render(CLEAN.encode()).stdout
    assert "- '1e-4'\n" in output
    assert "- 'y'\n" in output


# What `kubectl label --local -o json` (1.32) makes of each.
BARE_WORDS = {
    "1e-4": 0.0001, "3E+2": 300, "-.5": -0.5, "2.0": 2, "1_000": 1000, "089": 89, "1e21": 1e21,
    "0755": 493, "0o755": 493, "0X1F": 31, "-0b11": -3, "0": 0,
    "y": True, "N": False, "Off": False, "~": None,
    "yEs": "yEs", "12:30": "12:30", "1234e567": "1234e567", "1.2.3": "1.2.3", "1Gi": "1Gi", "0x": "0x",
    "2026-01-01": "2026-01-01", "=": "=", "_1": "_1", ".": ".", "'1e-4'": "1e-4",
}  # fmt: skip


@pytest.mark.parametrize("word", BARE_WORDS)
def test_bare_word_is_read_as_kubectl_reads_it(word):
    assert repr(read_objects(io.BytesIO(f"value: {word}".encode()))) == repr([{"value": BARE_WORDS[word]}])


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CLEAN.replace("  nodes: 2", "\tnodes: 2"), "line 6"),
        (CLEAN.replace("nodes: 2", "nodes: 2\n  nodes: 3"), "line 7: 'nodes' is given twice"),
        (CLEAN.replace("nodes: 2", "nodes: *absent"), "line 6"),
        (CLEAN.replace("nodes: 2", "nodes: !!python/name:os.system"), "line 6"),
        (CLEAN.replace("nodes: 2", "nodes: !!int two"), "does not fit"),
        (CLEAN.replace("nodes: 2", "nodes: 2\n  store: {tuning: Off}"), "put it in quotes"),
        (CLEAN.replace("nodes: 2", "nodes: 2\n  maxRestart: 1"), "did you mean maxRestarts?"),
        (CLEAN.replace("nodes: 2", 'nodes: 2\n  "\\e[31m": 1'), "spec.\\x1b[31m: unknown field"),
        (CLEAN.replace("  nodes: 2", "  nodes: 2\n  \xa0suspend: true"), "spec.\\xa0suspend: unknown field"),
        (CLEAN.replace("'1e-4'", "1e-4"), "args[1]: should be a valid string (put the number in quotes)"),
        (CLEAN.replace("'y'", "y"), "args[2]: should be a valid string (YAML reads a bare y,"),
        (CLEAN.replace("DistributedJob", "DistributedJobs"), "kind: should be 'DistributedJob'"),
        (CLEAN.replace("v1alpha1", "v1"), "apiVersion"),
        (CLEAN + "---\n" + CLEAN.replace("nodes: 2", "nodes: 0"), "job 2: spec.nodes"),
        ('{"kind": "DistributedJob",\n "kind": 1}', "'kind' is given twice"),
        ('{"kind": "DistributedJob",\n "spec": {]}', "line 2"),
        ("a: caf\xe9\n".encode("latin-1"), "line 1: not UTF-8"),
        ("", "no object of kind DistributedJob"),
        ("just words", "not a Kubernetes object"),
        ("a: &a [*a]", "contains itself"),
        (LAUGHS, "too large"),
        ("[" * 100_000, "line 1"),
        ("[" * 100 + "]" * 100, "too large"),
        ("#" * 2**22, "larger than 3 MiB"),
    ],
    ids=lambda value: repr(value[:25]),
)
def test_bad_file_is_refused_with_its_cause(data, cause):
    assert cause in refusal(data)


def test_crd_fits_client_side_apply():
    assert len(json.dumps(custom_resource_definition(), separators=(",", ":"))) < 262_144


def test_every_field_of_ours_is_described():
    def undescribed(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            if not field.get("description"):
                yield f"{path}.{name}"
            if name not in ("template", "resources", "affinity", "tolerations"):
                yield from undescribed(field, f"{path}.{name}")

    root = custom_resource_definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(undescribed(root["properties"]["spec"], "spec")) == []


@pytest.mark.parametrize("peer", ["5", "[{}]", '"prometheus"', "{podSelector: {}}"])
def test_metrics_peer_must_be_an_object(peer):
    result = CliRunner().invoke(command, ["--metrics-peer", peer, "-"], input=CLEAN)
    assert (result.exit_code, "is not a JSON object" in result.stderr) == (2, True)


def test_a_duration_with_a_unit_is_told_what_is_wanted():
    with pytest.raises(ValueError, match="'5m' is not a number of seconds"):
        options.seconds("5m")
