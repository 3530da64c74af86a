import json
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from scripts.launching import ROOT
from tests.support.helpers import DEMO

pytestmark = pytest.mark.slow


def test_requirements_txt_is_in_step_with_pyproject():
    declared = map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    listed = {r.name: r.specifier for r in map(Requirement, (line for line in lines if line[:1].isalpha()))}
    for wanted in declared:
        given = listed.pop(wanted.name)
        assert given == wanted.specifier or (
            str(given).startswith("==") and str(given)[2:] in wanted.specifier
        )
    assert not listed


def test_the_demo_run_is_within_its_budget():
    assert sum(path.stat().st_size for path in DEMO.rglob("*") if path.is_file()) <= 10_000_000


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(tmp_path, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, package], check=True)

    def installed(*arguments):
        env = {"PYTHONPATH": site, "STEPSCOPE_HOME": tmp_path, "STEPSCOPE_CHECK": "0"}
        return json.loads(
            subprocess.check_output([site / "bin/stepscope", *arguments, "--json"], cwd=tmp_path, env=env)
        )

    (result,) = installed("compare", "demo-3000", "--prompt", "ROMEO:", "--max-tokens", "5")["results"]
    assert len(result["token_ids"]) == 5
    assert "learnt" in [finding["kind"] for finding in installed("review", "demo-0", "demo-3000")["findings"]]
    assert (site / "stepscope/shipped/assets/page/view.js").is_file()
    assert list(site.glob("stepscope/shipped/assets/demo/pretrain/*/model.safetensors"))
