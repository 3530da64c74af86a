"""Find the classes that a transformers folder brings with it. Its Python is only looked at here, never run."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from engines.errors import ModelError
from engines.readers.checkpoint import OwnCode
from engines.tokenizers.files import read_small
from engines.tokenizers.inert import fields

_CLASS = re.compile(r"(?:[^\s]+--)?(\w+(?:\.\w+)+)")  # "repository--" says where the file first came from


def find_code(folder: Path, config: Mapping[str, Any]) -> OwnCode | None:
    """None for a model that names no code of its own. Trainer may leave the code in the folder above."""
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
    """A note where transformers' own class may stand in for a model's, or else the refusal."""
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
    if not isinstance(reference, str) or not (match := _CLASS.fullmatch(reference)):
        raise ModelError(
            f"The auto_map in {folder / 'config.json'} is not of the form module.Class. Mend it."
        )
    return match[1]


def _defined_in(folder: Path, config: Mapping[str, Any]) -> str | None:
    """A model saved without `register_for_auto_class` has no auto_map, but does name its class."""
    names = config.get("architectures")
    if not isinstance(names, list) or not names or not str(names[0]).isidentifier():
        return None
    definition = re.compile(rf"^class {names[0]}\b".encode(), re.MULTILINE)
    files = [*sorted(folder.glob("model*.py")), *sorted(folder.parent.glob("modeling_*.py"))]
    return next((f"{file.stem}.{names[0]}" for file in files if definition.search(read_small(file))), None)
