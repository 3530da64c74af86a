import json
import re
import subprocess
import threading
from contextlib import suppress

import httpx
import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from engines.errors import UserError
from engines.events import Failed, Generate, Message, Progress, Ready, Sampling, Score, Token
from scripts import llama_tools
from scripts.launching import ROOT, free_port
from stepscope.api import plain
from stepscope.catalog import Entry
from stepscope.service import Answer, Service, Settings, remote
from tests.support.helpers import ask, until
from tests.support.model_standin import ModelStandin, chunk

pytestmark = pytest.mark.slow

HELLO = (Message("user", "Hello"),)
KEY = "sk-a-secret-key"
HI = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105]}


def run(url, prompt=HELLO, *, sampling=None, events=None, **fields):
    fields = {"remote": "openai", "kind": "chat"} | fields
    entry, answer = Entry(id="far", label="Far", run="r", source=url, **fields), Answer("far")
    events = [] if events is None else events
    request = Generate(prompt, sampling or Sampling(12, temperature=0), entry.kind)
    try:
        remote.run(entry, request, events.append, threading.Event())
    except UserError as error:
        events.append(Failed.of(error))
    for event in events:
        answer.absorb(event)
    return answer


def test_a_second_stepscope_writes_what_it_writes_at_home_and_takes_no_slot(demo_app, tmp_path):
    (tmp_path / "registry.yaml").write_text(f"""
version: 1
runs:
  - id: far
    checkpoints:
      - {{id: base, source: "{demo_app.url}", remote: openai, remote_model: demo-3000, kind: completer}}
      - {{id: demo-chat-400, source: "{demo_app.url}/v1/", remote: openai, kind: chat}}
      - {{id: nano, source: "{demo_app.url}/chat/completions", remote: nanochat, remote_model: demo-chat-400}}
""")
    with Service(Settings(registry=tmp_path / "registry.yaml", max_resident=1)) as service:
        base, chat, nano = ask(service, "base", "demo-chat-400", "nano", temperature=0).wait()
        assert not service.pool.residents()
    settings = {"max_tokens": 12, "temperature": 0}
    for answer, model in ((base, "demo-3000"), (chat, "demo-chat-400"), (nano, "demo-chat-400")):
        at_home = httpx.post(f"{demo_app.url}/generate", json={"model": model, "prompt": "ROMEO:"} | settings)
        assert (answer.error, answer.text) == (None, at_home.text)
        assert "not available" in answer.ready.notes[0]
    assert (base.done.finish_reason, base.done.usage[1]) == ("length", 12)


def test_a_real_llama_server(monkeypatch):
    if not (program := llama_tools.program("llama-server")):
        pytest.skip("llama-server is not on PATH, and there is no micromamba to get it with")
    model, port = llama_tools.converted("HuggingFaceTB/SmolLM2-135M-Instruct"), free_port()
    command = [
        program,
        "-m",
        model,
        "--port",
        str(port),
        "--api-key",
        KEY,
        "-c",
        "256",
        "-t",
        "1",
        "-np",
        "1",
    ]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    monkeypatch.setenv("FAR", KEY)
    monkeypatch.setattr(remote, "ABSENT_SECONDS", 120)
    url, question = f"http://127.0.0.1:{port}", (Message("user", "What is the capital of France?"),)
    try:
        events = []
        answer = run(url, question, api_key_env="FAR", events=events)  # while it is still starting
        assert events[0] == remote.WAKING
        assert "Paris" in answer.text and answer.done.usage[0] > 10
        raw = run(url, "One, two, three,", api_key_env="FAR", kind="completer", sampling=Sampling(2, 0))
        assert (raw.text, raw.done.finish_reason) == (" four,", "length")
        biased = Sampling(3, 0, logit_bias=((ord("z") - 16, 100.0),))  # that is its id in SmolLM2
        assert run(url, "One,", api_key_env="FAR", kind="completer", sampling=biased).text == "zzz"
        assert "context" in run(url, "word " * 400, api_key_env="FAR", kind="completer").error
        assert "refused our key" in run(url).error
        # It would answer to any name.
        assert "remote_model" in run(url, api_key_env="FAR", remote_model="gpt-5").error
    finally:
        server.kill()
        server.wait()


