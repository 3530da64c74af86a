"""YAML as a tree of texts that remember their lines. What the texts mean is the registry's business.

Scalars stay text, because YAML's own guesses misread `label: no`, `step: 021400` and `lr: 6e-4`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import Any, NoReturn

import yaml

from engines.io.files import decode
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

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {name: node.plain() for name, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def at(self, place: Sequence[str | int]) -> "Node":
        """Return the deepest node on the way to where pydantic found a mistake."""
        if not place or not isinstance(self.value, dict | list):
            return self
        inside = self.value if isinstance(self.value, dict) else {}
        numbered: dict[Any, Node] = dict(enumerate(inside.values() or self.value))  # type: ignore[arg-type]
        return (numbered | inside).get(place[0], self).at(place[1:])

    def refuse(self, message: str) -> NoReturn:
        if len(message) > 700:  # it quotes the file; the cure is at its end
            message = f"{message[:350]}...{message[-350:]}"
        raise RegistryError(f"{self.file}, line {self.line}: {message}")


def read_document(path: Path) -> Node:
    text = _read_text(path)
    try:
        found = [_node(path, root, count()) for root in yaml.compose_all(text, _Loader)]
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
    first, *others = [node for node in found if node.value is not None] or [Node(path, 1, None)]
    if others:
        others[0].refuse("a second YAML document starts here. Remove the `---` above it.")
    return first


def _cure(line: str, error: yaml.MarkedYAMLError) -> str:
    """Suggest how to mend a line. PyYAML tells its mistakes apart only by their wording."""
    if "nesting" in (error.problem or ""):
        return f"It is nested more than {MAX_DEPTH} deep. A registry needs 8 levels at most."
    if "alias" in (error.problem or ""):
        return "Define it first, or put text that starts with '*' in quotes."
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
    text = decode(data)
    if text is None:
        raise RegistryError(f"{path} is not a text file. Save it as UTF-8.")
    # Text pasted from a web page brings its code fence, and no-break spaces that YAML takes for letters.
    text = re.sub(r"(?m)^```.*", "", text)
    return re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda spaces: " " * len(spaces[0]), text)


def _node(path: Path, source: yaml.Node, counter: Iterator[int], depth: int = 0) -> Node:
    """Convert a YAML node, with every alias written out."""
    node = Node(path, source.start_mark.line + 1, None)
    if depth > MAX_DEPTH:
        node.refuse(f"this is nested more than {MAX_DEPTH} deep. A registry needs 8 levels at most.")
    if next(counter) > MAX_VALUES:
        node.refuse(f"this expands to over {MAX_VALUES:,} values. Use fewer aliases or entries.")
    if source.tag not in yaml.SafeLoader.yaml_constructors and not source.tag.endswith((":merge", ":value")):
        node.refuse("YAML tags are not supported. Put text that starts with '!' in quotes.")
    if isinstance(source, yaml.ScalarNode):
        node.value = None if source.tag.endswith(":null") else source.value
        return node
    is_list = isinstance(source, yaml.SequenceNode)
    children = [
        _node(path, n, counter, depth + 1) for n in (source.value if is_list else chain(*source.value))
    ]
    node.value = children if is_list else _mapping(children)
    return node


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    for key, item in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            key.refuse("a key must be a plain word. Put text that starts with '{' in quotes.")
        if key.value in own:
            key.refuse(
                f"{quoted(key.value)} is already set on line {own[key.value].line}. Remove one of them."
            )
        own[key.value] = replace(key, value=item.value)
    merged = own.pop("<<", None)
    if merged:
        for part in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(part.value, dict):
                merged.refuse("`<<` merges mappings only. Point it at an anchor that holds keys.")
            own = part.value | own
    return own
