import json
import signal
from contextlib import contextmanager
from dataclasses import replace

import pytest
import yaml

from scripts.launching import ROOT, App
from tests.engines.experts.small import DESIGN
from tests.support import generated_moe
from tests.support.model_standin import ModelStandin, chunk
from tests.support.odd_checkpoints import MARKUP, copy_of, with_few_merges, writing_markup

_running = {}  # the shared servers, by their fixtures' names


@contextmanager
def _shared(name, app):
    with app:
        _running[name] = app
        try:
            yield app
        finally:
            _running.pop(name).process.send_signal(signal.SIGCONT)


@pytest.fixture(scope="module", autouse=True)
def unused_servers_paused(request):
    """Pause each shared server while a file's tests do not use it. Even an idle one takes over 1% of a core."""
    tests = (item for item in request.session.items if item.path == request.path)
    used = {name for test in tests for name in test.fixturenames}
    for name, app in _running.items():
        app.process.send_signal(signal.SIGCONT if name in used else signal.SIGSTOP)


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
    with _shared("lab_app", App("--registry", lab_registry, "--max-resident", 1, env=env)) as app:
        yield app


@pytest.fixture(scope="session")
def demo_app(isolated_home, tmp_path_factory):
    """One real server on the shipped registry, for every test that leaves it as it found it."""
    with _shared("demo_app", App(env={"STEPSCOPE_HOME": tmp_path_factory.mktemp("demo-home")})) as app:
        yield app


@pytest.fixture(scope="session")
def site(isolated_home, tmp_path_factory):
    """One server with something to do on every tab: the demo, two mixtures of experts, and an endless reply."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "assets").symlink_to(ROOT / "assets")
    registry = yaml.safe_load((ROOT / "registry.yaml").read_text())
    mixtures = [
        {"id": name, "label": name, "source": generated_moe.write(replace(DESIGN, seed=seed), folder / name)}
        for seed, name in enumerate(("moe-one", "moe-two"))
    ]
    with ModelStandin(endless=True) as far:
        endless = {"id": "endless", "source": far.url, "remote": "openai", "kind": "chat"}
        runs = [registry["runs"][0], {"id": "others", "checkpoints": [*mixtures, endless]}]
        shown = {"version": 1, "selection": registry["selection"], "max_resident": 8, "runs": runs}
        (folder / "registry.yaml").write_text(json.dumps(shown, default=str))
        app = App("--registry", folder / "registry.yaml", "--threads", 1, env={"STEPSCOPE_HOME": folder})
        with _shared("site", app):
            app.far = far
            yield app
