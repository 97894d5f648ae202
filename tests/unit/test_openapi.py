"""The API server refuses a whole status if one field's schema has the wrong type."""

import pytest

from rallypoint_contracts.openapi import structural_schema


@pytest.mark.parametrize(
    ("kind", "name"), [(bool, "boolean"), (int, "integer"), (float, "number"), (str, "string")]
)
def test_a_scalar_has_its_own_type(kind, name):
    assert structural_schema(list[kind])["items"] == {"type": name}


@pytest.mark.parametrize("kind", [bytes, object, dict])
def test_a_type_without_a_schema_is_refused(kind):
    with pytest.raises(TypeError, match=kind.__name__):
        structural_schema(kind)
