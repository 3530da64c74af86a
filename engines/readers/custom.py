"""A model that the owner's own code loads. That code runs only in the runtime; here the files are sized."""

import ast
from contextlib import suppress
from pathlib import Path

from engines.errors import ModelError
from engines.readers.checkpoint import Custom, Headers
from engines.readers.source import Source, number, totals, whole_number
from engines.readers.vocabulary import is_gpt2_size
from engines.spec import Facts
from engines.tokenizers import find_tokenizer


def open_custom(source: Source) -> Headers | None:
    if not source.spec.loader:
        return None
    name, _, function = source.spec.loader.rpartition(":")
    if not name or not function.isidentifier():
        raise ModelError(f"The loader {source.spec.loader!r} names no function. Write model.py:function.")
    code = Path(name).absolute()
    if not code.is_file() or code.suffix != ".py":
        raise ModelError(f"The loader's file {code} does not exist, or is not a .py file. Check `loader`.")

    path, tensors, saved = source.path, source.weights, source.saved
    files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
    sizes = totals(tensors) if tensors else {"weight_bytes": sum(file.stat().st_size for file in files)}
    tables = [t.shape[0] for t in tensors.values() if len(t.shape) == 2 and is_gpt2_size(t.shape[0])]
    facts = Facts(
        "custom",
        **sizes,
        vocab_size=tables[0] if tables else None,
        step=whole_number(saved.get("step")),
        loss=number(saved.get("loss")),
    )
    tokenizer = find_tokenizer(source.folder, code.parent)
    return Headers(facts, Custom(code, function, path), tensors, (*files, code), tokenizer=tokenizer)


def imported_by(file: Path) -> set[Path]:
    """A loader, and the modules beside it that it imports."""
    found, waiting = {file}, [file]
    for module in waiting:
        with suppress(SyntaxError, ValueError, OSError):  # running it will say so
            nodes = list(ast.walk(ast.parse(module.read_bytes())))
            names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
            for node in nodes:
                if isinstance(node, ast.ImportFrom):
                    names += [node.module] if node.module else [alias.name for alias in node.names]
            for top in {name.partition(".")[0] for name in names}:
                near = [file.with_name(f"{top}.py"), *file.with_name(top).rglob("*.py")]
                waiting += [path for path in near if path.is_file() and path not in found]
                found.update(waiting)
    return found


READER = open_custom
