"""Reads manifests with the meaning that kubectl gives them, and remembers the line of every field.

Every command that takes a file comes through here. Values are built from the parser's events, not by a
YAML loader, so that a file past a limit is refused before it is held in memory.
"""

import base64
import codecs
import copy
import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from trainingrun.cli import scalars
from trainingrun.cli.errors import CliError

MAX_BYTES = 4 * 2**20
MAX_VALUES = 200_000
MAX_DEPTH = 64

FieldPath = tuple[str | int, ...]
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CORE = "tag:yaml.org,2002:"
_TAG_TYPES: dict[str, tuple[type, ...]] = {
    f"{_CORE}null": (type(None),),
    f"{_CORE}bool": (bool,),
    f"{_CORE}int": (int,),
    f"{_CORE}float": (int, float),
}
_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*")(?:(\s*):)?')
_NOT_YAML = re.compile("[^\t\n\x20-\x7e\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Remark:
    """Something legal that the author may not have meant."""

    line: int
    path: FieldPath
    message: str


@dataclass
class Document:
    source: str
    body: Any = None
    lines: dict[FieldPath, int] = field(default_factory=dict)
    # The text of each unquoted value that did not become a string.
    typed: dict[FieldPath, str] = field(default_factory=dict)
    remarks: list[Remark] = field(default_factory=list)

    def line_of(self, path: FieldPath) -> int:
        """The field's line; for one that is missing, its nearest parent's."""
        while path and path not in self.lines:
            path = path[:-1]
        return self.lines.get(path, 1)


def read(names: Sequence[str]) -> list[Document]:
    """Every object in the named files, folders (not their subfolders) and `-`, with Lists opened up."""
    return [document for name in expand_folders(names) for document in parse(_load(name), _label(name))]


def expand_folders(names: Sequence[str]) -> Iterator[str]:
    for name in names:
        if name == "-" or not Path(name).is_dir():
            yield name
            continue
        found = sorted(str(p) for p in Path(name).glob("*") if p.suffix in (".yaml", ".yml", ".json"))
        if not found:
            raise CliError(f"{name}: this folder holds no .yaml, .yml or .json file")
        yield from found


def parse(data: bytes, source: str) -> list[Document]:
    if len(data) > MAX_BYTES:
        raise CliError(
            f"{source}: larger than {MAX_BYTES // 2**20} MiB, the most that a manifest file may be"
        )
    remarks: list[Remark] = []
    text = _decode(data, source, remarks)
    builder = _Builder(source)
    documents = [
        item
        for first_line, part in _json_parts(text) or _yaml_parts(text, source, remarks)
        for item in _objects(builder.document(part, first_line))
    ]
    if not documents:
        raise CliError(f"{source}: holds no Kubernetes object")
    documents[0].remarks[:0] = remarks
    return documents


def _label(name: str) -> str:
    return "<stdin>" if name == "-" else name


def _load(name: str) -> bytes:
    if name.startswith(("http://", "https://")):
        raise CliError(f"{name}: URLs are not fetched. Download the file, or pipe it to `-`")
    try:
        if name == "-":
            return sys.stdin.buffer.read(MAX_BYTES + 1)
        with open(name, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CliError(f"{name}: {error.strerror}") from error


def _decode(data: bytes, source: str, remarks: list[Remark]) -> str:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    text = data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise CliError(f"{source}: not text, or UTF-16 without a byte-order mark. Save it as UTF-8")
    if (at := text.find("\ufffd")) >= 0 and "\ufffd" not in data.decode(encoding, errors="ignore"):
        message = "the file is not UTF-8, so a character here is read as U+FFFD. Save it as UTF-8"
        remarks.append(Remark(text.count("\n", 0, at) + 1, (), message))
    return text


def _json_parts(text: str) -> list[tuple[int, str]]:
    """A stream of JSON objects, each respelled as YAML on the same lines. Empty if the text is not that."""
    parts, at, line = [], 0, 1
    opening, decoder = re.compile(r"\s*(?=\{)"), json.JSONDecoder()
    while (match := opening.match(text, at)) and len(parts) <= MAX_VALUES:
        try:
            end = decoder.raw_decode(text, match.end())[1]
        except (ValueError, RecursionError):
            return []
        parts.append((line, _JSON_STRING.sub(_yaml_string, text[at:end]).replace("\t", " ")))
        at, line = end, line + text.count("\n", at, end)
    return [] if text[at:].strip() else parts


def _yaml_string(match: re.Match[str]) -> str:
    # YAML has no surrogate pairs, bars some raw characters, and wants a key's colon on the key's line.
    value = re.sub("[\ud800-\udfff]", "\ufffd", json.loads(match[1]))
    escaped = value.encode("unicode_escape").decode().replace('"', '\\"')
    return f'"{escaped}"' + ("" if match[2] is None else f": {match[2]}")


def _yaml_parts(text: str, source: str, remarks: list[Remark]) -> Iterator[tuple[int, str]]:
    """kubectl cuts at every line that starts with `---`, before any YAML is parsed."""
    first, part = 1, list[str]()
    for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
        if bad := _NOT_YAML.search(line):
            raise CliError(
                f"{source}:{number}: YAML does not allow the character U+{ord(bad[0]):04X}; remove it"
            )
        if not part:
            line = line.removeprefix("\ufeff")
        if line.startswith(("%YAML ", "%TAG ")):
            remarks.append(Remark(number, (), "kubectl refuses a file with a % directive. Remove this line"))
            line = ""
        if not line.startswith("---"):
            part.append(f"{line}\n")
            continue
        if line[3:].strip()[:1] not in ("", "#"):
            raise CliError(f"{source}:{number}: only a comment may follow `---` on its line")
        if part:
            yield first, "".join(part)
        first, part = number + 1, []
    yield first, "".join(part)


def _objects(document: Document) -> Iterator[Document]:
    body = document.body
    if body is None:
        return
    if not isinstance(body, dict):
        found = "a list. Separate objects with `---`" if isinstance(body, list) else "plain text"
        where = f"{document.source}:{document.line_of(())}"
        raise CliError(f"{where}: expected an object with apiVersion and kind, but found {found}")
    kind, items = body.get("kind"), body.get("items")
    if not (isinstance(kind, str) and kind.endswith("List") and isinstance(items, list)):
        yield document
        return
    children = [
        Document(document.source, item, {(): document.line_of(("items", index))})
        for index, item in enumerate(items)
    ]

    def owner(path: FieldPath) -> Document | None:
        index = path[1] if len(path) > 1 and path[0] == "items" else None
        return children[index] if isinstance(index, int) and index < len(children) else None

    for path, line in document.lines.items():
        if child := owner(path):
            child.lines[path[2:]] = line
            if path in document.typed:
                child.typed[path[2:]] = document.typed[path]
    for remark in document.remarks:
        if child := owner(remark.path):
            child.remarks.append(Remark(remark.line, remark.path[2:], remark.message))
    for child in children:
        # The API server leaves these two out of the items of a typed list.
        if isinstance(child.body, dict) and kind != "List" and "kind" not in child.body:
            child.body = {"apiVersion": body.get("apiVersion"), "kind": kind[:-4], **child.body}
        yield from _objects(child)


class _Builder:
    """Turns one file's events into values. The limits count what aliases expand to, over the whole file."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._values = self._characters = 0

    def document(self, text: str, first_line: int) -> Document:
        self._document, self._first_line = Document(self._source), first_line
        self._anchors: dict[str, Any] = {}
        self._events: Iterator[Any] = yaml.parse(text, Loader=_Loader)
        try:
            next(self._events)
            if isinstance(start := next(self._events), yaml.StreamEndEvent):
                self._spend(start, 0, 0)
                return self._document
            event = next(self._events)
            self._document.lines[()] = self._line(event)
            self._document.body = self._value(event, ())
            end = next(self._events)
            rest = text.split("\n")[end.start_mark.line + bool(end.explicit) :]
            if any(line.strip()[:1] not in ("", "#") for line in rest):
                message = (
                    "the document ends here, and what follows is ignored. Check the indentation, or add `---`"
                )
                self._document.remarks.append(Remark(self._line(end), (), message))
        except yaml.MarkedYAMLError as error:
            raise CliError(_syntax_error(self._source, text, first_line, error)) from error
        return self._document

    def _value(self, event: Any, path: FieldPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        self._spend(event, len(getattr(event, "value", "")), len(path))
        self._anchors.pop(event.anchor, None)
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                self._document.lines[(*path, len(value))] = self._line(item)
                value.append(self._value(item, (*path, len(value))))
        else:
            value = scalars.as_sent(self._scalar(event))
            if isinstance(value, float) and not math.isfinite(value):
                raise self._error(event, f"{event.value} has no form in JSON. Put it in quotes")
            self._document.typed.pop(path, None)
            if not isinstance(value, str):
                self._document.typed[path] = event.value
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, path: FieldPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        written: dict[str, int] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line = self._line(event)
            if isinstance(event, yaml.ScalarEvent) and event.value == "<<" and not event.style:
                merged = self._merged(event, path)
                for key in [key for key in merged if key in written and merged[key] != mapping[key]]:
                    message = (
                        f"`<<` replaces the value on line {written[key]}. Put `<<` first to keep that one"
                    )
                    self._document.remarks.append(Remark(line, (*path, key), message))
                mapping.update(merged)
                continue
            key = self._key(event, path)
            if key in written:
                message = f"also set on line {written[key]}, and only this last one counts. Remove one"
                self._document.remarks.append(Remark(line, (*path, key), message))
            written[key] = self._document.lines[(*path, key)] = line
            mapping[key] = self._value(next(self._events), (*path, key))
        return mapping

    def _merged(self, event: Any, path: FieldPath) -> dict[str, Any]:
        value = self._value(next(self._events), (*path, "<<"))
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(source, dict) for source in sources):
            raise self._error(event, "`<<` takes a map or a list of maps")
        return {key: item for source in reversed(sources) for key, item in source.items()}

    def _key(self, event: Any, path: FieldPath) -> str:
        if not isinstance(event, yaml.ScalarEvent):
            value = self._value(event, (*path, "?"))
            if not isinstance(value, str):
                raise self._error(event, "a key must be text. If this is a {{ template }}, fill it in first")
            return value
        self._spend(event, len(event.value), len(path))
        if (value := self._scalar(event)) is None:
            raise self._error(event, "a key cannot be empty or null. Put it in quotes")
        if event.anchor:
            self._anchors[event.anchor] = scalars.as_sent(value)
        if (key := scalars.as_key(value)) != event.value:
            message = f'YAML reads the key {event.value} as {key}. Write "{event.value}" to keep it'
            self._document.remarks.append(Remark(self._line(event), (*path, key), message))
        return key

    def _scalar(self, event: Any) -> scalars.Scalar:
        text: str = event.value
        if event.tag is None:
            return text if event.style else scalars.resolve(text)
        if event.tag == f"{_CORE}binary":
            try:
                return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
            except ValueError:
                raise self._error(event, "this !!binary value is not base64") from None
        if event.tag not in _TAG_TYPES:
            return text
        if type(value := scalars.resolve(text)) not in _TAG_TYPES[event.tag]:
            raise self._error(event, f"this value is no !!{event.tag.removeprefix(_CORE)}. Remove the tag")
        return value

    def _alias(self, event: Any, path: FieldPath) -> Any:
        if event.anchor not in self._anchors:
            message = f"*{event.anchor} needs a finished &{event.anchor} above it, in the same document"
            raise self._error(event, f"{message}. If it is text, put it in quotes")
        pending = [(self._anchors[event.anchor], len(path))]
        while pending:
            value, depth = pending.pop()
            self._spend(event, len(value) if isinstance(value, str) else 0, depth)
            if isinstance(value, dict | list):
                parts = [*value, *value.values()] if isinstance(value, dict) else value
                pending += [(part, depth + 1) for part in parts]
        return copy.deepcopy(self._anchors[event.anchor])

    def _spend(self, event: Any, characters: int, depth: int) -> None:
        self._values += 1
        self._characters += characters
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested deeper than {MAX_DEPTH} levels, the limit")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_BYTES // 2**20} MiB"
            raise self._error(event, f"more than {limit} with aliases expanded, the limit for one file")

    def _line(self, event: Any) -> int:
        return self._first_line + int(event.start_mark.line)

    def _error(self, event: Any, message: str) -> CliError:
        return CliError(f"{self._source}:{self._line(event)}: {message}")


def _syntax_error(source: str, text: str, first_line: int, error: yaml.MarkedYAMLError) -> str:
    lines = text.split("\n")
    # An unclosed quote or a key without its colon is noticed late; the context says where it began.
    late = error.context_mark and any(
        part in (error.context or "") for part in ("simple key", "quoted scalar")
    )
    mark = error.context_mark if late else error.problem_mark
    index = min(mark.line if mark else 0, max(len(lines) - 2, 0))
    line, context = lines[index], error.context or ""
    indent = line[: len(line) - len(line.lstrip())]
    if "\t" in indent:
        fix = "Indent with spaces, not tabs"
    elif indent.strip(" "):
        fix = "The indentation holds a no-break space, as text copied from a web page can. Use plain spaces"
    elif "{{" in line:
        fix = "If this is a {{ template }}, fill it in first"
    elif "escape" in (error.problem or ""):
        fix = "Inside double quotes a backslash starts an escape; use single quotes"
    elif "quoted scalar" in context:
        fix = "Close the quote"
    elif "flow" in context and error.context_mark:
        fix = f"Check the commas and brackets from line {first_line + error.context_mark.line} on"
    else:
        fix = "Check the indentation and the space after each colon, and quote values that hold `: ` or start with a symbol"
    return f"{source}:{first_line + index}: not valid YAML: {error.problem}. {fix}"
