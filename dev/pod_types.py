"""Refreshes spec/pod_types.json from the installed kubernetes client. Run it to admit newer pod fields."""

import json
import re
from pathlib import Path

from kubernetes.client import models

TARGET = Path(__file__).parents[1] / "operator/rallypoint_operator/spec/pod_types.json"
QUANTITIES = {"limits", "requests", "overhead", "sizeLimit", "divisor"}


def spell(python_type, field, found):
    if inner := re.fullmatch(r"List\[(.*)\]", python_type):
        return f"[{spell(inner[1], field, found)}]"
    if inner := re.fullmatch(r"Dict\[str, (.*)\]", python_type):
        return f"{{{spell(inner[1], field, found)}}}"
    if python_type == "str" and field in QUANTITIES:
        return "Quantity"
    if "V1" not in python_type:
        return {"object": "IntOrString"}.get(python_type, python_type)
    name = python_type.partition("V1")[2]
    if name not in found:
        model = getattr(models, python_type)
        required = {
            info.serialization_alias or key for key, info in model.model_fields.items() if info.is_required()
        }
        found[name] = {
            key + "!" * (key in required): spell(model.openapi_types[attribute], key, found)
            for attribute, key in model.attribute_map.items()
        }
    return name


if __name__ == "__main__":
    # A template's metadata holds nothing else that reaches its pods.
    metadata = {"name": "str", "namespace": "str", "labels": "{str}", "annotations": "{str}"}
    types = {"ObjectMeta": metadata | {"finalizers": "[str]"}}
    spell("V1PodTemplateSpec", "", types)
    lines = [f"{json.dumps(name)}: {json.dumps(fields)}" for name, fields in sorted(types.items())]
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")
