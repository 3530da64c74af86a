"""The token lens, Timeline, Diff and Share, as a visitor uses them."""

import re

from playwright.sync_api import expect

from tests.support.browsing import TOYS, choose, follow, go, offered_tabs, pins, slide, unfold, visit
from tests.support.odd_checkpoints import MARKUP, SPEECH
from tests.support.visiting import (
    click_curve,
    finished,
    open_offline,
    replies,
    saved_page,
    shared_link,
    stayed_text,
    switch_lens_on,
)

CHOSEN = re.compile(r"\bchosen\b")


def test_the_lens_colours_a_reply_marks_the_parting_and_continues_from_another_token(page, demo_app):
    view = visit(
        page, demo_app, "compare", model=["demo-1000", "demo-3000"], prompt="ROMEO:\n", seed=5, max_tokens=32
    )
    go(view)
    finished(view, 2)
    before = replies(view)
    tokens = view.locator(".pane").first.locator(".reply .token")
    expect(tokens.first).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    switch_lens_on(view)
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
    expect(view.locator(".forced")).to_have_count(0)
    assert replies(view) == before

    click_curve(page, view, 0.95)  # the pane last touched is A
    expect(view.get_by_label("Checkpoint in pane A")).to_have_value(re.compile("Toy, step 3,000"))
    go(view)
    finished(view, 3)
    assert set(replies(view)) == {before[1]}  # a checkpoint against itself
    expect(view.locator(".pane").first.locator(".parting")).to_have_count(0)

    view.get_by_role("button", name="Diff this reply").first.click()
    expect(page.locator(".verdict")).to_contain_text("is as surprised")
    assert page.locator(".scored").text_content() == "ROMEO:\n" + before[1]
    expect(page.locator(".weights").first).to_contain_text("Nothing moved")


def test_a_link_brings_back_the_same_comparison_and_the_saved_page_holds_it(page, demo_app, tmp_path):
    view = visit(page, demo_app, "compare", model=TOYS)
    choose(view, "Checkpoint in pane A", "Toy chat, step 400")
    unfold(view, "Settings")
    slide(view, "max_tokens", 24)
    view.locator(".composer").get_by_label("Stop at").fill("\\nX")
    view.get_by_label("Own settings for this pane").last.check()
    expect(view.locator(".letter-B .max_tokens [type=number]")).to_have_value("24")
    slide(view.locator(".letter-B"), "temperature", 1.3)
    view.get_by_label("Your words").fill(prompt := "Who’s there? #1 & 100% + é\nSpeak.")
    go(view)
    finished(view, 2)
    seen, link, saved = (
        replies(view),
        shared_link(page, view),
        saved_page(page, view, tmp_path / "saved.html"),
    )
    assert "Speak" not in link.partition("#")[0]

    follow(page, link)
    expect(view.get_by_label("Your words")).to_have_value(prompt)
    expect(view.locator(".letter-B .temperature [type=number]")).to_have_value("1.3")
    unfold(view, "Settings")
    expect(view.locator(".composer").get_by_label("Stop at")).to_have_value("\\nX")
    go(view)
    finished(view, 2)
    assert replies(view) == seen

    page.goto(link.replace("demo-chat-400", "gone"))  # over the last one, as if pasted
    expect(view.get_by_role("alert")).to_contain_text("not on offer here: gone")

    open_offline(page, saved)
    assert replies(page) == seen
    expect(pins(page)).to_have_text(["B", "A"])
    expect(page.locator(".moment").last).to_contain_text("temperature 1.3")


def say(view, words, turns):
    view.get_by_label("Your words").fill(words)
    go(view)
    finished(view, turns)