def test_a_cold_start_shows_as_waking_up():
    with ModelStandin([chunk("Hi\u2028!", "stop"), "[DONE]"]) as server:
        server.asleep, events = 2, []
        assert run(server.url, events=events).text == "Hi\u2028!"
    assert [type(event) for event in events[:3]] == [Progress, Progress, Ready]
    assert "Waking up" in events[0].detail


def test_nanochat_gets_only_what_it_accepts_and_stop_strings_still_hold():
    with ModelStandin([{"token": text, "gpu": 0} for text in ("one", " tw", "o three")]) as server:
        prompt, sampling = (Message("system", "Be brief."), *HELLO), Sampling(5000, 4, 999, stop=("two",))
        answer = run(server.url, prompt, sampling=sampling, remote="nanochat")
    assert (answer.text, answer.done.finish_reason) == ("one ", "stop")
    messages = [{"role": "user", "content": "Be brief.\n\nHello"}]
    assert server.requests[0][::2] == (
        "/chat/completions",
        {"messages": messages, "temperature": 2, "max_tokens": 2048, "top_k": 200},
    )


def test_a_server_that_knows_only_openais_fields_is_asked_again_and_the_reply_says_so():
    with ModelStandin([chunk("Hi", "stop")]) as server:
        server.refusals = [(400, {"error": {"message": "Unrecognized request argument supplied: top_k"}})]
        answer = run(server.url)
    assert answer.text == "Hi" and "top-k" in answer.started.notes[0]
    assert ["top_k" in body for _, _, body in server.requests] == [True, False]


def measured(server):
    """Ask for logprobs, and give the text, and each token that came with them."""
    entry, events = Entry(id="far", label="Far", run="r", source=server.url, remote="openai"), []
    remote.run(entry, Generate(HELLO, kind="chat", remote_alternatives=2), events.append, threading.Event())
    tokens = [event for event in events if isinstance(event, Token)]
    chosen = [(one.chosen.piece, one.chosen.logprob, len(one.alternatives)) for one in tokens if one.chosen]
    return "".join(token.text for token in tokens), chosen


@pytest.mark.parametrize(
    ("logprobs", "chosen"),
    [
        ({"content": [HI | {"top_logprobs": [HI, {"token": "Yo", "logprob": None}]}]}, [(b"Hi", -0.5, 2)]),
        ({"tokens": ["Hi"], "token_logprobs": [-0.5], "top_logprobs": [{"Hi": -0.5}]}, [(b"Hi", -0.5, 1)]),
        ({"content": [HI | {"logprob": 0.6, "top_logprobs": []}]}, []),
        ({"content": None}, []),
        (None, []),
    ],
)
def test_logprobs_are_read_in_both_forms_and_bad_ones_are_left_out(logprobs, chosen):
    event = chunk("Hi", "stop")
    event["choices"][0]["logprobs"] = logprobs
    with ModelStandin([event]) as server:
        assert measured(server) == ("Hi", chosen)


