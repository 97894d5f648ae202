"""Reads YAML's bare words as kubectl does. For PyYAML alone, 1e-4 and y are text, and 12:30 is a number."""

import contextlib
import math
import re

import yaml

_TAG = "tag:yaml.org,2002:"
_BARE_WORDS = {
    "merge": "<<",
    "null": "~|null|Null|NULL|",
    "bool": "y|Y|yes|Yes|YES|on|On|ON|true|True|TRUE|n|N|no|No|NO|off|Off|OFF|false|False|FALSE",
    "int": "[-+]?0([xX][0-9a-fA-F][0-9a-fA-F_]*|[oO][0-7][0-7_]*|[bB][01][01_]*)",
    "float": r"[-+]?((\.[0-9][0-9_]*|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9][0-9_]*)?|\.(?i:inf|nan))",
}


class KubectlLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {}  # noqa: RUF012
    bool_values = yaml.CSafeLoader.bool_values | {"y": True, "n": False}


def _number(loader: KubectlLoader, node: yaml.ScalarNode) -> int | float | str:
    text = loader.construct_scalar(node)
    digits = text.replace("_", "")
    with contextlib.suppress(ValueError):
        return int(digits, 8 if re.fullmatch("[-+]?0[0-7]+", digits) else 0)
    number = float(digits)
    if math.isinf(number):
        return text  # such as the commit 1234e567
    # kubectl sends JSON, in which it writes 2.0 as 2.
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


for _name, _pattern in _BARE_WORDS.items():
    KubectlLoader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$"), None)
for _name in ("int", "float"):
    KubectlLoader.add_constructor(_TAG + _name, _number)
for _name in ("timestamp", "value", "binary"):
    KubectlLoader.add_constructor(_TAG + _name, KubectlLoader.yaml_constructors[_TAG + "str"])
