"""The page shows what the model wrote, and keeps what the visitor did. One server and one browser serve every test."""

import json
import re
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect

from scripts.launching import App
from stepscope.components import share
from tests.support import tiny
from tests.support.browsing import axe_findings, choose, follow, go, opened, slide, switch, unfold, visit
from tests.support.helpers import DEMO
from tests.support.slow import slow_entry
from tests.support.visiting import finished, open_offline, replies, saved_page, shared_link, switch_lens_on

CHATS = ["chat-60", "chat-400"]
LITERAL = (
    "The total is 2*3*4 = 24 seats.\nSELECT COUNT(*), t.* FROM t WHERE a*b > c*d\nDefine __init__ in C:\\_a\\*.py\n"
    "def fare(n):\n    # the base\n    return n * 2\n\n# next\n5. five\n4. four\n1945. The war ended."
)
REPLY = f"**Look:**\n{LITERAL}"


class Server:
    def __init__(self, folder):
        tok = tiny.tokenizer(chat_template=tiny.TEMPLATE)
        tok.add_tokens([REPLY])
        writer = tiny.save(tiny.scripted(tok, [260, 257]), folder / "writer", tok)
        chats = [
            {"id": f"chat-{step}", "step": step, "source": str(DEMO / f"chat/checkpoint-{step}")}
            for step in (10, 60, 400)
        ]
        plain = [
            {"id": f"plain-{step}", "step": step, "source": str(DEMO / f"pretrain/checkpoint-{step}")}
            for step in (300, 3000)
        ]
        runs = [
            {"id": "chat", "kind": "chat", "log": str(DEMO / "sft_stats.json"), "checkpoints": chats},
            {"id": "plain", "checkpoints": plain},
            {"id": "odd", "checkpoints": [{"id": "writer", "source": str(writer)}, slow_entry("slow")]},
        ]
        self._folder = folder
        (folder / "registry.yaml").write_text(json.dumps({"version": 1, "selection": CHATS, "runs": runs}))
        self.app = self._start(port=0)

    def _start(self, port):
        return App(
            "--registry", self._folder / "registry.yaml", env={"STEPSCOPE_HOME": self._folder}, port=port
        )

    def restart(self):
        self.app.close()
        self.app = self._start(self.app.port)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("compare"))
    yield server
    server.app.close()


def say(view, words, turns):
    view.get_by_label("Your words").fill(words)
    go(view)
    finished(view, turns)


def link_to(app, models, messages, max_tokens=12):
    asked = [
        share.Asked(
            place=place,
            number=number,
            prompt=words,
            system="",
            settings={"max_tokens": max_tokens, "seed": 1},
        )
        for number, words in enumerate(messages, start=1)
        for place in range(len(models))
    ]
    values = [*(("model", model) for model in models), ("prompt", messages[-1]), ("max_tokens", 16)]
    return f"{app.url}/?tab=compare#{share.encode(values, asked)}"


def test_every_character_of_a_reply_is_on_screen_and_in_its_report(server, page, tmp_path):
    page.set_viewport_size({"width": 390, "height": 844})
    view = visit(page, server.app, model=["writer", "writer"], temperature=0)
    say(view, "Hello", 2)
    drawn = view.locator(".markdown").first
    expect(drawn.locator("strong")).to_have_text("Look:")
    assert drawn.text_content() == f"Look:\n{LITERAL}"
    assert "\n    # the base\n" in drawn.inner_text()
    left, right = drawn.evaluate(
        """(reply) => {
          const range = document.createRange();
          range.selectNodeContents(reply);
          const [text, box] = [range.getBoundingClientRect(), reply.getBoundingClientRect()];
          return [text.left - box.left, box.right - text.right];
        }"""
    )
    assert left >= 0 and right >= 0  # so "1945." is not clipped

    open_offline(page, saved_page(page, view, tmp_path / "saved.html"))
    assert page.locator(".moment .reply").first.inner_text() == REPLY


def test_a_shared_chat_keeps_its_turns_under_a_new_setting_or_a_new_message(server, page):
    link = link_to(server.app, CHATS, ["One?", "Two?"])
    view = follow(page, link)
    expect(view.locator(".letter-A .unwritten .asked")).to_have_text(["One?", "Two?"])
    say(view, "Three?", 6)
    expect(view.locator(".letter-A .asked")).to_have_text(["One?", "Two?", "Three?"])
    expect(view.locator(".letter-A .exact").last).to_contain_text(
        re.compile(r"One\?.*Two\?.*Three\?", re.DOTALL)
    )
    expect(view.locator(".caveats .view")).to_contain_text("each read its own earlier replies")
    first = replies(view)[0]

    view = follow(page, link)
    unfold(view, "Settings")
    view.locator(".composer").get_by_label("Seed").fill("77")
    go(view)
    finished(view, 4)
    expect(view.locator(".letter-A [data-term=seed]")).to_have_text(["Seed 1", "Seed 77"])
    assert replies(view)[0] == first


