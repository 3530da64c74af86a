"""The blind test, as a visitor plays it."""

import re

from playwright.sync_api import expect

from tests.stepscope.features.blind.test_rounds import TELLING
from tests.support.browsing import heard, synced, visit
from tests.support.visiting import MARKUP, check_access, press


def test_a_round_is_played_by_keyboard_and_nothing_names_the_players_before_the_vote(demo_app, page):
    view = visit(page, demo_app, "blind")
    votes = view.locator(".vote")
    press(page, view.locator(".gallery-item").first)
    expect(votes.first).to_be_enabled()
    press(page, votes.nth(2))
    expect(view.locator(".ratings .virtual-row").first).to_contain_text("Toy")
    expect(view.get_by_role("button", name="Play again")).to_be_focused()
    check_access(page, "blind")

    page.set_viewport_size({"width": 360, "height": 640})
    with heard(page, "response") as responses:
        view.get_by_label("Your words").fill(MARKUP)
        view.locator(".go").dblclick()
        expect(votes.first).to_be_enabled()
        with page.expect_response(lambda response: "exchange" in response.url):
            synced(page)  # one more answer comes, to a page that now waits for its vote
    answers = [response.text() for response in responses if "exchange" in response.url]
    assert answers and not any(re.search(r"demo-\d|Toy", answer) for answer in answers)
    for words in view.locator(".side .words").all():
        assert words.evaluate("(box) => box.scrollHeight <= box.clientHeight")
        assert words.bounding_box()["y"] < votes.first.bounding_box()["y"]
    expect(view.locator(".given")).to_have_text([MARKUP] * 2)
    assert (view.locator("script, img").count(), page.evaluate("window.hit")) == (0, None)
    view.locator(".reply").evaluate_all("replies => replies.forEach((reply) => reply.remove())")
    shown = view.locator(".sides, .ballot, .ratings").evaluate_all(
        "all => all.map((one) => one.outerHTML).join()"
    )
    assert not TELLING.search(shown)

    press(page, votes.nth(1))
    expect(view.locator(".side h2")).to_contain_text(["Toy", "Toy"])
    expect(view.locator('.side[data-letter="B"] .mark')).to_be_visible()
    expect(votes.first).to_be_disabled()
    expect(view.locator(".ratings .heading")).to_contain_text(re.compile(r"\d+ votes"))
