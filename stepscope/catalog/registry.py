"""A registry file to a Registry. No checkpoint is opened, and a run's `source:` is left to the catalog."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stepscope.catalog.conflicts import conflict
from stepscope.catalog.document import Node, read_document
from stepscope.catalog.errors import quoted, suggestion
from stepscope.catalog.fields import CHECKPOINT_FIELDS, INHERITED, LISTS, MAX_PROBES, SETTINGS, convert, probe
from stepscope.catalog.naming import slug, stem
from stepscope.catalog.schema import Entry, Registry, Run, Stage

VERSION = 1
ONLY_STAGE = Stage(id="train", label="Training")  # what `log:` on a run stands for

_RUN_KEYS = ("id", "label", "description", "log", "stages", "checkpoints", *INHERITED)
_STAGE_KEYS = ("id", "label", "log", "checkpoints", *(name for name in INHERITED if name != "stage"))


def _shipped() -> Path:
    package = Path(__file__).resolve().parent.parent
    return package / "shipped" if (package / "shipped" / "registry.yaml").is_file() else package.parent


def shipped_registry() -> Path:
    return _shipped() / "registry.yaml"


def assets_folder() -> Path:
    return _shipped() / "assets"


def load_registry(path: str | Path) -> Registry:
    root = read_document(Path(path))
    _check_version(root)
    keys = _keys(root, ("version", "runs", *SETTINGS), "the registry")
    run_ids: dict[str, int] = {}
    names: dict[str, int] = {}  # every checkpoint's id and aliases, with their lines
    runs = tuple(_run(node, run_ids, names) for node in _items(keys, "runs"))
    if not runs:
        keys.get("runs", root).refuse(
            "there are no runs. Add `runs:` with an item such as `- source: ./out`."
        )
    if not any(run.source for run in runs):  # else the catalog checks them, once it knows every id
        for setting in ("default_model", "selection", "download", "preload"):
            for item in _items(keys, setting, or_single=True):
                if (name := _scalar(setting, item)) not in names:
                    item.refuse(
                        f"{setting}: no checkpoint has the id {quoted(name)}. {suggestion(name, names)}"
                    )
    return Registry(runs=runs, **_values(keys, SETTINGS))


def _check_version(root: Node) -> None:
    """Before anything else, since a newer file may hold keys that would read as mistakes."""
    keys = root.value if isinstance(root.value, dict) else {}
    if "version" not in keys:
        near = [node for name, node in keys.items() if name.lower().startswith("vers")]
        (near[0] if near else root).refuse(
            f"the version is missing. Start the file with `version: {VERSION}`."
        )
    version = _scalar("version", keys["version"])
    if version > VERSION:
        keys["version"].refuse(
            f"this registry is version {version}, and this Stepscope reads {VERSION}. Upgrade Stepscope."
        )
    if version != VERSION:
        keys["version"].refuse(f"there is no version {version}. Write `version: {VERSION}`.")


def _keys(node: Node, allowed: tuple[str, ...], what: str) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        node.refuse(f"{what} must be `key: value` lines, with a space after each colon.")
    for name, item in node.value.items():
        if name not in allowed:
            item.refuse(f"unknown key {quoted(name)} in {what}. {suggestion(name, allowed)}")
    return node.value


def _items(keys: dict[str, Node], name: str, or_single: bool = False) -> list[Node]:
    node = keys.get(name)
    if node is None or node.value is None:
        return []
    if isinstance(node.value, list):
        return node.value
    if not or_single:
        node.refuse(f"{name} must be a list. Start each item with a dash and a space.")
    return [node]


def _scalar(name: str, node: Node) -> Any:
    if node.value is None:
        node.refuse(f"{name} has an empty value. Fill it in or remove it.")
    if not isinstance(node.value, str):
        node.refuse(f"{name} takes plain text here. Put text that has a colon or brackets in quotes.")
    try:
        return convert(name, node.value, node.file.absolute().parent)
    except ValueError as error:
        node.refuse(f"{name}: {error}")


def _probes(node: Node) -> tuple[tuple[str, str], ...]:
    if not isinstance(node.value, dict) or len(node.value) > MAX_PROBES:
        node.refuse(f"probes takes up to {MAX_PROBES} lines of `name: attribute.path`, indented under it.")
    pairs = []
    for name, item in node.value.items():
        try:
            pairs.append(probe(name, item.value if isinstance(item.value, str) else ""))
        except ValueError as error:
            item.refuse(f"probes: {error}")
    return tuple(pairs)


def _field(keys: dict[str, Node], name: str) -> Any:
    if name in LISTS:
        return tuple(_scalar(name, item) for item in _items(keys, name, or_single=True))
    return _probes(keys[name]) if name == "probes" else _scalar(name, keys[name])


def _values(keys: dict[str, Node], names: Iterable[str]) -> dict[str, Any]:
    """The fields among `names` that are set. A key with no value is not set."""
    return {name: _field(keys, name) for name in names if name in keys and keys[name].value is not None}


def _inherit(parent: dict[str, Any], keys: dict[str, Node]) -> dict[str, Any]:
    """A key with no value cancels the parent's."""
    return {name: value for name, value in parent.items() if name not in keys} | _values(keys, INHERITED)


