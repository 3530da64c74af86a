"""The page, served by a copy that pip installed."""

import json
import subprocess
import sys

import pytest

from scripts.launching import ROOT, App
from tests.support.browsing import go, visit
from tests.support.visiting import finished, replies


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(tmp_path, source, page):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, package], check=True)

    env = {"PYTHONPATH": site, "STEPSCOPE_HOME": tmp_path, "STEPSCOPE_CHECK": "0"}

    def installed(*arguments):
        return json.loads(
            subprocess.check_output([site / "bin/stepscope", *arguments, "--json"], cwd=tmp_path, env=env)
        )

    assert "learnt" in [finding["kind"] for finding in installed("review", "demo-0", "demo-3000")["findings"]]
    (tmp_path / "app.py").write_text(
        "import runpy; runpy.run_path('site/bin/stepscope', run_name='__main__')"
    )
    with App("serve", root=tmp_path, env=env) as app:
        view = visit(page, app, model=["demo-100", "demo-3000"], prompt="ROMEO:", seed=1, max_tokens=8)
        go(view)
        finished(view, 2)
        assert all(replies(view))
