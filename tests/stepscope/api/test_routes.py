"""The plain routes, and the guard that stands before all of the port."""

import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripts.launching import ROOT
from stepscope.api.guard import nesting
from stepscope.interface.web import MAX_BODY
from tests.support.commands import stepscope_process
from tests.support.helpers import DEMO

MESSAGES = [{"role": "user", "content": "Who are you?"}]
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the SDK says so of /v1/completions
POSTS = (
    "/v1/completions",
    "/generate",
    "/gradio_api/run/predict",
    "/gradio_api/queue/join",
    "/gradio_api/call/chat",
)


def test_status_and_models(http):
    keys = "status ready gpu model model_loaded mode full_model_size ram_usage available_ram_gb active_experts resident"
    assert set(keys.split()) <= http.get("/health").json().keys() == http.get("/status").json().keys()
    listed = http.get("/models")
    assert {
        "id": "demo-0",
        "kind": "completer",
        "label": "Toy, step 0",
        "file": "checkpoint-0",
    } in listed.json()
    assert str(ROOT) not in listed.text + http.get("/v1/models").text


def test_load_telemetry_and_unload(http, events):
    model = {"model": "demo-30"}
    steps = [
        event["status"]
        for event in events(http.post("/load", json=model, headers={"Accept": "text/event-stream"}))
    ]
    assert (steps[0], steps[-1]) == ("cached", "ready") and set(steps) <= {"cached", "loading", "ready"}
    assert http.post("/load", json=model).json() == {"status": "resident"} | model
    telemetry = http.get("/v1/telemetry").json()
    assert [telemetry[key] for key in ("model", "device", "vocab_size", "num_layers")] == [
        "demo-30",
        "cpu",
        512,
        4,
    ]
    assert not telemetry["experts"]["has_experts"]
    assert http.post("/unload", json=model).json()["was_loaded"]
    assert http.get("/v1/telemetry", params=model).status_code == 503


def test_metadata_is_the_runs_stats_json_cut_to_300_points(http):
    found = http.get("/metadata", params={"model": "demo-0"}).json()
    for kind, name in (("completer", "pretrain"), ("chat", "sft")):
        stats = json.loads((DEMO / f"{name}_stats.json").read_bytes())
        for key in ("kind", "x_axis", "total_steps", "total_tokens", "checkpoints"):
            assert found[kind][key] == stats[key]
        curve = found[kind]["curve"]
        assert 200 < len(curve) <= 300 < len(stats["curve"])
        assert curve[-1] == stats["curve"][-1] and all(point in stats["curve"] for point in curve)
    assert http.get("/metadata").json() == {"completer": None, "chat": None}  # SmolLM2 comes with no log


def test_generate(http, sdk):
    ask = {"model": "demo-3000", "prompt": "ROMEO:\n", "max_tokens": 20}
    reply = http.post("/generate", json=ask | {"topk": 1})
    assert reply.headers["content-type"] == "text/plain; charset=utf-8"
    assert reply.text == sdk.completions.create(**ask, temperature=0).choices[0].text
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):  # as `curl -d @file` sends it
        assert (
            http.post("/generate", content=json.dumps(ask | {"topk": 1}).encode(encoding)).text == reply.text
        )


def test_nanochats_stream_clamps_its_values(http, events, sdk):
    ask = {"model": "demo-chat-400", "messages": MESSAGES}
    *tokens, last = events(
        http.post("/chat/completions", json=ask | {"temperature": -3, "top_k": 999, "max_tokens": 10**6})
    )
    assert last == {"done": True} and {token["gpu"] for token in tokens} == {0}
    expected = sdk.chat.completions.create(**ask, temperature=0).choices[0].message.content
    assert "".join(token["token"] for token in tokens) == expected
    assert len(events(http.post("/chat/completions", json=ask | {"temperature": 0, "max_tokens": -5}))) == 2


@pytest.mark.parametrize("route", ["/generate", "/load", "/unload", "/chat/completions", "/v1/completions"])
def test_only_an_id_names_a_model(http, demo_app, route):
    for model in (
        str(DEMO / "pretrain" / "checkpoint-0"),
        "assets/demo/pretrain/checkpoint-0",
        f"{demo_app.url}/a.gguf",
    ):
        reply = http.post(route, json={"model": model, "prompt": "a", "messages": MESSAGES})
        assert reply.status_code == (404 if "v1" in route else 400) and "no model called" in reply.text