def test_a_link_holds_the_requests_behind_a_whole_chat_and_no_branch_is_lost(page, demo_app, tmp_path):
    view = visit(page, demo_app, model=["demo-chat-60", "demo-chat-400"], max_tokens=24, temperature=1.5)
    say(view, "Who are you?", 2)
    choose(view, "Checkpoint in pane A", "Toy chat, step 10")  # its chat begins with the second round
    switch_lens_on(view)
    view.locator(".letter-B .reply .token", has_text=re.compile(r"\w")).nth(1).click()
    page.locator(".token-card button").first.click()
    expect(view.locator(".forced")).to_have_count(1)
    finished(view, 1)
    unfold(view, "Settings")
    slide(view, "temperature", 1.1)
    say(view, "Speak as ROMEO.", 3)
    seen = replies(view)

    view.get_by_role("button", name="Back to the original").click()
    expect(view.locator(".letter-B")).to_contain_text("1 later message is kept there")
    view.get_by_role("button", name="Back to the one you picked").click()
    finished(view, 3)
    assert replies(view) == seen

    slide(view, "temperature", 0)
    view.locator("input[type=file]").set_input_files(
        {"name": "mine.csv", "mimeType": "text/csv", "buffer": b"step,loss\n1,3\n2,2"}
    )
    expect(view.locator(".keys")).to_contain_text("mine.csv")
    link, saved = shared_link(page, view), saved_page(page, view, tmp_path / "saved.html")
    view = follow(page, link)
    expect(view.locator(".turn")).to_have_count(0)
    go(view)
    finished(view, 3)
    assert replies(view) == seen
    seeds = view.locator("[data-term=seed]").all_text_contents()
    view.get_by_role("button", name="Retry").click()
    expect(view.locator("[data-term=seed]").last).not_to_have_text(seeds[-1])

    open_offline(page, saved)
    expect(page.locator("section > h2")).to_have_text(
        [re.compile("What training changed"), "“Who are you?”", "“Speak as ROMEO.”"]
    )
    expect(page.locator(".moment .number")).to_have_text(["B", "A", "B"])
    expect(page.locator(".keys").first).to_contain_text("mine.csv")


def test_the_timeline_runs_from_one_click_and_scrubs_by_slider_and_curve(page, demo_app):
    view = visit(page, demo_app, "timeline")
    expect(view).to_contain_text("9 of 9 checkpoints: nothing to download")
    view.get_by_role("button", name="To be, or not to be").click()
    finished(view, 9)
    seen, cards = replies(view), view.locator(".moment")
    assert len(set(seen)) == 9
    view.locator(".scrub [type=range]").fill("3")
    expect(cards.nth(2)).to_have_class(CHOSEN)
    assert view.locator(".spotlight .reply").text_content() == seen[2]
    click_curve(page, view, 0.99)
    expect(view.locator(".spotlight h3")).to_have_text("Toy, step 3,000")
    expect(view.locator(".scrub [type=range]")).to_have_value("6")

    switch_lens_on(view)
    view.locator(".spotlight .reply .token", has_text=re.compile(r"\w")).nth(3).click()
    page.locator(".token-card button").first.click()
    expect(view.locator(".forced")).to_have_count(2)  # in the card and in the spotlight
    finished(view, 9)
    assert replies(view) != seen
    seen = replies(view)

    link = shared_link(page, view)
    follow(page, link)
    expect(cards).to_have_count(9)
    go(view)
    expect(view.locator(".forced")).to_have_count(1)
    finished(view, 9)
    assert replies(view) == seen
    expect(cards.get_by_text("Cached")).to_have_count(9)

    unfold(view, "Choose checkpoints")
    view.get_by_role("checkbox", name="Toy, step 0", exact=True).uncheck()
    finished(view, 8)
    view.get_by_role("checkbox", name="Toy, step 0", exact=True).check()
    unfold(view, "Settings")
    expect(view.get_by_label("Seed")).to_have_value(re.compile(r"^\d+$"))  # the link's, once Gradio shows it
    view.get_by_label("Seed").fill("abc")
    go(view)
    expect(view.get_by_role("alert")).to_contain_text("the seed must be a whole number")
    assert replies(view) == seen


def test_a_run_with_no_log_gets_a_measured_curve_and_five_samples(page, lab_app, tmp_path):
    view = visit(page, lab_app, "timeline")
    expect(view).to_contain_text("This run has no training log")
    assert "Experts" not in offered_tabs(page)  # nothing on offer has any
    unfold(view, "Choose checkpoints")
    view.get_by_role("checkbox", name="bare-300", exact=True).uncheck()
    view.get_by_label("Five samples each").check()
    go(view)
    finished(view, 10)
    seen = replies(view)
    assert len(set(seen)) == 10
    expect(view.locator(".plot")).to_contain_text("Bits per byte (measured)")
    expect(pins(view)).to_have_count(2)
    open_offline(page, saved_page(page, view, tmp_path / "saved.html"))
    assert replies(page) == seen
    expect(page.locator(".course")).to_contain_text("Measured, not logged")


