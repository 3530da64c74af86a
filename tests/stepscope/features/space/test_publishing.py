"""Pushing to the Hub stand-in: visibility, the owner's own files, and weights too large for a Space."""

import json
import sys
from itertools import count
from pathlib import Path

import pytest

from deploy import rehearse_space
from engines.errors import UserError
from engines.io.files import write_whole
from stepscope.features.space import command, publishing
from stepscope.service.hosting import WEIGHTS_LIST
from tests.stepscope.features.space.uploads import STORAGE_FULL
from tests.support.commands import stepscope_process

SPACE, WEIGHTS = "you/run", "you/run-weights"
FIRST, SECOND = "runs/r/one/model.safetensors", "runs/r/two/model.safetensors"
SMALL, LARGE = b"s" * 600, b"L" * 2000


@pytest.fixture
def push(hub, tmp_path, monkeypatch):
    """Push these files beside a registry. A Space's repository holds a kB here, in place of a GB."""
    hub.space_bytes = 1000
    monkeypatch.setattr(publishing, "SPACE_REPO_BYTES", 800)
    drafts = (tmp_path / str(number) for number in count())

    def push(files, public=False):
        draft = next(drafts)
        for name, content in ({"registry.yaml": ", ".join(files), "README.md": "ours"} | files).items():
            write_whole(draft / name, content)
        return " ".join(publishing.push(draft, SPACE, public=public, static=False)[1])

    return push


def listed(hub):
    return json.loads(hub.spaces[SPACE]["files"][WEIGHTS_LIST])


def test_weights_that_fit_stay_in_the_space(hub, push):
    push({FIRST: SMALL})
    assert hub.spaces[SPACE]["files"][FIRST] == SMALL
    assert hub.models == {}
    assert "secrets" not in hub.spaces[SPACE]


@pytest.mark.parametrize("public", [False, True])
def test_large_weights_go_to_a_model_repository_of_the_same_visibility(hub, push, public):
    told = push({FIRST: LARGE, "runs/r/one/config.json": "{}"}, public)
    space, weights = hub.spaces[SPACE], hub.models[WEIGHTS]
    assert space["private"] == weights["private"] == (not public)
    assert weights["files"][FIRST] == LARGE
    assert FIRST not in space["files"]
    assert "runs/r/one/config.json" in space["files"]
    assert list(listed(hub)["files"]) == [FIRST]
    assert list(space.get("secrets", ())) == ([] if public else ["HF_TOKEN"])
    assert WEIGHTS in told
    assert hub.token not in told + str(space["files"])


def test_earlier_pushes_count_against_the_limit(hub, push):
    push({FIRST: SMALL})
    push({FIRST: SMALL, SECOND: SMALL.upper()})
    assert {FIRST, SECOND} <= hub.models[WEIGHTS]["files"].keys()
    assert not {FIRST, SECOND} & hub.spaces[SPACE]["files"].keys()


def test_a_later_push_removes_stale_weights_unless_the_owners_registry_may_name_them(hub, push):
    push({FIRST: LARGE})
    push({SECOND: SMALL})
    assert list(listed(hub)["files"]) == [SECOND]
    assert FIRST not in hub.models[WEIGHTS]["files"]
    hub.spaces[SPACE]["files"]["registry.yaml"] = b"mine"
    push({FIRST: LARGE})
    assert set(listed(hub)["files"]) == {FIRST, SECOND}
    assert hub.models[WEIGHTS]["files"][SECOND] == SMALL


@pytest.mark.parametrize(
    ("private", "files", "words"),
    [(False, {}, "which is public"), (True, {"mine.txt": b""}, "something else")],
)
def test_a_model_repository_that_is_public_or_not_ours_gets_nothing(hub, push, private, files, words):
    hub.models[WEIGHTS] = {"private": private, "files": dict(files)}
    hub.add(WEIGHTS, files)
    with pytest.raises(UserError, match=words):
        push({FIRST: LARGE})
    assert hub.blobs == {}
    assert hub.spaces == {}


def test_going_public_shows_no_earlier_weights_and_takes_the_token_back(hub, push):
    push({FIRST: LARGE})
    push({SECOND: LARGE.lower()}, public=True)
    assert not hub.spaces[SPACE]["private"]
    assert not hub.models[WEIGHTS]["private"]
    assert FIRST not in hub.history(WEIGHTS)
    assert SECOND in hub._commits[WEIGHTS, listed(hub)["commit"]]
    assert hub.spaces[SPACE]["secrets"] == {}


