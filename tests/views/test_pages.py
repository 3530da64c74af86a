"""The token lens, Timeline, Diff and Share, as a visitor uses them."""

import re

from playwright.sync_api import expect

from tests.support.browsing import visit
from tests.views.making import MARKUP, SPEECH
from tests.views.visiting import (
    click_curve,
    finished,
    open_offline,
    replies,
    saved_page,
    shared_link,
    stayed_text,
)

CHOSEN = re.compile(r"\bchosen\b")


def test_the_lens_colours_a_reply_marks_the_parting_and_continues_from_another_token(page, demo_app):
    view = visit(
        page, demo_app, "compare", model=["demo-1000", "demo-3000"], prompt="ROMEO:\n", seed=5, max_tokens=32
    )
    view.get_by_role("button", name="Compare").click()
    finished(view, 2)
    before = replies(view)
    tokens = view.locator(".pane").first.locator(".reply .token")
    expect(tokens.first).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    view.get_by_label("Token lens").check()
    expect(tokens.first).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")

    parted = next(at for at, (a, b) in enumerate(zip(*before, strict=False)) if a != b)
    texts, marked = (
        tokens.all_text_contents(),
        int(view.locator(".parting").first.get_attribute("data-index")),
    )
    assert len("".join(texts[:marked])) <= parted < len("".join(texts[: marked + 1]))

    index = next(n for n in range(4, 32) if texts[n].strip())
    tokens.nth(index).hover()
    other = page.locator(".token-card button").first
    piece = other.locator(".piece").text_content().replace("·", " ").replace("↵", "\n")
    other.click()
    expect(view.locator(".forced")).to_have_count(1)
    finished(view, 2)
    forked, untouched = replies(view)
    assert (
        forked.startswith("".join(texts[:index]) + piece) and forked != before[0] and untouched == before[1]
    )
    view.get_by_role("button", name="Back to the original").click()
    assert replies(view) == before

    click_curve(page, view, 0.95)  # the pane last touched is A
    expect(view.get_by_label("Checkpoint in pane A")).to_have_value("demo-3000")
    view.get_by_role("button", name="Compare").click()
    finished(view, 3)
    assert set(replies(view)) == {before[1]}  # a checkpoint against itself
    expect(view.locator(".pane").first.locator(".parting")).to_have_count(0)

    view.get_by_role("button", name="Diff this reply").first.click()
    expect(page.locator(".verdict")).to_contain_text("is as surprised")
    assert page.locator(".scored").text_content() == "ROMEO:\n" + before[1]
    expect(page.locator(".weights")).to_contain_text("Nothing moved")


def test_a_link_brings_back_the_same_comparison_and_the_saved_page_holds_it(page, demo_app, tmp_path):
    view = visit(page, demo_app, "compare")
    view.get_by_label("Checkpoint in pane A").select_option("demo-chat-400")
    view.get_by_role("button", name="Settings").click()
    view.locator("#shared-settings [name=max_tokens]").fill("24")
    view.locator("#shared-settings [name=stop]").fill("\\nX")
    view.get_by_label("Own settings for this pane").last.check()
    view.locator(".pane [name=temperature]").last.fill("1.3")
    view.get_by_label("Your words").fill(prompt := "Who’s there? #1 & 100% + é\nSpeak.")
    view.get_by_role("button", name="Compare").click()
    finished(view, 2)
    seen, link, saved = (
        replies(view),
        shared_link(page, view),
        saved_page(page, view, tmp_path / "saved.html"),
    )
    assert "Speak" not in link.partition("#")[0]

    page.goto("about:blank")
    page.goto(link)
    expect(view.get_by_label("Your words")).to_have_value(prompt)
    expect(view.locator(".pane [name=temperature]").last).to_have_value("1.3")
    expect(view.locator("#shared-settings [name=stop]")).to_have_value("\\nX")
    view.get_by_role("button", name="Compare").click()
    finished(view, 2)
    assert replies(view) == seen

    page.goto(link.replace("demo-chat-400", "gone"))  # over the last one, as if pasted
    expect(view.get_by_role("alert")).to_contain_text("not on offer here: gone")

    open_offline(page, saved)
    assert replies(page) == seen and sorted(page.locator(".pin").all_text_contents()) == ["A", "B"]
    expect(page.locator(".moment").last).to_contain_text("temperature 1.3")


def test_the_timeline_runs_from_one_click_and_scrubs_by_slider_and_curve(page, demo_app):
    view = visit(page, demo_app, "timeline")
    expect(view).to_contain_text("9 of 9 checkpoints: nothing to download")
    view.get_by_role("button", name="To be, or not to be").click()
    finished(view, 9)
    seen, cards = replies(view), view.locator(".moment")
    assert len(set(seen)) == 9
    view.get_by_role("slider", name="Slide through training").fill("2")
    expect(cards.nth(2)).to_have_class(CHOSEN)
    assert view.locator(".spotlight .reply").text_content() == seen[2]
    click_curve(page, view, 0.99)
    expect(view.locator(".spotlight h3")).to_have_text("Toy, step 3,000")
    expect(view.get_by_role("slider", name="Slide through training")).to_have_value("5")

    view.get_by_label("Token lens").check()
    view.locator(".spotlight .reply .token", has_text=re.compile(r"\w")).nth(3).click()
    page.locator(".token-card button").first.click()
    expect(view.locator(".forced")).to_have_count(2)  # in the card and in the spotlight

    link = shared_link(page, view)
    page.goto("about:blank")
    page.goto(link)
    expect(cards).to_have_count(9)
    view.get_by_role("button", name="Run the timeline").click()
    finished(view, 9)
    assert replies(view) == seen
    expect(cards.get_by_text("Cached")).to_have_count(9)


