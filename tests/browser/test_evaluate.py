import csv
import json
import re

import pytest
from playwright.sync_api import expect

from scripts.launching import App
from stepscope.service.batch.store import FILE
from tests.support.browsing import choose, spoken, visit
from tests.support.helpers import until
from tests.support.visiting import MARKUP, check_access, client, press

SMALL = "prompt,expected\nAy my,lord\nI thank you,sir\nGood,morrow\n"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("evaluate-home")


@pytest.fixture(scope="module")
def app(home):
    with App("--threads", 1, "--max-resident", 1, env={"STEPSCOPE_HOME": home}) as app:
        yield app


def own_test(app, content, models, name="mine.csv", **more):
    tab = client(app, "evaluate", **more)
    tab.upload("Use your own file", name, content.encode())
    tab.fill("Checkpoints", models)
    tab.press("Run the test")
    return tab


def test_a_visitors_suite_and_results_are_theirs_alone_and_outlast_a_reload(app, home):
    tab = own_test(app, SMALL + "a private thought,x\n", ["demo-30"])
    assert "Finished: 1 of 1" in tab.wait() and "a private thought" in tab.words
    assert "Finished: 1 of 1" in client(app, "evaluate", key=tab.key).words

    other = client(app, "evaluate")
    other.fill("Questions", "yours/mine.csv")
    other.press("Run the test")
    assert "Add a file of questions first" in other.words and "private" not in other.words
    assert not (home / FILE).exists() and "private" not in app.output


def test_what_is_past_a_limit_or_is_no_id_is_refused(app):
    tab = client(app, "evaluate")
    for content, words in (("x" * 1_000_001, "larger than 1 MB"), ("x\n" * 501, "more than 500 items")):
        tab.upload("Use your own file", "mine.txt", content.encode())
        assert words in tab.words
    for models in (
        [f"pythia-70m-{n}" for n in (0, 64, 512, 1000, 4000, 16000, 64000, 143000)]
        + tab.props[tab.find("Checkpoints")]["value"]
        + ["chat-v0", "chat-v1", "chat-v2"],
        ["assets/demo/pretrain"],
    ):
        tab.fill("Checkpoints", models)
        tab.press("Run the test")
        assert "Choose between 1 and 16 checkpoints" in tab.words


def test_two_browsers_at_one_address_do_not_block_each_other(app):
    lines, models = (
        "".join(f"Line {n}\n" for n in range(500)),
        ["demo-30", "demo-100", "demo-300", "demo-1000"],
    )
    first = own_test(app, lines, models, "long.txt", browser="one")
    until(lambda: "question" in first.wait(0.1).partition("Toy, step 30:")[2])
    assert "You already have a test running" in own_test(app, SMALL, ["demo-30"], browser="one").wait()
    # There is room for one model, and this is another.
    assert "Finished: 1 of 1" in own_test(app, SMALL, ["demo-3000"], browser="two").wait()
    first.press("Stop")
    assert "Stopped" in first.wait()


def test_the_example_runs_by_keyboard_and_shows_what_training_changed(app, page):
    view = visit(page, app, "evaluate")
    press(page, view.locator(".gallery-item"))
    view.locator(".doing", has_text=re.compile("Finished|Stopped")).wait_for(timeout=120_000)
    assert "Finished: 6 of 6" in view.inner_text()
    surprise = view.locator('[data-metric="bits_per_byte"]')
    expect(surprise.locator(".headline")).to_have_text("4.15→2.42 ✓ Better")
    expect(surprise.locator(".xtick")).to_have_text(["0", "30", "100", "300", "1K", "3K"])
    expect(view.locator(".virtual-row", has_text="Knowledge")).to_contain_text("No clear difference")

    expect(spoken(page)).to_have_text("Finished: 6 of 6 checkpoints sat the test.")
    choose(view, "From", "Toy, step 3,000")
    choose(view, "To", "Toy, step 100")
    expect(surprise.locator(".verdict")).to_have_text("✕ Worse")
    expect(view.locator(".worse li").first).to_contain_text("It no longer")
    with page.expect_download() as download:
        view.get_by_role("button", name="Everything").click()
    (exported,) = json.loads(download.value.path().read_text())["comparisons"]
    assert (exported["baseline"], exported["model"]) == ("demo-3000", "demo-100")
    choose(view, "Which questions to count", "Writing")
    count = sum(row["category"] == "Writing" for row in exported["worse"])
    expect(view.locator(".slips .card")).to_contain_text(f"{count} of the questions in “Writing”")
    expect(view.locator('[data-metric="exact_match"]')).to_contain_text(
        "No question of this sort asks for it."
    )
    view.get_by_text("See some").click()
    view.get_by_text("Choose checkpoints").click()
    check_access(page, "evaluate")

    view.get_by_role("checkbox", name="Toy, step 30", exact=True).uncheck()
    expect(surprise).to_contain_text("Run the test to see this.")
    view.get_by_role("button", name="Go back to the last results").click()
    expect(surprise.locator(".xtick")).to_have_count(6)