@pytest.mark.parametrize(
    "route", ["/generate", "/chat/completions", "/v1/completions", "/v1/chat/completions"]
)
@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"", b"\xff\xfe\xff", b'{"model": 5}', b'{"n": 1e999}', b"9" * 5000]
)
def test_a_malformed_body_is_a_400(http, route, body):
    reply = http.post(route, content=body)
    assert reply.status_code == 400 and reply.json()["error"]


def test_half_a_surrogate_pair_and_nan(http):
    assert (
        http.post("/v1/completions", content=rb'{"model": "demo-3000", "prompt": "a\ud83d"}').status_code
        == 200
    )
    for route in ("/generate", "/v1/completions"):
        assert (
            http.post(route, content=b'{"model": "demo-3000", "prompt": "a", "temperature": NaN}').status_code
            == 400
        )


@pytest.mark.parametrize("route", POSTS)
def test_size_and_nesting_are_limited_on_every_route(http, route):
    headers = {"Content-Type": "application/json"}
    for large in (bytes(MAX_BODY + 1), iter([b" " * MAX_BODY, b"{}"])):  # with a length, and chunked
        assert http.post(route, content=large, headers=headers).status_code == 413
    deep = http.post(route, content=b'{"data":' + b"[" * 100_000, headers=headers)
    assert deep.status_code == 400 and "nested too deeply" in deep.text


def _depth(value):
    parts = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, parts), default=0) if isinstance(value, dict | list) else 0


_TEXT = st.text('[]{}"\\é', max_size=6)


@pytest.mark.long
@given(
    st.recursive(_TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3))
)
def test_brackets_in_text_are_not_nesting(value):
    assert nesting(json.dumps(value).encode()) == _depth(value)


def test_no_route_gives_or_takes_a_file(http, demo_app):
    paths = [
        f"/gradio_api/file={ROOT}/registry.yaml",
        "/gradio_api/file=registry.yaml",
        "/gradio_api/file/app.py",
    ]
    paths += [f"/gradio_api/{route}={demo_app.url}/status" for route in ("proxy", "file")]
    paths += ["/page/..%2f..%2fregistry.yaml", "/static/..%2f..%2froutes.py", f"/assets/{ROOT}/app.py"]
    assert {http.get(path).status_code for path in paths} <= {403, 404}
    for place in (str(ROOT / "registry.yaml"), f"{demo_app.url}/status"):
        call = json.dumps({"data": [[{"path": place, "meta": {"_type": "gradio.FileData"}}]]})
        for spelled in (call, call.replace("FileData", r"File\u0044ata")):
            reply = http.post(
                "/gradio_api/call/curves", content=spelled, headers={"Content-Type": "application/json"}
            )
            assert reply.status_code == 400 and "takes a file" in reply.text


def test_other_sites_are_shut_out_unless_named(http):
    foreign = {"Origin": "https://example.org", "Host": "stepscope.example"}  # Gradio lets these in
    for path in ("/status", "/config"):
        assert "access-control-allow-origin" not in http.get(path, headers=foreign).headers
    assert http.post("/unload", content=b'{"model": "demo-0"}', headers=foreign).status_code == 400


@pytest.mark.long
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--model-path", "nowhere/model.gguf"], "nowhere/model.gguf does not exist"),
        (["--api-key", ""], "API key"),
        (["--cors-origins", "example.org/page"], "--cors-origins"),
    ],
)
def test_a_wrong_flag_is_one_line(arguments, words):
    done = stepscope_process("serve", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and words in done.stderr


def test_the_examples_in_the_manual_run(demo_app):

    blocks = re.findall(r"```(python|sh)\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)
    assert len(blocks) >= 5
    for language, code in blocks:
        code = code.replace("http://127.0.0.1:7860", demo_app.url)
        if language == "python":
            exec(code, {})
        else:
            assert subprocess.run(["sh", "-ec", code], capture_output=True, check=True).stdout


@pytest.mark.parametrize("route", ["/generate", "/chat/completions"])
def test_a_prompt_that_was_cut_says_so_in_a_header(http, route):
    def header(text):
        words = {"prompt": text, "messages": [{"role": "user", "content": text}]}
        reply = http.post(route, json=words | {"model": "demo-chat-400", "max_tokens": 2}).raise_for_status()
        return reply.headers.get("X-Stepscope-Prompt-Cut")

    assert header("Who are you?") is None
    assert "The prompt's start was dropped" in header("Who are you? " * 400)
