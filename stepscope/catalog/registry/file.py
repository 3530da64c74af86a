"""A registry file to a Registry and back, and --option to fields. No checkpoint is opened, and no source searched."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, ValidationError

from stepscope.catalog.errors import RegistryError, quoted, suggestion
from stepscope.catalog.naming import slug, stem
from stepscope.catalog.registry.conflicts import conflict
from stepscope.catalog.registry.document import Node, read_document
from stepscope.catalog.registry.schema import (
    LISTED,
    Companion,
    Count,
    Entry,
    Globals,
    Id,
    Inherited,
    Place,
    Prose,
    Registry,
    Stage,
    StrengthText,
    TrainingRun,
)

VERSION = 1
ONLY_STAGE = Stage(id="train", label="Training")  # what `log:` on a run stands for


Fields = dict[str, Any]
SIZES = ("size", "ram", "gpu_memory", "disk", "expert_cache", "expert_disk")
_UNITS = {"GB": 10**9, "MB": 10**6, "B": 1}


class _Option(Inherited):
    label: Prose | None = None


class _WrittenCheckpoint(_Option):
    id: Id | None = None
    aliases: Annotated[tuple[Id, ...], LISTED] = ()
    strength: StrengthText | None = None
    start: Companion | None = None


class _WrittenStage(_Option):
    id: Id | None = None
    log: Place | None = None
    checkpoints: list[Any] | None = None


class _WrittenRun(_WrittenStage):
    description: Prose = ""
    stages: list[Any] | None = None


class _File(Globals):
    version: Count
    runs: list[Any] | None = None


def _shipped() -> Path:
    package = Path(__file__).resolve().parents[2]
    return package / "shipped" if (package / "shipped" / "registry.yaml").is_file() else package.parent


def shipped_registry() -> Path:
    return _shipped() / "registry.yaml"


def assets_folder() -> Path:
    return _shipped() / "assets"


def parse_options(options: Mapping[str, Any]) -> Fields:
    named = options.keys() & {"id", "aliases", "source", "stage"}
    if named:
        raise RegistryError(
            f"--option applies to every checkpoint, so set {min(named)} in a registry file instead."
        )
    try:
        return _set_fields(_Option.model_validate(dict(options)))
    except ValidationError as error:
        raise RegistryError(f"--option {_explained(error, _Option)}") from None


def load_registry(path: str | Path) -> Registry:
    root = read_document(Path(path))
    keys = root.value if isinstance(root.value, dict) else {}
    # Before anything else, since a newer file may hold keys that would read as mistakes.
    version = keys.get("version") or root.refuse(
        f"the version is missing. Start the file with `version: {VERSION}`."
    )
    if not re.fullmatch(rf"0*{VERSION}(\.0)?", str(version.value).strip()):
        version.refuse(
            f"this Stepscope reads version {VERSION}. Upgrade Stepscope, or write `version: {VERSION}`."
        )
    settings, run_ids = _read(_File, root), dict[str, int]()
    names: dict[str, int] = {}  # every checkpoint's id and aliases, with their lines
    runs = tuple(_run(node, run_ids, names) for node in _items(root, "runs"))
    if not runs:
        root.at(["runs"]).refuse("there are no runs. Add `runs:` with an item such as `- source: ./out`.")
    # With a run to discover, the catalog checks these, once it knows every id.
    if not any(run.source for run in runs):
        _check_ids(root, settings, names)
    return Registry(runs=runs, **_only(settings, *Globals.model_fields))


def _check_ids(root: Node, settings: Fields, names: dict[str, int]) -> None:
    """Refuse a setting that names a checkpoint which the file does not list."""
    for setting in ("default_model", "selection", "download", "preload"):
        named = settings.get(setting, ())
        for n, name in enumerate([named] if isinstance(named, str) else named):
            if name not in names:
                root.at([setting, n]).refuse(
                    f"{setting}: no checkpoint has the id {quoted(name)}. {suggestion(name, names)}"
                )


def _read(shape: type[BaseModel], node: Node) -> Fields:
    """Return the fields that are set. A key with no value is not."""
    if not isinstance(node.value, dict):
        node.refuse("this must be `key: value` lines, with a space after each colon.")
    written = {
        name: value
        for name, value in node.plain().items()
        if value is not None or name not in shape.model_fields
    }
    try:
        return _set_fields(shape.model_validate(written, context=node.file.absolute().parent))
    except ValidationError as error:
        node.at(error.errors()[0]["loc"]).refuse(_explained(error, shape))


def _set_fields(model: BaseModel) -> Fields:
    return {name: value for name, value in model if name in model.model_fields_set}


def _explained(error: ValidationError, shape: type[BaseModel]) -> str:
    problem = error.errors()[0]
    name, given, details = str(problem["loc"][0]), problem["input"], problem.get("ctx", {})
    match problem["type"]:
        case "extra_forbidden":
            return f"{quoted(name)} is an unknown key here. {suggestion(name, shape.model_fields)}"
        case "literal_error":
            choices = re.findall(r"'(\w+)'", details["expected"])
            return f"{name}: {quoted(given)} is unknown. {suggestion(str(given), choices)}"
        case "value_error":
            return f"{name}: {details['error']}"
        case "list_type":
            return f"{name} must be a list. Start each item with a dash and a space."
        case "string_type":
            return f"{name} takes plain text here. Put text that has a colon or brackets in quotes."
        case "bool_parsing":
            return f"{name}: {quoted(given)} is neither true nor false. Write one of them."
    return f"{name}: {quoted(given)} {problem['msg'].removeprefix('Input ')}."


def _items(node: Node, name: str) -> list[Node]:
    items = node.at([name]).value
    return items if isinstance(items, list) else []


def _only(fields: Fields, *names: str) -> Fields:
    return {name: value for name, value in fields.items() if name in names}


def _inherit(parent: Fields, node: Node, own: Fields) -> Fields:
    """Lay a node's own fields over its parent's. A key with no value cancels the parent's."""
    kept = {name: value for name, value in parent.items() if node.at([name]) is node}
    return kept | _only(own, *Inherited.model_fields)


