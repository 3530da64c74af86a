"""How well a model explains a server's choices, and which of two models explains them better. Plain numbers only.

A server that gives probabilities is measured by them. One that gives only text has still told, at each place, which
token its model found likeliest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from engines.events import Candidate, Scored
from stepscope.features.findings.copies import LEAST_TRAINING, NEAR, AdapterShare
from stepscope.features.findings.served.transcript import Choice, ServedTokens, surely_spelt
from stepscope.features.findings.significance import deviations_for, sign_test

SAME = 5e-3  # the distance that a server's 16-bit arithmetic explains
LUCK = 1e-3  # the chance that a server seems to follow one model although it runs the other
_LEAST_PROBABILITY = 1e-6

Probabilities = NDArray[np.float64]


@dataclass(frozen=True)
class _Place:
    """What one model expected where the server made a choice."""

    reply: int
    choice: Choice
    logprob: float  # of that choice
    likeliest: Sequence[Candidate]
    earlier: Sequence[int]  # the ids before it, which are those that a penalty for repeating can lower
    is_sure: bool  # a server that ran this model would have spelt its text with these very tokens

    @property
    def regret(self) -> float:
        """Give the nats by which this model preferred another token."""
        return self.likeliest[0].logprob - self.logprob

    @property
    def regret_despite_penalty(self) -> float:
        fresh = (one.logprob for one in self.likeliest if one.id not in self.earlier)
        return max(0.0, next(fresh, -math.inf) - self.logprob)


class Fit:
    """One model's scores of all the lines."""

    def __init__(self, lines: Sequence[ServedTokens], scores: Sequence[Scored]) -> None:
        self.has_logprobs = any(choice.served for line in lines for choice in line.choices)
        self.places: list[_Place] = []
        for number, (line, scored) in enumerate(zip(lines, scores, strict=True)):
            sure = math.inf if self.has_logprobs else surely_spelt(scored)
            for choice in line.choices:
                at = choice.place
                earlier = scored.token_ids[: scored.start + at]
                self.places.append(
                    _Place(number, choice, scored.logprobs[at], scored.alternatives[at], earlier, at < sure)
                )
        # Where we too run in bfloat16, the two sides' errors add up.
        self.tolerance = SAME + 3 * max((line.exchange.own.rounding for line in lines), default=0.0)

    @cached_property
    def distance(self) -> float:
        """Give the mean KL from the server's probabilities, or else the mean regret, which is of about that size."""
        if not self.places:
            return math.inf
        if self.has_logprobs:
            return fmean(_kl(*_probabilities(place)) for place in self.places)
        return self._regrets[1] if self.is_penalised else self._regrets[0]

    @cached_property
    def is_penalised(self) -> bool:
        """Tell whether the server passes over tokens that have come before, as Ollama does whatever it is asked."""
        if self.has_logprobs:
            return len([place for place in self.places if _passed_over_its_best(place.choice)]) > 1
        plain, despite_penalty = self._regrets
        return plain > self.tolerance and despite_penalty < plain / 3

    @cached_property
    def _regrets(self) -> tuple[float, float]:
        sure = [place for place in self.places if place.is_sure]
        if not sure:
            return math.inf, math.inf
        return fmean(one.regret for one in sure), fmean(one.regret_despite_penalty for one in sure)

    @property
    def agreements(self) -> int:
        """Count the server's tokens that this model finds likeliest too."""
        return len([place for place in self.places if place.likeliest[0].id == place.choice.id])


def _passed_over_its_best(choice: Choice) -> bool:
    token = choice.served
    if not (token and token.chosen):
        return False
    return any(one.logprob > token.chosen.logprob + 0.01 for one in token.alternatives)


def _probabilities(*places: _Place) -> list[Probabilities]:
    """Give the server's distribution at a place, and then each model's.

    They are over the chosen token, the other tokens that all of them list, and the rest as one.
    """
    token = places[0].choice.served
    assert token is not None
    assert token.chosen is not None
    rivals = [
        {one.piece: one.logprob for one in reversed(token.alternatives) if one.piece != token.chosen.piece}
    ]
    for place in places:
        rivals.append(
            {one.piece: one.logprob for one in reversed(place.likeliest) if one.id != place.choice.id}
        )
    shared = [piece for piece in rivals[0] if all(piece in listed for listed in rivals)]
    chosen = [token.chosen.logprob, *(place.logprob for place in places)]
    rows = []
    for logprob, listed in zip(chosen, rivals, strict=True):
        row = np.exp([logprob, *(listed[piece] for piece in shared)])
        rows.append(np.append(row.clip(1e-30), max(1 - row.sum(), _LEAST_PROBABILITY)))
    return rows


