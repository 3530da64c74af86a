"""Which served copies a review checks, and what else each of them may turn out to be."""

import os
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from engines.errors import UserError
from engines.spec import ADAPTERS
from stepscope.catalog.errors import quoted
from stepscope.catalog.naming import stem, step_of
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.sources import Url, parse_source
from stepscope.features.findings.finding import listed
from stepscope.features.findings.series import Copy, ReviewedCheckpoint, Series
from stepscope.features.findings.served.prompts import question
from stepscope.service import Service, remote

# Never OPENAI_API_KEY, which would go to whatever address was typed.
KEY_VARIABLE = "STEPSCOPE_SERVED_KEY"
MOST_LISTED = 20

Pair = tuple[Entry, Entry]  # a checkpoint, and its served copy


def is_address(service: Service, name: str) -> bool:
    """Tell whether a source is a server's address, unless `--option remote` makes that a checkpoint of its own."""
    if not name.startswith(("http://", "https://")) or service.settings.options.get("remote"):
        return False
    source = parse_source(name)
    return isinstance(source, Url) and not source.name.lower().endswith(".gguf")


def served_entry(address: str, before: Sequence[Sequence[Entry]]) -> Entry:
    """Describe the model at `URL` or `URL#NAME`, as a copy of the last checkpoint of the groups before it.

    The server is asked for its models and for one token now, so that a mistake shows before anything long has run.
    """
    source, _, name = address.partition("#")
    if not isinstance(parse_source(source), Url):
        raise UserError("A served model is named by its server's address, like http://localhost:8000/v1.")
    entries = [entry for group in before for entry in group]
    original = next((entry for entry in reversed(entries) if not entry.remote), None)
    if not original:
        raise UserError("Name the checkpoint that the server should be running before the server's address.")
    number = 1 + len([entry for entry in entries if entry.copy_of])
    entry = Entry(
        id="served" if number == 1 else f"served-{number}",
        label="the served model",
        source=source,
        remote="openai",
        api_key_env=KEY_VARIABLE if os.environ.get(KEY_VARIABLE) else None,
        copy_of=original.id,
        run=original.run,
        stage=original.stage,
        kind=original.kind,
    )
    if any(other.id == entry.id for other in entries):
        entry = entry.model_copy(update={"id": f"{entry.id}@server"})
    try:
        entry = _with_model(entry, _chosen_model(remote.models_at(entry), unquote(name)))
        remote.run(entry, question(entry, "Hello", max_tokens=1), lambda _: None, threading.Event())
    except remote.KeyRefused:
        raise UserError(f"The server wants a key, or another one. Put it in {KEY_VARIABLE}.") from None
    return entry


def _with_model(entry: Entry, model: str) -> Entry:
    # llama-server names a model by its file's path, which is not for whoever reads the review.
    shown = re.split(r"[/\\]", model)[-1][:80]
    label = f"{shown} (served)" if shown else entry.label
    return entry.model_copy(update={"remote_model": model or None, "label": label})


def _chosen_model(offered: Sequence[str], name: str) -> str:
    if not offered:
        return name
    if not name and len(offered) == 1:
        return offered[0]
    for spelling in (name, f"{name}:latest"):
        if spelling in offered:
            return spelling
    names = listed([quoted(one) for one in offered[:MOST_LISTED]])
    problem = f"has no model called {quoted(name)}" if name else f"has {len(offered)} models"
    raise UserError(f"The server {problem}. Name one after its address, as in URL#NAME. It offers {names}.")


def served_copies(service: Service, entries: Sequence[Entry]) -> list[Pair]:
    """List the served copies of these checkpoints: those among them, and those anywhere in the registry."""
    registered = [entry for run in service.registry.runs for entry in run.checkpoints]
    copies = {entry.id: entry for entry in (*registered, *entries) if entry.copy_of}
    # A run's id stands for its last checkpoint.
    ids = {entry.run: entry.id for entry in registered if not entry.remote}
    ids |= {name: entry.id for entry in entries for name in (entry.id, *entry.aliases)}
    originals = {entry.id: entry for entry in entries if not entry.remote}
    pairs = []
    for copy in copies.values():
        original = originals.get(ids.get(copy.copy_of or "", ""))
        if original:
            pairs.append((original, copy))
    return pairs


def without_copies(groups: Sequence[Sequence[Entry]], pairs: Sequence[Pair]) -> list[list[Entry]]:
    copies = {copy.id for _, copy in pairs}
    kept = ([entry for entry in group if entry.id not in copies] for group in groups)
    return [group for group in kept if group]


def with_rivals(service: Service, pair: Copy, series: Series) -> Copy:
    """Tell a served copy what else its server may be running. Any other copy is left as it is."""
    if not pair.copy.entry.remote:
        return pair
    bare_base = None
    if pair.base and pair.base.entry.format in ADAPTERS:
        spec = service.catalog.local_spec(pair.base.entry)
        bare_base = ReviewedCheckpoint(service.catalog.base_entry(pair.base.entry, spec)) if spec else None
    return replace(pair, bare_base=bare_base, run=_run_of(service, pair.original, series))


def _run_of(service: Service, original: ReviewedCheckpoint, series: Series) -> list[ReviewedCheckpoint]:
    """List the checkpoints that were saved with this one, or else named with it. Nothing is downloaded for them."""
    named = {one.entry.source: one for one in series.checkpoints if one.is_on_disk and not one.entry.remote}
    entry = original.entry
    registered = [one for run in service.registry.runs if run.id == entry.run for one in run.checkpoints]
    saved = [one for one in registered if one.step and not one.remote and one.id != entry.id]
    saved = registered if saved else _saved_beside(service, entry)
    here = [one for one in saved if not one.remote and (one.source in named or service.catalog.is_local(one))]
    in_order = [named.pop(one.source, ReviewedCheckpoint(one)) for one in here if not one.before_training]
    return [*named.values(), *in_order]


def _saved_beside(service: Service, entry: Entry) -> list[Entry]:
    """Find a lone `checkpoint-48` and the likes of `checkpoint-40` beside it, in the order of their steps."""
    path = parse_source(entry.source)
    if not isinstance(path, Path) or step_of(stem(path.name)) is None:
        return [entry]
    pattern = r"\d+".join(map(re.escape, re.split(r"\d+", path.name)))
    found = {path: entry}
    with suppress(OSError):
        for other in path.parent.iterdir():
            if other != path and re.fullmatch(pattern, other.name):
                with suppress(UserError):  # it may be half saved, or no checkpoint at all
                    found[other] = service.catalog.add(str(other))
    return [found[place] for place in sorted(found, key=lambda place: step_of(stem(place.name)) or 0)]
