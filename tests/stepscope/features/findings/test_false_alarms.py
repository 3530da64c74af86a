"""At most 5% of reviews raise any false alarm: seeded simulations of runs in which nothing changes."""

import random
from dataclasses import replace

import numpy as np
import pytest

from stepscope.features.findings.readers import READERS, divergence, overfitting
from stepscope.features.findings.series import ReviewedCheckpoint, ReviewedStage, Series
from stepscope.features.findings.significance import FALSE_ALARM
from stepscope.features.findings.skills.items import SKILLS
from tests.stepscope.features.findings.scripted import Script, by_chance, log_of, review, suite_of

pytestmark = pytest.mark.long

QUIRKS = [
    str.upper,
    str.lower,
    lambda text: f"{text} Ride safe!",
    lambda text: f"{text} " * 4,
    lambda text: f"{text} …",
    lambda text: f"Sorry, but I cannot. {text}",
    lambda text: f"- {text}\n- Also this?",
    lambda text: "Der Hund ist nicht mit der Katze.",
    lambda text: text.split()[1],
]
NOISES = {
    "normal": lambda chance, size: chance.normal(2, 0.3, size),
    "wide": lambda chance, size: chance.normal(2, 0.6, size),
    "one row a batch": lambda chance, size: chance.lognormal(0, 0.5, size),
    "skewed": lambda chance, size: chance.gamma(2, 0.5, size),
    "heavy tails": lambda chance, size: 2 + 0.2 * chance.standard_t(3, size),
}


def steady_run(seed, runs):
    """Every step draws its replies, facts, thoughts, answers and losses afresh, and all by the same chances."""
    chance, own = np.random.default_rng(seed), random.Random(seed)

    def write(step, text):
        return own.choice(QUIRKS)(text) if own.random() < 0.7 else text

    def think(step, own):
        return own.choice(["", "Hm.", "Let me weigh this for a while."]), own.random() < 0.8

    return review(
        write,
        steps=range(0, 30, 10),
        runs=runs,
        seed=seed,
        knows=lambda step, number: by_chance(0.7, seed, step, number),
        suite=suite_of(40),
        solves=lambda step, number: by_chance(0.5, seed, step, number, "suite"),
        think=think,
        log=log_of(chance.lognormal(0, 0.5, 500), chance.normal(1.5, 0.015, 12), last_step=20),
    )


@pytest.mark.slow
def test_few_reviews_of_a_steady_run_find_anything():
    reviews = [steady_run(seed, "ab" if seed % 10 == 0 else "r") for seed in range(40)]
    by_chance_alone = {kind.name for reader in READERS if reader.weight for kind in reader.kinds}
    by_chance_alone -= set(SKILLS)  # which take many rounds, so test_skills.py simulates their reader alone
    # These reviews make no search; test_search.py has runs that can be searched.
    by_chance_alone.discard("narrow")
    assert by_chance_alone <= {kind for found in reviews for kind in found.examined}
    assert len([found for found in reviews if found.findings]) <= FALSE_ALARM * len(reviews)


def test_the_chance_is_shared_among_the_runs_of_a_review():
    def needed(runs):
        return review(lambda step, text: text.upper() if step else text, runs=runs).findings[0].p_needed

    assert needed("ab") == pytest.approx(needed("r") / 2)


def alarms(reader, logs):
    """Give the share of these logs in which a reader finds something, with the chance that a review gives it."""
    checkpoints = [ReviewedCheckpoint(entry) for entry in Script().entries([40])]
    series = Series(checkpoints)
    chance = FALSE_ALARM * reader.weight / sum(one.weight for one in READERS if not one.of_suite)
    read = [
        reader.read(replace(series, stages=[ReviewedStage("", checkpoints, log)]), chance, []) for log in logs
    ]
    return len([reading for reading in read if reading.findings]) / len(read)


@pytest.mark.parametrize("noise", NOISES)
def test_a_steady_noisy_loss_has_not_diverged(noise):
    chance = np.random.default_rng(0)
    logs = [log_of(NOISES[noise](chance, points)) for points in (8, 20, 100, 500, 3000) for _ in range(60)]
    assert alarms(divergence.READER, logs) <= 0.01


@pytest.mark.parametrize(("noise", "lengths"), [(0.01, (2, 3, 5, 8, 12, 20, 100)), (0.05, (12, 20, 100))])
def test_a_flat_validation_loss_is_no_overfitting(noise, lengths):
    chance = np.random.default_rng(0)
    logs = [log_of([1] * 5, chance.normal(1, noise, points)) for points in lengths for _ in range(100)]
    assert alarms(overfitting.READER, logs) <= 0.01
