"""The CustomResourceDefinition, generated from the spec model, its rules and the status schema."""

import copy
from collections.abc import Iterable, Iterator

from rallypoint_contracts.openapi import structural_schema
from rallypoint_contracts.status import JobStatus
from rallypoint_operator import names
from rallypoint_operator.names import Json
from rallypoint_operator.spec import rules
from rallypoint_operator.spec.model import MUTABLE_FIELDS
from rallypoint_operator.spec.schema import spec_schema

_VALIDATIONS = "x-kubernetes-validations"


def custom_resource_definition() -> Json:
    schema = {
        "type": "object",
        "description": "A PyTorch job whose workers meet through a sharded store, and restart together.",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": _spec(),
            "status": _status(),
        },
        _VALIDATIONS: [*_validations([rules.NAME_RULE]), *_edit_rules()],
    }
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": _columns(),
        "schema": {"openAPIV3Schema": schema},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        # Deleting the CRD would delete every job.
        "metadata": {
            "name": f"{names.PLURAL}.{names.GROUP}",
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": names.KIND,
                "plural": names.PLURAL,
                "singular": names.KIND.lower(),
                "shortNames": ["djob"],
            },
            "versions": [version],
        },
    }


def _validations(rule_set: Iterable[rules.Rule]) -> list[Json]:
    return [
        {"rule": rule.cel, "message": rule.message} | ({"fieldPath": f".{rule.field}"} if rule.field else {})
        for rule in rule_set
    ]


def _edit_rules() -> Iterator[Json]:
    """The operator's status writes are conditional, so it sees whatever was edited in these phases."""
    unused = "!has(oldSelf.status) || !has(oldSelf.status.phase)"
    for field in spec_schema()["properties"]:
        if field not in MUTABLE_FIELDS:
            when = f"{unused} || oldSelf.status.phase in ['Suspended', 'Failed']"
            yield _edit_rule(field, when, "cannot be changed unless the job's phase is Suspended or Failed")
        elif field != "ttlSecondsAfterFinished":
            when = f"{unused} || oldSelf.status.phase != 'Succeeded'"
            if field == "restartToken":  # taking it out asks for nothing
                when += f" || !has(self.spec.{field})"
            yield _edit_rule(field, when, "cannot be changed, since the job has succeeded: create a new job")


def _edit_rule(field: str, allowed_when: str, message: str) -> Json:
    new, old = f"self.spec.{field}", f"oldSelf.spec.{field}"
    unchanged = f"has({new}) ? has({old}) && {new} == {old} : !has({old})"
    return {"rule": f"{allowed_when} || ({unchanged})", "fieldPath": f".spec.{field}", "message": message}


def _spec() -> Json:
    spec = copy.deepcopy(spec_schema())
    role = spec["properties"]["roles"]["items"]
    role[_VALIDATIONS] = _validations(rules.ROLE_RULES)
    for holder in (spec, role):
        holder["properties"]["template"]["properties"]["spec"][_VALIDATIONS] = _validations(rules.POD_RULES)
    spec[_VALIDATIONS] = _validations(rules.SPEC_RULES)
    return spec


def _status() -> Json:
    return {"type": "object", "description": "What the operator has observed."} | structural_schema(JobStatus)


def _columns() -> list[Json]:
    def column(name: str, kind: str, path: str, wide: bool = False) -> Json:
        return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})

    return [
        column("Phase", "string", ".status.phase"),
        column("Joined", "integer", ".status.ranks.joined"),
        column("Expected", "integer", ".status.ranks.expected"),
        column("Attempt", "integer", ".status.attempt"),
        column("Restarts", "integer", ".status.restarts"),
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Reason", "string", ".status.reason", wide=True),
        column("Missing", "string", ".status.ranks.missing", wide=True),
        column("Message", "string", ".status.message"),
    ]
