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
