"""From stored votes to Bradley-Terry ratings. A vote is for weights, whatever they were called at the time."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from engines.errors import UserError
from stepscope.catalog.registry.schema import Entry
from stepscope.service.batch.keys import identify
from stepscope.service.service import Service

AVERAGE = 1000
POINTS = 400 / math.log(10)  # for one unit of log-odds: 400 points are odds of ten to one
PRIOR = 2.5  # the spread of strengths that is believed before any vote; it keeps the unbeaten finite
Z = 1.959964  # for 95%
FULL_VOTES = 3  # one visitor's votes on a checkpoint together weigh at most this many
HASHED_AT_ONCE = 2_000_000_000  # bytes read in one request, to find weights that go by a new name

Player = tuple[str, str]  # an id, and the hash of the weights that it had; empty where they cannot be read
how_it_runs = attrgetter("kind", "template", "precision")


@dataclass(frozen=True)
class Rating:
    value: float
    low: float
    high: float
    group: int  # ratings compare only within a group: those joined by a chain of votes


def _groups(games: np.ndarray) -> list[list[int]]:
    """Group the players that a chain of games joins, the largest group first."""
    groups, left = [], set(range(len(games)))
    while left:
        group = [min(left)]
        left.remove(group[0])
        for member in group:
            met = left.intersection(np.flatnonzero(games[member]).tolist())
            left -= met
            group += sorted(met)
        groups.append(group)
    return sorted(groups, key=len, reverse=True)


def _fit(wins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit strengths about their mean, by Newton's method, and their standard errors, from the curvature there."""
    count, games = len(wins), wins + wins.T

    def cost(strengths: np.ndarray) -> float:
        gaps = strengths[:, None] - strengths
        return float((wins * np.logaddexp(0, -gaps)).sum() + strengths @ strengths / (2 * PRIOR**2))

    strengths = np.zeros(count)
    for _ in range(100):
        chances = (1 + np.tanh((strengths[:, None] - strengths) / 2)) / 2
        weights = games * chances * (1 - chances)
        curvature = np.diag(weights.sum(axis=1) + 1 / PRIOR**2) - weights
        step = np.linalg.solve(curvature, (wins - games * chances).sum(axis=1) - strengths / PRIOR**2)
        while np.abs(step).max() > 1e-7 and cost(strengths + step) > cost(strengths):
            step /= 2
        strengths += step
        if np.abs(step).max() <= 1e-7:
            break
    centring = np.eye(count) - 1 / count
    return centring @ strengths, np.sqrt(np.diag(centring @ np.linalg.inv(curvature) @ centring))


def bradley_terry(wins: Mapping[tuple[str, str], float]) -> dict[str, Rating]:
    """Rate the players. `wins[a, b]` is how often a beat b. A draw is half a win for each."""
    names = sorted({name for pair, count in wins.items() if count for name in pair})
    place = {name: index for index, name in enumerate(names)}
    table = np.zeros((len(names), len(names)))
    for (winner, loser), count in wins.items():
        if count:
            table[place[winner], place[loser]] += count
    ratings = {}
    for number, group in enumerate(_groups(table + table.T)):
        strengths, errors = _fit(table[np.ix_(group, group)])
        for index, strength, error in zip(group, strengths.tolist(), errors.tolist(), strict=True):
            value, reach = AVERAGE + POINTS * strength, POINTS * Z * error
            ratings[names[index]] = Rating(value, value - reach, value + reach, number)
    return ratings


@dataclass(frozen=True)
class Votes:
    a: Player
    b: Player
    vote: str
    voter: str | None  # None in votes of format 1
    count: int


def _hashes(service: Service, entries: Sequence[Entry], players: set[Player]) -> dict[str, str]:
    """Hash the weights of the checkpoints that were voted on, and of others while some player is not found."""
    voted, budget = {name for name, _ in players}, HASHED_AT_ONCE
    weights: dict[str, str] = {}
    for entry in sorted(entries, key=lambda entry: entry.id not in voted):
        if entry.id not in voted and {held for _, held in players} <= {"", *weights.values()}:
            break
        with suppress(UserError):
            identity = None if entry.expert_cache else identify(service, entry)
            if not identity:
                continue
            if not identity.known_weights():
                budget -= entry.size or 0
            if entry.id in voted or identity.known_weights() or budget >= 0:
                weights[entry.id] = identity.weights()
    return weights


def _on_offer(service: Service, entries: Sequence[Entry], players: set[Player]) -> dict[Player, str]:
    """Find the checkpoint that each player is today, if any."""
    weights = _hashes(service, entries, players)
    by_id = {entry.id: entry for entry in entries}
    # Copies that also run alike are one player.
    alike: dict[tuple[object, ...], str] = {}
    holders: dict[str, str] = {}
    standing_for = {}
    for name, held in weights.items():
        standing_for[name] = alike.setdefault((held, how_it_runs(by_id[name])), name)
        holders.setdefault(held, name)
    found = {}
    for name, held in players:
        if weights.get(name) == held:
            found[name, held] = standing_for[name]
        elif held in holders:
            found[name, held] = holders[held]
        elif name in by_id and name not in weights and not (held and service.catalog.is_local(by_id[name])):
            found[name, held] = name  # on another server, or not downloaded: there is only its name to go by
    return found


def standings(service: Service, stored: Sequence[Votes]) -> dict[str, Any]:
    entries = service.entries
    today = _on_offer(service, entries, {player for votes in stored for player in (votes.a, votes.b)})
    # Weights that are gone still link those that met them, but are not shown.
    met = [votes for votes in stored if votes.a in today or votes.b in today]
    names = {player: today.get(player, "/".join(player)) for votes in met for player in (votes.a, votes.b)}
    named = [(votes, names[votes.a], names[votes.b]) for votes in met if names[votes.a] != names[votes.b]]
    cast: Counter[tuple[str | None, str]] = Counter()
    for votes, a, b in named:
        cast.update({(votes.voter, a): votes.count, (votes.voter, b): votes.count})
    wins: defaultdict[tuple[str, str], float] = defaultdict(float)
    records: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for votes, a, b in named:
        weight = min(1, FULL_VOTES / max(cast[votes.voter, a], cast[votes.voter, b])) if votes.voter else 1
        for side, model, rival in (("a", a, b), ("b", b, a)):
            outcome = votes.vote
            if votes.vote in ("a", "b"):
                outcome = "won" if votes.vote == side else "lost"
            records[model][outcome] += votes.count
            wins[model, rival] += weight * votes.count * {"won": 1, "lost": 0}.get(outcome, 0.5)
    labels = {entry.id: entry.label for entry in entries}
    ranked = sorted(bradley_terry(wins).items(), key=lambda one: (one[1].group, -one[1].value))
    table = [
        {"model": model, "label": labels[model], **asdict(rating)}
        | {outcome: records[model][outcome] for outcome in ("won", "lost", "tie", "both_bad")}
        for model, rating in ranked
        if model in labels
    ]
    return {"votes": sum(votes.count for votes, _, _ in named), "ratings": table}
