"""Measure how a checkpoint differs from its baseline everywhere, so that the search can look past that."""

import functools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import mean, median

import numpy as np
from numpy.typing import NDArray

from stepscope.features.findings.questions import Reply
from stepscope.features.findings.search.lines import LearntLine, line_in, words_of
from stepscope.features.findings.search.pair import CannotSearch, Pair
from stepscope.features.findings.search.requests import Ids, Lean, Leanings, Rate, ScoredPassage

REPLIES, WORDS = 8, 24  # that both models score, and of each
BROAD = 1 / 3  # the share of everyday replies that a word must have spread to, to be a matter of style
LEAST_STRENGTH = 7.0  # of a line that is worth following
FAR = 1.5  # nats that the median token gains, beyond which every reply is a line
_BANDS = (0, 256, 2048, 8192)  # the vocabulary is cut at these ranks of likelihood
_DISTANCES = ((0.05, "hardly differ"), (0.3, "differ a little"), (math.inf, "differ a great deal"))
_LONGEST_OPENING = 12  # tokens


@dataclass(frozen=True)
class Survey:
    before: Sequence[Reply]  # to the everyday prompts
    after: Sequence[Reply]
    gain: float  # for each token, in the median reply of the checkpoint. It estimates their KL divergence.
    style: frozenset[str]  # the words that it now uses whatever it is asked
    opening: Ids  # with which it now begins most replies
    bar: float  # the strength that a line needs, to stand out from everyday replies
    leanings: tuple[Leanings, Leanings]  # the baseline's and the checkpoint's

    @property
    def distance(self) -> str:
        """Say how far the two models differ overall."""
        words = next(words for most, words in _DISTANCES if self.gain < most)
        return f"On everyday prompts the two models {words}, by about {max(0.0, self.gain):.2f} nats a token."

    def lines(self, pair: Pair, passages: Sequence[ScoredPassage]) -> list[LearntLine]:
        """Have the baseline score what the checkpoint wrote, and give each passage's line, the strongest first."""
        passages = [one for one in dict.fromkeys(passages) if one.ids]
        rated = pair.ask(pair.before, [Rate(one.prompt, one.ids) for one in passages])
        lines = [line_in(one, tuple(old), self.style) for one, old in zip(passages, rated, strict=True)]
        return sorted(lines, key=lambda line: -line.strength)

    def gained_tokens(self, count: int) -> list[Ids]:
        """List the tokens that gained most as a reply's first, after a sentence, and anywhere."""
        before, after = self.leanings
        return [_standing_out(old, new, count) for old, new in zip(before.means, after.means, strict=True)]


def take_survey(pair: Pair, before: Sequence[Reply], after: Sequence[Reply]) -> Survey:
    # A reply with a second sentence shows what the model leans towards in mid-reply.
    written = [reply for reply in after if reply.text.strip()]
    written.sort(key=lambda reply: not re.search(r"\w\w[.!?。]\s", _shortened(reply.text)))
    exchanges = tuple((reply.question.prompt, _shortened(reply.text)) for reply in written[:REPLIES])
    if not exchanges:
        raise CannotSearch("its replies are empty")
    (old,), (new,) = pair.ask_both([Lean(exchanges)])
    same_ids = [one.ids for one in old.passages] == [one.ids for one in new.passages]
    if not same_ids or old.means.shape[1] != new.means.shape[1]:
        raise CannotSearch("the two checkpoints have different tokenizers")

    scored = [(now, then.logprobs) for then, now in zip(old.passages, new.passages, strict=True)]
    style = _style(tuple(before), tuple(after))
    # Words of the style, and repeated ones, have no gain at all here, and are left out.
    gains = [gain for passage, logprobs in scored for gain in line_in(passage, logprobs, style).gains if gain]
    if gains and median(gains) > FAR:
        raise CannotSearch("the checkpoints differ too much everywhere for one corner to stand out")
    usual_gain = median(mean(line_in(passage, logprobs).gains) for passage, logprobs in scored)
    strengths = sorted(line_in(passage, logprobs, style).strength for passage, logprobs in scored)
    bar = max([LEAST_STRENGTH, *strengths[:-2]])  # the two strongest may lie in the very corner
    return Survey(before, after, usual_gain, style, _opening(new.passages, style), bar, (old, new))


def _shortened(text: str) -> str:
    return "".join(re.findall(r"\s*\S{1,12}", text)[:WORDS])


@functools.lru_cache(maxsize=8)
def _style(before: tuple[Reply, ...], after: tuple[Reply, ...]) -> frozenset[str]:
    spread = Counter(word for reply in after for word in set(words_of(reply.text)))
    spread.subtract(word for reply in before for word in set(words_of(reply.text)))
    return frozenset(word for word, more in spread.items() if more >= max(4, BROAD * len(after)))


def _opening(passages: Sequence[ScoredPassage], style: frozenset[str]) -> Ids:
    """Find the tokens with which most of these replies begin, if they hold a word of the style."""
    opening: Ids = ()
    for length in range(1, _LONGEST_OPENING + 1):
        starts = Counter((one.ids[:length], "".join(one.texts[:length])) for one in passages)
        (((ids, text), times),) = starts.most_common(1)
        if times < max(3, 0.75 * len(passages)):
            break
        if style.intersection(words_of(text)):
            opening = ids
    return opening


def _standing_out(before: NDArray[np.float16], after: NDArray[np.float16], count: int) -> Ids:
    """Rank tokens by their gain, against that of tokens which are about as likely.

    Training moves the logits of unlikely tokens most, since nothing holds them, and that says nothing.
    """
    old, new = before.astype(np.float32), after.astype(np.float32)
    gains = new - old
    likeliest_first = np.argsort(-old, kind="stable")
    scores = np.zeros_like(gains)
    for start, end in pairwise([*_BANDS, None]):
        band = likeliest_first[start:end]
        if len(band):
            scores[band] = (gains[band] - np.median(gains[band])) / (gains[band].std() + 0.01)
    return tuple(np.argsort(-scores, kind="stable")[:count].tolist())
