"""Lists of what users depend on, one thing a line: its name, then a tab and whatever describes it."""

import json
import re

import click
from prometheus_client.parser import text_string_to_metric_families

_SAME = " is like "
_SHARED_FROM = 4  # a repeated schema of fewer lines is spelt out
_CLICKS_OWN = ("param_type", "func")


def _line(name, details=None):
    return f"{name}\t{json.dumps(details, sort_keys=True)}" if details else name


def names_in(text):
    """With each repeated schema spelt out."""
    names = []
    for name in (line.partition("\t")[0] for line in text.splitlines()):
        path, same, model = name.partition(_SAME)
        inside = re.compile(re.escape(model) + r"(?=[.:=\[{])")
        names += [path + one[len(model) :] for one in names if inside.match(one)] if same else [name]
    return names


def flags(command, path="rallypoint"):
    context = click.Context(command)
    yield _line(path, command.context_settings)
    for parameter in command.params:
        info = parameter.to_info_dict()
        details = {key: info.get(key) for key in ("required", "multiple", "nargs", "is_flag", "envvar")}
        details = {key: value for key, value in details.items() if value and (key, value) != ("nargs", 1)}
        details["type"] = {
            key: value for key, value in info["type"].items() if value and key not in _CLICKS_OWN
        }
        if info["default"] is not None:
            details["default"] = info["default"]
        for spelling in parameter.opts + parameter.secondary_opts:
            yield _line(f"{path} {spelling}", details)
            yield from (f"{path} {spelling}={choice}" for choice in info["type"].get("choices", ()))
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{path} {name}")


def crd(definition):
    spec = dict(definition["spec"])
    versions = spec.pop("versions")
    yield _line(definition["metadata"]["name"], {"metadata": definition["metadata"], **spec})
    yield from (f"short name {name}" for name in spec["names"]["shortNames"])
    for version in map(dict, versions):
        name, root = version.pop("name"), version.pop("schema")["openAPIV3Schema"]
        columns = version.pop("additionalPrinterColumns")
        yield _line(f"version {name}", version)
        yield from (_line(f"column {column['name']}", column) for column in columns)
        yield from _schema(name, root, {})


def _schema(path, node, seen):
    text = json.dumps(node, sort_keys=True)
    if text in seen:
        return [f"{path}{_SAME}{seen[text]}"]
    details = dict(node)
    children = {f"{path}.{name}": child for name, child in sorted(details.pop("properties", {}).items())}
    for key, suffix in ("items", "[]"), ("additionalProperties", "{}"):
        if isinstance(details.get(key), dict):
            children[path + suffix] = details.pop(key)
    if "required" in details:
        details["required"] = sorted(details["required"])
    values = sorted(f"{path}={value}" for value in details.pop("enum", ()))
    lines = [_line(f"{path}: {details.pop('type', 'any')}", details), *values]
    for child_path, child in children.items():
        lines += _schema(child_path, child, seen)
    if len(lines) >= _SHARED_FROM:
        seen[text] = path
    return lines


def chart_values(values, prefix=""):
    for key, value in sorted(values.items()):
        if isinstance(value, dict) and value:
            yield prefix + key
            yield from chart_values(value, f"{prefix}{key}.")
        else:
            yield _line(prefix + key, {"default": value})


def metrics(exposition):
    for family in text_string_to_metric_families(exposition):
        labels = {label for sample in family.samples for label in sample.labels}
        yield f"{family.name}: {family.type}"
        yield from (f"{family.name}{{{label}}}" for label in sorted(labels))


def marks(node):
    """Our labels and annotations, wherever they stand in these Kubernetes objects."""
    return set(re.findall(r'"(rallypoint\.dev/[-a-z]+)":', json.dumps(node)))