def test_stop_loses_nothing_of_a_shared_chat(server, page):
    view = follow(page, link_to(server.app, ["slow", "slow"], ["One", "Two"], max_tokens=1000))
    view.get_by_label("Your words").fill("Three")
    go(view)
    expect(view.locator(".letter-A .token").first).to_be_attached()
    view.get_by_role("button", name="Stop").click()
    finished(view, 2)
    expect(view.locator(".letter-A .unwritten .asked")).to_have_text(["Two"])
    expect(view.get_by_label("Your words")).to_have_value("Three")
    held = share.replay_of(parse_qs(shared_link(page, view).partition("#")[2]))
    assert [(one.prompt, one.settings["max_tokens"]) for one in held[::2]] == [("One", 1000), ("Two", 1000)]


def test_whatever_replaces_a_chat_can_be_undone_with_its_settings(server, page):
    view = visit(page, server.app)
    unfold(view, "Settings")
    slide(view, "max_tokens", 24)
    say(view, "Mine", 2)
    seen, back = replies(view), view.get_by_role("button", name="Bring it back")

    view.get_by_role("button", name="Retry").click()
    expect(view.get_by_role("button", name="Show another try")).to_have_count(2)
    finished(view, 2)
    view.locator(".letter-A").get_by_role("button", name="Show another try").click()
    expect(view.locator(".letter-A .reply")).to_have_text(seen[0])
    seen = replies(view)

    view.get_by_role("button", name="Clear").click()
    expect(view.locator(".kept-chats ul")).to_contain_text("“Mine”, 1 message")
    expect(view.locator(".turn")).to_have_count(0)
    assert axe_findings(page, ".kept-chats") == []
    back.click()
    finished(view, 2)
    assert replies(view) == seen

    view = visit(page, server.app, model=["plain-300", "plain-3000"], prompt="Theirs", max_tokens=64)
    expect(view.get_by_label("Your words")).to_have_value("Theirs")
    back.click()
    finished(view, 2)
    assert replies(view) == seen
    expect(back).to_have_count(0)
    unfold(view, "Settings")
    expect(view.locator(".composer .max_tokens [type=number]")).to_have_value("24")

    view.get_by_role("button", name="Add a pane").click()
    view.get_by_role("button", name="Remove pane A").click()
    expect(view.locator(".letter-A")).to_be_hidden()
    back.click()
    finished(view, 2)
    assert replies(view) == seen


def test_clear_in_a_duplicated_tab_leaves_the_first_tabs_chat(server, page):
    view = visit(page, server.app, model=CHATS, max_tokens=8)
    say(view, "Mine", 2)
    seen = replies(view)
    with page.expect_popup() as popup:
        page.evaluate("window.open(location.href)")  # it copies sessionStorage, as Duplicate does
    twin = opened(popup.value, "compare")
    finished(twin, 2)
    assert replies(twin) == seen
    twin.get_by_role("button", name="Clear").click()
    expect(twin.locator(".turn")).to_have_count(0)
    popup.value.close()
    say(view, "More", 4)
    expect(view.locator(".letter-A .asked")).to_have_text(["Mine", "More"])


def test_every_picked_token_is_marked_and_different_histories_get_a_note(server, page, tmp_path):
    view = visit(page, server.app, model=["chat-60", "chat-400"], max_tokens=24, temperature=1.5, seed=3)
    say(view, "Who are you?", 2)
    expect(view.locator(".caveats .remark")).to_have_count(0)
    switch_lens_on(view)
    for picks in (1, 2):
        after_the_last = view.locator(
            ".letter-B .reply .token" if picks == 1 else ".letter-B .forced ~ .token"
        )
        after_the_last.filter(has_text=re.compile(r"\w")).first.click()
        page.locator(".token-card button").first.click()
        expect(view.locator(".forced")).to_have_count(picks)
        finished(view, 2)
    choose(view, "Checkpoint in pane A", "chat-10")
    say(view, "And now?", 3)
    expect(view.locator(".caveats .view")).to_contain_text("not all given the same earlier messages")
    saved = saved_page(page, view, tmp_path / "saved.html")

    view = follow(page, shared_link(page, view))
    go(view)
    finished(view, 3)
    expect(view.locator(".forced")).to_have_count(2)
    open_offline(page, saved)
    expect(page.locator(".forced")).to_have_count(2)
    expect(page.locator("main")).to_contain_text("not all given the same earlier messages")


def add_logs(view, **logs):
    files = [{"name": f"{name}.csv", "mimeType": "text/csv", "buffer": text} for name, text in logs.items()]
    view.locator("input[type=file]").set_input_files(files)


