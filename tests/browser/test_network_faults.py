"""Every tab, used at random while the network delays, loses, repeats and reorders the page's calls.

Each visit ends with a run that is asked for in haste. The form, the results and the export must then agree with
what the visitor did, and the page with what the server draws afresh.
"""

import json
import random
import re
from contextlib import suppress
from html import unescape
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect

from tests.support.browsing import opened, synced, unfold, visit
from tests.support.helpers import until
from tests.support.visiting import shared_link

SEEDS = [1]
STEPS = 8
TOYS = {"demo-30": "Toy, step 30 ", "demo-100": "Toy, step 100 ", "demo-1000": "Toy, step 1,000 "}
SHOWN = """(view) => {
    const apart = ".telemetry-panel, .plot, [data-testid=accordion-content]";
    const all = (selector) =>
        [...view.querySelectorAll(selector)].filter((one) => one.checkVisibility() && !one.closest(apart));
    return {
        fields: all("input, textarea").map((one) => [one.ariaLabel, one.value, one.checked, one.disabled]),
        buttons: all(".row > button").map((one) => [one.textContent.trim(), one.disabled]),
        views: all(".view:not(:has(.plot))").map((one) => one.textContent),
    };
}"""


class Visitor:
    def __init__(self, page, view, seed):
        self.page, self.view, self.random = page, view, random.Random(seed)

    def words(self):
        return " ".join(
            self.random.sample(["my", "lord", "king", "sweet", "night", "love", "speak", "thou"], 3)
        )

    def type(self, label):
        words = self.words()
        self.view.get_by_role("textbox", name=label, exact=True).select_text()
        self.page.keyboard.type(words)
        return words

    def search(self, label, words):
        """Choose in a dropdown by typing. While work runs it may be disabled, and then nothing happens."""
        box = self.view.get_by_role("combobox", name=label, exact=True)
        if box.count():
            box.first.focus()
            if box.first.evaluate("(box) => box === document.activeElement"):
                self.page.keyboard.type(words)
                self.page.keyboard.press("Enter")
                self.page.wait_for_function("document.activeElement.role !== 'combobox'")

    def choose_toy(self, label):
        model = self.random.choice(list(TOYS))
        self.search(label, TOYS[model])
        return model

    def press(self, selector):
        """Click one of these as it stands, without waiting for it to come or to be enabled."""
        click = "(all, share) => all[Math.floor(share * all.length)]?.click()"
        self.view.locator(f"{selector} >> visible=true").evaluate_all(click, self.random.random())

    def slide(self, selector, values):
        move = """(all, value) => all.forEach((slider) => {
            slider.value = value;
            slider.dispatchEvent(new Event("input", {bubbles: true}));
        })"""
        value = self.random.choice(values)
        self.view.locator(selector).evaluate_all(move, value)
        return value

    def rest(self):
        synced(self.page)
        expect(self.view.locator(".go.stops, .turn.writing")).to_have_count(0)

    def go(self):
        self.view.locator(".go").click()

    def download(self, label):
        with self.page.expect_download() as download:
            self.view.get_by_role("button", name=label).click()
        return download.value.path().read_text()

    def wander(self, *actions):
        for _ in range(STEPS):
            self.random.choice(actions)()
        self.rest()

    def check_saved_page(self, prompt, replies):
        unfold(self.view, "Share")
        saved = unescape(re.sub(r"<[^>]*>", "", self.download("Download the page")))
        self.view.get_by_role("button", name="Share").click()
        assert prompt in saved
        assert all(reply.strip() in saved for reply in replies.all_text_contents())
        link = parse_qs(shared_link(self.page, self.view).partition("#")[2])
        assert link["prompt"] == [prompt]
        return link


