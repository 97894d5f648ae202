"""The CustomResourceDefinition, generated from the spec model, its rules and the status schema."""

import copy
from collections.abc import Iterable

from rallypoint_operator import names
from rallypoint_operator.diagnosis import STATUS_SCHEMA
from rallypoint_operator.lifecycle.plan import Phase, RestartCause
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
        _VALIDATIONS: _validations([rules.NAME_RULE]),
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


def _immutable(field: str) -> Json:
    rule = (
        f"has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"
    )
    return {"rule": rule, "fieldPath": f".{field}", "message": "cannot be changed: create a new job"}


def _spec() -> Json:
    spec = copy.deepcopy(spec_schema())
    role = spec["properties"]["roles"]["items"]
    role[_VALIDATIONS] = _validations(rules.ROLE_RULES)
    for holder in (spec, role):
        holder["properties"]["template"]["properties"]["spec"][_VALIDATIONS] = _validations(rules.POD_RULES)
    fixed = [field for field in spec["properties"] if field not in MUTABLE_FIELDS]
    spec[_VALIDATIONS] = [*_validations(rules.SPEC_RULES), *map(_immutable, fixed)]
    return spec


def _field(kind: str, description: str, **more: object) -> Json:
    return {"type": kind, "description": description, **more}


def _time(description: str) -> Json:
    return _field("string", description, format="date-time")


def _status() -> Json:
    condition = {
        "type": "object",
        "required": ["type", "status"],
        "properties": {
            "type": _field("string", "What the condition is about."),
            "status": _field("string", "True, False or Unknown."),
            "reason": _field("string", "The cause, in one word."),
            "message": _field("string", "The cause, in a sentence."),
            "lastTransitionTime": _time("When the status last changed."),
        },
    }
    properties = {
        "phase": _field("string", "The step that the job is at.", enum=[phase.value for phase in Phase]),
        "reason": _field(
            "string", "Why it is there, in one word, such as Queued, Rejected or DeadlineExceeded."
        ),
        "attempt": _field(
            "integer", "The current attempt, from 0. Each restart and each resumption starts one."
        ),
        "restarts": _field("integer", "How many restarts have counted against maxRestarts."),
        "restartsByCause": _field(
            "object",
            f"All restarts, by cause: {', '.join(RestartCause)}.",
            additionalProperties={"type": "integer"},
        ),
        "shards": _field("integer", "The number of shards that the job uses while it runs."),
        "startTime": _time("When the job started or last resumed. activeDeadlineSeconds counts from here."),
        "launchTime": _time("When the current attempt's Jobs were created."),
        "phaseTime": _time("When the phase last changed."),
        "completionTime": _time("When the job succeeded or failed."),
        "conditions": {
            **_field(
                "array",
                "StoreReady, StoreTuned, HookActive, RendezvousComplete, Complete, Failed and Suspended.",
                items=condition,
            ),
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        },
        **STATUS_SCHEMA,
    }
    return _field("object", "What the operator has observed.", properties=properties)


def _columns() -> list[Json]:
    def column(name: str, kind: str, path: str, wide: bool = False) -> Json:
        return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})

    return [
        column("Phase", "string", ".status.phase"),
        column("Joined", "integer", ".status.ranks.joined"),
        column("Expected", "integer", ".status.ranks.expected"),
        column("Attempt", "integer", ".status.attempt"),
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Reason", "string", ".status.reason", wide=True),
        column("Missing", "string", ".status.ranks.missing", wide=True),
        column("Message", "string", ".status.message"),
    ]
