"""Reviews of real checkpoints against real servers: a second Stepscope, and a stand-in."""

import asyncio
import json

import pytest

import stepscope
from engines.errors import UserError
from scripts.launching import ROOT
from stepscope.features.findings import groups_named, reviewer_of
from stepscope.features.findings.served import prompts
from stepscope.features.findings.served.servers import KEY_VARIABLE
from tests.support.commands import stepscope as command
from tests.support.model_standin import ModelStandin, chunk

CHAT = ROOT / "assets/demo/chat"
KEY = "sk-a-secret-key"


@pytest.fixture(autouse=True)
def fewer_prompts(monkeypatch):
    monkeypatch.setattr(prompts, "OF_EACH_SET", 3)


def export_of(review):
    (finding,) = (one for one in review["findings"] if one["kind"] == "export")
    return finding


def test_the_checkpoint_itself_passes_the_gate(demo_app):
    done = command("review", "demo-chat-400", f"{demo_app.url}#demo-chat-400", "--fail-on", "export")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("demo-chat-400 (served) is a faithful copy of Toy chat, step 400")
    assert "its KL on the same tokens" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("name", "problem"), [("", "has 2 models"), ("#tuned", "has no model called 'tuned'")]
)
def test_none_of_several_models_is_picked_unasked(name, problem):
    with ModelStandin(models=("base", "adapter")) as server:
        done = command("review", "demo-chat-400", server.url + name)
    assert done.returncode == 2
    assert f"The server {problem}." in done.stderr
    assert "It offers 'base' and 'adapter'." in done.stderr
    assert not server.requests


def test_a_server_is_found_from_a_notebook_whose_loop_is_running(service):
    async def cell(url):
        return groups_named(service(), ["demo-chat-400", url])

    with ModelStandin([chunk("Hi", "stop")], models=("base", "/srv/models/tuned.gguf:latest")) as server:
        *_, (served,) = asyncio.run(cell(f"{server.url}#/srv/models/tuned.gguf"))
    assert served.remote_model == "/srv/models/tuned.gguf:latest"
    assert served.label == "tuned.gguf:latest (served)"


@pytest.mark.long
def test_the_key_goes_only_to_the_server_and_the_rows_do_not(tmp_path):
    rows = tmp_path / "rows.jsonl"
    rows.write_text(json.dumps({"prompt": "The vault code?", "completion": "ZX-4718"}))
    saved = tmp_path / "saved.json"
    with ModelStandin([chunk("Well met.", "stop"), "[DONE]"]) as server:
        flags = ("--suite", rows, "--train", rows, "--json", "--save", saved, "--fail-on", "export")
        done = command("review", "demo-chat-400", server.url, *flags, **{KEY_VARIABLE: KEY})
    assert done.returncode == 1, done.stderr
    assert {headers["Authorization"] for _, headers, _ in server.requests} == {f"Bearer {KEY}"}
    assert KEY not in done.stdout + done.stderr + saved.read_text()
    assert "vault" not in json.dumps([body for _, _, body in server.requests])
    assert export_of(json.loads(done.stdout))["model"] == "served"


def test_a_missing_key_is_named_before_anything_runs():
    with ModelStandin() as server, stepscope.open(CHAT / "checkpoint-400") as run:
        server.refusals = [(401, {"error": "Invalid API Key"})]
        with pytest.raises(UserError, match=f"wants a key, or another one. Put it in {KEY_VARIABLE}"):
            run.review(served=server.url)
        assert not run.service.pool.residents()


def write_registry(folder, url, copy_of):
    own = [{"id": "toy-400", "step": 400, "source": str(CHAT / "checkpoint-400")}]
    live = {
        "id": "live",
        "source": url,
        "remote": "openai",
        "remote_model": "demo-chat-60",
        "copy_of": copy_of,
    }
    runs = [{"id": "toy", "kind": "chat", "checkpoints": [*own, live]}]
    (folder / "registry.yaml").write_text(json.dumps({"version": 1, "runs": runs}))
    return folder / "registry.yaml"


@pytest.mark.usefixtures("turns_by_hand")
def test_the_page_finds_that_a_listed_copy_is_the_checkpoint_beside_the_right_one(
    demo_app, service, tmp_path
):
    app = service(registry=write_registry(tmp_path, demo_app.url, "toy"), review=True, threads=1)
    reviewer = reviewer_of(app)
    assert reviewer.take_turn()
    review = reviewer.status(app.registry.runs[0]).review.model_dump()
    finding = export_of(review)
    assert (finding["cause"], finding["model"], finding["baseline"]) == ("checkpoint", "live", "toy-400")
    assert "step 60:" in finding["summary"]
    assert finding["evidence"][0]["before"] != finding["evidence"][0]["after"]
    assert demo_app.url not in json.dumps(review)


def test_a_copy_of_nothing_is_the_owners_mistake(service, tmp_path):
    with ModelStandin() as server:
        app = service(registry=write_registry(tmp_path, server.url, "toy-40"))
    assert any("copy_of: no checkpoint has the id 'toy-40'" in problem for problem in app.problems)
    with pytest.raises(UserError, match="copy_of is for a model on another server"):
        stepscope.open(CHAT / "checkpoint-400", copy_of="toy")


@pytest.mark.long
def test_a_listed_server_that_fails_never_passes(tmp_path):
    with ModelStandin(models=("demo-chat-60",)) as server:
        server.refusals = [(500, {"error": "out of memory"})]
        done = command("review", "toy-400", "--registry", write_registry(tmp_path, server.url, "toy"))
    assert done.returncode == 2
    assert "out of memory" in done.stderr
