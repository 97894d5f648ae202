"""The ConfigMap that holds an injected gang's status, and through which a new operator finds the gang."""

import json
from dataclasses import asdict

from rallypoint_operator import names
from rallypoint_operator.injection.placement import Owner, Refusal
from rallypoint_operator.names import Json

COMPONENT = "status"
SELECTOR = f"{names.COMPONENT_LABEL}={COMPONENT}"
_STATUS, _OWNER = "status.json", "owner.json"


def record_body(owner: Owner, namespace: str, status: Json) -> Json:
    gang = owner.gang(namespace)
    metadata = gang.metadata(gang.status_name, COMPONENT)
    metadata["annotations"] = {f"{names.GROUP}/owner": f"{owner.kind}/{owner.name}"}
    group = {} if owner.group is None else {"group": owner.group}
    data = {_STATUS: json.dumps(status | group), _OWNER: json.dumps(asdict(owner))}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def recorded_owner(record: Json) -> Owner | None:
    """None for a ConfigMap that the operator did not write."""
    metadata = record["metadata"]
    try:
        owner = Owner(**json.loads(record["data"][_OWNER]))
        return owner if owner.gang(metadata["namespace"]).status_name == metadata["name"] else None
    except (KeyError, TypeError, ValueError, AttributeError, Refusal):
        return None


def recorded_status(record: Json | None) -> Json:
    """Empty if someone has spoilt it, so that it is written afresh."""
    try:
        status = json.loads(record["data"][_STATUS]) if record else {}
    except (KeyError, ValueError):
        return {}
    return status if isinstance(status, dict) and "phase" in status else {}