def use_compare(me, view):
    me.wander(
        lambda: me.type("Your words"),
        lambda: me.choose_toy(f"Checkpoint in pane {me.random.choice('ABC')}"),
        lambda: me.press(".go"),
        lambda: me.press(".composer :is(.once, .gallery-item, button.link)"),
        lambda: me.press(".remove"),
        lambda: me.press("button:text-is('Clear')"),
    )
    pane = view.locator(".pane:visible").last
    model = me.choose_toy(pane.get_by_role("combobox").get_attribute("aria-label"))
    prompt = me.type("Your words")
    me.go()
    me.rest()
    expect(view.get_by_label("Your words")).to_have_value(prompt)
    expect(pane.get_by_role("combobox")).to_have_value(re.compile(TOYS[model]))
    expect(pane.locator(".tags .name")).to_have_text(TOYS[model])
    latest = view.locator(".pane .turn:last-child")
    expect(latest.locator(".given")).to_have_text([prompt] * view.locator(".pane:visible").count())
    expect(pane.locator(".given", has_text=prompt)).to_have_count(1)
    assert me.check_saved_page(prompt, latest.locator(".reply"))["model"][-1] == model


def use_timeline(me, view):
    me.wander(
        lambda: me.type("Your words"),
        lambda: me.slide(".scrub [type=range]", [1, 2, 3]),
        lambda: me.press(".go"),
        lambda: me.press(".moment, .gallery-item"),
        lambda: me.press("label:has-text('Token lens') input"),
    )
    prompt = me.type("Your words")
    me.go()
    chosen = me.slide(".scrub [type=range]", {1: [2, 3], 2: [1, 3], 3: [1, 2]}[slider_value(view)])
    me.rest()
    expect(view.locator(".made-from p")).to_contain_text(f"Replies to “{prompt}”")
    expect(view.locator(".moment .given")).to_have_text([prompt] * 3)
    assert slider_value(view) == chosen
    expect(view.locator(".spotlight h3")).to_have_text(list(TOYS.values())[chosen - 1])
    assert me.check_saved_page(prompt, view.locator(".moment .reply"))["model"] == list(TOYS)


def slider_value(view):
    return int(view.locator(".scrub [type=range]").input_value())


def use_diff(me, view):
    me.wander(
        lambda: me.type("The text"),
        lambda: me.search("After", me.random.choice(["Toy, step 100 ", "Toy, step 300 "])),
        lambda: me.press(".go"),
        lambda: me.press("[data-do=back]"),
    )
    me.search("After", "Toy, step 100 ")
    text = me.type("The text")
    me.go()
    me.rest()
    expect(view.locator(".made-from p")).to_have_text(
        f"The text “{text}”, read by Toy, step 30; Toy, step 100."
    )
    expect(view.locator(".scored")).to_have_text(text)
    expect(view.locator(".weights").first).to_contain_text("All together")
    exported = json.loads(me.download("Download"))
    assert exported["text"] == text
    assert [one["model"] for one in exported["results"]] == ["demo-30", "demo-100"]


def use_evaluate(me, view):
    def add_suite():
        name, prompts = f"{me.words()}.csv", [me.words() + ending for ending in ".?"]
        content = "prompt,expected\n" + "".join(f"{prompt},lord\n" for prompt in prompts)
        # It returns once the page has told the server of the file, whatever becomes of the answer.
        with me.page.expect_request(lambda request: "exchange" in request.url and name in request.post_data):
            view.locator(".setup input[type=file]").set_input_files(
                {"name": name, "mimeType": "text/csv", "buffer": content.encode()}
            )
        return name, prompts

    unfold(view, "Choose checkpoints")
    for step in ("0", "300", "3,000"):
        view.get_by_role("checkbox", name=f"Toy, step {step}", exact=True).uncheck()
    add_suite()
    me.go()
    me.wander(
        lambda: me.search(me.random.choice(["From", "To"]), me.random.choice(["step 30", "step 1,000"])),
        lambda: me.press("label:has-text('to scale') input"),
        lambda: me.press(".go"),
    )
    name, prompts = add_suite()
    me.go()
    me.rest()
    expect(view.get_by_role("combobox", name="Questions", exact=True)).to_have_value(name)
    expect(view.locator(".made-from p")).to_contain_text(f"Results of {name} (2 questions)")
    me.search("From", "step 1,000")
    me.search("To", "step 30")
    exported = json.loads(me.download("Everything"))
    assert [row["prompt"] for row in exported["results"]] == prompts * 3
    assert [(one["baseline"], one["model"]) for one in exported["comparisons"]] == [("demo-1000", "demo-30")]
    expect(view.get_by_role("combobox", name="From", exact=True)).to_have_value("Toy, step 1,000")
    expect(view.get_by_role("combobox", name="To", exact=True)).to_have_value("Toy, step 30")


