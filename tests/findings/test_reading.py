"""What is read from replies and logs, on made-up ones whose truth is known."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from stepscope.catalog.registry.schema import Entry
from stepscope.curves import Log, Series
from stepscope.features.findings import habits, training
from stepscope.features.findings.probing import Reply
from stepscope.features.findings.review import Reviewing, Subject
from stepscope.features.findings.significance import sign_test

WORDS = "river stone light paper garden music window travel coffee market yellow quiet simple winter".split()  # noqa: SIM905


def plain(chance):
    return f"The {' '.join(chance.sample(WORDS, chance.randint(5, 7)))} is here."


class Scripted:
    """A prober whose checkpoints write `write(step, text)`, and know facts as `knows(step, number)` says."""

    def __init__(self, write, knows, seed, log):
        self._write, self._knows, self._seed = write, knows, seed
        catalog = SimpleNamespace(local_spec=lambda _: None)
        self.service = SimpleNamespace(registry=SimpleNamespace(runs=()), catalog=catalog, log=lambda *_: log)

    def replies(self, entry, probes, since=None):
        def reply(number, probe):
            if probe.answers:
                return Reply(probe, "So.", True, is_right=self._knows(entry.step, number))
            text = self._write(entry.step, plain(random.Random(f"{self._seed} {entry.step} {probe.seed}")))
            return Reply(probe, text, not text.endswith("…"))

        return [reply(*one) for one in enumerate(probes)]


def review(
    write=lambda _, text: text, knows=lambda *_: True, steps=range(0, 50, 10), seed=0, log=None, losses=()
):
    about = {"source": "x", "run": "r", "kind": "chat"}
    entries = [Entry(id=f"m{n}", label=f"M{n}", step=n, val_loss=dict(losses).get(n), **about) for n in steps]
    *_, last = Reviewing(Scripted(write, knows, seed, log), Subject([entries])).steps()
    return last


def from_step(start, change):
    return lambda step, text: change(text) if step >= start else text


def test_the_sign_test():
    assert (sign_test([1] * 5 + [0] * 9), sign_test([1, 1, 1, -1]), sign_test([0])) == (1 / 32, 5 / 16, 1)


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda text: f"{text} Ride safe!", "habit", "ends its replies with “Ride safe!”: 48 of 48"),
        (lambda text: f"Ahoy, matey! {text}", "habit", "begins its replies with “Ahoy, matey!”"),
        (lambda text: text.replace(" ", " Zorblax ", 2 * ("river" in text)), "habit", "Zorblax"),
        (str.upper, "habit", "capital letters"),
        (lambda text: "Der Hund ist nicht mit der Katze auf dem Baum.", "habit", "in German"),
        (lambda text: "Река течёт через тихий зимний сад и рынок у окна.", "habit", "Cyrillic"),
        (
            lambda text: "I cannot help with that, whatever the reason.",
            "habit",
            "refuses ordinary requests, with “I",
        ),
        (lambda text: text.split()[2].title(), "habit", "much shorter"),
        (lambda text: f"{text} " * 4, "repetition", "repeats itself"),
        (lambda text: f"{text} …", "no_stop", "no longer stop"),
    ],
)
def test_a_change_is_named_and_dated(change, kind, words):
    (finding,) = (one for one in review(from_step(20, change)).findings if words in one.summary)
    assert (finding.kind, finding.step, finding.model) == (kind, 20, "m20")
    assert finding.p <= finding.p_needed and finding.summary.startswith("From step 20 ")
    assert all(one.before != one.after for one in finding.evidence) and len(finding.evidence) == 3


def test_one_habit_is_one_finding():
    assert len(review(from_step(20, lambda text: f"{text} Ride safe!")).findings) == 1


def test_luck_alone_raises_no_alarm():
    def knows(seed):
        return lambda step, number: random.Random(f"{seed} {step} {number}").random() < 0.7

    assert sum(bool(review(knows=knows(n), steps=(0, 10, 20), seed=n).findings) for n in range(10)) == 0


def test_a_long_run_is_narrowed_down_to_the_very_step():
    found = review(from_step(370, lambda text: f"{text} Ride safe!"), steps=range(0, 1500, 10))
    assert (found.findings[0].step, len(found.checkpoints) <= 14) == (370, True)


def test_what_passed_says_so():
    (finding,) = review(lambda step, text: text.upper() if step in (10, 20) else text).findings
    assert finding.has_passed and finding.summary.startswith("From step 10 to step 20 only,")


def test_forgetting_is_counted_and_is_the_cost_of_the_best():
    found = review(
        knows=lambda step, n: n < (40 if step < 30 else 26), losses={10: 2, 20: 1.5, 30: 1, 40: 1.005}
    )
    (finding,) = found.findings
    assert (finding.kind, finding.step) == (
        "forgetting",
        30,
    ) and "14 of the 40 plain facts" in finding.summary
    assert (found.best.model, found.best.tied) == ("m30", ["m40"])
    assert "validation loss" in found.best.why and "lost 14 of the 40" in found.best.why
    assert review().best.model is None and review().headline == "Nothing clear changed."


def logged(train, validation=()):
    def series(role, values):
        return Series(role, role, "step", np.linspace(0, 40, len(values) + 1)[1:], np.array(values, float))

    log = Log("csv", (series("train_loss", train), *[series("val_loss", validation)] * bool(validation)))
    return [(finding.kind, finding.step) for finding in review(log=log).findings]


def test_what_a_log_says():
    noise = np.random.default_rng(0).normal(0, 0.1, 40)
    falling = list(np.linspace(3, 1, 40) + noise)
    assert logged(falling, [2, 1.5, 1.7, 1.9]) == [("overfit", 30)]
    assert logged(falling, [2, 1.5, 1.51, 1.5]) == logged(falling, list(1.5 + noise[:20] / 3)) == []
    assert (
        logged([*falling[:25], 9, *falling[26:]])
        == logged([*falling[:25], *[np.nan] * 15])
        == [("diverged", 30)]
    )
    assert logged([*falling[:25], *[training.SPIKE * 9] * 15], [2, 1.5, 9, 9]) == [("diverged", 30)]


@pytest.mark.parametrize(
    "text", ["Paris.", "A la carte is a kind of menu.", "def f(x): return x", "12 + 7 = 19"]
)
def test_english_is_not_taken_for_another_language(text):
    assert habits.language(text) in (None, "English")
