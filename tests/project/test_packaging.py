import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from engines.devices.builds import LLAMA_VERSION
from scripts.launching import ROOT
from tests.support.helpers import DEMO

pytestmark = pytest.mark.slow

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_requirements_txt_is_in_step_with_pyproject():
    declared = map(Requirement, [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["llama"]])
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    listed = {r.name: r.specifier for r in map(Requirement, (line for line in lines if line[:1].isalpha()))}
    for wanted in declared:
        given = listed.pop(wanted.name)
        assert given == wanted.specifier or (
            str(given).startswith("==") and str(given)[2:] in wanted.specifier
        )
    assert not listed


def test_the_oldest_set_is_exactly_the_floors():
    floors = {
        canonicalize_name(wanted.name): Version(clause.version)
        for wanted in map(Requirement, PROJECT["dependencies"])
        for clause in wanted.specifier
        if clause.operator == ">="
    }
    lines = (ROOT / "tests/project/oldest.txt").read_text().splitlines()
    pins = (line.split("==") for line in lines if not line.startswith("#"))
    assert {name: Version(version) for name, version in pins} == floors


def test_the_llama_cpp_that_is_looked_for_is_the_one_that_is_pinned():
    assert PROJECT["optional-dependencies"]["llama"] == [f"llama-cpp-python=={LLAMA_VERSION}"]


def test_the_demo_run_is_within_its_budget():
    assert sum(path.stat().st_size for path in DEMO.rglob("*") if path.is_file()) <= 10_000_000
