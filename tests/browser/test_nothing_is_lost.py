"""What a visitor typed, chose or started is kept: through a slow answer, a reload, a duplicated tab and Back."""

import json
import re
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect

from scripts.launching import App
from tests.support.browsing import choose, go, opened, switch, synced, unfold, visit
from tests.support.visiting import finished, replies

pytestmark = pytest.mark.usefixtures("network")

CHATS = {"model": ["demo-chat-60", "demo-chat-400"], "max_tokens": 8}


def test_a_suite_that_is_added_behind_a_held_answer_is_the_one_that_runs_and_is_exported(page, site):
    view = visit(page, site, "evaluate")
    page.evaluate("network.hold()")
    unfold(view, "Choose checkpoints")
    for step in ("0", "100", "300", "1,000", "3,000"):
        view.get_by_role("checkbox", name=f"Toy, step {step}", exact=True).uncheck()
    # The hold lasts until the page has lost patience, and has sent the same request again.
    page.wait_for_function("new Set(network.heldCalls).size < network.heldCalls.length")
    with page.expect_request(lambda request: "exchange" in request.url and "suite.csv" in request.post_data):
        file = {"name": "my suite.csv", "mimeType": "text/csv", "buffer": b"prompt,expected\nAy my,lord\n"}
        view.locator(".setup input[type=file]").set_input_files(file)
    go(view)
    page.evaluate("network.release()")
    expect(view.locator(".doing")).to_contain_text("Finished: 1 of 1")
    expect(view.locator(".made-from p")).to_have_text(
        "Results of my suite.csv (1 question), sat by Toy, step 30."
    )
    with page.expect_download() as download:
        view.get_by_role("button", name="Everything").click()
    assert download.value.suggested_filename == "stepscope-my-suite-csv-evaluation.json"
    assert [row["prompt"] for row in json.loads(download.value.path().read_text())["results"]] == ["Ay my"]


def test_run_waits_for_a_file_that_is_on_its_way_and_is_dropped_if_that_fails(page, site):
    view = visit(page, site, "evaluate")
    button, uploads = view.locator(".go"), []

    def run_while_uploading(name):
        file = {"name": name, "mimeType": "text/csv", "buffer": b"prompt,expected\nAy my,lord\n"}
        with page.expect_request("**/gradio_api/upload*"):
            view.locator(".setup input[type=file]").set_input_files(file)
        go(view)
        expect(button).to_have_attribute("aria-busy", "true")

    def hold(route):
        uploads.append(route)

    page.route("**/gradio_api/upload*", hold, times=2)
    run_while_uploading("lost.csv")
    uploads.pop().abort()
    expect(button).not_to_have_attribute("aria-busy", "true")
    run_while_uploading("late.csv")
    uploads.pop().continue_()
    expect(view.locator(".made-from p")).to_contain_text("Results of late.csv")
    expect(view.locator(".doing")).to_contain_text("Finished")


def test_of_several_files_each_wrong_one_is_reported_and_the_right_one_is_added(page, site):
    view = visit(page, site, "evaluate")
    contents = {"first.csv": b"a,b\n1,2", "right.csv": b"prompt,expected\nAy my,lord\n", "last.jsonl": b"{"}
    files = [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in contents.items()]
    view.locator(".setup input[type=file]").set_input_files(files)
    expect(view.get_by_role("alert")).to_contain_text(re.compile("first.csv cannot.*last.jsonl cannot"))
    expect(view.locator(".doing")).to_contain_text("right.csv is ready")


def test_typing_straight_after_enter_keeps_every_letter_and_none_of_the_sent_message(page, site):
    view = visit(page, site, **CHATS)
    box = view.get_by_label("Your words")
    for turns, is_slow in ((2, False), (4, True)):
        box.fill("Who are you?")
        if is_slow:
            page.evaluate("network.hold()")
        page.keyboard.press("Enter")
        page.keyboard.type("And then?", delay=15)
        if is_slow:
            page.evaluate("network.release()")
        finished(view, turns)
        expect(box).to_have_value("And then?")
        expect(view.locator(".asked")).to_have_text(["Who are you?"] * turns)


def test_a_reload_keeps_what_was_being_typed_even_if_the_server_never_heard_it(page, site):
    boxes = {"compare": "Your words", "timeline": "Your words", "diff": "The text", "blind": "Your words"}
    visit(page, site)
    for tab in boxes:
        switch(page, tab)
    page.route("**/*?exchange", lambda route: route.abort())
    for tab, label in boxes.items():
        switch(page, tab).get_by_label(label, exact=True).fill(f"Half a thought in {tab}")
    # Gradio reports an edit a moment later, and only then is it kept.
    page.wait_for_function("Object.values(sessionStorage).join().includes('Half a thought in blind')")
    page.goto("about:blank")
    page.unroute_all()
    page.go_back()
    for tab, label in boxes.items():
        expect(switch(page, tab).get_by_label(label, exact=True)).to_have_value(f"Half a thought in {tab}")


