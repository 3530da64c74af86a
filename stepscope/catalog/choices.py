"""The registry's settings that name checkpoints, resolved to ids that exist."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from stepscope.catalog.errors import quoted, suggestion
from stepscope.catalog.schema import Entry, Registry


def resolve(
    stated: Registry, by_name: Mapping[str, Entry], given: Sequence[Entry], withheld: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """The settings, and a message for each name that is unknown. `given` is what the owner's sources hold."""
    problems = []

    def ids(setting: str, names: Sequence[str]) -> tuple[str, ...]:
        for name in names:
            if name in withheld:
                problems.append(
                    f"{setting}: {name} is opt_in. Name it on the command line, or remove opt_in."
                )
            elif name not in by_name:
                problems.append(
                    f"{setting}: no checkpoint has the id {quoted(name)}. {suggestion(name, by_name)}"
                )
        return tuple(by_name[name].id for name in names if name in by_name)

    everything = list({entry.id: entry for entry in by_name.values()}.values())
    given_ids = {entry.id for entry in given}
    opening = [entry.id for entry in _early_and_late(given or everything)]
    named = ids("default_model", [stated.default_model] if stated.default_model else [])
    default = [
        *(name for name in named if name in given_ids),
        *(entry.id for entry in given if entry.kind == "chat"),
        *named,
        *(entry.id for entry in everything if entry.kind == "chat"),
        *reversed(opening),
    ]
    selection = ids("selection", stated.selection)
    if given and given_ids.isdisjoint(selection):
        selection = ()  # whoever names sources came to see those
    whole = [by_name[name] for name in ids("download", stated.download)]
    for entry in whole:
        if entry.expert_cache:
            problems.append(f"download: {entry.id} has an expert_cache, so it is fetched only as it is used.")
    settings = {
        "default_model": default[0] if default else None,
        "selection": selection or tuple(opening),
        "download": tuple(entry.id for entry in whole if not (entry.expert_cache or entry.remote)),
        "preload": ids("preload", stated.preload),
    }
    return settings, problems


def _early_and_late(entries: Sequence[Entry]) -> list[Entry]:
    """Of the first run; or the first two checkpoints, where that run has only one."""
    run = [entry for entry in entries if entry.run == entries[0].run]
    stage = [entry for entry in run if entry.stage == run[0].stage]
    run = stage if len(stage) > 1 else run  # one prompt should suit both
    if len(run) < 2:
        return list(entries[:2])
    trained = [entry for entry in run[:-1] if entry.step != 0]  # step 0 writes noise
    return [(trained or run)[0], run[-1]]
