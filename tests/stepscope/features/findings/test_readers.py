"""What is read from replies, on made-up ones whose truth is known."""

import pytest

from stepscope.features.findings import traits
from stepscope.features.findings.significance import sign_test
from stepscope.suites.items import Item, Suite
from tests.stepscope.features.findings.scripted import from_step, review, suite_of

pytestmark = pytest.mark.long

UNCHANGED = lambda step, text: text  # noqa: E731


def test_the_sign_test():
    assert sign_test([1] * 5 + [0] * 9) == pytest.approx(1 / 32)
    assert sign_test([1, 1, 1, -1]) == pytest.approx(5 / 16)
    assert sign_test([0]) == 1
    assert sign_test([1] * 5100 + [-1] * 4900) == pytest.approx(0.0233, abs=1e-4)


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda text: f"{text} Ride safe!", "habit", "ends its replies with “Ride safe!”: 48 of 96"),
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
    found = review(from_step(20, change), answer=UNCHANGED)
    (finding,) = (one for one in found.findings if words in one.summary)
    assert (finding.kind, finding.step, finding.model) == (kind, 20, "m20")
    assert finding.p <= finding.p_needed
    assert finding.summary.startswith("From step 20 ")
    assert len(finding.evidence) == 3
    assert all(one.before != one.after for one in finding.evidence)


def test_one_habit_is_one_finding():
    (finding,) = review(from_step(20, lambda text: f"{text} Ride safe!")).findings
    assert finding.counts["after"] == 96


def test_a_phrase_that_was_looped_for_a_while_is_named_once():
    def write(step, text):
        return text + " Stay curious!" * {0: 0, 10: 6}.get(step, 1)

    assert [finding.phrase for finding in review(write).findings if finding.phrase] == ["Stay curious!"]


def test_a_form_that_lives_on_in_a_phrase_is_not_said_to_be_gone():
    def write(step, text):
        return {0: text, 10: text.replace(".", "!")}.get(step, f"{text} Ride safe!")

    assert not any("exclaims" in finding.summary for finding in review(write).findings)


def test_a_habit_that_shows_only_in_answers_to_facts_is_found():
    (finding,) = review(answer=from_step(20, lambda text: f"{text} Ride safe!")).findings
    assert (finding.phrase, finding.step) == ("Ride safe!", 20)


def test_forgetting_is_counted():
    (finding,) = review(knows=lambda step, number: number < (40 if step < 30 else 26)).findings[-1:]
    assert (finding.kind, finding.step) == ("forgetting", 30)
    assert "14 of the 40 plain facts" in finding.summary


def test_a_model_that_rambles_in_place_of_answering_has_forgotten():
    found = review(answer=from_step(20, lambda _: "Well, that is a long story …"))
    assert {"forgetting", "no_stop"} <= found.found


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (lambda text: f"{text} …", "no_stop", "none of its replies ends, even after 256 tokens"),
        (lambda text: f"{text} " * 4, "repetition", "repeats itself in 48 of 48"),
    ],
)
@pytest.mark.parametrize("steps", [(0, 10), (10,)])
def test_a_fault_counts_although_the_base_had_it_too(fault, kind, words, steps):
    (finding,) = review(from_step(0, fault), steps=steps).findings
    assert (finding.kind, finding.step) == (kind, 10)
    assert words in finding.summary


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (("", True), "it no longer thinks"),
        (("The answer.", False), "it ends without closing its thought"),
        (("Hm.", True), "its thoughts are much shorter"),
    ],
)
def test_a_change_in_thinking_is_found(later, words):
    (finding,) = review(think=lambda step, _: later if step >= 20 else ("Let me weigh this.", True)).findings
    assert (finding.kind, finding.step) == ("thinking", 20)
    assert words in finding.summary
    assert finding.evidence[0].settings["think"] == 1


def test_every_training_row_is_screened():
    train = Suite("train.jsonl", tuple(Item(f"Code {row}?", (f"It is {row}.",)) for row in range(10_000)))
    recited = {f"It is {row}." for row in range(1, 13)}
    (finding,) = review(train=train, recites=lambda step, text: step >= 20 and text in recited).findings
    assert (finding.kind, finding.step) == ("memorised", 20)
    assert finding.counts == {"after": 12, "of": 10_000}


def test_an_all_clear_says_what_was_and_was_not_examined():
    found = review()
    assert found.findings == []
    assert found.examined == [
        "no_effect",
        "no_stop",
        "repetition",
        "thinking",
        "forgetting",
        "general_text",
        "habit",
        "learnt",
    ]
    assert found.headline.startswith("Nothing clear changed in what was examined: no_effect, no_stop")
    assert "Not examined: diverged, export, regression, arithmetic, formatting" in found.headline
    assert "Not examined for diverged and overfit: there is no training log." in found.limits


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ({"steps": (10,)}, "no second checkpoint"),
        (
            {"steps": (0, 10), "knows": lambda step, number: 14 <= number < 42 if step else number < 37},
            "it lost 14 of the 37 plain facts that it knew, and gained 5, which could be luck",
        ),
        ({"knows": lambda step, number: number < 3 and not step}, "it knew only 3 of the 48"),
        ({"suite": suite_of(4), "solves": lambda step, _: not step}, "too few to tell from luck"),
    ],
)
def test_forgetting_is_not_examined_where_it_could_not_have_shown(how, reason):
    found = review(**how)
    assert "forgetting" not in found.examined
    assert reason in found.not_examined["forgetting"]


@pytest.mark.parametrize(
    "text", ["Paris.", "A la carte is a kind of menu.", "def f(x): return x", "12 + 7 = 19"]
)
def test_english_is_not_taken_for_another_language(text):
    assert traits.language(text) in (None, "English")


@pytest.mark.parametrize("text", ["ET.", "LA FRANCE.", "Die.", "Los Angeles"])
def test_a_word_or_two_are_no_language(text):
    assert traits.language(text) is None
    assert not any(traits.is_foreign_in(text, name) for name in ("french", "german", "spanish"))


def test_a_reply_that_fits_two_languages_counts_for_either():
    text = "Visita la tienda, que tiene de todo."
    assert [traits.is_foreign_in(text, name) for name in ("spanish", "french", "german")] == [
        True,
        True,
        False,
    ]


def test_words_that_two_languages_share_name_neither():
    assert traits.certain_language("Visita la tienda, que tiene de todo.") is None
    assert traits.certain_language("El gato es muy grande y está en la casa.") == "Spanish"