def _claim(name: str, node: Node, taken: dict[str, int]) -> str:
    if name in taken:
        node.refuse(f"the id {quoted(name)} is already used on line {taken[name]}. Give this one another id.")
    taken[name] = node.line
    return name


def _check_together(node: Node, keys: dict[str, Node], fields: dict[str, Any]) -> None:
    if found := conflict(fields):
        keys.get(found[0], node).refuse(found[1])


def _identity(
    node: Node, keys: dict[str, Node], fields: dict[str, Any], taken: dict[str, int]
) -> dict[str, Any]:
    own = _values(keys, ("id", "label"))
    # Visitors see ids, and a server's address is not for them.
    implied = fields.get("remote_model", "") if fields.get("remote") else stem(fields.get("source", ""))
    name = own.get("id") or slug(own.get("label") or implied)
    if not name:
        node.refuse("this needs an id. Add a line such as `id: my-name`.")
    return {"id": _claim(name, keys.get("id", node), taken), "label": own.get("label", name)}


def _run(node: Node, run_ids: dict[str, int], names: dict[str, int]) -> Run:
    keys = _keys(node, _RUN_KEYS, "a run")
    inherited = _inherit({}, keys)
    run = _identity(node, keys, inherited, run_ids) | _values(keys, ("description",))
    stages: list[Stage] = []
    defaults: dict[str | None, dict[str, Any]] = {}  # by stage
    listed: list[tuple[Node, str | None]] = []  # each checkpoint, and the stage that it is written under
    stage_ids: dict[str, int] = {}
    for item in _items(keys, "stages"):
        stage_keys = _keys(item, _STAGE_KEYS, "a stage")
        stage = Stage(**_identity(item, stage_keys, {}, stage_ids), **_values(stage_keys, ("log",)))
        stages.append(stage)
        defaults[stage.id] = _inherit(inherited, stage_keys)
        listed += [(checkpoint, stage.id) for checkpoint in _items(stage_keys, "checkpoints")]
    if log := _values(keys, ("log",)):
        if stages:
            keys["log"].refuse("a run has either `log` or `stages`. Move this log into its stage.")
        stages = [ONLY_STAGE.model_copy(update=log)]
    defaults = defaults or {stages[0].id if stages else None: inherited}
    listed += [(checkpoint, inherited.get("stage")) for checkpoint in _items(keys, "checkpoints")]

    if listed:
        entries = tuple(_entry(item, run["id"], stage_id, defaults, names) for item, stage_id in listed)
        return Run(**run, stages=tuple(stages), checkpoints=entries)
    if "source" not in inherited:
        node.refuse(
            f"the run {quoted(run['id'])} is empty. Give it `checkpoints:`, or a `source:` to search."
        )
    if stage_ids or "stage" in inherited:
        node.refuse("a run that is discovered finds its own stages. Use `log:`, or list its checkpoints.")
    _check_together(node, keys, inherited)
    source = inherited.pop("source")
    return Run(**run, stages=tuple(stages), source=source, defaults=inherited)


def _entry(
    node: Node, run: str, stage: str | None, defaults: dict[str | None, dict[str, Any]], names: dict[str, int]
) -> Entry:
    keys = {"source": node} if isinstance(node.value, str) else _keys(node, CHECKPOINT_FIELDS, "a checkpoint")
    stage = _values(keys, ("stage",)).get("stage", stage)
    stages = [name for name in defaults if name]
    if stage is None and len(defaults) > 1:
        node.refuse(f"this run has several stages. Add `stage:` with one of {', '.join(stages)}.")
    if stage is None:
        stage = next(iter(defaults))
    if stage not in defaults:
        keys.get("stage", node).refuse(
            f"this run has no stage {quoted(stage)}. {suggestion(str(stage), stages)}"
        )
    fields = _inherit(defaults[stage], keys) | _values(keys, ("aliases",))
    if "source" not in fields:
        node.refuse("this checkpoint has no source. Add `source:` with a path, hf://owner/repo or a URL.")
    _check_together(node, keys, fields)
    if fields.get("remote"):
        fields.setdefault("kind", "chat")
    fields |= _identity(node, keys, fields, names)
    for alias in fields.get("aliases", ()):
        _claim(alias, keys["aliases"], names)
    return Entry(**fields | {"run": run, "stage": stage})