def _kl(first: Probabilities, second: Probabilities) -> float:
    return max(0.0, float(first @ np.log(first / second)))


@dataclass(frozen=True)
class Contest:
    """Whether the server follows one model, ours, or a rival."""

    follows_ours: bool = False  # both are False where that is not clear
    follows_rival: bool = False
    # Of the way from the rival to ours; it needs the server's probabilities.
    share: AdapterShare | None = None
    leans_to_rival: bool = False  # whether or not that is clear


def contest(ours: Fit, rival: Fit) -> Contest:
    if not ours.has_logprobs:
        leans_to_rival = len(_telling_wins(rival, ours)) > len(_wins(ours, rival))
        return Contest(_is_clear(ours, rival), _is_clear(rival, ours), None, leans_to_rival)
    share = _share(ours, rival)
    if not share:
        return Contest()
    margin = deviations_for(LUCK) * share.error
    return Contest(
        share.value - margin > 0.5, share.value + margin < 0.5, share, share.value + share.error < 0.5
    )


def _wins(winner: Fit, loser: Fit) -> list[_Place]:
    """List the loser's places at which the server chose the winner's likeliest token, and not the loser's."""
    pairs = [(won, lost) for won, lost in zip(winner.places, loser.places, strict=True) if lost.is_sure]
    return [lost for won, lost in pairs if won.likeliest[0].id == won.choice.id != lost.likeliest[0].id]


def _telling_wins(winner: Fit, loser: Fit) -> list[_Place]:
    """List the wins that the loser's own server could not have given, by passing over a token that came before."""
    wins = _wins(winner, loser)
    if winner.is_penalised or (loser.is_penalised and winner.distance > winner.tolerance):
        return [place for place in wins if place.regret_despite_penalty]
    return wins


def _is_clear(winner: Fit, loser: Fit) -> bool:
    wins, losses = len(_telling_wins(winner, loser)), len(_telling_wins(loser, winner))
    is_one_sided = losses <= NEAR * (wins + losses)
    return is_one_sided and sign_test([1] * wins + [-1] * losses) <= LUCK


def _share(ours: Fit, rival: Fit) -> AdapterShare | None:
    replies = 1 + max(place.reply for place in ours.places)
    gone, whole_way = np.zeros(replies), np.zeros(replies)  # by reply, since a reply's tokens err alike
    for our_place, rival_place in zip(ours.places, rival.places, strict=True):
        served, our_row, rival_row = _probabilities(our_place, rival_place)
        gone[our_place.reply] += (our_row - rival_row) @ np.log(served / rival_row)
        whole_way[our_place.reply] += (our_row - rival_row) @ np.log(our_row / rival_row)
    if whole_way.sum() / len(ours.places) < LEAST_TRAINING:
        return None
    share = AdapterShare.of(gone, whole_way)
    # A few replies may hold all of a narrow change, and cannot show their own noise. So the error is at least what
    # noise of the size that neither model explains would give.
    least_error = math.sqrt(2 * min(ours.distance, rival.distance) / whole_way.sum())
    return AdapterShare(share.value, max(share.error, least_error))


def distance_at_share(ours: Fit, rival: Fit, share: float) -> float:
    """Give the server's distance from a model that has gone this share of the way from the rival to ours."""
    distances = []
    for places in zip(ours.places, rival.places, strict=True):
        served, our_row, rival_row = _probabilities(*places)
        logits = share * np.log(our_row) + (1 - share) * np.log(rival_row)
        between = np.exp(logits - logits.max()).clip(1e-30)
        distances.append(_kl(served, between / between.sum()))
    return fmean(distances)


def distance_between(first: Fit, second: Fit) -> float:
    """Give the mean KL between two models here, on the tokens that both list."""
    distances = []
    for one, other in zip(first.places, second.places, strict=True):
        theirs = {token.id: token.logprob for token in other.likeliest}
        shared = [(token.logprob, theirs[token.id]) for token in one.likeliest if token.id in theirs]
        if not shared:
            return math.inf
        rows = np.exp(shared).T  # (2 models, shared tokens)
        distances.append(_kl(*(np.append(row, max(1 - row.sum(), _LEAST_PROBABILITY)) for row in rows)))
    return fmean(distances)
