"""A Registry to YAML that load_registry reads back as the same thing."""

from typing import Any

import yaml
from pydantic import BaseModel

from stepscope.catalog.registry import VERSION
from stepscope.catalog.schema import Registry, Run

SIZES = ("size", "ram", "disk", "expert_cache", "expert_disk")
_UNITS = {"GB": 10**9, "MB": 10**6, "B": 1}


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)  # lists are indented under their key, as people write them

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if data.isprintable() else '"'  # a prompt's line breaks stay visible, as \n
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def dump_registry(registry: Registry) -> str:
    runs = [_run(run) for run in registry.runs]
    document = {"version": VERSION, **_stated(registry, "runs"), "runs": runs}
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def _run(run: Run) -> dict[str, Any]:
    written = _stated(run, "stages", "checkpoints", "defaults")
    if run.source:
        log = run.stages[0].log if run.stages else None
        return written | _plain({"log": log, **run.defaults})
    if run.stages:
        written["stages"] = [_stated(stage) for stage in run.stages]
    return written | {"checkpoints": [_stated(entry, "run") for entry in run.checkpoints]}


def _stated(model: BaseModel, *without: str) -> dict[str, Any]:
    """What was never set stays unwritten, so that the files still decide it."""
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
