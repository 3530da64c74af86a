"""What a server is asked: our own prompts, the run's public examples, and prompts that the base invents.

No row of a suite or of the training data is among them. Nor does the checkpoint invent any, since it could recite one.
"""

import math
from dataclasses import replace

from engines.events import Generate, Sampling, Scored
from stepscope.catalog.registry.schema import Entry
from stepscope.components.available import own_examples
from stepscope.features.findings.copies import ODD_TEXT, need
from stepscope.features.findings.questions import fact_questions, open_questions
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.series import Copy, ReviewedCheckpoint
from stepscope.features.findings.served.probes import AskCheckpoint, ExpectFirst, InventPrompt
from stepscope.service import Ask
from stepscope.service.requests import to_generate

TOKENS, LONG_TOKENS = 40, 512  # of a reply
OF_EACH_SET = 8  # of the everyday prompts, and of the facts, whose replies are short enough to end
EXAMPLES = 8
INVENTED = 256
PARTING = 16


def question(entry: Entry, prompt: str, *, system: str = "", max_tokens: int = TOKENS) -> Generate:
    """Make the request for a prompt's likeliest reply, which suits the checkpoint and its server alike."""
    ask = Ask(entry.id, prompt, Sampling(max_tokens, temperature=0), system, routes=False, by_owner=True)
    # A server stops a completer at the end of its document. With tools, it would rewrite the calls in a reply.
    return replace(to_generate(entry, ask), tools="", strict=entry.kind == "completer")


def usual(entry: Entry) -> list[str]:
    shipped = [*open_questions(entry.kind)[:OF_EACH_SET], *fact_questions(entry.kind)[:OF_EACH_SET]]
    prompts = [*own_examples(entry)[:EXAMPLES], *(one.prompt for one in shipped), ODD_TEXT.strip()]
    return list(dict.fromkeys(prompts))


def to_see_endings(entry: Entry) -> list[str]:
    """List some more prompts that have short answers."""
    return [one.prompt for one in fact_questions(entry.kind)[OF_EACH_SET : OF_EACH_SET + 4]]


def parting(reading: Reading, pair: Copy, rival: ReviewedCheckpoint) -> list[str]:
    """Find more prompts by which to tell the checkpoint from a rival.

    Against a base, they are those to which the two begin their replies least alike. Two checkpoints of a run differ
    a little everywhere, so any will do.
    """
    entry = pair.original.entry
    if rival not in (pair.base, pair.bare_base):
        return [one.prompt for one in open_questions(entry.kind)[OF_EACH_SET : OF_EACH_SET + 2 * PARTING]]
    shipped = [one.prompt for one in (*open_questions(entry.kind), *fact_questions(entry.kind))]
    asked = {*usual(entry), *to_see_endings(entry), ""}
    candidates = dict.fromkeys([*own_examples(entry), *shipped, *_invented(reading, pair)])
    prompts = [prompt for prompt in candidates if prompt not in asked]
    requests = [ExpectFirst(question(entry, prompt)) for prompt in prompts]
    reading.need(rival, requests)  # in the same round
    ours, theirs = need(reading, pair.original, requests), need(reading, rival, requests)
    distances = dict(zip(prompts, map(_moved_probability, ours, theirs), strict=True))
    return sorted(prompts, key=lambda prompt: -distances[prompt])[:PARTING]


def _invented(reading: Reading, pair: Copy) -> list[str]:
    entry, base = pair.original.entry, pair.bare_base or pair.base
    if not base:
        return []
    example = open_questions(entry.kind)[0].prompt
    (own,) = need(reading, pair.original, [AskCheckpoint(question(entry, example))])
    opening = own.prompt.rpartition(example)[0]
    return need(reading, base, [InventPrompt(opening, seed) for seed in range(INVENTED)])


def _moved_probability(first: Scored, second: Scored) -> float:
    """Measure how much probability two models put on different first tokens, from 0 to 1."""
    ones, others = (
        {one.id: math.exp(one.logprob) for one in side.alternatives[0]} for side in (first, second)
    )
    return sum(abs(ones.get(token, 0) - others.get(token, 0)) for token in ones | others) / 2