def test_what_is_entered_in_the_first_frame_of_a_fold_is_kept(page, site):
    view = visit(page, site)
    page.evaluate(
        """() => {
          const [real, held] = [requestAnimationFrame, []];
          window.requestAnimationFrame = (draw) => held.push(draw);
          window.releaseFrames = () => {
            window.requestAnimationFrame = real;
            for (const draw of held) real(draw);
          };
        }"""
    )
    unfold(view, "Settings")
    length, seed = view.locator(".composer .max_tokens [type=number]"), view.get_by_label("Seed").first
    length.fill("24")
    seed.fill("77")
    page.evaluate("releaseFrames()")
    synced(page)
    assert (length.input_value(), seed.input_value()) == ("24", "77")


def test_share_copies_the_prompt_that_is_in_the_box(page, site):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    view = visit(page, site, model=["demo-30", "demo-100"], prompt="The old words")
    unfold(view, "Share")
    page.evaluate("network.hold()")
    view.get_by_label("Your words", exact=True).fill("The new words")
    view.get_by_role("button", name="Copy").click()
    page.evaluate("network.release()")
    expect(view.locator(".copied")).to_be_visible()
    link = page.evaluate("navigator.clipboard.readText()")
    assert parse_qs(link.partition("#")[2])["prompt"] == ["The new words"]


def test_a_duplicated_tab_has_its_own_copy_of_the_visit(page, site):
    view = visit(page, site, prompt="Who are you?", **CHATS)
    go(view)
    finished(view, 2)
    seen = replies(view)
    with page.expect_popup() as popup:
        page.evaluate("window.open(location.href)")  # like Duplicate, this copies the tab's storage
    with popup.value as twin:
        other = opened(twin, "compare")
        finished(other, 2)
        assert replies(other) == seen
        other.get_by_role("button", name="Clear").click()
        finished(other, 0)
        twin.goto(f"{site.url}/?tab=compare#model=demo-0&model=demo-30&prompt=Other")
        expect(other.get_by_label("Your words")).to_have_value("Other")
    page.reload()
    finished(opened(page, "compare"), 2)
    assert replies(view) == seen
    expect(view.get_by_role("button", name="Bring it back")).to_have_count(0)


def test_back_returns_to_the_tab_that_the_visitor_came_from(page, site):
    findings = visit(page, site, "findings")
    findings.get_by_role("button", name="See it in Compare").first.click()
    expect(page.locator("#tab-compare .turn").first).to_be_visible()
    switch(page, "diff")
    for move, tab in ((page.go_back, "compare"), (page.go_back, "findings"), (page.go_forward, "compare")):
        move()
        expect(page.locator(f"#tab-{tab}")).to_be_visible()
        assert f"?tab={tab}" in page.url


def test_typing_in_a_checkpoint_box_searches_it(page, site):
    view = visit(page, site)
    box = view.get_by_role("combobox", name="Checkpoint in pane A")
    box.click()
    page.keyboard.type("chat, step 6")
    expect(view.get_by_role("option")).to_have_text([re.compile("Toy chat, step 60")])
    page.keyboard.press("Enter")
    expect(view.locator(".letter-A .tags .name")).to_have_text("Toy chat, step 60")


def test_a_timeline_names_its_prompt_when_the_form_has_moved_on(page, site):
    view = visit(page, site, "timeline", model=["demo-30", "demo-100"], prompt="ROMEO:", seed=3, max_tokens=8)
    go(view)
    finished(view, 2)
    source = "Replies to “ROMEO:”, with seed 3, randomness 0.8 and length 8."
    expect(view.locator(".made-from p")).to_have_text(source)
    view.get_by_label("Your words").fill("JULIET:")
    expect(view.locator(".made-from p")).to_contain_text(f"{source} The form has changed since.")


def test_a_word_of_a_live_reply_shows_its_experts(page, site):
    view = visit(page, site, "experts")
    view.get_by_label("Live, as it writes").check()
    choose(view, "Model", "moe-one")
    go(view)
    expect(view.locator(".ending")).to_be_visible()
    synced(page)
    caption = view.locator(".routing .caption").text_content()
    view.locator(".reply .token", has_text=re.compile(r"\w")).first.click()
    expect(view.locator(".routing .caption")).not_to_have_text(caption)


def test_a_page_says_when_its_server_is_gone_and_gets_its_chat_back_after_a_restart(page):
    with App() as app:
        view = visit(page, app, model=["demo-30", "demo-1000"], prompt="ROMEO:", max_tokens=16)
        go(view)
        finished(view, 2)
        seen = replies(view)
        expect(view.locator(".machine h2")).to_have_text("The machine, live", use_inner_text=True)
    expect(page.locator(".offline")).to_contain_text("cannot be reached")
    expect(view.locator(".machine h2")).to_have_text("The machine, as last seen", use_inner_text=True)
    with App(port=app.port):
        expect(view).to_contain_text("The server no longer has your results")
        go(opened(page, "compare"))
        finished(view, 2)
        assert replies(view) == seen
