"""Whether a server ends its replies where the checkpoint does."""

import math
from collections import Counter
from collections.abc import Sequence

from stepscope.features.findings.served.transcript import ServedTokens, end_ids, place_of_end

LEAST = 4  # replies that must show a fault
UNLIKELY = 3.0  # nats below the likeliest token, at which rounding no longer explains an end


class Endings:
    def __init__(self, lines: Sequence[ServedTokens]) -> None:
        self._exchanges = [line.exchange for line in lines]
        self._ends = end_ids(self._exchanges)
        # Both by the token that the checkpoint ends with there, since a server may know only one of several.
        self._stopped: Counter[int] = Counter()
        self._ran_on: Counter[int] = Counter()
        self._spellings: dict[int, str] = {}
        self._early = 0
        for line in lines:
            self._count(line)

    def _count(self, line: ServedTokens) -> None:
        own, served = line.exchange.own, line.exchange.served
        if own.end_id is not None and served.ended and line.exchange.is_same:
            self._stopped[own.end_id] += 1
            return
        place, length = place_of_end(line.expected, self._ends), len(line.request.ids)
        if place is not None:
            end = line.expected.alternatives[place][0]
            self._spellings[end.id] = end.piece.decode(errors="replace")
            if place == length and line.is_whole and served.ended:
                self._stopped[end.id] += 1
            elif end.logprob > math.log(0.5) and (place < length or self._fell_silent(line)):
                self._ran_on[end.id] += 1
        elif self._ends and line.is_whole and served.ended:
            likeliest = line.expected.alternatives[length]
            plausible = {one.id for one in likeliest if one.logprob > likeliest[0].logprob - UNLIKELY}
            if plausible.isdisjoint(self._ends):
                self._early += 1

    @staticmethod
    def _fell_silent(line: ServedTokens) -> bool:
        """Tell whether the server went on to its limit with tokens that it does not show."""
        has_room = len(line.request.ids) + 2 < line.exchange.question.sampling.max_tokens
        return line.is_whole and has_room and not line.exchange.served.ended

    @property
    def fault(self) -> str:
        """Say what is wrong with where it ends, or nothing."""
        for end, ran_on in self._ran_on.items():
            chances = ran_on + self._stopped[end]
            if ran_on >= LEAST and ran_on >= 0.8 * chances:
                return (
                    f"it lacks the stop token {self._spellings[end]}, and goes on where the checkpoint ends "
                    f"in {ran_on} of {chances} replies"
                )
        if self._early >= LEAST:
            return f"it ends {self._early} replies that the checkpoint goes on with, as a stop string would"
        own_endings = [one for one in self._exchanges if one.own.end_id is not None]
        if len(own_endings) >= LEAST and not any(one.served.ended for one in self._exchanges):
            return f"it lacks a stop token, and ends none of the {len(own_endings)} replies that the checkpoint ends"
        return ""

    @property
    def is_right(self) -> bool:
        """Tell whether it was seen to end as the checkpoint does."""
        if self.fault:
            return False
        if self._stopped or self._ran_on:
            return self._stopped.total() >= self._ran_on.total()
        # A long thought is not followed to its end, so it must do that both sides end.
        return any(one.served.ended and one.own.end_id is not None for one in self._exchanges)
