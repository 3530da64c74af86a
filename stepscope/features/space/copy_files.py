"""Bring what a registry names on this machine into a Space's folder, and point the registry there.

Only what a reader opens is taken. It keeps its layout, since tokenizers and settings are found by their place.
"""

import os
import posixpath
import re
import shutil
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from engines import readers
from engines.errors import UserError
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
from stepscope.catalog.registry.schema import Stage
from stepscope.catalog.sources import parse_source
from stepscope.curves import read_log
from stepscope.curves.formats import series_json
from stepscope.features.space import redaction, torch_copy
from stepscope.service import privacy
from stepscope.units import show_bytes

TOP = "runs"
FINDINGS = "findings.json"
_TRAINING_FILE = re.compile(
    r"(optim|scheduler|scaler|rng_state|random_states|training_args|\.).*|.*optim_states.*"
)
_TABLE_OR_TEXT = (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".arrow", ".txt", ".gz")
_DATA_SPLIT = re.compile(r"(.*[_.-])?(train|val|valid|validation|test|eval|heldout|data)(_\d+)?\.\w+")


def local(text: str | None) -> Path | None:
    """The path that a source names, if it is on this machine."""
    source = parse_source(text) if text else None
    return source if isinstance(source, Path) else None


def is_suite_file(name: str) -> bool:
    """Whether a file of a Space is a published suite, or one of its graders."""
    return bool(re.match(rf"{TOP}/[^/]+/suite-\d+/", name))


def _may_hold_rows(path: Path) -> bool:
    """Whether a file that merely lies in a checkpoint's folder looks like a data set."""
    if path.name in SIDE_FILES or path.name == "vocab.txt":
        return False
    suffix = path.suffix.lower()
    if suffix in _TABLE_OR_TEXT or _DATA_SPLIT.fullmatch(path.name.lower()):
        return True
    if suffix != ".json":
        return False
    with path.open("rb") as file:
        return bool(re.match(rb"\s*\[\s*\{", file.read(1024)))  # a list of records


