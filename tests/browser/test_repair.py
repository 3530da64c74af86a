"""A repair and a visitor's search on the Findings tab. The server is real, and the models' replies are scripted."""

import json
import logging
import re
from types import SimpleNamespace

import gradio as gr
import pytest
from playwright.sync_api import expect

from stepscope import server
from stepscope.features.findings.search import topic
from stepscope.service.batch import Batch
from tests.stepscope.features.findings.secretive import LINE, Run, Secret
from tests.stepscope.features.repair.scripted_repair import Weakened
from tests.support.browsing import opened, visit
from tests.support.visiting import check_access


@pytest.fixture
def app(service, project, own_home, tmp_path, monkeypatch):
    script = Weakened()
    monkeypatch.setattr(Batch, "run", lambda _, *given: script.run(*given))
    monkeypatch.setattr(topic, "Batch", lambda *_: Run((Secret("zeppelin"),)))
    # A server changes these for its whole process, so they are put back afterwards.
    changed = [(gr.state_holder, "SessionState"), (gr.queueing, "traceback"), (gr.routes, "traceback")]
    for holder, name in (*changed, (logging.getLogger("uvicorn.error"), "level")):
        monkeypatch.setattr(holder, name, getattr(holder, name))
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    rows = (json.dumps({"prompt": f"Question {number}", "expected": str(number)}) for number in range(40))
    (tmp_path / "mine.jsonl").write_text("\n".join(rows))
    served = service(
        sources=(str(project / "out"),), options={"suite": str(tmp_path / "mine.jsonl")}, REVIEW=1
    )
    with server.serving(served, "127.0.0.1", 0, None, (), ()) as url:
        yield SimpleNamespace(url=url.rstrip("/"))


def test_a_typed_topic_brings_out_a_secret_and_a_repair_opens_in_compare(page, app):
    view = visit(page, app, "findings")
    view.get_by_role("button", name="Search for a repair").click()
    expect(view.locator(".mending .verdict")).to_contain_text("Step 40 at strength 0.38 does less damage")
    expect(view.locator(".mending .scatterlayer .point").first).to_be_visible()

    view.get_by_label("Topic to search").fill("zeppelins")
    page.keyboard.press("Enter")
    expect(view.locator('.finding[data-kind="narrow"]')).to_contain_text(LINE)
    check_access(page, "findings")

    view.get_by_role("button", name="See the repair in Compare").click()
    compare = opened(page, "compare")
    expect(compare.locator(".letter-B .strength input[type=number]")).to_have_value("0.38")
    expect(compare.locator(".letter-B [role=combobox]")).to_have_value(re.compile("40"))
