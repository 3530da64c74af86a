"""Bring what a registry names on this machine into a Space's folder, and point the registry there.

Only what a reader opens is taken. It keeps its layout, since tokenizers and settings are found by their place.
"""

import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from engines import readers
from engines.io.files import write_whole
from engines.readers.own_code import imported_by
from engines.readers.peft_adapter import MAX_STACK
from engines.readers.source import SIDE_FILES
from engines.readers.transformers_folder import has_weights
from engines.spec import ModelSpec
from stepscope.catalog import Entry, Registry, TrainingRun, local_files
from stepscope.catalog.discovery.grouping import is_log_name
from stepscope.catalog.download.fetching import base_of
from stepscope.catalog.facts import spec_for
from stepscope.catalog.naming import slug
from stepscope.catalog.registry.schema import GRADERS
from stepscope.catalog.sources import parse_source
from stepscope.curves import Log, read_log
from stepscope.curves.formats import series_json
from stepscope.features.space import redaction, torch_copy
from stepscope.features.space.redaction import redacted

TOP = "runs"
_HEADER = ("kind", "x_axis", "total_steps", "total_tokens")
_TRAINING_FILE = re.compile(
    r"(optim|scheduler|scaler|rng_state|random_states|training_args|\.).*|.*optim_states.*"
)


def local(text: str | None) -> Path | None:
    source = parse_source(text) if text else None
    return source if isinstance(source, Path) else None


def _beside(folder: Path, with_code: bool) -> list[Path]:
    settings = [folder / name for name in SIDE_FILES if name != "adapter_config.json"]
    settings = [path for path in settings if path.is_file()]
    packages = [path for marker in folder.glob("*/__init__.py") for path in marker.parent.rglob("*.py")]
    return settings + ([*folder.glob("*.py"), *packages] if with_code else [])


def _published(log: Log) -> Log:
    """Its figures. A note may quote the file, and a header may hold anything."""
    series = (replace(s, name=redacted(s.name), run=s.run and redacted(s.run)) for s in log.series)
    marks = (
        replace(mark, tag=mark.tag and redacted(mark.tag), file=mark.file and PureWindowsPath(mark.file).name)
        for mark in log.marks
    )
    notes = (note for note in log.notes if not re.search(r"""^Read from|["“/]|(?<!\w)'""", note))
    header = {name: value for name, value in log.header.items() if name in _HEADER}
    return replace(log, series=tuple(series), marks=tuple(marks), notes=tuple(notes), header=header)


def _copy_redacted(source: Path, target: Path, for_own_loader: bool) -> bool:
    """False if it can go as it is."""
    match source.suffix.lower():
        case ".json":
            # An adapter that lies in its own base's folder must still name that folder.
            is_in_base = source.name == "adapter_config.json" and has_weights(source.parent)
            changes = {"base_model_name_or_path": target.parent.name} if is_in_base else {}
            return redaction.copy_json(source, target, changes)
        case ".safetensors":
            return redaction.copy_safetensors(source, target, for_own_loader)
        case ".gguf":
            return redaction.copy_gguf(source, target)
    return torch_copy.copy_torch(source, target, for_own_loader)


