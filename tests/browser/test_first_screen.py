"""The first screen, on the demo run."""

import json
import re

import yaml
from playwright.sync_api import expect

from scripts.launching import ROOT, App
from tests.support.browsing import (
    TOYS,
    after_any_pick,
    choose,
    go,
    opened,
    pins,
    script_first,
    spoken,
    switch,
    unfold,
    visit,
)
from tests.support.helpers import until
from tests.support.visiting import finished, replies

COUNT_FRAMES = """{
    const real = requestAnimationFrame;
    let asked = 0;
    window.requestAnimationFrame = (draw) => ((asked += 1), real(draw));
    window.isIdle = async () => {
        const before = asked;
        for (const _ of [1, 2, 3]) await new Promise((next) => real(next));
        return asked === before;
    };
}"""


def test_with_no_network_it_opens_on_one_runs_story_and_the_toy_works_at_once(page, tmp_path):
    registry = yaml.safe_load((ROOT / "registry.yaml").read_text())
    (run,) = [run for run in registry["runs"] if run["id"] == registry["story"]]
    findings = json.loads((ROOT / run["findings"]).read_text())["review"]["findings"]
    with App(env={"STEPSCOPE_HOME": tmp_path, "HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": 1}) as app:
        page.goto(app.url)
        view = opened(page, "compare")
        expect(view.locator(".stored .stamp b")).to_have_text(["Stored"] * 2)
        told = findings[int(view.locator(".story .letter").text_content()) - 1]
        expect(view.locator(".story .sentence")).to_have_text(told["summary"])
        for letter, side in (("A", "before"), ("B", "after")):
            replied = [one[side].strip() for one in told["evidence"]]
            expect(view.locator(f".letter-{letter} .stored .said")).to_have_text(replied)
        expect(view.locator(".curve .about .view")).to_contain_text(run["label"])
        expect(pins(view).filter(has_text=re.compile("[AB]"))).to_have_count(2)
        for part in (".story .view", ".letter-B .load", ".letter-B .chat", ".plot", ".residents"):
            expect(view.locator(part)).to_be_in_viewport(ratio=0.99)
        assert page.locator("#tab-diff .stepscope").count() == 0
        assert page.evaluate(
            "gradio_config.page[''].components.length < gradio_config.components.length - 150"
        )

        go(view)
        expect(view.locator(".pane .turn .notice")).to_have_count(2)
        expect(view.locator(".stored")).to_have_count(0)
        view.get_by_role("button", name="try Tiny Shakespeare").click()
        expect(view.locator(".story .about")).to_contain_text("Tiny Shakespeare")
        go(view)
        expect(view.locator(".pane .ending")).to_have_count(2)
        assert all(replies(view))
        page.goto("about:blank")


def test_a_visitor_compares_and_a_reload_keeps_everything(demo_app, page):
    view = visit(page, demo_app, model=TOYS)
    expect(view.locator(".pane:visible")).to_have_count(2)
    choose(view, "Checkpoint in pane A", "Toy, step 1,000")
    view.locator(".go").dblclick()
    expect(view.locator(".pane .ending")).to_have_text(["Reached the length limit"] * 2)
    early, late = seen = replies(view)
    assert early != late
    for fold in view.get_by_text("Exact prompt and seed").all():
        fold.click()
    one, other = view.locator("[data-term=seed]:visible").all_inner_texts()
    assert one == other
    expect(view.locator(".residents")).to_contain_text("Toy, step 3,000")
    expect(view.locator(".cap")).to_contain_text(
        re.compile(r"of their cap of [\d.]+ GB. Up to 4 stay loaded")
    )
    expect(spoken(page)).to_have_text("The replies are ready.")

    with page.context.new_page() as second:
        expect(visit(second, demo_app, model=TOYS).locator(".pane .hint:visible")).to_have_count(2)

    switch(page, "timeline")
    page.reload()
    opened(page, "timeline")
    switch(page, "compare")
    finished(view, 2)
    assert replies(view) == seen
    expect(view.get_by_label("Checkpoint in pane A")).to_have_value(re.compile("Toy, step 1,000"))
    view.get_by_role("button", name="Clear").click()
    expect(view.locator(".pane .turn")).to_have_count(0)


def test_four_panes_name_their_checkpoints_in_full_and_an_idle_page_asks_for_no_frames(demo_app, page):
    with script_first(page, COUNT_FRAMES):
        view = visit(page, demo_app, model=TOYS)
    until(lambda: page.evaluate("isIdle()"), 30)
    for count in (3, 4):
        view.get_by_role("button", name="Add a pane").click()
        expect(view.locator(".pane:visible")).to_have_count(count)
    choose(view, "Checkpoint in pane D", "SmolLM2 135M Instruct")
    facts = view.locator(".letter-D .facts .view")
    expect(facts.locator(".name:visible")).to_have_text("SmolLM2 135M Instruct")
    expect(facts.locator("dl")).to_be_hidden()
    facts.get_by_text("Details").click()
    expect(facts.locator("dt:visible").last).to_have_text("Step, loss, tokens seen, learning rate")
    expect(facts.locator(".unknown")).to_have_count(1)
    expect(view.locator(".letter-A .unknown")).to_have_count(0)
    view.get_by_role("button", name="Remove pane B").click()
    expect(view.locator(".letter-B")).to_be_hidden()


def test_the_curve_marks_the_panes_and_one_click_picks_a_checkpoint(demo_app, page):
    view = visit(page, demo_app, model=TOYS)
    plot, chooser = view.locator(".curve .plot").first, view.get_by_label("Checkpoint in pane A")
    expect(pins(plot)).to_have_text(["B", "A"])
    unfold(view, "Options")
    view.get_by_label("Stretch the start").check()
    page.wait_for_function("document.querySelector('.curve .plot').layout.xaxis.type === 'log'")

    view.locator(".letter-A .chat").click()
    plot.scroll_into_view_if_needed()
    x, y = plot.evaluate(
        """(plot) => {
          const trace = plot.data.find((trace) => trace.customdata?.includes("demo-1000"));
          const index = trace.customdata.indexOf("demo-1000"), { xaxis, yaxis } = plot._fullLayout;
          const box = plot.getBoundingClientRect();
          return [box.x + xaxis._offset + xaxis.d2p(trace.x[index]), box.y + yaxis._offset + yaxis.d2p(trace.y[index])];
        }"""
    )
    page.mouse.move(x, y)
    expect(plot.locator(".hovertext")).to_be_visible()
    page.mouse.dblclick(x, y)
    after_any_pick(page)
    expect(chooser).to_have_value(re.compile("Toy, step 100 "))
    page.mouse.click(x, y)
    expect(chooser).to_have_value(re.compile("Toy, step 1,000"))
    expect(view.locator(".letter-A .facts .view")).to_contain_text("3.07 million")


def test_the_focus_survives_unload(demo_app, page):
    view = visit(page, demo_app, model=["demo-0", "demo-30"], prompt="A", max_tokens=8)
    go(view)
    finished(view, 2)
    unload = view.get_by_role("button", name="Unload Toy, step 30", exact=True)
    expect(unload).to_be_enabled()
    unload.press("Enter")
    expect(unload).to_have_count(0)
    assert page.evaluate("Boolean(document.activeElement.closest('.machine'))")
