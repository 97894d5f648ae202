"""Judges a DistributedJob as the API server would, and names each field at fault."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rallypoint_operator import names
from rallypoint_operator.names import Gang, Json
from rallypoint_operator.spec import rules
from rallypoint_operator.spec.model import JobSpec, Model
from rallypoint_operator.spec.schema import spec_schema

_SERVER_METADATA = [
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "ownerReferences",
    "finalizers",
    "selfLink",
]


class InvalidJob(Exception):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


class _Metadata(Model):
    name: str
    generate_name: str = ""
    namespace: str = "default"
    uid: str = ""
    labels: dict[str, str] = {}  # noqa: RUF012
    annotations: dict[str, str] = {}  # noqa: RUF012


class _Document(Model):
    api_version: Literal["rallypoint.dev/v1alpha1"]
    kind: Literal["DistributedJob"]
    metadata: _Metadata
    spec: JobSpec


@dataclass(frozen=True)
class DistributedJob:
    gang: Gang
    labels: dict[str, str]
    spec: JobSpec


def parse_job(document: Json) -> DistributedJob:
    """Raises InvalidJob. A job that was never stored has no UID, so its children have no owner."""
    document = _without_nulls({key: value for key, value in document.items() if key != "status"})
    if isinstance(metadata := document.get("metadata"), dict):
        for field in _SERVER_METADATA:
            metadata.pop(field, None)
        if isinstance(prefix := metadata.get("generateName"), str):
            metadata.setdefault("name", f"{prefix[: names.MAX_LABEL - 5]}xxxxx")
    try:
        parsed = _Document.model_validate(document)
    except ValidationError as error:
        raise InvalidJob([_describe(detail) for detail in error.errors()]) from None
    if problems := list(_broken_rules(document)):
        raise InvalidJob(problems)
    meta = parsed.metadata
    owner = names.owner_reference(document) if meta.uid else None
    return DistributedJob(
        Gang(meta.namespace, meta.name, meta.uid or meta.name, owner), meta.labels, parsed.spec
    )


def _without_nulls(value: Any) -> Any:
    """The API server drops a field that is null."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _broken_rules(document: Json) -> Iterator[str]:
    def check(path: str, subject: Json, rule_set: Iterable[rules.Rule]) -> Iterator[str]:
        return (f"{path}.{rule.field}: {rule.message}" for rule in rule_set if not rule.holds(subject))

    if not rules.NAME_RULE.holds(document):
        yield rules.NAME_RULE.message
    spec = document["spec"]
    yield from check("spec", spec, rules.SPEC_RULES)
    if "template" in spec:
        yield from check("spec.template.spec", spec["template"]["spec"], rules.POD_RULES)
    for index, role in enumerate(spec.get("roles", ())):
        yield from check(f"spec.roles[{index}]", role, rules.ROLE_RULES)
        yield from check(f"spec.roles[{index}].template.spec", role["template"]["spec"], rules.POD_RULES)


def _describe(error: ErrorDetails) -> str:
    # Escaped, so that a no-break space or a look-alike letter in a field's name can be seen.
    steps = (f"[{step}]" if isinstance(step, int) else f".{ascii(step)[1:-1]}" for step in error["loc"])
    path = "".join(steps).lstrip(".")
    if error["type"] == "missing":
        return f"{path}: is required"
    if error["type"] == "extra_forbidden":
        guesses = difflib.get_close_matches(str(error["loc"][-1]), _fields_at(error["loc"][:-1]), n=1)
        return f"{path}: unknown field" + "".join(f" (did you mean {guess}?)" for guess in guesses)
    problem = "should be a mapping" if error["type"] == "model_type" else error["msg"].removeprefix("Input ")
    if isinstance(error["input"], bool) and error["type"] in ("string_type", "literal_error"):
        problem += " (YAML reads a bare y, n, yes, no, on, off, true or false as a boolean: put it in quotes)"
    elif isinstance(error["input"], int | float) and error["type"] == "string_type":
        problem += " (put the number in quotes)"
    return f"{path}: {problem}"


def _fields_at(path: tuple[int | str, ...]) -> list[str]:
    schema: Json = {"properties": {"spec": spec_schema()}}
    for step in path:
        schema = (
            schema.get("items", {}) if isinstance(step, int) else schema.get("properties", {}).get(step, {})
        )
    return list(schema.get("properties", ()))