def test_a_long_run_opens_on_a_spread_with_its_download_size(page, lab_app):
    view = visit(page, lab_app, "timeline")
    choose(view, "Training run", "Not downloaded")
    expect(view).to_contain_text("10 of 40 checkpoints: the server must first download 1 GB")
    expect(view.locator(".moment h3").last).to_have_text("away-39")
    unfold(view, "Choose checkpoints")
    view.get_by_role("checkbox", name="away-39").uncheck()
    expect(view).to_contain_text("9 of 40 checkpoints: the server must first download 900 MB")


def test_a_timeline_tells_of_a_refusal_and_runs_once_it_is_put_right(page, lab_app):
    view = visit(page, lab_app, "timeline", model=["bare-0", "bare-3000"], prompt="A", seed="abc")
    go(view)
    expect(view.get_by_role("alert")).to_contain_text("seed")
    unfold(view, "Settings")
    expect(view.get_by_label("Seed")).to_have_value("abc")  # Gradio fills it in just after showing it
    view.get_by_label("Seed").fill("")
    go(view)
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
    expect(view.locator(".weights .virtual-row")).to_have_count(6)
    view.locator(".scored .token").nth(2).hover()
    expect(page.locator(".token-card .row")).to_have_count(6)

    view.get_by_role("button", name="When did it learn a name?").click()
    expect(view.locator(".answer .point")).to_have_count(6)
    expect(view.locator(".verdict")).to_contain_text("The whole answer was mostly learnt by Toy, step")
    verdict, link = view.locator(".verdict").text_content(), shared_link(page, view)
    follow(page, link)
    expect(view.get_by_label("The expected answer")).to_have_value("III:")
    go(view)
    expect(view.locator(".verdict")).to_have_text(verdict)

    view.get_by_label("The expected answer").fill("IV:")
    expect(view.locator(".verdict")).to_be_hidden()
    view.get_by_role("button", name="Go back to the last results").click()
    expect(view.locator(".verdict")).to_have_text(verdict)
    expect(view.get_by_label("The expected answer")).to_have_value("III:")


def test_diff_says_what_it_cannot_do(page, lab_app):
    view = visit(page, lab_app, "diff", model=["bare-3000", "short-tokens"], text=SPEECH)
    go(view)
    expect(view.locator(".summary")).to_contain_text("lined up by characters")
    choose(view, "After", "far")
    go(view)
    expect(view.get_by_role("alert")).to_contain_text("runs on another server")


def test_markup_from_a_model_a_visitor_or_a_label_stays_text_in_every_view(page, lab_app, tmp_path):
    models, saved = ["markup-1", "markup-2"], []
    for tab in ("compare", "timeline"):
        view = visit(page, lab_app, tab, model=models, prompt=MARKUP, temperature=0, max_tokens=8, measure=1)
        go(view)
        finished(view, 2)
        assert replies(view) == [MARKUP * 8] * 2
        switch_lens_on(view)
        view.locator(".reply .token").first.click()
        expect(page.locator(".token-card")).to_contain_text("<script>")
        assert stayed_text(page)
        saved.append(saved_page(page, view, tmp_path / f"{tab}.html"))

    view = visit(page, lab_app, "diff", model=models, prompt=MARKUP, text=MARKUP)
    go(view)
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
        expect(page.locator(".tip")).to_contain_text("<script>window.hacked")
        assert stayed_text(page)


def test_diff_reads_added_checkpoints_in_training_order(demo_app, page):
    view = visit(page, demo_app, "diff", model=["demo-100", "demo-3000"], text="ROMEO: Good morrow.")
    view.get_by_role("button", name="Add others").click()
    view.get_by_role("checkbox", name="Toy chat, step 400").click()
    expect(view.get_by_label("After")).to_have_value(re.compile("Toy chat, step 400"))
    view.get_by_role("button", name="Measure").dblclick()
    expect(view.locator(".heat tbody th")).to_have_text(
        ["Toy, step 100", "Toy, step 3,000", "Toy chat, step 400"]
    )
