"""Check the rules of plain code that ruff has no rule for.

    python -m scripts.check_style [PATH...]

It prints `file:line: problem` for each breach, and exits 1 if there is one. With no path it checks all the source.
To multiply an array by a mask, give the mask a name first, or use `where`.
"""

import argparse
import ast
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ["app.py", "benchmarks", "deploy", "engines", "scripts", "stepscope"]

BOOLEAN_PREFIXES = ("is_", "has_")
BOOLEAN_CALLS = {"all", "any", "bool", "callable", "endswith", "hasattr", "isinstance", "startswith"}
# A docstring that opens with one of these adds a remark to a description that it never gave.
REMARK_OPENERS = {
    *(
        "After",
        "Also",
        "And",
        "As",
        "At",
        "Because",
        "Before",
        "But",
        "By",
        "For",
        "From",
        "If",
        "In",
        "Into",
    ),
    *("It", "Its", "Like", "Never", "None", "Not", "Of", "On", "Once", "Only", "Or", "Since", "So", "They"),
    *("To", "Unless", "Until", "When", "While", "With", "Without"),
}

WALRUS = "a walrus: assign on a line of its own"
BOOLEAN_ARITHMETIC = "arithmetic on a boolean: write `if`"
NESTED_CONDITIONAL = "a conditional expression inside another: write `if`"
REMARK = "the docstring opens with a remark: first say what the thing does"

Function = ast.FunctionDef | ast.AsyncFunctionDef
Problem = tuple[int, str]


def last_name(node: ast.expr) -> str:
    """Return `b` for both `b` and `a.b`, and "" for any other expression."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    return ""


def is_boolean(node: ast.expr, flags: set[str]) -> bool:
    """Say whether an expression is a boolean, by its form, its spelling, or its being one of `flags`."""
    if isinstance(node, ast.Compare):
        return True
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.BoolOp):
        return is_boolean(node.values[-1], flags)
    if isinstance(node, ast.Call):
        return last_name(node.func) in BOOLEAN_CALLS or is_boolean(node.func, set())
    if isinstance(node, ast.Name) and node.id in flags:
        return True
    return last_name(node).lstrip("_").startswith(BOOLEAN_PREFIXES)


def flags_of(function: Function) -> set[str]:
    """Return the names of a function's parameters that are annotated `bool`."""
    parameters = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
    return {each.arg for each in parameters if each.annotation and last_name(each.annotation) == "bool"}


def operands(node: ast.AST) -> list[ast.expr]:
    """Return what a node adds, subtracts or multiplies."""
    arithmetic = ast.Add | ast.Sub | ast.Mult
    if isinstance(node, ast.BinOp) and isinstance(node.op, arithmetic):
        return [node.left, node.right]
    if isinstance(node, ast.AugAssign) and isinstance(node.op, arithmetic):
        return [node.value]
    return []


def problems_under(node: ast.AST, flags: set[str]) -> Iterator[Problem]:
    if isinstance(node, Function):
        flags = flags | flags_of(node)
    if isinstance(node, ast.NamedExpr):
        yield node.lineno, WALRUS
    for operand in operands(node):
        if is_boolean(operand, flags):
            yield operand.lineno, BOOLEAN_ARITHMETIC
    if isinstance(node, ast.IfExp) and any(isinstance(arm, ast.IfExp) for arm in (node.body, node.orelse)):
        yield node.lineno, NESTED_CONDITIONAL
    if isinstance(node, Function | ast.ClassDef):
        first_word = (ast.get_docstring(node) or "").partition(" ")[0].rstrip(",")
        if first_word in REMARK_OPENERS:
            yield node.body[0].lineno, REMARK
    for child in ast.iter_child_nodes(node):
        yield from problems_under(child, flags)


def problems_in(source: str) -> list[Problem]:
    """Return the line and the description of each breach in a module's source."""
    return sorted(problems_under(ast.parse(source), set()))


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT / name for name in SOURCE])
    status = 0
    for path in parser.parse_args(arguments).paths:
        files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
        for file in files:
            for line, problem in problems_in(file.read_text(encoding="utf-8")):
                print(f"{file}:{line}: {problem}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
