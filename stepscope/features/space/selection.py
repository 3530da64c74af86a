"""Which runs a Space offers, as a registry that no longer depends on searching this machine."""

from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from engines.errors import UserError
from stepscope.catalog import Entry, Registry, TrainingRun
from stepscope.catalog.registry.file import parse_options
from stepscope.features.space.copy_files import local
from stepscope.service import Service


def of_sources(service: Service, sources: Sequence[str]) -> Registry:
    """Only what the sources hold. An `opt_in` entry must be named itself, and not only by its run."""
    found = service.add(*sources, with_base=True)
    ids = {entry.id for entry in found if not entry.opt_in or {entry.id, *entry.aliases} & set(sources)}
    known, runs = service.registry, []
    for run in known.runs:
        if entries := tuple(_offered(entry) for entry in run.checkpoints if entry.id in ids):
            stages = tuple(stage for stage in run.stages if any(e.stage == stage.id for e in entries))
            runs.append(run.model_copy(update={"checkpoints": entries, "stages": stages, "source": None}))
    opening = tuple(name for name in known.selection if name in ids)
    preload = tuple(name for name in opening if local(service.entry(name).source))
    return Registry(runs=tuple(runs), selection=opening, preload=preload)


def _offered(entry: Entry) -> Entry:
    return entry.model_copy(update={"opt_in": False}) if entry.opt_in else entry


def _is_withheld(entry: Entry) -> bool:
    """An `opt_in` entry on the Hub stays as it is: it brings no file."""
    parts = (entry.source, entry.tokenizer, entry.base)
    return entry.opt_in and bool(entry.loader or any(map(local, parts)))


def of_registry(service: Service, stated: Registry) -> Registry:
    """All of it. A folder's checkpoints are listed; a Hub repository is still searched when the Space starts."""
    fields = parse_options(service.settings.options)
    offered = {entry.id for entry in service.entries}
    listed = {run.id for run in stated.runs if run.checkpoints}
    discovered = [run for run in service.registry.runs if run.id not in listed and run.checkpoints]

    def settled(entry: Entry) -> Entry:
        """With the step and kind that files which stay behind, such as trainer_state.json, tell."""
        is_known = entry.id in offered and local(entry.source)
        return service.entry(entry.id) if is_known else entry.model_copy(update=fields)

    runs: list[TrainingRun] = []
    for run in stated.runs:
        if not run.source:
            if entries := tuple(settled(entry) for entry in run.checkpoints if not _is_withheld(entry)):
                stages = tuple(s for s in run.stages if any(e.stage in (s.id, None) for e in entries))
                runs.append(run.model_copy(update={"checkpoints": entries, "stages": stages}))
        elif not (folder := local(run.source)):
            runs.append(run.model_copy(update={"defaults": run.defaults | fields}))
        elif found := [one for one in discovered if Path(one.checkpoints[-1].source).is_relative_to(folder)]:
            taken = {one.id for one in runs}  # a folder may hold several runs, and another stated folder too
            runs += [one.model_copy(update={"source": None}) for one in found if one.id not in taken]
        elif not run.defaults.get("opt_in"):
            raise UserError(
                f"The run {run.id} has no checkpoint in {run.source}. Check it, or remove the run."
            )
    if not runs:
        raise UserError("Every checkpoint in the registry is opt_in. Name those that the Space should offer.")
    gone = {
        name for run in stated.runs for e in run.checkpoints if _is_withheld(e) for name in (e.id, *e.aliases)
    }
    settings: dict[str, object] = {
        key: tuple(name for name in names if name not in gone)
        for key in ("selection", "download", "preload")
        if (names := getattr(stated, key))
    }
    settings |= {"default_model": None} if stated.default_model in gone else {}
    return stated.model_copy(update={"runs": tuple(runs), **settings})


def advice(registry: Registry) -> list[str]:
    """What the owner must know before others can read this registry. A password in it is refused."""
    lines = []
    for run in registry.runs:
        addresses = [(entry.id, entry.source) for entry in run.checkpoints]
        logs = [(run.id, stage.log) for stage in run.stages]
        for name, address in [*addresses, *logs, (run.id, run.source)]:
            if not address or not address.startswith(("http://", "https://")):
                continue
            url = urlsplit(address)
            if url.password:
                raise UserError(
                    f"The address of {name} holds a password, and a Space's registry can be read. "
                    "Remove it; a remote model's key goes in the variable that `api_key_env` names."
                )
            if _is_private(url.hostname or ""):
                lines.append(f"{name} is at an address on your own network, which a Space cannot reach.")
            elif url.query:
                lines.append(f"The address of {name} has a query, which whoever can open the Space can read.")
        variables = [entry.api_key_env for entry in run.checkpoints if entry.api_key_env]
        lines += [f"Add the secret {variable} in the Space's settings." for variable in variables]
    return list(dict.fromkeys(lines))


def _is_private(host: str) -> bool:
    try:
        return ip_address(host).is_private
    except ValueError:
        return host == "localhost"
