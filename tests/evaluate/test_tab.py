import csv
import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from scripts.launching import App
from stepscope.features.evaluate.running import FILE
from tests.evaluate.visiting import MARKUP, check_access, messages, post, press
from tests.support.browsing import visit

pytestmark = pytest.mark.slow

SMALL = "prompt,expected\nAy my,lord\nI thank you,sir\nGood,morrow\n"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("evaluate-home")


@pytest.fixture(scope="module")
def app(home):
    with App("--threads", 1, "--max-resident", 1, env={"STEPSCOPE_HOME": home}) as app:
        yield app


def upload(app, content, name="mine.csv"):
    headers = {"Content-Type": "application/octet-stream"}
    return httpx.post(
        f"{app.url}/page/evaluate/suite", params={"name": name}, content=content, headers=headers, timeout=60
    )


def test_a_visitors_suite_and_results_are_theirs_alone(app, home):
    key = upload(app, SMALL + "a private thought,x\n").json()["id"]
    first, again = (messages(post(app, "evaluate/run", suite=key, models=["demo-30"])) for _ in range(2))
    assert [(said[-2]["measured"], said[-1]["type"]) for said in (first, again)] == [(4, "done"), (0, "done")]
    assert (
        "a private thought"
        in post(app, "evaluate/export", evaluation=first[0]["evaluation"], what="items").text
    )

    offered = httpx.get(f"{app.url}/page/evaluate/suites").json()["suites"]
    assert [suite["id"] for suite in offered] == ["starter.jsonl"]
    assert post(app, "evaluate/run", suite="mine.csv", models=["demo-30"]).status_code == 400
    assert post(app, "evaluate/export", evaluation=key, what="json").status_code == 400
    assert not (home / FILE).exists() and "private" not in app.output


def test_what_is_past_a_limit_or_is_no_id_is_refused(app):
    assert "the limit is 1 MB" in upload(app, "x" * 1_000_001).json()["error"]
    assert "more than 500 items" in upload(app, "x\n" * 501, "mine.txt").json()["error"]
    for wrong in (
        {"models": ["demo-0"] * 17},
        {"models": ["assets/demo/pretrain"]},
        {"suite": "../examples.json"},
    ):
        assert (
            post(app, "evaluate/run", **{"suite": "starter.jsonl", "models": ["demo-0"]} | wrong).status_code
            == 400
        )


def test_an_evaluation_lets_others_through_and_stops_when_its_visitor_leaves(app):
    key = upload(app, "".join(f"Line {n}\n" for n in range(500)), "long.txt").json()["id"]
    wanted = {"suite": key, "models": ["demo-30", "demo-100", "demo-300", "demo-1000"]}
    with httpx.stream("POST", f"{app.url}/page/evaluate/run", json=wanted, timeout=300) as response:
        said = map(json.loads, response.iter_lines())
        evaluation = next(one for one in said if one)["evaluation"]
        next(one for one in said if one.get("done"))
        # There is room for one model, and this is another.
        reply = post(
            app, "ask", panes=[{"model": "demo-3000", "prompt": "Ay", "settings": {"max_tokens": 2}}]
        )
        assert '"finish_reason": "length"' in reply.text
        second = post(app, "evaluate/run", **wanted)
        assert (second.status_code, second.headers["Retry-After"]) == (429, "5")

    small = upload(app, SMALL).json()["id"]
    while (third := post(app, "evaluate/run", suite=small, models=["demo-30"])).status_code == 429:
        pass
    assert messages(third)[-1]["type"] == "done"
    assert 0 < len(post(app, "evaluate/export", evaluation=evaluation, what="json").json()["results"]) < 2000


def test_the_example_runs_by_keyboard_and_shows_what_training_changed(app, page):
    view = visit(page, app, "evaluate")
    press(page, view.locator(".chip"))
    expect(view.locator(".status")).to_contain_text(re.compile("Finished|Stopped"), timeout=120_000)
    assert "Finished: 6 of 6" in view.inner_text()
    surprise = view.locator('[data-metric="bits_per_byte"]')
    expect(surprise.locator(".headline")).to_have_text("4.15→2.42✓ Better")
    expect(surprise.locator(".xtick")).to_have_text(["0", "30", "100", "300", "1K", "3K"])
    expect(view.get_by_role("row", name="Knowledge")).to_contain_text("No clear difference")

    view.get_by_label("Compare from").select_option("demo-3000")
    view.get_by_label("Compare to").select_option("demo-100")
    expect(surprise.locator(".verdict")).to_have_text("✕ Worse")
    expect(view.locator(".worse li").first).to_contain_text("It no longer")
    view.get_by_label("Which questions to count").select_option("Writing")
    expect(view.locator('[data-metric="exact_match"]')).to_contain_text(
        "No question here asks for a written answer."
    )
    view.get_by_text("See some").click()
    view.get_by_text("Choose checkpoints").click()
    check_access(page, "evaluate")


def test_markup_in_a_visitors_file_stays_text_and_downloads_hold_no_formula(app, page):
    view = visit(page, app, "evaluate")
    choose = view.locator("input[type=file]").set_input_files
    choose({"name": "bad.csv", "mimeType": "text/csv", "buffer": b"a,b\n1,2"})
    expect(view.get_by_role("alert")).to_contain_text("it has no column called prompt")

    items = [
        {"prompt": f"={n} {MARKUP} I thank you, my good", "expected": "lord", "category": MARKUP}
        for n in range(3)
    ]
    choose(
        {"name": "<b>.jsonl", "mimeType": "text/plain", "buffer": "\n".join(map(json.dumps, items)).encode()}
    )
    expect(view.locator(".status")).to_contain_text("<b>.jsonl is ready")
    view.get_by_text("Choose checkpoints").click()
    for model in ("demo-30", "demo-100", "demo-300", "demo-1000"):
        view.locator(f'input[value="{model}"]').uncheck()
    view.get_by_role("button", name="Run the test").click()
    expect(view.locator(".status")).to_contain_text("Finished: 2 of 2")
    view.get_by_label("Compare from").select_option("demo-3000")
    view.get_by_label("Compare to").select_option("demo-0")
    expect(view.locator(".worse li").first).to_contain_text(MARKUP)
    expect(view.locator(".changes")).to_contain_text(MARKUP)
    assert (view.locator("script, img").count(), page.evaluate("window.hit")) == (0, None)

    with page.expect_download() as download:
        view.get_by_role("button", name="Every answer").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert [row["prompt"] for row in csv.DictReader(file)] == ["'" + item["prompt"] for item in items] * 2
