import re
import shlex
import sys
import tomllib
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from deploy import rehearse_space
from engines.errors import UserError
from engines.io.files import write_whole
from scripts.launching import ROOT
from stepscope.catalog import Registry, load_registry
from stepscope.features.findings import saved
from stepscope.features.space import command, folder
from stepscope.features.space.own_files import files_in
from stepscope.service import Service, Settings
from tests.support.commands import stepscope_process
from tests.support.helpers import DEMO

pytestmark = pytest.mark.slow

space = partial(command.space, review=False)


def refused(done, words):
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert words in done.stderr


def test_the_manuals_commands_make_a_space_that_runs_on_its_own(hub, tmp_path):
    (tmp_path / "out").symlink_to(DEMO / "pretrain")
    manual = (ROOT / "docs" / "deployment.md").read_text()
    commands = [
        shlex.split(line, comments=True) for line in re.findall(r"^stepscope (space .*)", manual, re.M)
    ]
    assert len(commands) == 3
    for given in commands:
        done = stepscope_process(*given, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    app, report = hub.spaces["you/my-run"], hub.spaces["you/my-report"]
    assert (app["private"], app["sdk"], report["private"], report["sdk"]) == (True, "gradio", False, "static")
    assert (
        sorted(report["files"]) == ["README.md", "index.html"]
        and b"sdk: static" in report["files"]["README.md"]
    )

    written, clone = tmp_path / "my-space", tmp_path / "clone"
    for name, content in app["files"].items():
        assert not name.startswith("runs/") or content == (written / name).read_bytes()
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_bytes(content)
    front = rehearse_space.front_matter(clone)
    pins = [line for line in (clone / "requirements.txt").read_text().splitlines() if line[0].isalpha()]
    assert f"gradio=={front['sdk_version']}" in pins
    pinned = {Requirement(line).name for line in pins if re.fullmatch(r"\S+==[\d.]+", line)}
    assert {"torch", "transformers", "llama-cpp-python"} <= pinned and "pydantic" not in pinned
    (tmp_path / "out").unlink()
    outcome = rehearse_space.run_as_space(
        Path(sys.executable), clone / "app.py", tmp_path, None, STEPSCOPE_CHECK="0"
    )
    assert outcome["exit_status"] == 0 and len(outcome["gradio_client"]) == 2
    assert outcome["v1"].items() <= outcome["gradio_client"].items()


def test_a_refusal_is_one_line_that_never_holds_the_token(hub):
    wrong = stepscope_process("space", "demo-0", "--push", "you/new", HF_TOKEN="hf_wrong")
    refused(wrong, "hf auth login")
    assert "hf_wrong" not in wrong.stderr


def test_the_whole_registry_is_published_and_only_our_own_files_are_replaced(tmp_path):
    space(registry=ROOT / "registry.yaml", out=tmp_path)
    there, here = load_registry(tmp_path / "registry.yaml"), load_registry(ROOT / "registry.yaml")
    assert (tmp_path / "runs/aquarium/findings.json").is_file()
    assert there.runs[3:] == here.runs[3:] and there.selection == here.selection
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(UserError, match="would be published"):
        space([str(tmp_path / "registry.yaml")], out=tmp_path)
    space(["demo-0"], out=tmp_path)
    assert (tmp_path / "mine.txt").exists() and len(list(tmp_path.rglob("*.safetensors"))) == 1
    with pytest.raises(UserError, match="did not write it"):
        space(out=tmp_path / "runs")


def test_what_the_owner_added_or_edited_outlasts_a_second_run(tmp_path):
    space(["demo-0"], out=tmp_path)
    own = {name: f"my {name}" for name in ("README.md", "runs/notes.txt", "assets/suites/mine.csv")}
    for name, text in own.items():
        (tmp_path / name).write_text(text)
    for _ in range(2):
        space(["demo-30"], out=tmp_path, title="Another")
        assert {name: (tmp_path / name).read_text() for name in own} == own
        assert "Another" in (tmp_path / "README.md.new").read_text()
        assert [path.parent.name for path in tmp_path.rglob("*.safetensors")] == ["checkpoint-30"]


def test_a_folder_of_format_1_is_left_as_it_is(tmp_path):
    out = tmp_path / "space"
    old = {"registry.yaml": "mine", ".stepscope-space.json": '{"format": 1, "names": ["runs"]}'}
    for name, text in old.items():
        write_whole(out / name, text)
    with pytest.raises(UserError, match="Name a new folder"):
        space(["demo-0"], out=out)
    assert {path.name: path.read_text() for path in out.iterdir()} == old
    assert list(tmp_path.iterdir()) == [out]


def test_a_folder_is_not_called_published_and_has_all_of_our_assets(tmp_path, capsys):
    space(["demo-0"], out=tmp_path)
    printed = capsys.readouterr().out
    assert "Published" not in printed
    assert "Nothing was uploaded" in printed
    ours = {name for name in files_in(ROOT / "assets") if not name.startswith("demo")}
    assert set(files_in(tmp_path / "assets")) == ours


def test_with_a_newer_gradio_here_the_sdk_version_is_still_the_one_required(monkeypatch):
    monkeypatch.setattr(folder, "version", lambda name: "6.99.0" if name == "gradio" else version(name))
    front = yaml.safe_load(folder.readme(Registry(runs=()), "Title", static=False).split("---")[1])
    pin = f"gradio=={front['sdk_version']}"
    assert pin in folder.requirements().splitlines()
    assert pin in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def test_secrets_are_named_and_never_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FAR", "sk-1x")
    arguments = {"option": ["remote=openai", "api_key_env=FAR"], "out": tmp_path / "space"}
    with pytest.raises(UserError, match="holds a password"):
        space(["http://me:hunter2@127.0.0.1:9/v1"], **arguments)
    assert not list(tmp_path.iterdir())
    space(["http://127.0.0.1:9/v1"], **arguments)
    told = capsys.readouterr().err
    assert "Add the secret FAR" in told and "cannot reach" in told
    assert "sk-1x" not in (tmp_path / "space" / "registry.yaml").read_text()


def test_this_repository_has_a_spaces_front_matter(tmp_path):
    front = rehearse_space.front_matter(ROOT)
    assert f"gradio=={front['sdk_version']}\n" in (ROOT / "requirements.txt").read_text()
    (tmp_path / "app.py").touch()
    (tmp_path / "README.md").write_text("---\nsdk: static\napp_file: app.py\ncolorTo: orange\n---\n")
    with pytest.raises(ValueError, match="colorTo"):
        rehearse_space.front_matter(tmp_path)


def test_a_paid_gpu_gets_cuda_builds_and_keeps_them_until_its_hardware_changes(hub):
    def indexes():
        text = hub.spaces["you/paid"]["files"]["requirements.txt"].decode()
        return re.findall(r"^--extra-index-url .*/(\w+)$", text, re.MULTILINE)

    space(["demo-0"], push="you/paid", hardware="t4-small")
    assert indexes() == ["cu124", "cu126"]
    hub.spaces["you/paid"]["hardware"] = "zero-a10g"
    space(["demo-0"], push="you/paid")
    assert indexes() == ["cpu", "cpu"]
    hub.spaces["you/paid"]["hardware"] = "l4x1"
    space(["demo-0"], push="you/paid")
    assert indexes() == ["cu124", "cu126"]


def test_a_free_account_gets_zero_gpu_and_a_space_that_opens_as_its_own(hub, tmp_path):
    hub.is_paid = False
    words = ("--title", "Bard", "--description", "My toy.", "--system", "Be brief.", "--prompt", "Hark!")
    given = ("space", "demo-0", "demo-3000", *words, "--review", "--out", tmp_path, "--push", "you/free")
    done = stepscope_process(*given)
    assert hub.spaces["you/free"]["hardware"] == "zero-a10g" and "ZeroGPU" in done.stderr, done.stderr
    assert rehearse_space.front_matter(tmp_path)["python_version"] == "3.12"
    with Service(Settings(registry=tmp_path / "registry.yaml")) as there:
        assert (there.registry.title, there.registry.description) == ("Bard", "My toy.")
        assert (there.entries[-1].system, there.entries[-1].examples) == ("Be brief.", ("Hark!",))
        assert "learnt" in [finding.kind for finding in saved.load(there, there.entries).findings]
