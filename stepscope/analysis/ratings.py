"""Bradley-Terry ratings from counts of votes, on the scale of chess ratings. It knows nothing of checkpoints."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

AVERAGE = 1000
POINTS = 400 / math.log(10)  # for one unit of log-odds: 400 points are odds of ten to one
PRIOR = 2.5  # the spread of strengths that is believed before any vote; it keeps the unbeaten finite
Z = 1.959964  # for 95%


@dataclass(frozen=True)
class Rating:
    value: float
    low: float
    high: float
    group: int  # ratings compare only within a group: those joined by a chain of votes


def _groups(games: np.ndarray) -> list[list[int]]:
    """Largest first."""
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
    """Strengths about their mean, by Newton's method, and their standard errors, from the curvature there."""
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
    """`wins[a, b]` is how often a beat b. A draw is half a win for each."""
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