def test_a_server_that_refuses_logprobs_is_asked_without_them_and_never_left_to_its_own_penalties():
    with ModelStandin([chunk("Hi", "stop")]) as server:
        server.refusals = [(400, {"error": "Not supported."})]
        assert measured(server) == ("Hi", [])
    first, second = (body for _, _, body in server.requests)
    assert (first["top_logprobs"], "logprobs" in second) == (2, False)
    assert (second["repetition_penalty"], second["repeat_penalty"], second["presence_penalty"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("status", "events", "expected"),
    [
        (401, [], "refused our key"),
        (400, [], "refused this request: Bad"),
        (404, [], "no such model"),
        (429, [], "too busy"),
        (500, [], "failed (500)"),
        (None, [chunk("Hi")], "broke off"),
        (None, [chunk("Hi"), "said"], "failed: Bad"),
        (None, [{"token": "Hi"}], "does not speak the openai protocol"),
        (None, ["<html>"], "does not speak the openai protocol"),
    ],
)
def test_a_failure_is_plain_and_names_neither_the_key_nor_the_address(status, events, expected, monkeypatch):
    monkeypatch.setenv("FAR", f"{KEY}\n")
    with ModelStandin() as server:
        said = {"error": {"message": f"Bad {KEY} at {server.url}/v1 for /srv/models/x.gguf, sig-1234"}}
        server.events = [said if event == "said" else event for event in events]
        server.refusals = [(status, said)] if status else []
        error = run(f"{server.url}/v1?signature=sig-1234", api_key_env="FAR").error
    assert server.requests[0][0] == "/v1/chat/completions?signature=sig-1234"
    assert server.requests[0][1]["Authorization"] == f"Bearer {KEY}"
    assert expected in error
    assert not any(secret in error for secret in (KEY, "127.0.0.1", "/srv", "sig-1234"))


def test_a_failure_in_a_stream_of_events_is_its_last_event(tmp_path):
    with ModelStandin([chunk("Hi"), {"error": {"message": "Bad"}}]) as server:
        entry = {"id": "far", "source": server.url, "remote": "openai", "kind": "chat"}
        registry = tmp_path / "registry.yaml"
        registry.write_text(json.dumps({"version": 1, "runs": [{"id": "run", "checkpoints": [entry]}]}))
        body = {"model": "far", "messages": [{"role": "user", "content": "Hello"}], "stream": True}
        with Service(Settings(registry=registry)) as service:
            client = TestClient(Starlette(routes=plain.routes(service)))
            replies = [client.post(f"{top}/chat/completions", json=body).text for top in ("", "/v1")]
    assert all('"Hi"' in reply for reply in replies)
    nanochat, openai = (json.loads(reply.rpartition("data: ")[2])["error"] for reply in replies)
    assert nanochat.endswith("failed: Bad")
    assert (openai["message"], openai["type"]) == (nanochat, "server_error")


def test_what_the_owner_left_out_is_named(monkeypatch):
    monkeypatch.setattr(remote, "ABSENT_SECONDS", 0.3)
    with ModelStandin(models=("a", "b")) as server:
        assert "must set UNSET_VARIABLE" in run(server.url, api_key_env="UNSET_VARIABLE").error
        assert "remote_model" in run(server.url).error
        assert not server.requests
    assert "cannot be reached" in run(server.url).error


def test_stop_hangs_up_and_a_score_is_refused():
    with ModelStandin(endless=True) as server:
        entry, cancel = (
            Entry(id="far", label="Far", run="r", source=server.url, remote="openai"),
            threading.Event(),
        )
        with suppress(remote.Cancelled):
            remote.run(entry, Generate(HELLO), lambda _: cancel.set(), cancel)
        until(lambda: server.requests and not server.talking)
        with pytest.raises(UserError, match="cannot feed this view"):
            remote.run(entry, Score("text"), print, cancel)


def test_the_manuals_entry_reaches_a_server(tmp_path, monkeypatch):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "deployment.md").read_text(), re.DOTALL)[1]
    monkeypatch.setenv("LARGE_KEY", KEY)
    with ModelStandin([chunk("Hi", "stop")], models=("other", "granite-moe")) as server:
        (tmp_path / "registry.yaml").write_text(re.sub(r"https://[^/]+", server.url, example))
        with Service(Settings(registry=tmp_path / "registry.yaml")) as service:
            assert ask(service, "large-chat").wait()[0].text == "Hi"
    path, _, body = server.requests[0]
    assert (path, body["model"]) == ("/v1/chat/completions", "granite-moe")
