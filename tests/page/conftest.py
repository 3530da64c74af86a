import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from scripts.launching import ROOT, App
from tests.experts.small import DESIGN
from tests.remote.standin import ModelStandin
from tests.support import generated_moe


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
        with App(
            "--registry", folder / "registry.yaml", "--threads", 1, env={"STEPSCOPE_HOME": folder}
        ) as app:
            app.far = far
            yield app


@pytest.fixture(scope="module")
def network(context):
    """The page gets `network`, which a test can tell to fail or to hold its answers."""
    context.add_init_script(path=Path(__file__).with_name("network.js"))
