"""Find a model's own Python: the classes that its folder brings, or the owner's loader. None of it is run here."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.io.files import read_small
from engines.io.safe_pickle import fields
from engines.readers.checkpoint import Custom, Headers, OwnCode
from engines.readers.source import Source, number, totals, whole_number
from engines.readers.vocabulary import is_gpt2_size
from engines.spec import Facts
from engines.tokenizers import find_tokenizer

_CLASS = re.compile(r"(?:[^\s]+--)?(\w+(?:\.\w+)+)")  # "repository--" says where the file first came from


def find_code(folder: Path, config: Mapping[str, Any]) -> OwnCode | None:
    """Find the classes that a model names, or None if it names none. Trainer may leave them in the folder above."""
    classes = fields(config.get("auto_map"))
    named = classes.get("AutoModelForCausalLM") or _defined_in(folder, config) or classes.get("AutoModel")
    if not named:
        return None
    model, settings = _spelt(named, folder), classes.get("AutoConfig")
    file = Path(*model.split(".")[:-1]).with_suffix(".py")
    home = next((home for home in (folder, folder.parent) if (home / file).is_file()), None)
    if home is None:
        raise ModelError(f"{folder} lacks {file}, which its config.json names as {named}. Copy it there.")
    return OwnCode(home, model, _spelt(settings, folder) if settings else None)


def without_code(folder: Path, config: Mapping[str, Any]) -> tuple[tuple[str, ...], str | None]:
    """Return a note where transformers' own class may stand in for a model's, or else the refusal."""
    classes = fields(config.get("auto_map"))
    named = classes.get("AutoModelForCausalLM")
    if not named and "model_type" in config:
        return (), None
    name = _spelt(named, folder).rpartition(".")[2] if named else "a class of its own"
    kind = re.sub(r"[\W_]", "", str(config.get("model_type")).lower())
    if re.sub(r"[\W_]", "", name.lower()) in (f"{kind}forcausallm", f"{kind}lmheadmodel"):
        return (f"It runs on transformers' {name}. The code that comes with it was not run.",), None
    return (), needs_trust(folder, name)


def needs_trust(what: object, name: str) -> str:
    return (
        f"{what} needs the code that comes with it ({name}), which runs only if you opt in. "
        "Read that code, then set `trust_remote_code: true`."
    )


def _spelt(reference: object, folder: Path) -> str:
    match = _CLASS.fullmatch(reference) if isinstance(reference, str) else None
    if not match:
        raise ModelError(
            f"The auto_map in {folder / 'config.json'} is not of the form module.Class. Mend it."
        )
    return match[1]


def _defined_in(folder: Path, config: Mapping[str, Any]) -> str | None:
    """Find the class of a model saved without `register_for_auto_class`, which has no auto_map but does name it."""
    names = config.get("architectures")
    if not isinstance(names, list) or not names or not str(names[0]).isidentifier():
        return None
    definition = re.compile(rf"^class {names[0]}\b".encode(), re.MULTILINE)
    files = [*sorted(folder.glob("model*.py")), *sorted(folder.parent.glob("modeling_*.py"))]
    return next((f"{file.stem}.{names[0]}" for file in files if definition.search(read_small(file))), None)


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
    """Return a loader, and the modules beside it that it imports."""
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
