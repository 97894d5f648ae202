"""A message's type as the structural OpenAPI schema that a CRD needs, with its fields in their order."""

from typing import Annotated, Any, Required, get_args, get_origin, get_type_hints, is_typeddict

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Keywords:
    """An annotation whose keywords go into the schema as they are."""

    def __init__(self, **keywords: object) -> None:
        self.keywords = keywords


def structural_schema(kind: Any) -> dict[str, Any]:
    """Only what an annotation asks for is required, so the API server takes any release's status."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Required:
        return structural_schema(arguments[0])
    if origin is Annotated:
        schema, keywords = structural_schema(arguments[0]), arguments[1].keywords
        leading = {name: value for name, value in keywords.items() if not name.startswith("x-")}
        return {"type": schema["type"], **leading, **schema, **keywords}
    if origin is list:
        return {"type": "array", "items": structural_schema(arguments[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": structural_schema(arguments[1])}
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    if not is_typeddict(kind):
        raise TypeError(f"no schema for {kind}")
    fields = get_type_hints(kind, include_extras=True)
    return {"type": "object", "properties": {name: structural_schema(one) for name, one in fields.items()}}
