"""What each release's docs showed is still there."""

import importlib
import json

import pytest
import typer
import yaml
from gradio_client import Client

from scripts.launching import ROOT
from stepscope.catalog import load_registry
from stepscope.cli import app


@pytest.fixture
def released(shared):
    return shared / "released" / "147aa1b"


@pytest.fixture
def surface(released):
    return json.loads((released / "surface.json").read_text())


def test_the_commands_keep_their_flags(surface):
    commands = typer.main.get_command(app).commands
    for name, flags in surface["commands"].items():
        assert set(flags) <= {flag for p in commands[name].params for flag in p.opts + p.secondary_opts}


def test_the_python_names_can_be_imported(surface):
    for module, names in surface["python"].items():
        assert set(names) <= set(dir(importlib.import_module(module)))


def test_the_endpoints_keep_their_arguments_in_order(surface, demo_app):
    client = Client(demo_app.url, verbose=False, analytics_enabled=False)
    endpoints = client.view_api(return_format="dict")["named_endpoints"]
    client.close()
    for name, arguments in surface["gradio_client"].items():
        assert [p["parameter_name"] for p in endpoints[name]["parameters"]][: len(arguments)] == arguments


@pytest.mark.parametrize("name", ["registry.yaml", "shipped-registry.yaml"])
def test_a_released_registry_opens(released, tmp_path, name):
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    (tmp_path / name).write_bytes((released / name).read_bytes())
    runs = yaml.safe_load((released / name).read_text())["runs"]
    registry = load_registry(tmp_path / name)
    assert [run.id for run in registry.runs] == [run["id"] for run in runs]
    assert {100, 3000} <= {entry.step for entry in registry.runs[0].checkpoints}