def _copy_redacted(source: Path, target: Path, for_own_loader: bool) -> bool:
    """Write a copy without secrets or training state. It returns False if the file can go as it is."""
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
    """Copies a registry's files into a folder, and remembers what it left out.

    `findings` are saved reviews, by run. The `private` files are never copied, wherever they lie. With `link`,
    files are linked where they can be, which suits a folder that lasts only until it is uploaded.
    """

    def __init__(
        self, folder: Path, findings: Mapping[str, str], private: Collection[Path], link: bool
    ) -> None:
        self._folder = folder
        self._findings = findings
        self._private = {path.resolve() for path in private}
        self._link = link
        self._roots: dict[Path, Path] = {}  # a folder here, and its place in the Space
        self._suites: dict[Path, Path] = {}
        self._data_left_out: set[str] = set()
        self._bytes_left_out = 0
        self.sources: set[Path] = set()

    def registry(self, registry: Registry) -> Registry:
        """Copy all that a registry names, and return it with their new places."""
        return registry.model_copy(update={"runs": tuple(map(self._run, registry.runs))})

    def notes(self) -> list[str]:
        """What to tell the owner of the files and parts of files that were left out."""
        notes = []
        if self._data_left_out:
            names = ", ".join(sorted(self._data_left_out))
            notes.append(
                f"Left out what may be data: {names}. If your loader needs one, add it to the Space."
            )
        if self._bytes_left_out:
            notes.append(f"Left out {show_bytes(self._bytes_left_out)} of optimizer state and settings.")
        return notes

    def _run(self, run: TrainingRun) -> TrainingRun:
        home = Path(TOP, slug(run.id) or "run")
        # A file that the owner's `findings` names is never copied: it may have been drawn from any suite.
        findings = None
        if run.id in self._findings:
            findings = (home / FINDINGS).as_posix()
            write_whole(self._folder / findings, self._findings[run.id])
        entries = tuple(
            self._entry(entry, home).model_copy(update={"findings": findings}) for entry in run.checkpoints
        )
        stages = tuple(self._stage(stage, home) for stage in run.stages)
        defaults = run.defaults | self._companions(run.defaults, home)
        defaults.pop("findings", None)
        return run.model_copy(update={"checkpoints": entries, "stages": stages, "defaults": defaults})

    def _stage(self, stage: Stage, home: Path) -> Stage:
        """Write a local log as its series alone."""
        path = local(stage.log)
        if not path:
            return stage
        local_files.require(path)
        self.sources.add(path)
        place = home / f"{slug(stage.id)}.log.json"
        write_whole(self._folder / place, series_json.write(redaction.figures_of(read_log(path))))
        return stage.model_copy(update={"log": place.as_posix()})

    def _entry(self, entry: Entry, home: Path) -> Entry:
        named: dict[str, Any] = dict(entry)
        moved: dict[str, Any] = {}
        source = local(entry.source)
        if source:
            local_files.require(source)
            path = source if entry.init or entry.loader else local_files.checkpoint_path(source)
            spec = spec_for(path, named).as_trained()
            if entry.strength and not entry.start:
                frozen = local_files.frozen_reference(path)
                named["start"] = frozen and str(frozen)
            headers = readers.headers(replace(spec, base=None))
            # What was found near the weights here would not be found there, so the registry names it.
            if not entry.base and headers.facts.needs_base:
                named["base"] = moved["base"] = str(base_of(headers.facts))
            if entry.loader and headers.tokenizer and not entry.tokenizer:
                named["tokenizer"] = str(headers.tokenizer)
            moved |= {"source": self._model(spec, home), "size": None}
        return entry.model_copy(update=moved | self._companions(named, home))

    def _companions(self, named: dict[str, Any], home: Path) -> dict[str, Any]:
        """Copy a checkpoint's tokenizer, base, loader and suite, and return the fields that now name them."""
        moved: dict[str, Any] = {}
        with_code = bool(named.get("trust_remote_code"))
        tokenizer = local(named.get("tokenizer"))
        if tokenizer:
            local_files.require(tokenizer)
            if tokenizer.is_dir():
                files = self._beside(tokenizer, with_code)
            else:
                files = [tokenizer, *self._beside(tokenizer.parent, with_code)]
            moved["tokenizer"] = self._carry(tokenizer, files, home)
        base = local(named.get("base"))
        if base:
            moved["base"] = self._base(ModelSpec(base, trust_remote_code=with_code), home)
        start = local(named.get("start"))
        if start:
            moved["start"] = self._model(ModelSpec(start, trust_remote_code=with_code), home)
        if named.get("loader"):
            file, _, function = named["loader"].rpartition(":")
            local_files.require(Path(file))
            moved["loader"] = f"{self._carry(Path(file), imported_by(Path(file)), home)}:{function}"
        return moved | self._suite(named, home)

    def _suite(self, named: dict[str, Any], home: Path) -> dict[str, Any]:
        """Copy a published suite and its graders as they are, since their text is the test."""
        withheld = privacy.withheld_fields(named)
        if withheld or not named.get("suite"):
            return withheld

        def carried(source: Path) -> str:
            place = self._suites.setdefault(source, home / f"suite-{len(self._suites) + 1}" / source.name)
            self.sources.add(source)
            write_whole(self._folder / place, source.read_bytes())
            return place.as_posix()

        def grader(text: str) -> str:
            file = privacy.file_of_grader(text)
            return f"{carried(file)}:{text.rpartition(':')[2]}" if file else text

        return {
            "suite": carried(Path(named["suite"])),
            "graders": tuple(map(grader, named.get("graders", ()))),
        }

    def _base(self, spec: ModelSpec, home: Path, depth: int = 0) -> str:
        """Copy a base. If it is an adapter too, its own base comes along, and its settings are pointed there."""
        place, facts = self._model(spec, home), readers.inspect(spec)
        below = base_of(facts) if facts.needs_base else None
        if isinstance(below, Path) and depth < MAX_STACK:
            place_below = self._base(replace(spec, path=below), home, depth + 1)
            changes = {"base_model_name_or_path": posixpath.relpath(place_below, posixpath.dirname(place))}
            source, target = spec.path / "adapter_config.json", self._folder / place / "adapter_config.json"
            target.unlink()  # it may be a link to the owner's file
            if not redaction.copy_json(source, target, changes):
                shutil.copyfile(source, target)
        return place

    def _model(self, spec: ModelSpec, home: Path) -> str:
        headers = readers.headers(replace(spec, base=None))
        needed = [
            path for path in headers.files if path == spec.path or not _TRAINING_FILE.fullmatch(path.name)
        ]
        if spec.loader:
            needed = [path for path in needed if path == spec.path or self._may_serve_a_loader(path)]
        elif headers.tokenizer and not spec.tokenizer:
            needed.append(headers.tokenizer)
        if spec.path.suffix.lower() != ".gguf":
            for folder in {path.parent for path in needed}:
                needed += self._beside(folder, spec.trust_remote_code)
        return self._carry(spec.path, needed, home, for_own_loader=bool(spec.loader))

    def _may_serve_a_loader(self, path: Path) -> bool:
        """Whether to take a file from a loader's folder. Nobody can say which of them it opens."""
        if path.suffix == ".py" or is_log_name(path.name) or path.resolve() in self._private:
            return False
        if _may_hold_rows(path):
            self._data_left_out.add(path.name)
            return False
        return True

    def _beside(self, folder: Path, with_code: bool) -> list[Path]:
        """The settings in a model's folder, and perhaps its code."""
        files = [folder / name for name in SIDE_FILES if name != "adapter_config.json"]
        if with_code:
            files += folder.glob("*.py")
            files += [path for marker in folder.glob("*/__init__.py") for path in marker.parent.rglob("*.py")]
        return [path for path in files if path.is_file() and path.resolve() not in self._private]

    def _place_for(self, root: Path, home: Path) -> Path:
        """A folder in the Space that is named after this one, and that no other has taken."""
        name = slug(root.name) or "files"
        place, number = home / name, 1
        while place in self._roots.values():
            number += 1
            place = home / f"{name}-{number}"
        return place

    def _carry(self, named: Path, needed: Iterable[Path], home: Path, for_own_loader: bool = False) -> str:
        """Copy the files, and give the new place of `named`."""
        paths = sorted(set(needed))
        folders = [named if named.is_dir() else named.parent, *(path.parent for path in paths)]
        common = Path(os.path.commonpath(folders))
        root = next((known for known in self._roots if common.is_relative_to(known)), common)
        if root not in self._roots:
            self._roots[root] = self._place_for(root, home)
        for path in paths:
            target = self._folder / self._roots[root] / path.relative_to(root)
            if not target.exists():
                self._copy(path, target, for_own_loader)
        return (self._roots[root] / named.relative_to(root)).as_posix()

    def _copy(self, source: Path, target: Path, for_own_loader: bool) -> None:
        if source.resolve() in self._private:
            raise UserError(
                f"{source} belongs to a model's code or settings, but holds a grader or a suite that is private. "
                "Move that to another folder, or publish the suite with --suite."
            )
        self.sources.add(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        if _copy_redacted(source, target, for_own_loader):
            self._bytes_left_out += max(0, source.stat().st_size - target.stat().st_size)
            return
        if self._link:
            with suppress(OSError):  # not a hard link, which a server would see as a change to the file
                target.symlink_to(source.resolve())
                return
        shutil.copyfile(source, target)
