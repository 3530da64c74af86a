"""The page, served by a copy that pip installed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.launching import ROOT, App
from tests.support.browsing import go, visit
from tests.support.visiting import finished, replies

PIP = [sys.executable, "-m", "pip", "--quiet"]


def install(package, site):
    subprocess.run([*PIP, "install", "--no-deps", "--no-compile", "--target", site, package], check=True)
    return site


def files_in(site):
    """What was installed, but for pip's own records and what Python has compiled since."""
    paths = (path for path in site.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(site) for path in paths if not path.parent.name.endswith(".dist-info")}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    return install(wheel, folder / "site")


def test_a_git_url_installs_the_same_files_as_the_wheel(site, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    status = subprocess.check_output(["git", "status", "--porcelain", "-z", "-uall"], cwd=ROOT, text=True)
    uncommitted = {Path(line[3:]).name for line in status.split("\0")}
    from_git = files_in(install(f"git+{ROOT.as_uri()}", tmp_path))
    assert Path("bin/stepscope") in from_git
    assert [path for path in from_git ^ files_in(site) if path.name not in uncommitted] == []


def test_an_installed_copy_runs_the_demo_outside_the_checkout(site, page):
    folder = site.parent
    env = {"PYTHONPATH": site, "STEPSCOPE_HOME": folder, "STEPSCOPE_CHECK": "0"}

    def installed(*arguments):
        return json.loads(
            subprocess.check_output([site / "bin/stepscope", *arguments, "--json"], cwd=folder, env=env)
        )

    assert "learnt" in [finding["kind"] for finding in installed("review", "demo-0", "demo-3000")["findings"]]
    (folder / "app.py").write_text("import runpy; runpy.run_path('site/bin/stepscope', run_name='__main__')")
    with App("serve", root=folder, env=env) as app:
        view = visit(page, app, model=["demo-100", "demo-3000"], prompt="ROMEO:", seed=1, max_tokens=8)
        go(view)
        finished(view, 2)
        assert all(replies(view))