def _claim(name: str, node: Node, taken: dict[str, int]) -> str:
    if name in taken:
        node.refuse(f"the id {quoted(name)} is already used on line {taken[name]}. Give this one another id.")
    taken[name] = node.line
    return name


def _check_together(node: Node, fields: Fields) -> None:
    found = conflict(fields)
    if found:
        name, cure = found
        node.at([name]).refuse(cure)


def _named(node: Node, own: Fields, fields: Fields, taken: dict[str, int]) -> Fields:
    # Visitors see ids, and a server's address is not for them.
    implied = fields.get("remote_model", "") if fields.get("remote") else stem(fields.get("source", ""))
    name = own.get("id") or slug(own.get("label") or implied)
    if not name:
        node.refuse("this needs an id. Add a line such as `id: my-name`.")
    return {"id": _claim(name, node.at(["id"]), taken), "label": own.get("label", name)}


def _run(node: Node, run_ids: dict[str, int], names: dict[str, int]) -> TrainingRun:
    own = _read(_WrittenRun, node)
    inherited = _inherit({}, node, own)
    run = _named(node, own, inherited, run_ids) | _only(own, "description")
    stages: list[Stage] = []
    defaults: dict[str | None, Fields] = {}  # by stage
    listed: list[tuple[Node, str | None]] = []  # each checkpoint, and the stage that it is written under
    stage_ids: dict[str, int] = {}
    for item in _items(node, "stages"):
        written = _read(_WrittenStage, item)
        stage = Stage(**_named(item, written, {}, stage_ids), **_only(written, "log"))
        stages.append(stage)
        defaults[stage.id] = _inherit(inherited, item, written)
        listed += [(checkpoint, stage.id) for checkpoint in _items(item, "checkpoints")]
    if "log" in own:
        if stages:
            node.at(["log"]).refuse("a run has either `log` or `stages`. Move this log into its stage.")
        stages = [ONLY_STAGE.model_copy(update=_only(own, "log"))]
    defaults = defaults or {stages[0].id if stages else None: inherited}
    listed += [(checkpoint, inherited.get("stage")) for checkpoint in _items(node, "checkpoints")]
    if listed:
        entries = tuple(_entry(item, run["id"], stage_id, defaults, names) for item, stage_id in listed)
        return TrainingRun(**run, stages=tuple(stages), checkpoints=entries)
    if "source" not in inherited:
        node.refuse(
            f"the run {quoted(run['id'])} is empty. Give it `checkpoints:`, or a `source:` to search."
        )
    if stage_ids or "stage" in inherited:
        node.refuse("a run that is discovered finds its own stages. Use `log:`, or list its checkpoints.")
    _check_together(node, inherited)
    return TrainingRun(**run, stages=tuple(stages), source=inherited.pop("source"), defaults=inherited)


def _entry(
    node: Node, run: str, stage: str | None, defaults: dict[str | None, Fields], names: dict[str, int]
) -> Entry:
    node = Node(node.file, node.line, {"source": node}) if isinstance(node.value, str) else node
    own, stages = _read(_WrittenCheckpoint, node), [name for name in defaults if name]
    stage = own.get("stage", stage)
    if stage is None and len(defaults) > 1:
        node.refuse(f"this run has several stages. Add `stage:` with one of {', '.join(stages)}.")
    stage = stage or next(iter(defaults))
    if stage not in defaults:
        node.at(["stage"]).refuse(f"this run has no stage {quoted(stage)}. {suggestion(str(stage), stages)}")
    fields = _inherit(defaults[stage], node, own) | _only(own, "aliases", "strength", "start")
    if "source" not in fields:
        node.refuse("this checkpoint has no source. Add `source:` with a path, hf://owner/repo or a URL.")
    _check_together(node, fields)
    if fields.get("remote"):
        fields.setdefault("kind", "chat")
    fields |= _named(node, own, fields, names)
    for alias in fields.get("aliases", ()):
        _claim(alias, node.at(["aliases"]), names)
    return Entry.model_validate(fields | {"run": run, "stage": stage})


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)  # lists are indented under their key, as people write them

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if data.isprintable() else '"'  # a prompt's line breaks stay visible, as \n
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump_registry(registry: Registry) -> str:
    runs = [_written_run(run) for run in registry.runs]
    document = {"version": VERSION, **_stated(registry, "runs"), "runs": runs}
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def _written_run(run: TrainingRun) -> dict[str, Any]:
    written = _stated(run, "stages", "checkpoints", "defaults")
    if run.source:
        log = run.stages[0].log if run.stages else None
        return written | _plain({"log": log, **run.defaults})
    if run.stages:
        written["stages"] = [_stated(stage) for stage in run.stages]
    return written | {"checkpoints": [_stated(entry, "run") for entry in run.checkpoints]}


def _stated(model: BaseModel, *without: str) -> dict[str, Any]:
    """Return the fields to write. What was never set stays unwritten, so that the files still decide it."""
    fields = model.model_dump(exclude=set(without), exclude_unset=True)
    return _plain({"id": None, "label": None} | fields)


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _written(name, value) for name, value in fields.items() if value not in (None, (), "")}


def _written(name: str, value: Any) -> Any:
    if name in SIZES:
        unit = next(unit for unit in _UNITS if value % _UNITS[unit] == 0)
        return f"{value // _UNITS[unit]}{unit}"
    if name == "probes":
        return dict(value)
    return list(value) if isinstance(value, tuple) else value
