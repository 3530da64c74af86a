"""What replies and scores read from logits: a token, its probability, and the likeliest others.

Logits stay where their runtime left them, and only these few numbers come back. This file has the contract, and
the readout of logits that are in numpy. `device_readout.py` does the same sums in torch, for many rows at once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from engines.events import Candidate, Sampling
from engines.generation.sampling import choose, exaggerated, log_softmax, steered, top_ids
from engines.runtimes.base import Chunk, Logits, Runtime
from engines.spec import SCORED_ROWS
from engines.tokenizers.base import Tokenizer

Rows = Any  # logits or log-probabilities, in the readout's own kind of array


class Draw(NamedTuple):
    """All that the choice of one reply's next token depends on."""

    logits: Rows  # (vocabulary,)
    sampling: Sampling
    prompt: Sequence[int]
    written: Sequence[int]
    forced: int | None = None  # the token to take, whatever is drawn
    alternatives: int | None = None  # measure its probability, and this many of the likeliest
    before: Rows | None = None  # to exaggerate from, by `strength`
    strength: float = 0.0
    wants_margin: bool = False


class Pick(NamedTuple):
    """A token that was drawn or scored. Its figures are the model's own, before any setting."""

    id: int
    logprob: float = 0.0
    likeliest: tuple[tuple[int, float], ...] = ()  # ids and their log-probabilities
    margin: float = 0.0  # of the likeliest token over the next, in nats

    def alternatives(self, tokenizer: Tokenizer) -> tuple[Candidate, ...]:
        ranked = sorted(self.likeliest, key=lambda pair: (-pair[1], pair[0]))
        return tuple(
            Candidate(i, tokenizer.piece(i), logprob) for i, logprob in ranked if np.isfinite(logprob)
        )


class Readout(Protocol):
    most_rows: int  # of logits that one text is scored by in a pass, so that memory does not grow with it

    def run(self, chunks: Sequence[Chunk]) -> Sequence[Rows]:
        """Make a forward pass, and return each chunk's logits. They are valid until the next."""

    def draw(self, draws: Sequence[Draw]) -> list[Pick | None]:
        """Choose each reply's next token. None stands for logits that are not numbers."""

    def score(self, logits: Rows, targets: Sequence[int], alternatives: int) -> list[Pick]:
        """Measure one given token in each row of (positions, vocabulary)."""

    def logprobs(self, logits: Rows) -> Rows:
        """Turn logits into log-probabilities in float32, which outlast the next pass."""

    def to_host(self, rows: Rows) -> Logits: ...


class HostReadout:
    most_rows = SCORED_ROWS // 2  # llama.cpp holds each twice, and a CPU gains little from more

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def run(self, chunks: Sequence[Chunk]) -> Sequence[Logits]:
        return self._runtime.forward(chunks)

    def draw(self, draws: Sequence[Draw]) -> list[Pick | None]:
        return [_drawn(draw) for draw in draws]

    def score(self, logits: Logits, targets: Sequence[int], alternatives: int) -> list[Pick]:
        return [_measured(row, target, alternatives) for row, target in zip(logits, targets, strict=True)]

    def logprobs(self, logits: Logits) -> Logits:
        return log_softmax(logits)

    def to_host(self, rows: Logits) -> Logits:
        return rows


def _drawn(draw: Draw) -> Pick | None:
    scores = draw.logits
    if draw.before is not None:
        scores = exaggerated(scores, draw.before, draw.strength, draw.written)
    scores = steered(scores, draw.sampling, draw.prompt, draw.written)
    token_id = choose(scores, draw.sampling, len(draw.written))
    if token_id is None:
        return None
    if draw.forced is not None:
        token_id = draw.forced
    pick = (
        Pick(token_id) if draw.alternatives is None else _measured(draw.logits, token_id, draw.alternatives)
    )
    if draw.wants_margin:
        pick = pick._replace(margin=float(np.ptp(draw.logits[top_ids(draw.logits, 2)])))
    return pick


def _measured(logits: Logits, token_id: int, alternatives: int) -> Pick:
    logprobs = log_softmax(logits)
    ids = top_ids(logprobs, alternatives).tolist() if alternatives else []
    return Pick(token_id, float(logprobs[token_id]), tuple((i, float(logprobs[i])) for i in ids))
