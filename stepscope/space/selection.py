"""Which runs a Space offers, as a registry that no longer depends on searching this machine."""

from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from engines.errors import UserError
from stepscope.catalog import Catalog, Entry, Registry, Run
from stepscope.catalog.fields import parse_options
from stepscope.space.carrying import local


def of_sources(catalog: Catalog, sources: Sequence[str]) -> Registry:
    """Only what the sources hold."""
    ids = {entry.id for source in sources for entry in catalog.add_all(source)}
    known, runs = catalog.registry, []
    for run in known.runs:
        if entries := tuple(entry for entry in run.checkpoints if entry.id in ids):
            stages = tuple(stage for stage in run.stages if any(e.stage == stage.id for e in entries))
            runs.append(run.model_copy(update={"checkpoints": entries, "stages": stages, "source": None}))
    opening = tuple(name for name in known.selection if name in ids)
    preload = tuple(name for name in opening if local(catalog.get(name).source))
    return Registry(runs=tuple(runs), selection=opening, preload=preload)


def of_registry(catalog: Catalog, stated: Registry, options: Mapping[str, str]) -> Registry:
    """All of it. A folder's checkpoints are listed; a Hub repository is still searched when the Space starts."""
    fields = parse_options(options)
    offered = {entry.id for run in catalog.registry.runs for entry in run.checkpoints}
    listed = {run.id for run in stated.runs if run.checkpoints}
    discovered = [run for run in catalog.registry.runs if run.id not in listed and run.checkpoints]

    def settled(entry: Entry) -> Entry:
        """With the step and kind that files which stay behind, such as trainer_state.json, tell."""
        is_known = entry.id in offered and local(entry.source)
        return catalog.get(entry.id) if is_known else entry.model_copy(update=fields)

    runs: list[Run] = []
    for run in stated.runs:
        if not run.source:
            runs.append(run.model_copy(update={"checkpoints": tuple(map(settled, run.checkpoints))}))
        elif not (folder := local(run.source)):
            runs.append(run.model_copy(update={"defaults": run.defaults | fields}))
        elif found := [one for one in discovered if Path(one.checkpoints[0].source).is_relative_to(folder)]:
            taken = {one.id for one in runs}  # a folder may hold several runs, and another stated folder too
            runs += [one.model_copy(update={"source": None}) for one in found if one.id not in taken]
        else:
            raise UserError(
                f"The run {run.id} has no checkpoint in {run.source}. Check it, or remove the run."
            )
    return stated.model_copy(update={"runs": tuple(runs)})


def advice(registry: Registry) -> list[str]:
    """What the owner must know before others can read this registry. A password in it is refused."""
    lines = []
    for run in registry.runs:
        addresses = [(entry.id, entry.source) for entry in run.checkpoints]
        for name, address in [
            *addresses,
            *((run.id, stage.log) for stage in run.stages),
            (run.id, run.source),
        ]:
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