def use_experts(me, view):
    view.get_by_label("Two prompts").check()
    me.wander(
        lambda: me.type(me.random.choice(["Prompt 1", "Prompt 2"])),
        lambda: me.search("Model", me.random.choice(["moe-one", "moe-two"])),
        lambda: me.press(".go"),
        lambda: me.press("[data-do=back]"),
    )
    words = me.type("Prompt 1")
    view.get_by_label("Prompt 2").fill(words)
    me.go()
    me.rest()
    expect(view.locator(".verdict dd:not(.more)")).to_have_text(["100%"])
    expect(view.locator(".by-token .text")).to_contain_text(words[:-1])


def use_blind(me, view):
    me.wander(
        lambda: me.type("Your words"),
        lambda: me.press(".go"),
        lambda: me.press(".vote"),
        lambda: me.press(".again"),
    )
    prompt = me.type("Your words")
    me.go()
    me.rest()
    expect(view.locator(".side .given")).to_have_text([prompt] * 2)
    view.get_by_role("button", name="B is better").click()
    expect(view.locator(".side[data-letter=B] .mark")).to_be_visible()
    expect(view.locator(".cast")).to_have_text("B is better")


def use_findings(me, view):
    label = "Training run to review"
    me.wander(
        lambda: me.search(label, me.random.choice(["Tiny", "others"])), lambda: me.press(".finding summary")
    )
    me.search(label, "others")
    me.search(label, "Tiny")
    me.rest()
    expect(view.get_by_role("combobox", name=label)).to_have_value(re.compile("Tiny Shakespeare"))
    expect(view.locator(".verdicts")).to_contain_text("A toy model, trained for a few minutes")
    saved = unescape(re.sub(r"<[^>]*>", "", me.download("Save these findings")))
    summaries = view.locator(".finding .summary").all_text_contents()
    assert summaries
    assert all(summary in saved for summary in summaries)


TABS = {
    "compare": (use_compare, {"model": ["demo-30", "demo-100"], "max_tokens": 16}),
    "timeline": (use_timeline, {"model": list(TOYS), "max_tokens": 16}),
    "diff": (use_diff, {"model": ["demo-30", "demo-100"], "text": "Ay me"}),
    "evaluate": (use_evaluate, {}),
    "experts": (use_experts, {}),
    "blind": (use_blind, {}),
    "findings": (use_findings, {}),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("tab", TABS)
def test_the_form_the_results_and_the_export_end_in_agreement(page, site, network, tab, seed):
    use, link = TABS[tab]
    view = visit(page, site, tab, **link)
    seed = 100 * seed + list(TABS).index(tab)
    page.evaluate("(seed) => network.fail(seed)", seed)
    use(Visitor(page, view, seed), view)
    assert page.evaluate("Object.keys(network.counts).length") > 1
    page.evaluate("network.mend()")
    page.evaluate("document.activeElement.blur()")
    synced(page)

    # A reload shows only what the server holds, once the browser's own drafts are out of the way.
    before = view.evaluate(SHOWN)
    page.evaluate("for (const key in sessionStorage) if (/draft/.test(key)) delete sessionStorage[key]")
    page.reload()
    view = opened(page, tab)
    with suppress(AssertionError):  # the comparison after it says what differs
        until(lambda: view.evaluate(SHOWN) == before, 30)
    assert view.evaluate(SHOWN) == before
    assert '"level": "error"' not in site.output
