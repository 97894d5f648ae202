"""What users see changes only on purpose, and nothing that was released goes away."""

import difflib
from pathlib import Path

import pytest

from compat import goldens, outlines

RELEASED = Path(__file__).with_name("released") / "names"
FILES = sorted(str(path.relative_to(goldens.GOLDEN)) for path in goldens.GOLDEN.rglob("*.*"))


@pytest.fixture(scope="module")
def current():
    return goldens.current()


def test_every_example_has_a_golden_file(current):
    assert sorted(current) == FILES, "run `make goldens`"


@pytest.mark.parametrize("name", FILES)
def test_output_equals_its_golden_file(current, name):
    sides = (goldens.GOLDEN / name).read_text().splitlines(), current[name].splitlines()
    if difference := "\n".join(difflib.unified_diff(*sides, "golden", "current", lineterm="")):
        pytest.fail(f"if this change is meant, run `make goldens`:\n{difference}", pytrace=False)


@pytest.mark.parametrize("kind", ["flags", "crd", "chart-values", "metrics", "labels-and-annotations"])
def test_nothing_released_is_gone(current, kind):
    """Compares the code with released/, which `make goldens` does not write."""
    released = set(outlines.names_in((RELEASED / f"{kind}.txt").read_text()))
    assert released
    assert sorted(released - set(outlines.names_in(current[f"{kind}.txt"]))) == []


def test_a_field_that_goes_from_one_of_two_like_schemas_is_missed():
    def names(second):
        root = {"properties": {"first": {"properties": fields}, "second": {"properties": second}}}
        version = {"name": "v1", "schema": {"openAPIV3Schema": root}, "additionalPrinterColumns": []}
        spec = {"names": {"shortNames": []}, "versions": [version]}
        return set(outlines.names_in("\n".join(outlines.crd({"metadata": {"name": "x"}, "spec": spec}))))

    fields = {name: {"type": "string"} for name in "abcd"}
    assert names(fields) - names({name: fields[name] for name in "abc"}) == {"v1.second.d: string"}
