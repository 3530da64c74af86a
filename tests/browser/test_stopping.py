"""A visitor ends replies that would go on for minutes."""

import json
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from scripts.launching import ROOT, App
from tests.support.browsing import spoken, visit
from tests.support.helpers import until
from tests.support.slow import slow_entry
from tests.support.visiting import finished

MODELS = {"early": 300, "late": 3000}
# The app, with a way to hurry through a silence. While the file `silence` holds a number, each visit's silence grows
# a hundred times as fast, up to that many seconds. The file `reached` appears once the server has seen it get there.
HURRIED_APP = """
import sys
from contextlib import suppress
from pathlib import Path

import stepscope.gradio_import
from stepscope.cli import main
from stepscope.components.sync import Visit

folder, real = Path(__file__).parent, Visit.silence.fget


def silence(visit):
    with suppress(FileNotFoundError, ValueError):
        longest = float((folder / "silence").read_text())
        if 100 * real(visit) < longest:
            return 100 * real(visit)
        if any(state.jobs for state in list(visit.states.values())):
            (folder / "reached").touch()
        return longest
    return real(visit)


Visit.silence = property(silence)
main(["serve", *sys.argv[1:]])
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopping")
    run = {"id": "slow", "checkpoints": [slow_entry(name, step) for name, step in MODELS.items()]}
    (folder / "registry.yaml").write_text(json.dumps({"version": 1, "runs": [run]}))
    (folder / "app.py").write_text(HURRIED_APP)
    env = {"STEPSCOPE_HOME": folder, "PYTHONPATH": ROOT}
    with App("--registry", folder / "registry.yaml", env=env, root=folder) as app:
        app.folder = folder
        yield app


@contextmanager
def silence_of(app, seconds):
    (app.folder / "reached").unlink(missing_ok=True)
    (app.folder / "silence").write_text(str(seconds))
    try:
        until((app.folder / "reached").exists)
        yield
    finally:
        (app.folder / "silence").unlink()


def states(app):
    return [resident["state"] for resident in app.status()["resident"]]


def start_replies(page, app):
    view = visit(page, app, "compare", model=list(MODELS), prompt="ROMEO:\n" * 16, max_tokens=1024)
    view.locator(".go").dblclick()
    for pane in view.locator(".pane:visible").all():
        expect(pane.locator(".token").first).to_be_attached()
    assert states(app) == ["busy", "busy"]
    return view


def test_stop_ends_every_reply(app, page):
    view = start_replies(page, app)
    view.get_by_role("button", name="Stop").click()
    expect(view.locator(".pane .ending")).to_have_text(["Stopped"] * 2)
    expect(spoken(page)).to_have_text("Stopped.")
    until(lambda: states(app) == ["ready", "ready"])


def test_replies_outlast_an_absence_of_under_a_minute_and_then_a_closed_tab_frees_its_models(app, page):
    tokens = start_replies(page, app).locator(".letter-A .writing .token")
    count = tokens.count()
    page.goto("about:blank")
    with silence_of(app, 59):
        page.go_back()
        expect(tokens.nth(count + 20)).to_be_attached()
    assert states(app) == ["busy", "busy"]

    page.goto("about:blank")  # to the server, this is the same as closing the tab
    with silence_of(app, 61):
        until(lambda: states(app) == ["ready", "ready"])


def test_a_selection_and_a_scroll_position_survive_streaming_and_so_does_a_reply_a_reload(app, page):
    view = start_replies(page, app)
    chat, tokens = view.locator(".letter-A .chat"), view.locator(".letter-A .token")
    page.wait_for_function("(chat) => chat.scrollTop > 80", arg=chat.element_handle())
    expect(tokens.nth(3)).to_be_attached()
    select = """(chat) => {
      const tokens = chat.querySelectorAll(".token");
      chat.scrollTop = 5;
      getSelection().setBaseAndExtent(chat.querySelector(".given").firstChild, 2, tokens[3], 0);
      return getSelection().toString();
    }"""
    selected, count = chat.evaluate(select), tokens.count()
    expect(tokens.nth(count + 8)).to_be_attached()
    assert selected and chat.evaluate("(chat) => [getSelection().toString(), chat.scrollTop]") == [
        selected,
        5,
    ]

    page.reload()
    expect(tokens.nth(count + 20)).to_be_attached()
    page.set_viewport_size({"width": 360, "height": 640})
    view.locator(".machine").scroll_into_view_if_needed()
    expect(view.get_by_role("button", name="Stop")).to_be_in_viewport()
    view.get_by_role("button", name="Stop").click()
    until(lambda: states(app) == ["ready", "ready"])


def test_stop_ends_a_timeline_and_the_checkpoints_still_to_come(app, page):
    view = visit(page, app, "timeline", model=list(MODELS), prompt="ROMEO:", samples=5, max_tokens=1024)
    view.get_by_role("button", name="Run the timeline").dblclick()
    expect(view.locator(".moment .token").first).to_be_attached()
    view.get_by_role("button", name="Stop").click()
    finished(view, 10)
    first, last = view.locator(".moment").all()
    expect(first.locator(".ending")).to_contain_text(["Stopped"] * 5)
    expect(last.locator(".ending")).to_have_text(["Stopped before it wrote anything"] * 5)
    until(lambda: "busy" not in states(app))
