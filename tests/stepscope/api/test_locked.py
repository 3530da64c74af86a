"""One app with a key, CORS and tight limits, a Hub download, and a remote model that never ends its reply."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import gradio_client
import httpx
import openai
import pytest
from gradio_client.exceptions import AppError, AuthenticationError

from scripts.launching import App
from tests.support.helpers import DEMO, until
from tests.support.hub_standin import HubStandin
from tests.support.model_standin import ModelStandin
from tests.support.slow import slow_entry

pytestmark = pytest.mark.slow

KEY, FAR_KEY, PRIVATE = "open sesame-1", "far-key-2", "my-private-words"
BEARER = {"Authorization": f"Bearer {KEY}"}
ENDLESS = {"model": "endless", "prompt": PRIVATE, "messages": [{"role": "user", "content": PRIVATE}]}


@pytest.fixture(scope="module")
def far():
    with ModelStandin(endless=True) as server:
        yield server


@pytest.fixture(scope="module")
def app(far, tmp_path_factory):
    folder, checkpoint = tmp_path_factory.mktemp("locked"), DEMO / "pretrain" / "checkpoint-100"
    (folder / "registry.yaml").write_text(f"""
version: 1
runs:
  - id: all
    checkpoints:
      - {{id: endless, source: "{far.url}", remote: openai, kind: chat, api_key_env: STEPSCOPE_FAR}}
      - {{id: fetched, source: "hf://owner/toy"}}
      - {{id: absent, source: "hf://owner/absent"}}
      - {json.dumps(slow_entry("slow"))}