def test_a_run_with_no_log_gets_a_measured_curve_and_five_samples(page, lab_app, tmp_path):
    view = visit(page, lab_app, "timeline")
    expect(view).to_contain_text("This run has no training log")
    view.get_by_role("button", name="Choose checkpoints").click()
    view.get_by_role("checkbox", name="bare-300", exact=True).uncheck()
    view.get_by_label("Five samples each").check()
    view.get_by_role("button", name="Run the timeline").click()
    finished(view, 10)
    seen = replies(view)
    assert len(set(seen)) == 10
    expect(view.locator(".plot")).to_contain_text("Bits per byte (measured)")
    expect(view.locator(".plot .textpoint")).to_have_count(2)
    open_offline(page, saved_page(page, view, tmp_path / "saved.html"))
    assert replies(page) == seen
    expect(page.locator(".course")).to_contain_text("Measured, not logged")


def test_a_long_run_opens_on_a_spread_with_its_download_size(page, lab_app):
    view = visit(page, lab_app, "timeline")
    view.get_by_label("Training run").select_option("away")
    expect(view).to_contain_text("10 of 40 checkpoints: the server must first download 1 GB")
    expect(view.locator(".moment h3").last).to_have_text("away-39")
    view.get_by_role("button", name="Choose checkpoints").click()
    view.get_by_role("checkbox", name="away-39").uncheck()
    expect(view).to_contain_text("9 of 40 checkpoints: the server must first download 900 MB")


def test_a_timeline_tells_of_a_refusal_and_runs_once_it_is_put_right(page, lab_app):
    view = visit(page, lab_app, "timeline", model=["bare-0", "bare-3000"], prompt="A", seed="abc")
    view.get_by_role("button", name="Run the timeline").click()
    expect(view.get_by_role("alert")).to_contain_text("seed")
    view.get_by_role("button", name="Settings").click()
    view.locator("[name=seed]").fill("")
    view.get_by_role("button", name="Run the timeline").click()
    finished(view, 2)
    assert all(replies(view))
    expect(view.get_by_role("alert")).to_have_count(0)


def test_diff_shows_every_panel_from_one_click(page, demo_app):
    view = visit(page, demo_app, "diff")
    view.get_by_role("button", name="A speech from a play").click()
    expect(view.locator(".verdict")).to_contain_text(
        "Toy, step 3,000 is less surprised by this text than Toy, step 0"
    )
    assert view.locator(".scored").text_content().startswith(SPEECH)
    expect(view.locator(".heat tbody tr")).to_have_count(6)
    assert view.locator(".heat .learnt").count() > 20
    expect(view.locator(".gained li").first).to_contain_text("× more likely")
    expect(view.locator(".weights tbody tr")).to_have_count(6)
    view.locator(".scored .token").nth(2).hover()
    expect(page.locator(".token-card .row")).to_have_count(6)

    view.get_by_role("button", name="When did it learn a name?").click()
    expect(view.locator(".answer .point")).to_have_count(6)
    verdict, link = view.locator(".verdict").text_content(), shared_link(page, view)
    page.goto("about:blank")
    page.goto(link)
    expect(view.get_by_label("The expected answer")).to_have_value("III:")
    view.get_by_role("button", name="Measure").click()
    expect(view.locator(".verdict")).to_have_text(verdict)


def test_diff_says_what_it_cannot_do(page, lab_app):
    view = visit(page, lab_app, "diff", model=["bare-3000", "short-tokens"], text=SPEECH)
    view.get_by_role("button", name="Measure").click()
    expect(view.locator(".summary")).to_contain_text("lined up by characters")
    view.get_by_role("combobox", name="After").select_option("far")
    view.get_by_role("button", name="Measure").click()
    expect(view.get_by_role("alert")).to_contain_text("runs on another server")


def test_markup_from_a_model_a_visitor_or_a_label_stays_text_in_every_view(page, lab_app, tmp_path):
    models, saved = ["markup-1", "markup-2"], []
    for tab, button in (("compare", "Compare"), ("timeline", "Run the timeline")):
        view = visit(page, lab_app, tab, model=models, prompt=MARKUP, temperature=0, max_tokens=8, measure=1)
        view.get_by_role("button", name=button).click()
        finished(view, 2)
        assert replies(view) == [MARKUP * 8] * 2
        view.get_by_label("Token lens").check()
        view.locator(".reply .token").first.click()
        expect(page.locator(".token-card")).to_contain_text("<script>")
        assert stayed_text(page)
        saved.append(saved_page(page, view, tmp_path / f"{tab}.html"))

    view = visit(page, lab_app, "diff", model=models, prompt=MARKUP, text=MARKUP)
    view.get_by_role("button", name="Measure").click()
    expect(view.locator(".scored")).to_contain_text(MARKUP)
    expect(view.locator(".answer .xtick").first).to_contain_text(MARKUP)
    view.locator(".scored .token", has_text="s").first.click()
    expect(page.locator(".token-card")).to_contain_text(MARKUP)
    assert stayed_text(page)

    for path in saved:
        assert "<script>window" not in path.read_text()
        open_offline(page, path)
        assert replies(page) == [MARKUP * 8] * 2 and MARKUP in page.title()
        page.locator(".moment .token").first.click()
        expect(page.locator(".tip")).to_contain_text(MARKUP)
        assert stayed_text(page)
