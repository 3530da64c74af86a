"""Take entries out of a pickled dict without running it, so that whatever else it holds stays exactly as it was.

A pickle is a program for a stack machine. Here each value on that stack is the instructions that would make it.
"""

import io
import pickletools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

_CHANGES = {"SETITEM", "SETITEMS", "APPEND", "APPENDS", "ADDITEMS", "BUILD"}  # of a value that already exists
_MARK, _STOP, _LONG_BINPUT, _LONG_BINGET, _SETITEM = b"(", b".", b"r", b"j", b"s"


@dataclass(eq=False)
class _Step:
    name: str
    code: bytes
    argument: Any
    inputs: list["_Step"]
    is_marked: bool  # its inputs are all that follows a mark
    changes: list["_Step"] = field(default_factory=list)


def _parse(data: bytes) -> tuple[bytes, _Step]:
    """The protocol's header, and the value."""
    header, marks = b"", list[int]()
    stack: list[_Step] = []
    memo: dict[Any, _Step] = {}
    stream = io.BytesIO(data)
    for opcode, argument, at in pickletools.genops(stream):
        name, code = opcode.name, data[at : stream.tell()]
        if name == "PROTO":
            header = code
        elif name == "MARK":
            marks.append(len(stack))
        elif name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument])
        elif name in ("POP", "POP_MARK", "DUP"):
            raise ValueError("a tuple in it holds itself")
        elif name not in ("FRAME", "STOP"):
            is_marked = pickletools.markobject in opcode.stack_before
            start = marks.pop() if is_marked else len(stack) - len(opcode.stack_before) + (name in _CHANGES)
            step = _Step(name, code, argument, stack[start:], is_marked)
            del stack[start:]
            (stack[-1].changes if name in _CHANGES else stack).append(step)
    return header, stack[-1]


def _write(step: _Step, memo: dict[_Step, bytes], is_value: bool = True) -> Iterator[bytes]:
    if step in memo:
        yield _LONG_BINGET + memo[step]
        return
    if step.is_marked:
        yield _MARK
    for part in step.inputs:
        yield from _write(part, memo)
    yield step.code
    if is_value:
        memo[step] = len(memo).to_bytes(4, "little")
        yield _LONG_BINPUT + memo[step]
        for change in step.changes:
            yield from _write(change, memo, is_value=False)


def without(data: bytes, keys: Collection[str]) -> tuple[bytes, set[str]]:
    """A torch file's pickle less these keys, and the storages that it still names."""
    header, root = _parse(data)
    changes = []
    for change in root.changes:
        if not change.name.startswith("SETITEM"):
            changes.append(change)
            continue
        pairs = zip(change.inputs[::2], change.inputs[1::2], strict=True)
        changes += [
            _Step("SETITEM", _SETITEM, None, [k, v], False) for k, v in pairs if k.argument not in keys
        ]
    root.changes = changes
    written: dict[_Step, bytes] = {}
    body = b"".join(_write(root, written))
    # A storage is saved as ("storage", type, key, device, size).
    storages = {str(step.inputs[0].inputs[2].argument) for step in written if step.name == "BINPERSID"}
    return header + body + _STOP, storages