def test_each_curve_is_named_for_what_it_measures_on_the_page_and_in_its_report(server, page, tmp_path):
    view = visit(
        page, server.app, "timeline", model=["plain-300", "plain-3000"], prompt="A", max_tokens=8, measure=1
    )
    go(view)
    finished(view, 2)
    add_logs(view, mine=b"step,loss,eval_accuracy\n1,7,0.1\n2,6,0.5\n3,5,0.9\n", bad=b"?", worse=b"?")
    expect(view.locator(".curve .notice")).to_contain_text(re.compile(r"bad\.csv.*worse\.csv"))
    expect(view.locator(".ytitle")).to_have_text(["Bits per byte (measured)", "Loss"])

    choose(view, "What to draw", "eval_accuracy")
    expect(view.locator(".ytitle")).to_have_text(["eval_accuracy"])
    expect(view.locator(".curve .heading")).to_contain_text("This is eval_accuracy")
    expect(view.locator(".curve .heading")).not_to_contain_text("is better")
    open_offline(page, saved_page(page, view, tmp_path / "saved.html"))
    expect(page.locator(".ytitle")).to_have_text(["Bits per byte (measured)", "Loss", "eval_accuracy"])


def test_a_legend_shows_every_run_on_a_phone(server, page):
    page.set_viewport_size({"width": 390, "height": 844})
    view = visit(page, server.app)
    log = b"step,loss,val_loss\n1,7,7\n2,6,6\n"
    add_logs(view, **{f"a-run-with-a-long-name-{number}": log for number in range(8)})
    expect(view.locator(".keys label", has_text="long-name")).to_have_count(16)
    assert view.locator(".keys").evaluate("(keys) => keys.scrollHeight <= keys.clientHeight")


def test_a_review_is_followed_saved_and_proved_on_a_phone_without_loss(server, page, tmp_path):
    page.set_viewport_size({"width": 390, "height": 844})
    compare = visit(page, server.app)
    unfold(compare, "Settings")
    slide(compare, "max_tokens", 24)
    say(compare, "Mine", 2)
    seen = replies(compare)
    expect(page.locator(".story .sentence")).to_have_count(0)

    view = switch(page, "findings")
    choose(view, "Training run to review", "plain")
    save = view.get_by_role("button", name="Save these findings")
    expect(view.locator(".saving")).to_contain_text("nothing to save until")
    expect(save).to_be_disabled()
    view.evaluate(
        """(tab) => {
          window.progress = new Set();
          const note = () => progress.add(tab.querySelector(".loading.doing span")?.textContent.split(": ").at(-1));
          new MutationObserver(note).observe(tab, { subtree: true, childList: true, characterData: true });
        }"""
    )
    view.get_by_role("button", name="Review it").click()
    expect(view.locator(".saving")).to_contain_text("works offline", timeout=300_000)
    assert "answering…" in page.evaluate("[...progress]")
    with page.expect_download() as download:
        save.click()
    download.value.save_as(tmp_path / "findings.html")
    summaries = view.locator(".finding .summary").all_text_contents()

    view.get_by_role("button", name="See it in Compare").first.click()
    expect(compare.locator(".kept-chats ul")).to_contain_text("“Mine”")
    finished(compare, 2)
    for pane in ("A", "B"):
        expect(compare.locator(f".letter-{pane} .chat")).to_be_in_viewport(ratio=0.5)
    expect(page.locator(".story .sentence")).to_have_text(summaries[0])
    settings = compare.locator(".composer")
    expect(settings.locator(".max_tokens [type=number]")).to_have_value("24")
    expect(settings.locator(".temperature [type=number]")).to_have_value("0.8")
    expect(settings.get_by_label("Seed")).to_have_value("")
    compare.get_by_role("button", name="Bring it back").click()
    expect(compare.locator(".pane .reply")).to_have_text(seen)

    open_offline(page, tmp_path / "findings.html")
    expect(page.locator("h1")).to_have_text("What training changed in plain")
    assert page.locator(".finding .summary").all_text_contents() == summaries
    assert page.locator(".keep").bounding_box()["y"] < page.locator(".finding").first.bounding_box()["y"]
    assert page.locator(".pair dd").evaluate_all(
        "all => all.every((one) => one.scrollHeight <= one.clientHeight)"
    )


def test_a_restart_keeps_an_open_blind_round_and_the_chat(server, page):
    say(visit(page, server.app, max_tokens=8, model=CHATS), "Mine", 2)
    view = switch(page, "blind")
    view.get_by_label("Your words").fill("Who are you?")
    go(view)
    expect(view.locator(".vote").first).to_be_enabled()
    seen = view.locator(".side .words").all_inner_texts()
    (kept,) = [value for value in page.evaluate("Object.values(sessionStorage)") if "secret=" in value]
    assert set(parse_qs(kept)) <= {"secret", "prompt", "a", "b"}

    with page.expect_event("load", timeout=300_000):
        server.restart()
    view = opened(page, "blind")
    expect(view.locator(".side h2")).to_have_text(["Mystery checkpoint A", "Mystery checkpoint B"])
    view.get_by_role("button", name="A is better").click()
    expect(view.locator(".side h2")).to_contain_text(["chat-", "chat-"])
    assert view.locator(".side .words").all_inner_texts() == seen

    view = switch(page, "compare")
    say(view, "More", 4)
    expect(view.locator(".letter-A .asked")).to_have_text(["Mine", "More"])
