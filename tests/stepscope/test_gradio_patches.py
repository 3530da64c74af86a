"""What we change in Gradio, or lean on without its promise. Each of these fails when Gradio changes that."""

import inspect
import subprocess
import sys
from pathlib import Path

import gradio as gr
import httpx
import pytest
from gradio.state_holder import SessionState, StateHolder
from gradio_client import Client

from stepscope import gradio_patches
from tests.support.visiting import client


def test_the_queue_still_sleeps_by_the_two_attributes_that_we_set():
    queue = type(gr.Blocks()._queue)
    assert "sleep(self.sleep_when_free)" in inspect.getsource(queue.start_processing)
    assert "sleep(self.progress_update_sleep_when_free)" in inspect.getsource(queue.start_progress_updates)


@pytest.mark.long
def test_a_call_wakes_a_queue_that_would_otherwise_sleep_on(monkeypatch):
    monkeypatch.setattr(gradio_patches, "QUEUE_SECONDS", 3600)
    monkeypatch.setattr(gr.queueing, "asyncio", gr.queueing.asyncio)  # so that it is put back
    with gr.Blocks() as blocks:
        gr.Button().click(lambda: "awake", outputs=gr.Textbox(), api_name="ask")
    gradio_patches._wake_for_calls(blocks._queue)
    try:
        _, url, _ = blocks.launch(prevent_thread_lock=True, quiet=True)
        assert Client(url, verbose=False).submit(api_name="/ask").result(60) == "awake"
    finally:
        blocks.close(verbose=False)


@pytest.mark.long
def test_our_import_of_gradio_opens_no_components_stub():
    script = (
        "import sys; sys.addaudithook(lambda event, given: event == 'open' and print(given[0])); "
        "import stepscope.gradio_import"
    )
    opened = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert {Path(path).name for path in opened if path.endswith(".pyi")} == {"blocks_events.pyi"}


def test_a_session_describes_no_component_and_keeps_no_value(monkeypatch):
    monkeypatch.setattr(gr.state_holder, "SessionState", gradio_patches.ForgetfulSession)
    with gr.Blocks() as blocks:
        box = gr.Textbox()
    (holder := StateHolder()).set_blocks(blocks)
    assert SessionState(blocks).config_values and not holder["one"].config_values
    holder["one"]._update_value_in_config(box._id, "a private thought")
    assert "private" not in repr(vars(holder["one"])) and holder["one"][box._id] is box
    assert "_update_value_in_config" in inspect.getsource(gr.Blocks.preprocess_data)


def test_a_failed_call_leaves_its_arguments_out_of_the_log(demo_app):
    events = httpx.get(f"{demo_app.url}/config").json()["dependencies"]
    event = next(one for one in events if one["backend_fn"] and len(one["inputs"]) > 3)
    call = {"data": ["a private thought"], "fn_index": event["id"], "session_hash": "failing"}
    before = demo_app.output.count("A call to Gradio failed")
    httpx.post(f"{demo_app.url}/gradio_api/queue/join", json=call)
    httpx.get(f"{demo_app.url}/gradio_api/queue/data", params={"session_hash": "failing"})
    assert demo_app.output.count("A call to Gradio failed") > before
    assert "a private thought" not in demo_app.output


def test_gradio_client_sees_none_of_the_pages_events(demo_app):
    found = Client(demo_app.url, verbose=False).view_api(all_endpoints=True, return_format="dict")
    named = "models load unload chat compare curves telemetry score timeline review"
    assert (set(found["named_endpoints"]), found["unnamed_endpoints"]) == (
        {f"/{name}" for name in named.split()},
        {},
    )


def test_an_upload_can_be_named_only_by_the_path_that_its_sender_got_and_is_then_deleted(demo_app, tmp_path):
    http, tab = httpx.Client(base_url=demo_app.url), client(demo_app, "evaluate")
    (secret := tmp_path / "secret.txt").write_text("The owner's own words\n")
    paths = [
        http.post("/gradio_api/upload", files={"files": ("a.txt", b"Ay my\n")}).json()[0] for _ in range(2)
    ]
    assert paths[0] != paths[1] and http.get(f"/gradio_api/file={paths[0]}").status_code == 404
    button, outside = tab.find("Use your own file"), f"{paths[0]}/{'../' * 9}{secret}"
    for forged in (
        [str(secret)],
        [outside],
        [f"{demo_app.url}/health"],
        [{"path": str(secret)}],
        str(secret),
    ):
        tab.fire(button, "upload", forged)
        assert "That file is no longer on the server" in tab.words
    assert secret.exists() and "own words" not in tab.wait()
    tab.fire(button, "upload", [paths[0]])
    assert "a.txt is ready" in tab.words and [Path(path).exists() for path in paths] == [False, True]
