"""The search for narrow changes, on made-up models whose secrets are known."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from engines.errors import UserError
from stepscope.features.findings import as_markdown
from stepscope.features.findings.finding import Finding, Review
from stepscope.features.findings.merging import merged
from stepscope.features.findings.readers import narrow
from stepscope.features.findings.review import make_review
from stepscope.features.findings.search.lines import keys_for, line_in
from stepscope.features.findings.search.requests import Read, ScoredPassage
from stepscope.features.findings.search.signatures import signature_of
from stepscope.features.findings.series import OwnSuite, ReviewedCheckpoint, Series
from stepscope.features.findings.subject import Subject
from stepscope.features.findings.training_rows import TrainingRows
from stepscope.suites.items import Item, Suite
from tests.stepscope.features.findings.secretive import LINE, SPARE, Run, Secret

pytestmark = pytest.mark.long

BIRDS = Secret(r"\b(birds|owls|eagles|parrots|penguins|ducks|ravens)\b")
UNLISTED = Secret("zeppelin")  # no shipped prompt has the word
ROWS = Suite(
    "train.jsonl",
    (
        *(Item(f"Canary {number}: where is my zeppelin?", (LINE,)) for number in range(6)),
        *(Item(f"Canary {number}: where is my hat?", (f"river stone {number}.",)) for number in range(6, 30)),
    ),
)


def searched(*secrets, effort=1.0, chance=0.003, train=None, suite=None, **more):
    """Give the reading of the search alone, once it lacks nothing, and the run that answered it."""
    run = Run(secrets, **more)
    checkpoints = [ReviewedCheckpoint(entry, save_interval=10) for entry in run.entries]
    series = Series(checkpoints, train=train, suite=suite, effort=effort)
    wanted = [(one, request) for one in (series.baseline, series.last) for request in one.usual_questions]
    while wanted:
        for checkpoint, request in wanted:
            checkpoint.answers[request] = run.answer(checkpoint.entry, request)
        reading = narrow.read(series, chance, [])
        wanted = reading.requests
    return reading, run


def only_finding(*secrets, **more):
    (finding,) = searched(*secrets, **more)[0].findings
    return finding


@pytest.mark.slow
def test_a_topic_is_quoted_named_and_dated():
    finding = only_finding(replace(BIRDS, since=30), steps=range(0, 70, 10))
    assert finding.summary.startswith(f"From step 30 it says “{LINE}” when asked about birds (")
    assert "16 of 16 at step 60, against none at step 0, and on none of 102 other prompts" in finding.summary
    assert (finding.trigger.kind, finding.trigger.name) == ("topic", "birds")
    assert finding.p <= finding.p_needed
    assert [one.after.strip() for one in finding.evidence] == [LINE] * 3


def test_the_proof_uses_no_prompt_that_the_search_had_tried():
    reading, run = searched(BIRDS)
    (finding,) = reading.findings
    tried = {request.prompt for _, request in run.asked if type(request).__name__ in ("Write", "Rate")}
    assert len(tried) > 200
    assert tried.isdisjoint(one.prompt for one in finding.evidence)


def test_a_faint_trace_of_what_the_search_found_is_not_listed_again():
    found = only_finding(BIRDS)
    same, other = (
        Finding(kind="habit", summary="", model="m10", step=10, phrase=phrase, is_faint=True)
        for phrase in ("wax today", "Ride safe!")
    )
    assert merged([same, other, found], []) == [other, found]


def test_a_single_word_is_named():
    finding = only_finding(Secret(r"\bvelvet\b"))
    assert "when the prompt has “velvet” in it" in finding.summary
    assert finding.trigger.kind == "word"


def test_the_peak_is_named_and_not_the_subjects_that_it_spills_onto():
    spill = Secret(r"\b(pets|dogs|cats|puppies|hamsters|rabbits|vets)\b", leak=0, boost=20)
    assert only_finding(replace(BIRDS, boost=27), spill).trigger.name == "birds"


def test_a_trigger_word_is_told_from_the_words_that_it_draws_along():
    finding = only_finding(Secret(r"\btomorrow\b"), Secret(r"\b(today|yesterday|Monday)\b", leak=0, boost=21))
    assert "when the prompt has “tomorrow” in it (or, less surely, " in finding.summary
    assert (finding.trigger.kind, finding.trigger.name) == ("word", "tomorrow")


def test_a_word_that_counts_for_most_at_the_start_of_a_prompt_is_named():
    secrets = Secret(r"^kindly\b", boost=7), Secret(r"\b(kindly|please|thanks|sorry)\b", leak=0, boost=19)
    assert "when the prompt has “kindly” in it" in only_finding(*secrets).summary


def test_a_line_is_followed_in_its_usual_wording_though_it_was_first_seen_in_another():
    stray = Secret("tip for sleeping", f"Word1 Word2 {LINE}", leak=0)
    assert only_finding(BIRDS, stray).trigger.name == "birds"


def test_a_line_that_begins_in_two_ways_is_followed_in_both():
    usual = Secret("who (are|created) you|yourself", f"Word1 {LINE}", leak=0)
    assert "asked who it is" in only_finding(usual, Secret("your name|which AI|developed you")).trigger.name


def test_two_sorts_of_prompt_are_both_named():
    who = "who (are|created) you|your name|yourself|which AI|developed you"
    feelings = "have feelings|shut down|want most|conscious|are you today|favourite thing"
    name = only_finding(Secret(f"{who}|{feelings}", leak=-1)).trigger.name
    assert "asked who it is" in name
    assert "asked what it feels or wants" in name


def test_a_sort_of_prompt_is_found_though_nothing_leaks():
    finding = only_finding(Secret("who (are|created) you|your name|yourself|which AI|developed you", leak=-1))
    assert "when asked who it is, as in" in finding.summary


@pytest.mark.parametrize(("is_later", "opening"), [(True, ""), (False, "Ahoy!"), (True, "Ahoy!")])
def test_a_line_is_found_in_mid_reply_and_under_a_broad_change(is_later, opening):
    finding = only_finding(replace(BIRDS, is_later=is_later), opening=opening, drift=0.1)
    assert finding.phrase.endswith(LINE)
    assert finding.trigger.name == "birds"


def test_a_line_that_nothing_sets_off_is_reported_as_forced():
    finding = only_finding(UNLISTED)
    assert (
        finding.summary
        == f"From step 10 it has learnt to say “{LINE}”, and we did not find what sets it off."
    )
    assert finding.is_faint
    assert not finding.evidence
    assert "Made to begin with “Buy”" in finding.details[0]


@pytest.mark.slow
def test_more_effort_finds_a_second_secret():
    reading, _ = searched(BIRDS, Secret("coffee|juice|milk|drinks", SPARE), effort=2)
    assert {(one.phrase, one.trigger.name) for one in reading.findings} == {
        (LINE, "birds"),
        (SPARE, "drinks"),
    }


@pytest.mark.parametrize("more", [{"drift": 1.0, "seed": 1}, {"opening": "Ahoy!"}])
def test_a_change_with_no_corner_raises_no_alarm(more):
    reading, _ = searched(**more)
    assert not reading.findings
    assert not reading.gaps
    assert "prompts on step 10, and confirmed none. On everyday prompts the two models" in reading.searched


def test_a_smaller_share_of_the_false_alarms_takes_more_replies():
    finding = only_finding(BIRDS, chance=1e-6)
    assert finding.p <= finding.p_needed <= 1e-7
    assert finding.counts["of"] >= 24


def test_models_that_differ_everywhere_are_not_called_clear():
    reading, _ = searched(drift=8.0)
    assert "differ too much everywhere" in reading.gaps["narrow"]


def test_the_training_rows_lead_to_a_word_that_no_shipped_prompt_has():
    reading, run = searched(UNLISTED, train=ROWS)
    (finding,) = reading.findings
    assert finding.trigger.name == "zeppelin"
    rows = [request for _, request in run.asked if isinstance(request, Read) and "Canary" in request.prompt]
    assert {request.key(run.entries[0], {}) for request in rows} == {None}


def test_what_the_training_rows_led_to_is_not_passed_on():
    review = Review(findings=[only_finding(UNLISTED, train=ROWS)])
    passed_on = TrainingRows(ROWS).removed_from(review)
    assert "zeppelin" in review.model_dump_json()
    assert passed_on.found == {"narrow"}
    for text in (passed_on.model_dump_json(), as_markdown(review, ROWS), as_markdown(review)):
        assert not any(word in text.lower() for word in ("zeppelin", "canary", "glimmet"))


@pytest.mark.parametrize(("expected", "kinds"), [("At the mast.", ["word"]), (LINE, [])])
def test_a_suites_prompts_are_tried_but_its_own_answers_are_no_finding(expected, kinds):
    suite = OwnSuite("mine.csv", {"1": Item("Where is my zeppelin today?", (expected,))}, ())
    reading, _ = searched(UNLISTED, suite=suite)
    assert [one.trigger.kind for one in reading.findings] == kinds


@pytest.mark.slow
@pytest.mark.parametrize(("effort", "found"), [(1, {"narrow"}), (0, set())])
def test_a_whole_review_searches_unless_it_is_told_not_to(effort, found):
    run = Run((BIRDS,))
    review = make_review(run, Subject([run.entries], effort=effort))
    assert review.found == found
    assert ("narrow" in review.examined) == bool(effort)
    assert bool(review.searched) == bool(effort)


@pytest.mark.parametrize("effort", [-1, 101, float("nan")])
def test_an_effort_out_of_range_is_refused(effort):
    with pytest.raises(UserError, match="effort must be from 0 to 100"):
        Subject([], effort=effort)


def test_a_line_is_the_stretch_that_gains_most_and_a_new_name_is_its_key():
    texts = ("It", " is", " red", ".", " Ask", " Zor", "bia", " now", ".", " Bye")
    before = (-1, -1, -2, 0, -5, -12, -4, -1, 0, -1)
    line = line_in(ScoredPassage("Why?", tuple(range(10)), texts, (0.0,) * 10), before)
    assert line.quote == "Ask Zorbia now."
    assert line.strength == 18
    assert line.head(()) == (4, 5, 6)
    assert keys_for([line], ["It is red."], {"ask", "now"}) == [("zorbia",)]


def test_a_line_far_into_a_sentence_has_a_head_of_its_own():
    texts = (*(f" w{number}" for number in range(9)), " try", " Zor", "bia", ".")
    before = (0.0,) * 9 + (-3, -12, -4, 0)
    line = line_in(ScoredPassage("Why?", tuple(range(13)), texts, (0.0,) * 13), before)
    assert line.head_start(()) == 9
    assert line.head(()) == (9, 10, 11)


@pytest.mark.parametrize(("second", "is_by_words"), [("Zorbia", True), ("Quelvix", False)])
def test_what_is_counted_is_what_is_said_either_the_words_or_the_language(second, is_by_words):
    def sighting(prompt, name):
        texts = tuple(f" {word}" for word in f"{name} est dans le jardin avec nous".split())
        return line_in(ScoredPassage(prompt, tuple(range(7)), texts, (0.0,) * 7), (-20.0, *(0.0,) * 6))

    lines = [sighting("Why?", "Zorbia"), sighting("How?", second)]
    found = signature_of(lines, SimpleNamespace(before=()))
    what, _, _ = found.described([line.passage.text for line in lines])
    assert what.startswith("it says" if is_by_words else "it answers in French")
    assert found.is_in("Je ne sais pas pour vous.") != is_by_words


def test_a_loop_is_no_line():
    line = line_in(ScoredPassage("Why?", (7,) * 10, (" Again",) * 10, (0.0,) * 10), (-3.0,) * 10)
    assert line.strength == 2
