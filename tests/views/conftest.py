import json
from contextlib import ExitStack

import pytest

from scripts.launching import App
from stepscope.service import Service, Settings
from tests.remote.standin import ModelStandin, chunk
from tests.views.making import MARKUP, copy_of, with_few_merges, writing_markup


@pytest.fixture
def service(monkeypatch, tmp_path):
    """Makes real services in a new home, on the shipped registry unless told otherwise."""
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path / "home"))
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Service(Settings(**settings)))


@pytest.fixture(scope="session")
def lab_registry(tmp_path_factory):
    """Runs that the demo lacks: one with no log, one that writes markup, and odd ones."""
    folder = tmp_path_factory.mktemp("lab")

    def entry(name, source, **more):
        return {"id": name, "label": name, "source": str(source), **more}

    bare = [entry(f"bare-{step}", copy_of(step, folder / str(step)), step=step) for step in (0, 300, 3000)]
    markup = [
        entry(f"markup-{n}", writing_markup(folder / f"markup-{n}", 200 * n), step=n, label=f"{MARKUP} {n}")
        for n in (1, 2)
    ]
    broken = copy_of(30, folder / "broken")
    (broken / "model.safetensors").write_bytes((broken / "model.safetensors").read_bytes()[:500_000])
    with ModelStandin([chunk("Hello from afar."), chunk("", "stop")]) as far:
        odd = [
            entry("short-tokens", with_few_merges(3000, folder / "short")),
            entry("broken", broken),
            entry("far", far.url, remote="openai", kind="chat"),
        ]
        away = [entry(f"away-{n}", f"hf://owner/away@step{n}", step=n, size="100MB") for n in range(40)]
        runs = [
            {"id": "bare", "label": "No log", "checkpoints": bare},
            {"id": "markup", "label": MARKUP, "description": MARKUP, "checkpoints": markup},
            {"id": "odd", "label": "Odd ones", "checkpoints": odd},
            {"id": "away", "label": "Not downloaded", "checkpoints": away},
        ]
        (folder / "registry.yaml").write_text(json.dumps({"version": 1, "runs": runs}))
        yield folder / "registry.yaml"


@pytest.fixture(scope="session")
def lab_app(isolated_home, lab_registry):
    env = {"STEPSCOPE_HOME": lab_registry.parent / "home", "HF_HUB_OFFLINE": 1}
    with App("--registry", lab_registry, "--max-resident", 1, env=env) as app:
        yield app
