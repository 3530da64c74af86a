"""What each release's docs showed is still there, and its registries and votes still open."""

import importlib
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import typer
import yaml
from gradio_client import Client

from scripts.launching import ROOT
from stepscope.catalog import load_registry
from stepscope.cli import app
from stepscope.features.blind.rounds import FILE, BlindTest
from stepscope.service import Service, Settings

RELEASED = ROOT / "tests" / "released"


@pytest.fixture(params=["147aa1b", "1a3dcd1"])
def released(request):
    return RELEASED / request.param


@pytest.fixture
def surface(released):
    return json.loads((released / "surface.json").read_text())


def test_the_commands_keep_their_flags(surface):
    commands = typer.main.get_command(app).commands
    for name, flags in surface["commands"].items():
        assert set(flags) <= {flag for p in commands[name].params for flag in p.opts + p.secondary_opts}


def test_the_python_names_can_be_imported(surface):
    for module, names in surface["python"].items():
        assert [name for name in names if not hasattr(importlib.import_module(module), name)] == []


def test_the_endpoints_keep_their_arguments_in_order(surface, demo_app):
    client = Client(demo_app.url, verbose=False, analytics_enabled=False)
    endpoints = client.view_api(return_format="dict")["named_endpoints"]
    client.close()
    for name, arguments in surface["gradio_client"].items():
        assert [p["parameter_name"] for p in endpoints[name]["parameters"]][: len(arguments)] == arguments


@pytest.mark.parametrize(
    "name", ["147aa1b/registry.yaml", "147aa1b/shipped-registry.yaml", "1a3dcd1/shipped-registry.yaml"]
)
def test_a_released_registry_opens_and_its_checkpoints_are_there(tmp_path, name):
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    path = shutil.copyfile(RELEASED / name, tmp_path / "registry.yaml")
    stated = yaml.safe_load(path.read_text())
    registry = load_registry(path)
    assert [run.id for run in registry.runs] == [run["id"] for run in stated["runs"]]
    assert {100, 3000} <= {entry.step for entry in registry.runs[0].checkpoints}
    for entry in (entry for run in registry.runs for entry in run.checkpoints):
        files = [file for file in (entry.source, entry.findings) if file and file.startswith("/")]
        assert [file for file in files if not (tmp_path / file).exists()] == []


def votes_in(home):
    with closing(sqlite3.connect(home / FILE)) as connection:
        return set(connection.execute("SELECT id, a, b, vote FROM rounds WHERE vote IS NOT NULL"))


@pytest.mark.slow
def test_the_released_votes_are_kept_and_give_the_released_ratings(released, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path))
    shutil.copyfile(released / "home" / FILE, tmp_path / FILE)
    cast, wanted = votes_in(tmp_path), json.loads((released / "ratings.json").read_text())
    with Service(Settings(threads=1)) as service:
        test = BlindTest(service)
        for _ in ("as they were stored", "once a new round has migrated them"):
            found = test.ratings()
            assert found["votes"] == wanted["votes"]
            assert found["ratings"] == [pytest.approx(row) for row in wanted["ratings"]]
            test.finish(
                test.start([service.entry("demo-100"), service.entry("demo-3000")], "ROMEO:", "someone")
            )
    assert votes_in(tmp_path) == cast != set()
