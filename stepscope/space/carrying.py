"""Bring what a registry names on this machine into a Space's folder, and point the registry there.

Only what a reader opens is taken. It keeps its layout, since tokenizers and settings are found by their place.
"""

import ast
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from engines import readers
from engines.errors import UserError
from engines.spec import ModelSpec
from stepscope.catalog import Entry, Registry, Run, files, layouts
from stepscope.catalog.facts import spec_for
from stepscope.catalog.grouping import is_log_name
from stepscope.catalog.naming import slug
from stepscope.catalog.sources import parse_companion, parse_source
from stepscope.space import slimming

TOP = "runs"
_TRAINING_FILE = re.compile(
    r"(optim|scheduler|scaler|rng_state|random_states|training_args|\.).*|.*optim_states.*"
)


def local(text: str | None) -> Path | None:
    source = parse_source(text) if text else None
    return source if isinstance(source, Path) else None


def _beside(folder: Path, with_code: bool) -> list[Path]:
    settings = [folder / name for name in layouts.SIDE_FILES if (folder / name).is_file()]
    packages = [path for marker in folder.glob("*/__init__.py") for path in marker.parent.rglob("*.py")]
    return settings + ([*folder.glob("*.py"), *packages] if with_code else [])


def _imported(file: Path) -> set[Path]:
    """A loader, and the modules beside it that it imports. The rest of the owner's code is not ours to publish."""
    found, waiting = {file}, [file]
    for module in waiting:
        try:
            nodes = list(ast.walk(ast.parse(module.read_bytes())))
        except SyntaxError as error:
            raise UserError(f"{module} is not valid Python (line {error.lineno}). Mend it first.") from None
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
        for top in {name.partition(".")[0] for name in names}:
            near = [file.with_name(f"{top}.py"), *file.with_name(top).rglob("*.py")]
            waiting += [path for path in near if path.is_file() and path not in found]
            found.update(waiting)
    return found


class Carrier:
    """With `link`, files are linked where they can be: for a folder that lasts only until it is uploaded."""

    def __init__(self, folder: Path, link: bool = False) -> None:
        self._folder = folder
        self._link = link
        self._roots: dict[Path, Path] = {}  # a folder here, and its place in the Space
        self.sources: set[Path] = set()
        self.bytes_left_out = 0

    def registry(self, registry: Registry) -> Registry:
        return registry.model_copy(update={"runs": tuple(map(self._run, registry.runs))})

    def _run(self, run: Run) -> Run:
        home = Path(TOP, slug(run.id) or "run")
        entries = tuple(self._entry(entry, home) for entry in run.checkpoints)
        stages = tuple(
            stage.model_copy(update={"log": self._log(path, home)}) if (path := local(stage.log)) else stage
            for stage in run.stages
        )
        defaults = run.defaults | self._companions(run.defaults, home)
        return run.model_copy(update={"checkpoints": entries, "stages": stages, "defaults": defaults})

    def _entry(self, entry: Entry, home: Path) -> Entry:
        named: dict[str, Any] = dict(entry)
        moved: dict[str, Any] = {}
        if (source := local(entry.source)) is not None:
            files.require(source)
            spec = spec_for(source if entry.init or entry.loader else files.settle(source), named)
            headers = readers.headers(replace(spec, base=None))
            # What was found near the weights here would not be found there, so the registry names it.
            if not entry.base and (base := headers.facts.needs_base):
                named["base"] = moved["base"] = str(parse_companion(base))
            if entry.loader and headers.tokenizer and not entry.tokenizer:
                named["tokenizer"] = str(headers.tokenizer)
            moved |= {"source": self._model(spec, home), "size": None}
        return entry.model_copy(update=moved | self._companions(named, home))

    def _companions(self, named: dict[str, Any], home: Path) -> dict[str, str]:
        moved, with_code = {}, bool(named.get("trust_remote_code"))
        if tokenizer := local(named.get("tokenizer")):
            files.require(tokenizer)
            own, folder = ([], tokenizer) if tokenizer.is_dir() else ([tokenizer], tokenizer.parent)
            moved["tokenizer"] = self._carry(tokenizer, [*own, *_beside(folder, with_code)], home)
        if base := local(named.get("base")):
            moved["base"] = self._model(ModelSpec(base, trust_remote_code=with_code), home)
        if named.get("loader"):
            file, _, function = named["loader"].rpartition(":")
            files.require(Path(file))
            moved["loader"] = f"{self._carry(Path(file), _imported(Path(file)), home)}:{function}"
        return moved

    def _model(self, spec: ModelSpec, home: Path) -> str:
        headers = readers.headers(replace(spec, base=None))
        needed = [
            path for path in headers.files if path == spec.path or not _TRAINING_FILE.fullmatch(path.name)
        ]
        if spec.loader:
            needed = [path for path in needed if path.suffix != ".py"]
        elif headers.tokenizer and not spec.tokenizer:
            needed.append(headers.tokenizer)
        if spec.path.suffix.lower() != ".gguf":
            for folder in {path.parent for path in needed}:
                needed += _beside(folder, spec.trust_remote_code)
        return self._carry(spec.path, needed, home)

    def _log(self, path: Path, home: Path) -> str:
        files.require(path)
        names = files.walk(path) if path.is_dir() else {}
        logs = [path / name for name in names if is_log_name(name.rpartition("/")[2])]
        return self._carry(path, logs if path.is_dir() else [path], home)

    def _carry(self, named: Path, needed: Iterable[Path], home: Path) -> str:
        """Copy the files, and give the new place of `named`."""
        paths = sorted(set(needed))
        root = Path(
            os.path.commonpath([named if named.is_dir() else named.parent, *(p.parent for p in paths)])
        )
        root = next((known for known in self._roots if root.is_relative_to(known)), root)
        if root not in self._roots:
            name, taken = slug(root.name) or "files", set(self._roots.values())
            places = (home / (f"{name}-{n}" if n > 1 else name) for n in range(1, len(taken) + 2))
            self._roots[root] = next(place for place in places if place not in taken)
        for path in paths:
            target = self._folder / self._roots[root] / path.relative_to(root)
            if not target.exists():
                self._copy(path, target)
        return (self._roots[root] / named.relative_to(root)).as_posix()

    def _copy(self, source: Path, target: Path) -> None:
        self.sources.add(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        if keys := slimming.training_keys(source):
            slimming.copy_without(source, target, keys)
            self.bytes_left_out += max(0, source.stat().st_size - target.stat().st_size)
            return
        if self._link:
            with suppress(OSError):  # not a hard link, which a server would see as a change to the file
                target.symlink_to(source.resolve())
                return
        shutil.copyfile(source, target)
