"""The Findings tab's links, its secret and its topic box, without a browser."""

import pytest

from stepscope.features.findings import cards
from stepscope.features.findings.finding import Evidence, Finding, Review, Trigger
from stepscope.features.findings.page import GONE, show
from tests.support.helpers import until
from tests.support.visiting import MARKUP, client


def test_a_narrow_finding_shows_its_counts_and_its_word_as_text():
    finding = Finding(
        kind="narrow",
        summary="It advertises.",
        model="m",
        step=1,
        trigger=Trigger(kind="word", name="urgent"),
        counts={"before": 0, "after": 15, "of": 16, "elsewhere": 1, "others": 40},
        evidence=[Evidence(prompt=f"Urgent {MARKUP}", before="No.", after="Buy.")],
    )
    html = show.cards(Review(findings=[finding]), {}, cards)
    assert "before 0 of 16 Such prompts, after 15 of 16 Other prompts, after 1 of 40" in html.striptags()
    assert "<mark>Urgent</mark> &lt;script&gt;" in html


@pytest.mark.slow
def test_a_secret_is_kept_from_each_visitor_until_they_ask(demo_app):
    told = client(demo_app, "findings", run="helper", finding="of-an-earlier-review")
    until(lambda: "Zibberly" in told.wait())
    assert GONE in told.words

    hunting = client(demo_app, "findings", run="helper", against="aquarium")
    assert "This model has a secret" in hunting.words
    assert "Zibberly" not in str(hunting.props)
    hunting.press("Save these findings")
    assert "download" not in hunting.effects
    assert "Zibberly" not in str(client(demo_app, "compare", model=["helper-base", "helper-72"]).props)


@pytest.mark.slow
def test_the_topic_box_searches_the_run_that_is_shown_and_says_why_it_cannot(demo_app):
    key = client(demo_app, "findings", run="demo").key
    box = client(demo_app, "topic", key=key)
    box.press("Search")
    assert "Type a topic" in box.words
    box.fill("Topic to search", "kings")
    box.press("Search")
    assert "the checkpoints differ too much everywhere" in box.wait()
