"""The spec model as the structural OpenAPI schema that a CRD needs."""

from functools import cache

from rallypoint_operator.names import Json
from rallypoint_operator.spec.model import JobSpec


@cache
def spec_schema() -> Json:
    """Shared between callers: copy it before changing it."""
    schema = JobSpec.model_json_schema()
    return _structural(schema, schema.pop("$defs"))


def _structural(schema: Json, definitions: Json) -> Json:
    """No references, no nulls, no titles, and unknown fields left to the API server."""
    schema = dict(schema)
    if {"type": "null"} in schema.get("anyOf", ()):
        choices = [choice for choice in schema.pop("anyOf") if choice != {"type": "null"}]
        schema = (choices[0] if len(choices) == 1 else {"anyOf": choices}) | schema
    if reference := schema.pop("$ref", None):
        schema = definitions[reference.rpartition("/")[2]] | schema
    schema.pop("title", None)
    if schema.get("default", ...) is None:
        del schema["default"]
    if "description" in schema:
        schema["description"] = " ".join(schema["description"].split())
    if "properties" in schema:
        del schema["additionalProperties"]
        schema["properties"] = {
            name: _structural(item, definitions) for name, item in schema["properties"].items()
        }
        if "default" in schema:
            schema["default"] = {}  # the fields inside have defaults of their own
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = _structural(schema[key], definitions)
    return schema
