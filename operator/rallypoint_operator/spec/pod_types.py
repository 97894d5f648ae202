"""Kubernetes' pod template and its parts as types that pydantic can check and describe.

pod_types.json lists each type's fields, with "!" after a required one. It is a snapshot of the
kubernetes client's models, so the CRD does not change with the installed version of that client.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, NotRequired

from pydantic import AfterValidator, ConfigDict, Field, WithJsonSchema, with_config
from pydantic_core import PydanticCustomError, SchemaValidator, core_schema
from typing_extensions import TypedDict

MAX_CONTAINERS = 64
MAX_VOLUMES = 512

_SUFFIX = r"([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?"
_QUANTITY = rf"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+){_SUFFIX}$"
_SIZE = r"^[0-9]*[1-9][0-9]*(\.[0-9]+)?([KMGTPE]i|[kMGTPE])?$|^0\.[0-9]*[1-9][0-9]*([KMGTPE]i|[kMGTPE])$"


def _int_or_string(expected: str, **limits: Any) -> Any:
    number = core_schema.int_schema(strict=True, ge=limits.get("minimum"))
    text = core_schema.str_schema(strict=True, pattern=limits.get("pattern"))
    validator = SchemaValidator(core_schema.union_schema([number, text]))

    def check(value: object) -> object:
        if not validator.isinstance_python(value):
            raise PydanticCustomError("int_or_string", "Input should be {expected}", {"expected": expected})
        return value

    schema = {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}
    return Annotated[Any, AfterValidator(check), WithJsonSchema(schema | limits)]


Size = _int_or_string("a size above 0, such as 512Mi or 8Gi", pattern=_SIZE, minimum=1)
_SCALARS: dict[str, Any] = {
    "str": str,
    "int": int,
    "bool": bool,
    "IntOrString": _int_or_string("an integer or a string"),
    "Quantity": _int_or_string('a quantity: an integer, or a string such as "0.5" or 2Gi', pattern=_QUANTITY),
}
# The API server accepts a CEL rule only over lists and strings of bounded length.
_LIMITS = {
    ("PodSpec", "containers"): Field(min_length=1, max_length=MAX_CONTAINERS),
    ("PodSpec", "initContainers"): Field(max_length=MAX_CONTAINERS),
    ("PodSpec", "volumes"): Field(max_length=MAX_VOLUMES),
    ("Container", "name"): Field(min_length=1, max_length=63),
    ("Container", "image"): Field(min_length=1),
    ("Volume", "name"): Field(min_length=1, max_length=63),
}
_ALSO_REQUIRED = {("PodTemplateSpec", "spec"), ("Container", "image")}
_FIELDS: dict[str, dict[str, str]] = json.loads((files(__package__) / "pod_types.json").read_text())


@cache
def pod_type(name: str) -> Any:
    """`name` is a type of core/v1, a scalar, `[T]` for a list or `{T}` for a map."""
    if name in _SCALARS:
        return _SCALARS[name]
    if name.startswith("["):
        return list[pod_type(name[1:-1])]  # type: ignore[misc]
    if name.startswith("{"):
        return dict[str, pod_type(name[1:-1])]  # type: ignore[misc]
    fields = {}
    for spelling, type_name in _FIELDS[name].items():
        field = spelling.removesuffix("!")
        annotation = Annotated[pod_type(type_name), _LIMITS.get((name, field), Field())]  # type: ignore[valid-type]
        required = field != spelling or (name, field) in _ALSO_REQUIRED
        fields[field] = annotation if required else NotRequired[annotation]
    return with_config(ConfigDict(extra="forbid", strict=True))(TypedDict(name, fields))  # type: ignore[operator]