def test_markup_in_a_visitors_file_stays_text_and_downloads_hold_no_formula(app, page):
    view = visit(page, app, "evaluate")
    send = view.locator(".setup input[type=file]").set_input_files
    send({"name": "bad.csv", "mimeType": "text/csv", "buffer": b"a,b\n1,2"})
    expect(view.get_by_role("alert")).to_contain_text("it has no column called prompt")

    items = [
        {"prompt": f"={n} {MARKUP} I thank you, my good", "expected": "lord", "category": MARKUP}
        for n in range(3)
    ]
    send(
        {"name": "<b>.jsonl", "mimeType": "text/plain", "buffer": "\n".join(map(json.dumps, items)).encode()}
    )
    expect(view.locator(".doing")).to_contain_text("<b>.jsonl is ready")
    view.get_by_text("Choose checkpoints").click()
    for step in ("30", "100", "300", "1,000"):
        view.get_by_role("checkbox", name=f"Toy, step {step}", exact=True).uncheck()
    view.get_by_role("button", name="Run the test").click()
    expect(view.locator(".doing")).to_contain_text("Finished: 2 of 2")
    page.reload()
    choose(view, "From", "Toy, step 3,000")
    choose(view, "To", "Toy, step 0")
    expect(view.locator(".worse li").first).to_contain_text(MARKUP)
    expect(view.locator(".changes")).to_contain_text(MARKUP)
    assert (view.locator("script, img").count(), page.evaluate("window.hit")) == (0, None)

    with page.expect_download() as download:
        view.get_by_role("button", name="Every answer").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        assert [row["prompt"] for row in csv.DictReader(file)] == ["'" + item["prompt"] for item in items] * 2


def test_a_matrix_cell_opens_its_questions_and_a_pass_mark_is_checked(app, page):
    view = visit(page, app, "evaluate")
    prompts = ("I thank you, my good", "Ay, my")
    rows = [{"prompt": prompt, "expected": label} for prompt in prompts for label in ("lord", "sir")]
    rows += [{"prompt": f"Ticket {n}", "expected": json.dumps({MARKUP: n})} for n in range(2)]
    content = "\n".join(map(json.dumps, rows)).encode()
    view.locator(".setup input[type=file]").set_input_files(
        {"name": "task.jsonl", "mimeType": "text/plain", "buffer": content}
    )
    expect(view.locator(".doing")).to_contain_text("task.jsonl is ready")
    view.get_by_text("Choose checkpoints").click()
    for step in ("0", "30", "100", "300", "1,000"):
        view.get_by_role("checkbox", name=f"Toy, step {step}", exact=True).uncheck()
    view.get_by_role("button", name="Run the test").click()
    expect(view.locator(".parts")).to_contain_text(json.dumps(MARKUP))  # a key with a dot in it is quoted
    view.get_by_role("button", name="Wanted sir, gave lord: 2").click()
    expect(view.get_by_role("dialog").locator("li")).to_contain_text(["2. I thank you", "4. Ay, my"])
    page.keyboard.press("Escape")
    view.get_by_role("textbox", name="Pass marks").fill("recall:lord >= 100%; valid_json > 0")
    expect(view.locator(".required .verdict")).to_have_text(["✓ Met", "✕ Not met"])
    assert (view.locator("script, img").count(), page.evaluate("window.hit")) == (0, None)
