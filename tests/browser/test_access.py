"""Compare, Timeline and Diff by keyboard alone, on a phone, and under axe."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

from tests.support.browsing import axe_findings, go, offered_tabs, opened, pins, spoken, tab_to, visit
from tests.support.visiting import finished

TWO = ["demo-100", "demo-3000"]


def reach_tab(page, name):
    page.get_by_role("tab", name="Compare").focus()
    for target in (page.locator(".more-tabs summary"), page.locator(".more-tabs button", has_text=name)):
        tab_to(page, target)
        page.keyboard.press("Enter")
    expect(page.get_by_role("tab", name=name)).to_be_focused()


def test_everything_is_within_the_keyboards_reach(page, demo_app):
    view, press = (
        visit(page, demo_app, "compare", model=TWO, prompt="ROMEO:\n", seed=2, max_tokens=16),
        page.keyboard.press,
    )
    tab_to(page, view.get_by_label("Your words"))
    press("Enter")
    finished(view, 2)
    words = view.locator(".pane .words").first
    tab_to(page, words)
    held = []  # the card comes only after every key, as it may on a slow line
    page.route("**/component_server/", lambda route: held.append(route))
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        press(key)
    expect(view.locator(".inspected")).to_have_attribute("data-index", "1")
    for key in ("Enter", "ArrowDown", "Enter"):
        press(key)
    expect(page.locator(".token-card")).to_be_hidden()
    for route in held:
        route.continue_()
    page.unroute_all()
    expect(view.locator(".forced")).to_have_attribute("data-index", "1")
    expect(words).to_be_focused()

    reach_tab(page, "Timeline")
    view = opened(page, "timeline")
    tab_to(page, view.get_by_role("slider", name="Slide through training"))
    press("ArrowRight")
    expect(view.locator(".spotlight h3")).to_have_text("Toy, step 30")

    reach_tab(page, "Diff")
    view = opened(page, "diff")
    tab_to(page, share := view.get_by_role("button", name="Share"))
    press("Enter")
    expect(share).to_have_attribute("aria-expanded", "true")
    tab_to(page, view.get_by_role("button", name="Copy"))
    tab_to(page, view.locator(".go"))
    press("Enter")
    expect(spoken(page)).to_contain_text("is less surprised")
    expect(view.locator(".go")).to_be_focused()


@pytest.fixture
def phone(browser):
    options = {"has_touch": True, "color_scheme": "dark", "reduced_motion": "reduce"}
    with browser.new_context(viewport={"width": 360, "height": 800}, **options) as context:
        context.set_default_timeout(60_000)
        yield context.new_page()


@pytest.mark.parametrize("device", ["page", "phone"])
def test_no_view_has_a_serious_finding_or_spills_off_the_screen(request, demo_app, device):
    page = request.getfixturevalue(device)
    width = page.viewport_size["width"]
    for tab in ("compare", "timeline", "diff"):
        words = {"text" if tab == "diff" else "prompt": "What light through yonder window"}
        view = visit(page, demo_app, tab, model=TWO, seed=2, max_tokens=32, **words)
        if tab != "diff":
            view.get_by_label("Token lens").check()
        go(view)
        expect(view.locator(".verdict" if tab == "diff" else ".reply").first).to_be_in_viewport()
        expect(
            view.locator(".weights .virtual-row" if tab == "diff" else ".plot .point").first
        ).to_be_attached()
        finished(view, 0 if tab == "diff" else 2)
        if tab == "timeline" and width < 500:
            view.locator(".nsewdrag").first.tap(position={"x": 4, "y": 4})
            expect(view.locator(".spotlight h3")).to_have_text("Toy, step 100")
        for fold in view.locator(".fold > .label-wrap").all():
            fold.click()
        token = view.locator(":is(.reply, .scored) .token", has_text="e").first
        token.tap() if width < 500 else token.click()
        expect(page.locator(".token-card")).to_be_in_viewport(ratio=0.99)
        assert axe_findings(page) == [], tab
        assert page.evaluate("document.documentElement.scrollWidth") == width, tab


def test_on_a_phone_no_two_pins_or_axis_titles_collide(page, demo_app):
    page.set_viewport_size({"width": 360, "height": 800})
    boxes = "(all) => all.map((one) => one.getBoundingClientRect().toJSON())"
    for tab, models in (("timeline", []), ("compare", ["demo-0", "demo-30", "demo-100"])):
        view = visit(page, demo_app, tab, model=models)
        expect(view.locator(".xtitle")).to_have_count(2)
        pinned = view.locator(".trace").filter(has=pins(page)).locator(".point")
        marks = view.locator(".xtitle").or_(pinned).evaluate_all(boxes)
        assert len(marks) > 3
        for a, b in combinations(marks, 2):
            apart = max(
                a["left"] - b["right"], b["left"] - a["right"], a["top"] - b["bottom"], b["top"] - a["bottom"]
            )
            assert apart > -6, (tab, a, b)  # discs may share the corners of their boxes
    assert offered_tabs(page) == [
        "Compare",
        "Findings",
        "Timeline",
        "Diff",
        "Experts",
        "Evaluate",
        "Blind test",
    ]
    expect(page.locator("[data-opens=evaluate]")).to_have_text(
        "Evaluate Score checkpoints on a set of questions"
    )