class FileCopier:
    """With `link`, files are linked where they can be: for a folder that lasts only until it is uploaded.

    `findings` are saved reviews, by run.
    """

    def __init__(self, folder: Path, link: bool = False, findings: Mapping[str, str] | None = None) -> None:
        self._findings = findings or {}
        self._folder = folder
        self._link = link
        self._roots: dict[Path, Path] = {}  # a folder here, and its place in the Space
        self.sources: set[Path] = set()
        self._suites: dict[Path, Path] = {}
        self.withheld: set[str] = set()  # the names of suites
        self.bytes_left_out = 0

    def registry(self, registry: Registry) -> Registry:
        return registry.model_copy(update={"runs": tuple(map(self._run, registry.runs))})

    def _run(self, run: TrainingRun) -> TrainingRun:
        home = Path(TOP, slug(run.id) or "run")
        saved = {"findings": (home / "findings.json").as_posix() if run.id in self._findings else None}
        if saved["findings"]:
            write_whole(self._folder / saved["findings"], self._findings[run.id])
        entries = tuple(self._entry(entry, home).model_copy(update=saved) for entry in run.checkpoints)
        stages = tuple(
            stage.model_copy(update={"log": self._log(path, home / f"{slug(stage.id)}.log.json")})
            if (path := local(stage.log))
            else stage
            for stage in run.stages
        )
        defaults = run.defaults | self._companions(run.defaults, home)
        defaults.pop("findings", None)
        return run.model_copy(update={"checkpoints": entries, "stages": stages, "defaults": defaults})

    def _entry(self, entry: Entry, home: Path) -> Entry:
        named: dict[str, Any] = dict(entry)
        moved: dict[str, Any] = {}
        if (source := local(entry.source)) is not None:
            local_files.require(source)
            spec = spec_for(
                source if entry.init or entry.loader else local_files.checkpoint_path(source), named
            )
            headers = readers.headers(replace(spec, base=None))
            # What was found near the weights here would not be found there, so the registry names it.
            if not entry.base and headers.facts.needs_base:
                named["base"] = moved["base"] = str(base_of(headers.facts))
            if entry.loader and headers.tokenizer and not entry.tokenizer:
                named["tokenizer"] = str(headers.tokenizer)
            moved |= {"source": self._model(spec, home), "size": None}
        return entry.model_copy(update=moved | self._companions(named, home))

    def _companions(self, named: dict[str, Any], home: Path) -> dict[str, Any]:
        moved, with_code = dict[str, Any](), bool(named.get("trust_remote_code"))
        if tokenizer := local(named.get("tokenizer")):
            local_files.require(tokenizer)
            own, folder = ([], tokenizer) if tokenizer.is_dir() else ([tokenizer], tokenizer.parent)
            moved["tokenizer"] = self._carry(tokenizer, [*own, *_beside(folder, with_code)], home)
        if base := local(named.get("base")):
            moved["base"] = self._base(ModelSpec(base, trust_remote_code=with_code), home)
        if named.get("loader"):
            file, _, function = named["loader"].rpartition(":")
            local_files.require(Path(file))
            moved["loader"] = f"{self._carry(Path(file), imported_by(Path(file)), home)}:{function}"
        return moved | self._suite(named, home)

    def _suite(self, named: dict[str, Any], home: Path) -> dict[str, Any]:
        """With its graders, and only if it was named for that. It goes as it is: its text is the test."""
        if not named.get("suite"):
            return {"graders": ()} if named.get("graders") else {}
        if not named.get("publish_suite"):
            self.withheld.add(Path(named["suite"]).name)
            return {"suite": None, "graders": (), "examples_from_suite": False}

        def carried(file: str) -> str:
            source = Path(file)
            place = self._suites.setdefault(source, home / f"suite-{len(self._suites) + 1}" / source.name)
            self.sources.add(source)
            write_whole(self._folder / place, source.read_bytes())
            return place.as_posix()

        def grader(text: str) -> str:
            file, _, function = text.rpartition(":")
            return text if text.partition(":")[0] in GRADERS else f"{carried(file)}:{function}"

        return {"suite": carried(named["suite"]), "graders": tuple(map(grader, named.get("graders", ())))}

    def _base(self, spec: ModelSpec, home: Path, depth: int = 0) -> str:
        """If it is an adapter too, its own base comes along, and its settings are pointed there."""
        place, facts = self._model(spec, home), readers.inspect(spec)
        below = base_of(facts) if facts.needs_base else None
        if isinstance(below, Path) and depth < MAX_STACK:
            relative = posixpath.relpath(
                self._base(replace(spec, path=below), home, depth + 1), posixpath.dirname(place)
            )
            (target := self._folder / place / "adapter_config.json").unlink()
            if not redaction.copy_json(
                spec.path / target.name, target, {"base_model_name_or_path": relative}
            ):
                shutil.copyfile(spec.path / target.name, target)
        return place

    def _model(self, spec: ModelSpec, home: Path) -> str:
        headers = readers.headers(replace(spec, base=None))
        needed = [
            path for path in headers.files if path == spec.path or not _TRAINING_FILE.fullmatch(path.name)
        ]
        if spec.loader:
            needed = [p for p in needed if p == spec.path or not (p.suffix == ".py" or is_log_name(p.name))]
        elif headers.tokenizer and not spec.tokenizer:
            needed.append(headers.tokenizer)
        if spec.path.suffix.lower() != ".gguf":
            for folder in {path.parent for path in needed}:
                needed += _beside(folder, spec.trust_remote_code)
        return self._carry(spec.path, needed, home, for_own_loader=bool(spec.loader))

    def _log(self, path: Path, place: Path) -> str:
        local_files.require(path)
        self.sources.add(path)
        write_whole(self._folder / place, series_json.write(_published(read_log(path))))
        return place.as_posix()

    def _carry(self, named: Path, needed: Iterable[Path], home: Path, for_own_loader: bool = False) -> str:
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
                self._copy(path, target, for_own_loader)
        return (self._roots[root] / named.relative_to(root)).as_posix()

    def _copy(self, source: Path, target: Path, for_own_loader: bool) -> None:
        self.sources.add(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        if _copy_redacted(source, target, for_own_loader):
            self.bytes_left_out += max(0, source.stat().st_size - target.stat().st_size)
            return
        if self._link:
            with suppress(OSError):  # not a hard link, which a server would see as a change to the file
                target.symlink_to(source.resolve())
                return
        shutil.copyfile(source, target)
