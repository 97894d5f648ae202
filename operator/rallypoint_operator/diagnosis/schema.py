"""The OpenAPI schema of the status fields that the diagnosis writes."""

from typing import Any

from rallypoint_contracts.openapi import structural_schema
from rallypoint_contracts.status import DiagnosedStatus

STATUS_SCHEMA: dict[str, Any] = structural_schema(DiagnosedStatus)["properties"]
