"""The ConfigMap that holds an injected gang's status, and through which a new operator finds the gang."""

import json
from dataclasses import asdict

from rallypoint_contracts import wire
from rallypoint_contracts.status import InjectedStatus, JobStatus
from rallypoint_operator import names
from rallypoint_operator.gang.statuses import decode_status
from rallypoint_operator.injection.placement import Owner, Refusal
from rallypoint_operator.names import Json

COMPONENT = "status"
SELECTOR = f"{names.COMPONENT_LABEL}={COMPONENT}"
_STATUS, _OWNER = "status.json", "owner.json"


def record_body(owner: Owner, namespace: str, status: JobStatus) -> Json:
    gang = owner.gang(namespace)
    metadata = gang.metadata(gang.status_name, COMPONENT)
    metadata["annotations"] = {f"{names.GROUP}/owner": f"{owner.kind}/{owner.name}"}
    group = {} if owner.group is None else {"group": owner.group}
    data = {_STATUS: json.dumps({**status, **group}), _OWNER: json.dumps(asdict(owner))}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def recorded_owner(record: Json) -> Owner | None:
    """None for a ConfigMap that the operator did not write."""
    metadata = record["metadata"]
    try:
        owner = wire.decode(_text(record, _OWNER), Owner, _OWNER)
    except (wire.Unreadable, Refusal):
        return None
    return owner if owner.gang(metadata["namespace"]).status_name == metadata["name"] else None


def recorded_status(record: Json) -> InjectedStatus:
    """Raises Unreadable."""
    return decode_status(_text(record, _STATUS), f"{_STATUS} of ConfigMap {record['metadata']['name']}")


def resumable_status(record: Json | None) -> InjectedStatus:
    """Empty if someone has spoilt it, so that it is written afresh."""
    try:
        status = recorded_status(record) if record else {}
    except wire.Unreadable:
        return {}
    return status if "attempt" in status and "phaseTime" in status else {}


def _text(record: Json, key: str) -> str:
    return str((record.get("data") or {}).get(key, ""))
