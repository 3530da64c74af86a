"""Read a list in a table's cell, which is JSON or is as Python or numpy print it."""

import ast
import json
import re
from typing import Any

_PYTHON = re.compile(
    r"""(?sx) (?P<text> '(?:[^'\\]|\\.?)*+'? | "(?:[^"\\]|\\.?)*+"? )
    | None | True | False | array\( | ,\s*+dtype=object\) | ,\s*+(?=[\]})]) | [()] | (?<=[}\]])\s++(?=[{\[])"""
)
_IN_JSON = {"None": "null", "True": "true", "False": "false", "array(": "", "(": "[", ")": "]"}


def _as_json(found: re.Match[str]) -> str:
    if found["text"]:
        return json.dumps(ast.literal_eval(found["text"].replace("\n", "\\n")))
    if found[0].isspace():  # numpy puts no comma between members
        return ","
    return _IN_JSON.get(found[0], "")


def parse(cell: str) -> Any:
    """Raise ValueError for a cell that is neither.

    Python's own parser takes hundreds of bytes of memory for each one that it reads, so it sees only the strings.
    """
    try:
        try:
            return json.loads(cell, strict=False)
        except ValueError:
            return json.loads(_PYTHON.sub(_as_json, cell))
    except (SyntaxError, RecursionError) as error:
        raise ValueError(str(error)) from None
