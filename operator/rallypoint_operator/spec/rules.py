"""Rules that span several fields, each in CEL for the API server and in Python for `rallypoint render`.

A cluster test holds the two spellings to the same verdicts.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from rallypoint_operator.names import HOOK_VOLUME, MAX_LABEL, SHM_VOLUME, SIDECAR_CONTAINER, Json
from rallypoint_operator.spec.model import DNS_LABEL


@dataclass(frozen=True)
class Rule:
    field: str
    """The field to blame, relative to the object that the rule checks."""
    message: str
    cel: str
    holds: Callable[[Json], bool]


def _names(items: list[Json] | None) -> list[str]:
    return [item["name"] for item in items or ()]


def _distinct(items: list[Json] | None) -> bool:
    return len(set(_names(items))) == len(items or ())


def _needed_without_roles(field: str) -> Rule:
    return Rule(
        field,
        "is required unless roles is given",
        f"has(self.roles) || has(self.{field})",
        lambda spec: "roles" in spec or field in spec,
    )


def _not_beside_roles(field: str) -> Rule:
    return Rule(
        field,
        "cannot be given beside roles: set it in each role",
        f"!has(self.roles) || !has(self.{field})",
        lambda spec: "roles" not in spec or field not in spec,
    )


def _needs_hook(field: str) -> Rule:
    return Rule(
        field,
        "needs connect: Hook",
        f"!has(self.{field}) || self.connect == 'Hook'",
        lambda spec: field not in spec or spec.get("connect", "Hook") == "Hook",
    )


def _set_by_operator(field: str) -> Rule:
    return Rule(
        field,
        "is set by the operator, so that workers can find each other",
        f"!has(self.{field}) || size(self.{field}) == 0",
        lambda pod: not pod.get(field),
    )


def _reserved(field: str, name: str) -> Rule:
    return Rule(
        field,
        f"the name {name} is reserved",
        f"!has(self.{field}) || self.{field}.all(item, item.name != '{name}')",
        lambda pod: name not in _names(pod.get(field)),
    )


def _rpc_crosses_pods(spec: Json) -> bool:
    transports = spec.get("rpc", {}).get("transports", ["uv"])
    pods = sum(role.get("nodes", 1) for role in spec.get("roles", [spec]))
    return pods == 1 or transports[-1] != "shm"


def _has_like_pods_in_place(spec: Json) -> bool:
    return spec.get("restartStrategy") == "InPlace" and "roles" not in spec


def _later_roles_have_commands(spec: Json) -> bool:
    later = spec.get("roles", [])[1:] if spec.get("connect") == "Environment" else []
    return all(
        "command" in container for role in later for container in role["template"]["spec"]["containers"]
    )


NAME_RULE = Rule(
    "",
    f"metadata.name must be at most {MAX_LABEL} of a-z, 0-9 and -, and start with a letter",
    f"size(self.metadata.name) <= {MAX_LABEL} && self.metadata.name.matches('{DNS_LABEL}')",
    lambda job: len(name := job["metadata"]["name"]) <= MAX_LABEL and bool(re.fullmatch(DNS_LABEL, name)),
)

ROLE_RULES = (
    Rule(
        "workerContainers",
        "must name containers of the template",
        "!has(self.workerContainers) || !has(self.template) || self.workerContainers.all("
        "name, self.template.spec.containers.exists(container, container.name == name))",
        lambda role: (
            "template" not in role
            or set(role.get("workerContainers", ())) <= set(_names(role["template"]["spec"]["containers"]))
        ),
    ),
)

SPEC_RULES = (
    *map(_needed_without_roles, ("nodes", "template")),
    *map(_not_beside_roles, ("nodes", "procsPerNode", "template", "workerContainers")),
    *ROLE_RULES,
    Rule(
        "roles",
        "must have different names",
        "!has(self.roles) || self.roles.all(a, self.roles.exists_one(b, a.name == b.name))",
        lambda spec: _distinct(spec.get("roles")),
    ),
    Rule(
        "roles",
        "with connect: Environment, containers after the first role need a command, to be told their rank",
        "self.connect == 'Hook' || !has(self.roles) || self.roles.all(role, "
        "role.name == self.roles[0].name || "
        "role.template.spec.containers.all(container, has(container.command)))",
        _later_roles_have_commands,
    ),
    Rule(
        "spares",
        "needs restartStrategy: InPlace, and nodes in place of roles",
        "self.spares == 0 || (self.restartStrategy == 'InPlace' && !has(self.roles))",
        lambda spec: not spec.get("spares") or _has_like_pods_in_place(spec),
    ),
    Rule(
        "minNodes",
        "needs restartStrategy: InPlace, and nodes in place of roles",
        "!has(self.minNodes) || (self.restartStrategy == 'InPlace' && !has(self.roles))",
        lambda spec: "minNodes" not in spec or _has_like_pods_in_place(spec),
    ),
    Rule(
        "minNodes",
        "cannot be above nodes",
        "!has(self.minNodes) || !has(self.nodes) || self.minNodes <= self.nodes",
        lambda spec: "nodes" not in spec or spec.get("minNodes", 1) <= spec["nodes"],
    ),
    *map(_needs_hook, ("stallTimeoutSeconds", "rpc")),
    Rule(
        "rpc.transports",
        "must end with uv or ibv in a job of several pods: a worker advertises the last one",
        "!has(self.rpc) || !has(self.rpc.transports) || "
        "self.rpc.transports[size(self.rpc.transports) - 1] != 'shm' || "
        "(has(self.roles) ? size(self.roles) == 1 && self.roles[0].nodes == 1 : "
        "!has(self.nodes) || self.nodes == 1)",
        _rpc_crosses_pods,
    ),
)

POD_RULES = (
    Rule(
        "restartPolicy",
        "must be Never: the operator restarts all workers together",
        "!has(self.restartPolicy) || self.restartPolicy == 'Never'",
        lambda pod: pod.get("restartPolicy", "Never") == "Never",
    ),
    Rule(
        "dnsPolicy",
        "cannot be Default: workers find the shards through the cluster's DNS",
        "!has(self.dnsPolicy) || self.dnsPolicy != 'Default'",
        lambda pod: pod.get("dnsPolicy") != "Default",
    ),
    Rule(
        "containers",
        "must have different names",
        "self.containers.all(a, self.containers.exists_one(b, a.name == b.name))",
        lambda pod: _distinct(pod["containers"]),
    ),
    *map(_set_by_operator, ("hostname", "subdomain")),
    _reserved("containers", SIDECAR_CONTAINER),
    _reserved("initContainers", SIDECAR_CONTAINER),
    _reserved("volumes", HOOK_VOLUME),
    _reserved("volumes", SHM_VOLUME),
)
