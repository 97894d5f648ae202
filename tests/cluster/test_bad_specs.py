"""The API server refuses what `rallypoint render` refuses, and changes to fixed fields."""

import json

import pytest

from rallypoint_operator.children.installation import Installation
from rallypoint_operator.children.workers import all_children
from rallypoint_operator.control.api import RESOURCES
from rallypoint_operator.spec.model import MUTABLE_FIELDS
from rallypoint_operator.spec.schema import spec_schema
from rallypoint_operator.spec.validation import parse_job
from support.cluster import request
from support.specs import BAD, GOOD, document, role, template

NEVER_PLACED = {"spec": template()["spec"] | {"nodeSelector": {"no-such": "node"}}}


def dry_run(namespace, method, body, name="", kind="DistributedJob"):
    path = RESOURCES[kind].path(namespace.name, name)
    status, text = request(method, path, body, dryRun="All", fieldValidation="Strict")
    return json.loads(text)["message"] if status >= 300 else None


@pytest.mark.parametrize(("field", "job_document"), BAD, ids=[field for field, _ in BAD])
def test_bad_spec_is_refused_by_name(namespace, field, job_document):
    assert field in (dry_run(namespace, "POST", job_document) or "accepted")


@pytest.mark.parametrize("name", GOOD)
def test_good_spec_and_its_children_are_accepted(namespace, name):
    assert dry_run(namespace, "POST", GOOD[name]) is None
    job = parse_job(GOOD[name] | {"metadata": GOOD[name]["metadata"] | {"namespace": namespace.name}})
    for child in all_children(job, Installation("rallypoint"), "password"):
        assert dry_run(namespace, "POST", child, kind=child["kind"]) is None


@pytest.mark.starts(
    document("fixed", template=NEVER_PLACED, shmSize="1Gi"),
    document("ranked", roles=[role(name) | {"template": NEVER_PLACED} for name in "ab"]),
)
def test_only_mutable_fields_can_change_until_the_job_is_suspended(namespace):
    for name in "fixed", "ranked":
        namespace.job(name).wait(phase="Pending")

    def change(name, **spec):
        return dry_run(namespace, "PATCH", {"spec": spec}, name) or "accepted"

    changes = {
        "nodes": 3,
        "procsPerNode": 2,
        "template": template({"image": "newer"}),
        "workerContainers": ["main"],
        "restartStrategy": "InPlace",
        "spares": 1,
        "minNodes": 1,
        "shmSize": None,
        "connect": "Environment",
        "sidecar": {"resources": {}},
        "rpc": {},
        "store": {"shards": 2},
    }
    assert {*changes, "roles", *MUTABLE_FIELDS} == spec_schema()["properties"].keys()
    for field, value in changes.items():
        message = change("fixed", **{field: value})
        assert f"spec.{field}: " in message
        assert "cannot be changed" in message
    assert "spec.roles: " in change("ranked", roles=[role("b"), role("a")])
    allowed = dict.fromkeys(MUTABLE_FIELDS, 5) | {"suspend": False, "failurePolicy": {"backoffSeconds": 5}}
    assert change("fixed", **allowed | {"restartToken": "again"}) == "accepted"
    for name in "fixed", "ranked":
        namespace.job(name).change(suspend=True)
        namespace.job(name).wait(phase="Suspended")
    assert change("fixed", **changes | {"connect": "Hook"}) == "accepted"
    assert change("ranked", roles=[role("b"), role("a")]) == "accepted"


def test_kubectl_explains_every_field_and_render_reads_what_it_gets(namespace):
    explained = " ".join(namespace.kubectl("explain", "djob.spec").stdout.split())
    for field in spec_schema()["properties"].values():
        assert field["description"] in explained
    namespace.apply(GOOD["everything"])
    namespace.job("job").wait(phase="Suspended")
    stored = json.loads(namespace.kubectl("get", "djob/job", "-o", "json", "--show-managed-fields").stdout)
    assert parse_job(stored).spec == parse_job(GOOD["everything"]).spec
