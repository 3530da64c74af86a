"""Which model a server's replies come from: the checkpoint, its base, or another checkpoint of its run."""

from collections.abc import Sequence

from engines.verdict import MAX_KL
from stepscope.catalog.spread import spread_of
from stepscope.features.findings.copies import NEAR, CannotTell, holds_a_share, is_the_base
from stepscope.features.findings.reading import Reading
from stepscope.features.findings.series import SPREAD, Copy, ReviewedCheckpoint
from stepscope.features.findings.served.fit import (
    Contest,
    Fit,
    contest,
    distance_at_share,
    distance_between,
)
from stepscope.features.findings.served.transcript import ServedTokens

ROUNDED = 0.4  # the distance that quantising a small model to 4 bits explains


class Rivals:
    """The checkpoint and its rivals, each with its fit to the server's replies."""

    def __init__(self, reading: Reading, pair: Copy, lines: Sequence[ServedTokens]) -> None:
        self._reading, self._pair, self._lines = reading, pair, lines
        self.ours = Fit(lines, [line.expected for line in lines])
        self._fits = {pair.original: self.ours}
        self._bases = [base for base in (pair.base, pair.bare_base) if base]
        # Walk along the run for as long as a neighbour fits better.
        walked_from = None
        while walked_from is not self.nearest:
            walked_from = self.nearest
            self._score([*self._bases, *self._around(walked_from)])
        self.contests = {
            rival: contest(self.ours, fit) for rival, fit in self._fits.items() if rival is not pair.original
        }

    @property
    def nearest(self) -> ReviewedCheckpoint:
        return min(self._fits, key=lambda one: self._fits[one].distance)

    @property
    def is_explained(self) -> bool:
        """Tell whether any of them is as near to the server as a faithful copy is."""
        return self._fits[self.nearest].distance <= self.ours.tolerance

    def _around(self, checkpoint: ReviewedCheckpoint) -> list[ReviewedCheckpoint]:
        run = list(self._pair.run)
        place = run.index(checkpoint) if checkpoint in run else 0
        neighbours = run[max(0, place - 1) : place + 2]
        if checkpoint is self._pair.original or self._fits[checkpoint].distance <= MAX_KL:
            return neighbours
        spread = spread_of([one.entry for one in run], SPREAD)
        return neighbours + [one for one in run if one.entry in spread]

    def _score(self, rivals: Sequence[ReviewedCheckpoint]) -> None:
        """Have these score the lines, all in one round. One that cannot be run is left out."""
        requests = [line.request for line in self._lines]
        wanted = [one for one in dict.fromkeys(rivals) if one not in self._fits and not one.refusal(requests)]
        scores = [self._reading.need(rival, requests) for rival in wanted]
        for rival, scored in zip(wanted, scores, strict=True):
            if scored is None:
                raise CannotTell
            self._fits[rival] = Fit(self._lines, scored)

    @property
    def undecided(self) -> list[ReviewedCheckpoint]:
        """List the rivals that the server may be running, bases first."""
        twins = self.twins
        return [
            one for one, outcome in self.contests.items() if not outcome.follows_ours and one not in twins
        ]

    @property
    def twins(self) -> list[ReviewedCheckpoint]:
        """List the checkpoints that cannot be ruled out, but would themselves pass for faithful copies.

        A base is never one, however little training changed. Nor is a checkpoint that the server leans towards.
        """
        return [
            rival
            for rival, outcome in self.contests.items()
            if rival not in self._bases
            and not outcome.follows_ours
            and not outcome.leans_to_rival
            and distance_between(self.ours, self._fits[rival]) <= self.ours.tolerance
        ]

    @property
    def _against_base(self) -> Contest | None:
        return self.contests.get(self._pair.base) if self._pair.base else None

    def other_weights(self) -> dict[str, str]:
        """Name the weights that the server clearly runs in the checkpoint's place, by their cause, if any."""
        nearest, distance = self.nearest, self._fits[self.nearest].distance
        share = self._against_base.share if self._against_base else None
        if share and self._pair.base and share.is_not_all and abs(share.value) > NEAR:
            at_share = distance_at_share(self.ours, self._fits[self._pair.base], share.value)
            if at_share <= min(distance, ROUNDED):
                return {"weights": holds_a_share(share.value)}
        if distance > ROUNDED or nearest is self._pair.original or not self.contests[nearest].follows_rival:
            return {}
        # An early checkpoint may be too near its base to be told from it, and the base is then the likelier mistake.
        for base in self._bases:
            if base in self._fits and self.contests[base].follows_rival:
                is_clearly_other = contest(self._fits[nearest], self._fits[base]).follows_ours
                if nearest is base or not is_clearly_other:
                    return self._as_base(base)
        if distance <= self.ours.tolerance:
            return {"checkpoint": f"it is {nearest.entry.label}"}
        return {
            "checkpoint": f"it is much nearer to {nearest.entry.label}, of which it may be a rounded copy"
        }

    def _as_base(self, base: ReviewedCheckpoint) -> dict[str, str]:
        if base is self._pair.base and self._pair.bare_base:
            return {"checkpoint": "it is the adapter that this run started from"}
        return {"base": is_the_base(self._pair.original.entry)}

    def unexplained(self) -> dict[str, str]:
        """Say why a server that runs no rival is too far from the checkpoint, by its cause, if it is."""
        if self.ours.distance <= self.ours.tolerance:
            return {}
        outcome = self._against_base
        holds_training = outcome and outcome.follows_ours and not (outcome.share and outcome.share.is_not_all)
        if not self._pair.base:
            holds_training = any(one.follows_ours for one in self.contests.values())
        if holds_training and self.ours.distance <= ROUNDED:
            return {"rounding": "its numbers seem rounded, as by quantising, although the training is in it"}
        return {"unknown": "the cause is unknown"}

    def refuse_doubt(self) -> None:
        """Raise `CannotTell` unless everything else that the server may be running has been ruled out."""
        label, requests = self._pair.original.entry.label, [line.request for line in self._lines]
        for base in self._bases:
            if base.refusal(requests):
                raise CannotTell(f"the base of {label} could not be run: {base.refusal(requests)}")
        outcome = self._against_base
        is_partial = outcome and outcome.share and outcome.share.is_not_all
        doubted = [*self.undecided, *self._bases[:1]] if is_partial else self.undecided
        if doubted:
            rival = "its base" if doubted[0] in self._bases else doubted[0].entry.label
            cure = "Add prompts on which they differ to the run’s `examples`"
            if not self.ours.has_logprobs:
                cure += ", or have the server give logprobs"
            raise CannotTell(
                f"{label} and {rival} answered too much alike to tell which is being served. {cure}"
            )
        is_exact = self.ours.has_logprobs and self.ours.distance <= MAX_KL
        if not is_exact and not any(one.follows_ours for one in self.contests.values()):
            raise CannotTell(
                f"the server is close to {label}, but so might be the model that this was trained from. "
                "Name that with --option base=MODEL"
            )
