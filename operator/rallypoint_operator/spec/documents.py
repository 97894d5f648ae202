"""Reads the objects in a YAML or JSON file, as people save them, within limits."""

import contextlib
import json
from collections.abc import Iterator
from typing import IO, Any

import yaml

from rallypoint_operator.names import Json
from rallypoint_operator.spec.scalars import KubectlLoader

MAX_BYTES = 3 * 2**20  # the API server's own limit for a request
MAX_VALUES = 200_000
MAX_DEPTH = 64


class UnreadableFile(Exception):
    pass


class _ManifestLoader(KubectlLoader):
    """Keeps to what JSON can hold, as kubectl does, and refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                if key.value in seen:
                    raise _refusal(f"{key.value!r} is given twice", key)
                seen.add(key.value)
        mapping = super().construct_mapping(node, deep)
        return {key if isinstance(key, str) else json.dumps(key): value for key, value in mapping.items()}


def read_objects(stream: IO[bytes]) -> list[Json]:
    """Every object in the file. Empty documents are skipped, and a List gives its items."""
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise UnreadableFile(f"the file is larger than {MAX_BYTES // 2**20} MiB")
    # YAML reads nearly all JSON, but not an escaped surrogate pair, nor tabs around the outer braces.
    with contextlib.suppress(ValueError, RecursionError):
        data = json.dumps(json.loads(data, object_pairs_hook=_distinct_keys), ensure_ascii=False).encode()
    try:
        _check_expansion(data)
        documents = list(yaml.load_all(data, _ManifestLoader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f"line {mark.line + 1}: " if mark else ""
        began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise UnreadableFile(f"{where}{error.problem}{began}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise UnreadableFile(f"line {line}: not UTF-8 or UTF-16 text: {error.reason}") from None
    except (ValueError, KeyError, IndexError) as error:
        raise UnreadableFile(f"a value does not fit its YAML type: {error}") from None
    return list(_objects(documents))


def _distinct_keys(pairs: list[tuple[str, Any]]) -> Json:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")  # the YAML loader will say where
    return mapping


def _refusal(problem: str, where: yaml.Event | yaml.Node) -> UnreadableFile:
    return UnreadableFile(f"line {where.start_mark.line + 1 if where.start_mark else 1}: {problem}")


def _check_expansion(data: bytes) -> None:
    """Counts values as they will be once aliases are expanded, before anything is built."""
    total = 0
    sizes: dict[str, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    for event in yaml.parse(data, yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unfinished):
                raise _refusal("an alias contains itself", event)
            total += sizes.get(event.anchor or "", 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unfinished.pop()
            sizes[anchor or ""] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor or ""] = 1 + len(event.value) // 64
            total += sizes[event.anchor or ""]
        if total > MAX_VALUES or len(unfinished) > MAX_DEPTH:
            limit = f"more than {MAX_VALUES:,} values, aliases included, or more than {MAX_DEPTH} levels"
            raise _refusal(f"too large: {limit}", event)


def _objects(documents: list[Any]) -> Iterator[Json]:
    for document in documents:
        if document is None:
            continue
        if not isinstance(document, dict):
            raise UnreadableFile("a document is not a Kubernetes object: it should have apiVersion and kind")
        if str(document.get("kind")).endswith("List") and isinstance(document.get("items"), list):
            yield from _objects(document["items"])
        else:
            yield document
