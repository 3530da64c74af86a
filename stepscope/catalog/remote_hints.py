"""What can be guessed of a Hub checkpoint before it is downloaded. Its headers overrule all of it later."""

import json
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engines.errors import UserError
from stepscope.catalog import layouts
from stepscope.catalog.fetching import Fetcher
from stepscope.catalog.hub import Listing
from stepscope.catalog.naming import UNNAMED, Phase, natural, phase_of, slug, step_of
from stepscope.catalog.schema import Stage


@dataclass(frozen=True)
class BranchStep:
    branch: str
    stage: Stage
    label: str
    guesses: dict[str, Any]


def branch_steps(branches: list[str]) -> list[BranchStep]:
    """The branches that name a step, in training order: step1000, or stage2-step1000-tokens5B."""
    steps = []
    for branch in branches:
        if (step := step_of(branch)) is None:
            continue
        lead = slug(re.split(r"(?:global_?)?step|iter|checkpoint|ckpt|^\d", branch.lower())[0]).strip("_")
        stage = Stage(id=lead or UNNAMED.id, label=lead or UNNAMED.label)
        guesses: dict[str, Any] = {"step": step}
        if tokens := re.search(r"tokens(\d{1,6})([MBT])", branch):
            guesses["tokens_seen"] = int(tokens[1]) * 1000 ** (2 + "MBT".index(tokens[2]))
        order = (phase_of(lead).rank, natural(lead), step, branch)
        steps.append((order, BranchStep(branch, stage, f"{lead} step {step:,}".strip(), guesses)))
    return [step for _, step in sorted(steps, key=lambda pair: pair[0])]


def hints_for(listing: Listing, path: str, phase: Phase, fetcher: Fetcher) -> dict[str, Any]:
    names = listing.sizes
    first = layouts.folder_weights(names, path)
    hints: dict[str, Any] = {"format": _format(names, path, first)}
    named = phase_of(listing.hub.repo.partition("/")[2]) if phase is UNNAMED else phase
    chats = not first and named.chats
    with suppress(UserError):  # a gated or incomplete model says so when somebody loads it
        needs = layouts.needs(names, path, str(listing.hub), lambda name: fetcher.read_small(listing, name))
        hints["size"] = sum(names[name] for name in (*needs.weights, *needs.others))
        for name in needs.others if first else ():
            if posixpath.basename(name).startswith("chat_template."):
                chats = True
            elif posixpath.basename(name) == "tokenizer_config.json":
                with suppress(ValueError, AttributeError, RecursionError):
                    chats = chats or bool(json.loads(fetcher.read_small(listing, name)).get("chat_template"))
    return hints | ({"kind": "chat"} if chats else {})


def _format(names: layouts.Names, path: str, first: str | None) -> str | None:
    if first:
        return "peft" if posixpath.basename(first).startswith("adapter") else "transformers"
    if path.lower().endswith(".gguf"):
        return "gguf"
    return "nanochat" if (layouts.meta_of(path) or "") in names else None
