"""YAML as a tree of texts that remember their lines. What the texts mean is the registry's business.

Scalars stay text, because YAML's own guesses misread `label: no`, `step: 021400` and `lr: 6e-4`.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import yaml

from stepscope.catalog.errors import RegistryError, quoted

MAX_BYTES = 1_000_000
MAX_DEPTH = 16
MAX_VALUES = 100_000  # with every alias written out

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class Node:
    file: Path
    line: int
    value: "str | list[Node] | dict[str, Node] | None"
    weight: int = 1  # values in it, aliases written out

    def refuse(self, message: str) -> NoReturn:
        if len(message) > 700:  # it quotes the file; the cure is at its end
            message = f"{message[:350]}...{message[-350:]}"
        raise RegistryError(f"{self.file}, line {self.line}: {message}")


def read_document(path: Path) -> Node:
    text = _read_text(path)
    try:
        return _Builder(path, yaml.parse(text, _Loader)).document()
    except yaml.MarkedYAMLError as error:
        unclosed = any(word in (error.context or "") for word in ("quoted", "flow", "simple key"))
        mark = error.context_mark if unclosed else error.problem_mark
        number = mark.line if mark else 0
        line = "".join(text.split("\n")[number : number + 1])[:500]
        Node(path, number + 1, None).refuse(f"this is not valid YAML ({error.problem}). {_cure(line, error)}")
    except yaml.YAMLError:
        odd = yaml.reader.Reader.NON_PRINTABLE.search(text)
        number = text.count("\n", 0, odd.start()) if odd else 0
        Node(path, number + 1, None).refuse("this holds a control character. Save the file as plain text.")


def _cure(line: str, error: yaml.MarkedYAMLError) -> str:
    if "nesting" in (error.problem or ""):
        return f"It is nested more than {MAX_DEPTH} deep. A registry needs 8 levels at most."
    if re.match(r" *\t", line):
        return "Indent with spaces, not tabs."
    if "escape" in (error.problem or "") or "hexdecimal" in (error.problem or ""):
        return "Put text with backslashes in single quotes."
    if re.search(r"\{.*\w\[", line):
        return "Inside braces, put text that contains '[' in quotes."
    if re.search(r": .*: ", line) and "{" not in line:
        return "Put text that contains ': ' in quotes."
    return "Check the indentation, the space after each colon, and that quotes and brackets are closed."


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RegistryError(f"Cannot read the registry {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise RegistryError(f"{path} is over 1 MB. Give a long run a `source:` instead of listing it.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = re.sub(r"\r+\n?", "\n", data.decode(encoding))
        except UnicodeDecodeError:
            continue
        # Text pasted from a web page brings its code fence, and no-break spaces that YAML takes for letters.
        text = re.sub(r"(?m)^```.*", "", text)
        return re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda spaces: " " * len(spaces[0]), text)
    raise RegistryError(f"{path} is not a text file. Save it as UTF-8.")


class _Builder:
    def __init__(self, path: Path, events: Iterator[yaml.Event]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str | None, Node] = {}

    def document(self) -> Node:
        found = []
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self.node(next(self.events), 0)
                if node.value is not None:
                    found.append(node)
                if len(found) > 1:
                    node.refuse("a second YAML document starts here. Remove the `---` above it.")
        return found[0] if found else Node(self.path, 1, None)

    def node(self, event: yaml.Event, depth: int) -> Node:
        node = Node(self.path, event.start_mark.line + 1 if event.start_mark else 1, None)
        if depth > MAX_DEPTH:
            node.refuse(f"this is nested more than {MAX_DEPTH} deep. A registry needs 8 levels at most.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                node.refuse(
                    f"the alias *{event.anchor} has no finished &{event.anchor} above it. Define it first."
                )
            return self.anchors[event.anchor]
        if getattr(event, "tag", None) not in (None, "!", "tag:yaml.org,2002:str"):
            node.refuse("YAML tags are not supported. Put text that starts with '!' in quotes.")
        if isinstance(event, yaml.ScalarEvent):
            empty = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            node.value = None if empty else event.value
        else:
            children = []
            while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
                children.append(self.node(inner, depth + 1))
                node.weight += children[-1].weight
                if node.weight > MAX_VALUES:
                    node.refuse(f"this expands to over {MAX_VALUES:,} values. Use fewer aliases or entries.")
            node.value = children if isinstance(event, yaml.SequenceStartEvent) else _mapping(children)
        if anchor := getattr(event, "anchor", None):
            self.anchors[anchor] = node
        return node


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, item in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            key.refuse("a key must be a plain word. Put text that starts with '{' in quotes.")
        if key.value in own:
            key.refuse(
                f"{quoted(key.value)} is already set on line {own[key.value].line}. Remove one of them."
            )
        if key.value != "<<":
            own[key.value] = Node(key.file, key.line, item.value, item.weight)
            continue
        for part in item.value if isinstance(item.value, list) else [item]:
            if not isinstance(part.value, dict):
                key.refuse("`<<` merges mappings only. Point it at an anchor that holds keys.")
            merged = part.value | merged
    return merged | own
