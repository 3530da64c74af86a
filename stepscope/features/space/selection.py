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
    """A registry of only what the sources hold. An `opt_in` entry must be named itself, not only by its run."""
    found = service.add(*sources, with_base=True)
    ids = {entry.id for entry in found if not entry.opt_in or {entry.id, *entry.aliases} & set(sources)}
    runs = []
    for run in service.registry.runs:
        entries = tuple(_opted_in(entry) for entry in run.checkpoints if entry.id in ids)
        if entries:
            stages = tuple(stage for stage in run.stages if any(e.stage == stage.id for e in entries))
            runs.append(run.model_copy(update={"checkpoints": entries, "stages": stages, "source": None}))
    opening = tuple(name for name in service.registry.selection if name in ids)
    preload = tuple(name for name in opening if local(service.entry(name).source))
    story = next((run.id for run in runs if run.id == service.registry.story), None)
    return Registry(runs=tuple(runs), selection=opening, story=story, preload=preload)


def _opted_in(entry: Entry) -> Entry:
    return entry.model_copy(update={"opt_in": False}) if entry.opt_in else entry


def _is_withheld(entry: Entry) -> bool:
    """Whether it is `opt_in` and has files here. One on the Hub stays as it is, since it brings no file."""
    parts = (entry.source, entry.tokenizer, entry.base)
    return entry.opt_in and bool(entry.loader or any(map(local, parts)))


def _listed_run(service: Service, run: TrainingRun) -> list[TrainingRun]:
    """A run that lists its checkpoints, without those that are withheld. Nothing is left if all are."""
    options = parse_options(service.settings.options)
    known = {entry.id for entry in service.entries}
    entries = []
    for entry in run.checkpoints:
        if _is_withheld(entry):
            continue
        if entry.id in known and local(entry.source):
            # This one has the step and kind that are told by files which stay behind, such as trainer_state.json.
            entries.append(service.entry(entry.id))
        else:
            entries.append(entry.model_copy(update=options))
    if not entries:
        return []
    stages = tuple(stage for stage in run.stages if any(e.stage in (stage.id, None) for e in entries))
    return [run.model_copy(update={"checkpoints": tuple(entries), "stages": stages})]


def _searched_runs(service: Service, run: TrainingRun, stated: Registry) -> list[TrainingRun]:
    """The runs in a source. A folder's are listed now; a Hub repository is searched when the Space starts."""
    folder = local(run.source)
    if not folder:
        return [run.model_copy(update={"defaults": run.defaults | parse_options(service.settings.options)})]
    listed = {one.id for one in stated.runs if one.checkpoints}
    found = [
        one.model_copy(update={"source": None})
        for one in service.registry.runs
        if one.id not in listed
        and one.checkpoints
        and Path(one.checkpoints[-1].source).is_relative_to(folder)
    ]
    if not found and not run.defaults.get("opt_in"):
        raise UserError(f"The run {run.id} has no checkpoint in {run.source}. Check it, or remove the run.")
    return found


def of_registry(service: Service, stated: Registry) -> Registry:
    """The whole registry, but for the `opt_in` checkpoints whose files are here."""
    runs: dict[str, TrainingRun] = {}  # by id, since one stated folder may lie inside another
    for run in stated.runs:
        for found in _searched_runs(service, run, stated) if run.source else _listed_run(service, run):
            runs.setdefault(found.id, found)
    if not runs:
        raise UserError("Every checkpoint in the registry is opt_in. Name those that the Space should offer.")
    withheld = [entry for run in stated.runs for entry in run.checkpoints if _is_withheld(entry)]
    gone = {name for entry in withheld for name in (entry.id, *entry.aliases)}
    changes: dict[str, object] = {"runs": tuple(runs.values())}
    for setting in ("selection", "download", "preload"):
        names = getattr(stated, setting)
        if names:
            changes[setting] = tuple(name for name in names if name not in gone)
    if stated.story not in runs:
        changes["story"] = None
    if stated.default_model in gone:
        changes["default_model"] = None
    return stated.model_copy(update=changes)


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