""")
    with HubStandin(bytes_per_second=2_000_000) as hub:
        hub.add(
            "owner/toy",
            {path.name: path for path in [*checkpoint.iterdir(), *checkpoint.parent.glob("*.json")]},
        )
        env = {
            "STEPSCOPE_API_KEY": f"{KEY}\n",
            "STEPSCOPE_CORS_ORIGINS": "https://a.example, https://b.example/",
        }
        env |= {
            "STEPSCOPE_HOME": folder,
            "MODELS_DIR": folder / "models",
            "HF_ENDPOINT": hub.url,
            "STEPSCOPE_FAR": FAR_KEY,
        }
        env |= {"STEPSCOPE_MAX_PER_VISITOR": 4, "STEPSCOPE_ALLOWED_HOSTS": "proxy.example"}
        with App("--registry", folder / "registry.yaml", "--model-path", checkpoint, env=env) as app:
            yield app


@pytest.fixture
def http(app, far):
    with httpx.Client(base_url=app.url, headers=BEARER, timeout=120) as client:
        yield client
    until(lambda: not far.talking)


@contextmanager
def asking(app, path, body):
    """A request whose connection is dropped at the end, whether or not its answer has begun."""
    data = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {KEY}\r\nContent-Length: {len(data)}\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(app.url).port)) as connection:
        connection.sendall(f"{head}Content-Type: application/json\r\n\r\n{data}".encode())
        yield connection


def test_nothing_is_open_without_the_key(app, http):
    gets = "/ /config /status /models /metadata /v1/models /v1/telemetry /page/view.js /gradio_api/info"
    posts = "/load /unload /generate /chat/completions /v1/completions /v1/chat/completions /gradio_api/upload /login"
    posts += " /gradio_api/queue/join /gradio_api/call/chat /gradio_api/cancel"
    for headers in (
        {},
        {"Authorization": b"Bearer \xe9"},
        {"X-API-Key": ""},
    ):
        with httpx.Client(base_url=app.url, headers=headers) as stranger:
            assert {stranger.get(path).status_code for path in gets.split()} == {401}
            assert {stranger.post(path, json=ENDLESS).status_code for path in posts.split()} == {401}
            assert stranger.get("/health").json() == {"status": "ok", "ready": True}
    assert http.get("/health").json()["model"]
    with pytest.raises(openai.AuthenticationError, match="needs its API key"):
        openai.OpenAI(base_url=f"{app.url}/v1", api_key="wrong").models.list()
    # This one came by --model-path.
    assert openai.OpenAI(base_url=f"{app.url}/v1", api_key=KEY).models.list().data[0].step == 100


def test_wrong_keys_are_logged_and_a_burst_of_them_is_cut_off(app):
    def guess(key):
        return httpx.get(f"{app.url}/status", headers={"X-API-Key": key}, timeout=60).status_code

    with ThreadPoolExecutor(40) as threads:
        assert set(threads.map(guess, [f"guess-{n}" for n in range(40)])) == {401, 429}
    assert "wrong API key" in app.output and "guess-" not in app.output
    assert guess(KEY) == 200


def test_a_body_is_not_waited_for_without_the_key_or_for_ever(app):
    for key, status in (("", b"401"), (f"X-API-Key: {KEY}\r\n", b"408")):
        with socket.create_connection(("127.0.0.1", httpx.URL(app.url).port), timeout=60) as connection:
            connection.sendall(
                f"POST /load HTTP/1.1\r\nHost: localhost\r\n{key}Content-Length: 99\r\n\r\n{{".encode()
            )
            assert connection.makefile("rb").read().split()[1] == status  # it was closed, too


def test_it_answers_only_to_its_own_names(http):
    hosts = ("localhost:1", "127.0.0.1", "[::1]:80", "proxy.example", "other.example", "localhost.example")
    assert [http.get("/status", headers={"Host": host}).status_code for host in hosts] == [200] * 4 + [
        400
    ] * 2


def test_gradio_client_brings_the_key_in_a_header_or_logs_in(app):
    with pytest.raises(AuthenticationError):
        gradio_client.Client(app.url, analytics_enabled=False)
    for way in ({"headers": BEARER}, {"auth": ("", KEY)}):
        client = gradio_client.Client(app.url, analytics_enabled=False, **way)
        assert len(client.predict(api_name="/models")) == 5
        with pytest.raises(AppError, match="no model called"):
            client.predict(str(DEMO), api_name="/load")
        client.close()


def test_only_the_named_origins_may_call(app):
    for origin, allowed in (("https://b.example", "https://b.example"), ("https://c.example", None)):
        asks = {
            "Origin": origin,
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization",
        }
        replies = [httpx.options(f"{app.url}/v1/completions", headers=asks)]
        replies += [httpx.get(f"{app.url}/config", headers={"Origin": origin} | key) for key in ({}, BEARER)]
        assert [reply.headers.get("access-control-allow-origin") for reply in replies] == [allowed] * 3


def test_load_tells_of_a_download_and_of_a_failure(http, events):
    sse = {"Accept": "text/event-stream"}
    assert http.get("/v1/telemetry").status_code == 503
    steps = events(http.post("/load", json={"model": "fetched"}, headers=sse))
    percents = [step["pct"] for step in steps if step["status"] == "downloading"]
    assert any(0 < percent < 100 for percent in percents) and percents[-1] == 100
    assert steps[-1]["status"] == "ready" and "cached" not in [step["status"] for step in steps]
    last = events(http.post("/load", json={"model": "absent"}, headers=sse))[-1]
    assert last["status"] == "error" and "owner/absent" in last["message"]
    assert http.post("/load", json={"model": "absent"}).status_code == 500
    assert (
        http.post("/v1/completions", json={"model": "absent", "prompt": "a", "stream": True}).status_code
        == 500
    )


@pytest.mark.parametrize("route", ["/v1/completions", "/chat/completions", "/generate"])
def test_a_worker_that_dies_in_mid_stream_is_an_error(http, route):
    ask = ENDLESS | {"model": "slow", "max_tokens": 1024, "stream": True}
    with http.stream("POST", route, json=ask) as reply:
        parts = reply.iter_text()
        next(parts)
        for resident in http.get("/status").json()["resident"]:
            os.kill(resident["pid"], signal.SIGKILL)
        if route == "/generate":
            with pytest.raises(httpx.RemoteProtocolError):
                list(parts)
        else:
            assert "process stopped" in str(json.loads("".join(parts).rpartition("data: ")[2])["error"])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "route", ["/v1/chat/completions", "/v1/completions", "/generate", "/chat/completions"]
)
def test_a_client_that_leaves_stops_its_generation(app, far, route, stream):
    with asking(app, route, ENDLESS | {"stream": stream}):
        until(lambda: far.talking)
    until(lambda: not far.talking, 20)


def test_so_does_a_gradio_client_that_leaves_or_cancels(app, far, http):
    call = http.post("/gradio_api/call/v2/compare", json={"models": ["endless"], "prompt": PRIVATE}).json()
    with http.stream("GET", f"/gradio_api/call/compare/{call['event_id']}"):
        until(lambda: far.talking)
    until(lambda: not far.talking, 20)
    client = gradio_client.Client(app.url, headers=BEARER, analytics_enabled=False)
    job = client.submit("endless", ENDLESS["messages"], api_name="/chat")
    until(lambda: far.talking and job.outputs())
    job.cancel()
    until(lambda: not far.talking, 20)
    client.close()


def test_too_much_at_once_is_a_429_on_every_face(app, far, http):
    with asking(app, "/v1/completions", ENDLESS | {"n": 4}):
        until(lambda: len(far.talking) == 4)
        for route in ("/v1/chat/completions", "/generate", "/chat/completions", "/load"):
            reply = http.post(route, json=ENDLESS | {"stream": True})
            assert reply.status_code == 429 and int(reply.headers["Retry-After"]) > 0
        call = http.post("/gradio_api/call/load", json={"data": ["endless"]}).json()
        assert "in progress" in http.get(f"/gradio_api/call/load/{call['event_id']}").text


def test_sigterm_ends_it_with_streams_open_and_its_log_is_json_with_no_secrets(app, far, http):
    call = http.post(
        "/gradio_api/call/compare", json={"data": [PRIVATE]}
    ).json()  # Gradio's error quotes this
    assert "error" in http.get(f"/gradio_api/call/compare/{call['event_id']}").text
    http.post(f"/v1/{PRIVATE}?q={PRIVATE}")
    with ExitStack() as held:
        held.enter_context(asking(app, "/generate", ENDLESS))
        call = http.post(
            "/gradio_api/call/v2/compare", json={"models": ["endless"], "prompt": PRIVATE}
        ).json()
        held.enter_context(http.stream("GET", f"/gradio_api/call/compare/{call['event_id']}"))
        until(lambda: len(far.talking) == 2)
        app.process.terminate()
        assert app.process.wait(30) == 0  # the streams never end by themselves
    lines = [json.loads(line) for line in app.output.splitlines()]
    assert any(line.get("route") == "/v1/*" and line["status"] == 404 for line in lines)
    assert [line["error"] for line in lines if line["level"] == "error" and "error" in line] == ["ValueError"]
    assert not any(secret in app.output for secret in (KEY, FAR_KEY, PRIVATE, far.url))
