"""Compare, Timeline and Diff by keyboard alone, on a phone, and under axe."""

import pytest
from playwright.sync_api import expect

from tests.support.browsing import axe_findings, tab_to, visit
from tests.views.visiting import finished

TWO = ["demo-100", "demo-3000"]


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
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        press(key)
    expect(view.locator(".inspected")).to_have_attribute("data-index", "1")
    for key in ("Enter", "ArrowDown", "Enter"):
        press(key)
    expect(view.locator(".forced")).to_have_attribute("data-index", "1")
    expect(words).to_be_focused()

    tab_to(page, page.get_by_role("button", name="Timeline", exact=True))
    press("Enter")
    view = page.locator("[data-view=timeline]")
    tab_to(page, view.get_by_role("slider", name="Slide through training"))
    press("ArrowRight")
    expect(view.locator(".spotlight h3")).to_have_text("Toy, step 30")

    tab_to(page, page.get_by_role("button", name="Diff", exact=True))
    press("Enter")
    view = page.locator("[data-view=diff]")
    tab_to(page, share := view.get_by_role("button", name="Share"))
    press("Enter")
    expect(page.get_by_role("button", name="Copy")).to_be_focused()
    press("Escape")
    expect(share).to_be_focused()


@pytest.mark.parametrize(("scheme", "width"), [("light", 1440), ("dark", 390)])
def test_no_view_has_a_serious_finding_or_spills_off_the_screen(browser, demo_app, scheme, width):
    options = {"has_touch": width < 500, "color_scheme": scheme, "reduced_motion": "reduce"}
    with browser.new_context(viewport={"width": width, "height": 800}, **options) as context:
        page = context.new_page()
        for tab, button in (("compare", "Compare"), ("timeline", "Run the timeline"), ("diff", "Measure")):
            words = {"text" if tab == "diff" else "prompt": "What light through yonder window"}
            view = visit(page, demo_app, tab, model=TWO, seed=2, max_tokens=32, **words)
            if tab != "diff":
                view.get_by_label("Token lens").check()
            view.get_by_role("button", name=button).click()
            expect(view.locator(".verdict" if tab == "diff" else ".reply").first).to_be_in_viewport()
            expect(view.locator(".weights table" if tab == "diff" else ".plot .point").first).to_be_attached()
            finished(view, 0 if tab == "diff" else 2)
            if tab == "timeline" and width < 500:
                view.locator(".nsewdrag").first.tap(position={"x": 4, "y": 4})
                expect(view.locator(".spotlight h3")).to_have_text("Toy, step 100")
            for fold in view.locator(".fold").all():
                fold.click()
            token = view.locator(":is(.reply, .scored) .token", has_text="e").first
            token.tap() if width < 500 else token.click()
            expect(page.locator(".token-card")).to_be_in_viewport(ratio=0.99)
            assert axe_findings(page) == [], tab
            assert page.evaluate("document.documentElement.scrollWidth") == width, tab
        view.get_by_role("button", name="Share").click()
        assert axe_findings(page) == []