def test_the_owners_own_token_is_not_replaced(hub, push):
    push({FIRST: SMALL})
    hub.spaces[SPACE]["secrets"] = {"HF_TOKEN": {"value": "read-only"}}
    assert "keeps its own secret" in push({FIRST: LARGE})
    assert hub.spaces[SPACE]["secrets"] == {"HF_TOKEN": {"value": "read-only"}}


def test_a_refused_push_has_the_hubs_own_words_and_leaves_no_empty_space(hub, push):
    hub.space_bytes = 10
    with pytest.raises(UserError) as refusal:
        push({FIRST: SMALL})
    assert STORAGE_FULL in str(refusal.value)
    assert "token" not in str(refusal.value)
    assert hub.spaces == {}


def test_a_refused_push_leaves_an_earlier_space_as_it_was(hub, push):
    push({FIRST: b"tiny"})
    before = dict(hub.spaces[SPACE]["files"])
    hub.space_bytes = 10
    with pytest.raises(UserError, match="storage limit"):
        push({SECOND: SMALL})
    assert hub.spaces[SPACE]["files"] == before


def test_an_account_that_may_create_no_app_is_told_of_the_report(hub, push):
    hub.may_create = False
    with pytest.raises(UserError, match=r"needs a plan.*--static"):
        push({FIRST: SMALL})


def test_a_public_space_is_updated_only_when_asked(hub, push):
    push({FIRST: SMALL}, public=True)
    with pytest.raises(UserError, match="is public"):
        push({SECOND: LARGE})
    assert hub.models == {}
    assert SECOND not in hub.spaces[SPACE]["files"]


def test_a_space_whose_history_holds_a_withdrawn_suite_stays_private(hub, push):
    push({FIRST: SMALL, "runs/r/suite-1/heldout.jsonl": "{}"})
    with pytest.raises(UserError, match="history would make public"):
        push({FIRST: SMALL}, public=True)
    assert hub.spaces[SPACE]["private"]


def test_a_second_push_keeps_what_was_changed_on_the_hub_but_no_earlier_findings(hub, push):
    push({FIRST: b"one", "runs/r/findings.json": "{}"})
    own = {"README.md": b"mine", "registry.yaml": b"mine", "runs/notes.txt": b"notes"}
    files = hub.spaces[SPACE]["files"]
    files.update(own)
    push({SECOND: b"two"})
    assert own.items() <= files.items()
    assert {FIRST, SECOND, "registry.yaml.new"} <= files.keys()
    assert "runs/r/findings.json" not in files


def test_a_push_over_a_space_with_no_hashes_keeps_the_owners_files_and_no_raw_log(hub, push):
    run = "{id: r, log: runs/r/train.log, checkpoints: [{id: m, source: runs/r/m}]}"
    own = {"README.md": b"mine", "runs/notes.txt": b"notes", "runs/r/plot.png": b"png"}
    old = dict.fromkeys(("runs/r/train.log", "runs/r/m/config.json", "runs/r/m/model.safetensors"), b"{}")
    files = own | old | {"registry.yaml": f"version: 1\nruns: [{run}]".encode()}
    hub.spaces[SPACE] = {"private": True, "files": files}
    for _ in range(2):
        push({FIRST: SMALL})
        assert own.items() <= files.items()
        assert not old.keys() & files.keys()
        assert files["registry.yaml"] == FIRST.encode()


@pytest.mark.slow
@pytest.mark.usefixtures("push")
def test_a_private_space_starts_from_its_model_repository_with_its_own_secret(hub, tmp_path, monkeypatch):
    command.space(["demo-100", "demo-3000"], push=SPACE, review=False)
    space, clone = hub.spaces[SPACE], tmp_path / "clone"
    for name, content in space["files"].items():
        write_whole(clone / name, content)
    assert not list(clone.rglob("*.safetensors"))

    with monkeypatch.context() as without_secret:
        without_secret.delenv("HF_TOKEN")
        registry = clone / "registry.yaml"
        refused = stepscope_process("serve", "--registry", registry, HF_HOME=tmp_path / "nobody")
    assert refused.returncode == 2
    assert "secret HF_TOKEN" in refused.stderr

    variables = {"HF_ENDPOINT": hub.url, "HF_TOKEN": space["secrets"]["HF_TOKEN"]["value"]}
    variables |= {"STEPSCOPE_CHECK": "0", "STEPSCOPE_REVIEW": "0", "STEPSCOPE_HOST": "127.0.0.1"}
    outcome = rehearse_space.run_as_space(Path(sys.executable), clone / "app.py", tmp_path, None, **variables)
    assert list(outcome["gradio_client"]) == ["demo-100", "demo-3000"]
    assert all(outcome["gradio_client"].values())
